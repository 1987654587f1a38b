// SPDX-License-Identifier: GPL-2.0

//! Makes the VFS report changes to a file, which is then called *watched*.

use kernel::{
    bindings,
    fs::Inode, //
};

/// Returns whether the file's pages may differ from its storage. Safe in any context.
pub(crate) fn has_diverged(inode: &Inode) -> bool {
    // SAFETY: The inode is valid. C's `test_bit()` is the same volatile read.
    let flags = unsafe { (&raw const (*inode.as_ptr()).i_data.flags).read_volatile() };
    flags & (1 << bindings::mapping_flags_AS_DIVERGED) != 0
}

/// Returns whether the file's content changes only through write access. Safe in any context.
pub(crate) fn is_stable(inode: &Inode) -> bool {
    // SAFETY: The inode is valid.
    unsafe { bindings::user_stack_content_is_stable(inode.as_ptr()) }
}

/// Makes writers, and the inode's destruction, call `user_stack_forget_inode()` from now on.
pub(crate) fn start(inode: &Inode) {
    // SAFETY: The inode is valid.
    unsafe { bindings::user_stack_watch(inode.as_ptr()) }
}
