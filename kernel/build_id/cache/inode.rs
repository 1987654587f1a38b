// SPDX-License-Identifier: GPL-2.0

//! What the cache asks of the VFS.

use core::ptr::null_mut;
use kernel::{
    bindings,
    fs::Inode,
    prelude::*, //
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

/// A reference to an inode that no file backs up. Dropping it may sleep.
///
/// # Invariants
///
/// Owns a reference to the inode, which was [`allowed`], and whose superblock outlives `self`.
pub(super) struct HeldInode(*mut bindings::inode);

// SAFETY: Any task may use and drop a reference to an inode.
unsafe impl Send for HeldInode {}

impl HeldInode {
    /// Safe in any context.
    ///
    /// # Safety
    ///
    /// The inode must be [`allowed`], and the result dropped before its superblock is shut down.
    pub(super) unsafe fn new(inode: &Inode) -> Self {
        // SAFETY: By the invariants of `Inode`, somebody holds a reference already.
        unsafe { bindings::ihold(inode.as_ptr()) };
        // INVARIANT: The reference was taken just above; the rest is the safety requirement.
        Self(inode.as_ptr())
    }

    pub(super) fn inode(&self) -> &Inode {
        // SAFETY: By the type invariants.
        unsafe { Inode::from_raw(self.0) }
    }

    /// Fills `buf` through the page cache. May sleep.
    pub(super) fn read(&self, offset: u64, buf: &mut [u8]) -> Result {
        let offset = i64::try_from(offset).map_err(|_| EINVAL)?;
        let (to, len) = (buf.as_mut_ptr(), buf.len());
        // SAFETY: The inode is valid and needs no file, and `to` is valid for writing `len` bytes.
        match unsafe { bindings::build_id_cache_read(self.0, null_mut(), offset, to, len) } {
            0 => Ok(()),
            _ => Err(EIO),
        }
    }
}

impl Drop for HeldInode {
    fn drop(&mut self) {
        // SAFETY: By the type invariants `self` owns a reference.
        unsafe { bindings::iput(self.0) };
    }
}
