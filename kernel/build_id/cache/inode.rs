// SPDX-License-Identifier: GPL-2.0

//! What the cache asks of the VFS.

use kernel::{
    bindings,
    fs::Inode, //
};

/// Returns whether the file's pages may differ from its storage. Safe in any context.
pub(super) fn has_diverged(inode: &Inode) -> bool {
    // SAFETY: The inode is valid. C's `test_bit()` is the same volatile read.
    let flags = unsafe { (&raw const (*inode.as_ptr()).i_data.flags).read_volatile() };
    flags & (1 << bindings::mapping_flags_AS_DIVERGED) != 0
}

/// Returns whether the file's content changes only through write access. Safe in any context.
pub(super) fn allowed(inode: &Inode) -> bool {
    // SAFETY: The inode is valid.
    unsafe { bindings::build_id_cache_allowed(inode.as_ptr()) }
}

/// Makes writers, and the inode's destruction, call `build_id_cache_forget()` from now on.
pub(super) fn watch(inode: &Inode) {
    // SAFETY: The inode is valid.
    unsafe { bindings::build_id_cache_watch(inode.as_ptr()) }
}
