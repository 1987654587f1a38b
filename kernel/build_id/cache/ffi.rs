// SPDX-License-Identifier: GPL-2.0

//! Where C meets the cache.
//!
//! C header: [`include/linux/build_id_cache.h`](srctree/include/linux/build_id_cache.h)

use crate::{
    stats::CacheEvent,
    Service, //
};
use kernel::{
    bindings,
    fs::Inode,
    prelude::*, //
};

/// Returns whether the file's content changes only through write access. Safe in any context.
pub(super) fn allowed(inode: &Inode) -> bool {
    // SAFETY: The inode is valid.
    unsafe { bindings::build_id_cache_allowed(inode.as_ptr()) }
}

/// Makes writers, and the inode's destruction, call [`build_id_cache_forget`] from now on.
pub(super) fn watch(inode: &Inode) {
    // SAFETY: The inode is valid.
    unsafe { bindings::build_id_cache_watch(inode.as_ptr()) }
}

/// A reference to an inode that no file backs up. Dropping it may sleep.
///
/// # Invariants
///
/// Owns a reference to the inode, which is [`allowed`], and whose superblock outlives `self`.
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
        // SAFETY: The inode is valid and allowed, and `buf` is valid for writes of its length.
        match unsafe { bindings::build_id_cache_read(self.0, offset, buf.as_mut_ptr(), buf.len()) }
        {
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

/// Caches the ID of a file that was just mapped executable, if its header is in memory.
///
/// # Safety
///
/// `inode` must be that of a file that is open throughout the call. The caller must be able to
/// sleep.
#[export]
pub(super) unsafe extern "C" fn build_id_cache_fill(inode: *mut bindings::inode) {
    if let Some(Service { cache, stats, .. }) = Service::get() {
        // SAFETY: An open file keeps its inode and its mount alive.
        let inode = unsafe { Inode::from_raw(inode) };
        cache.fill(stats, inode, None, CacheEvent::FillAtMmap);
    }
}

/// Removes an inode's entry, and voids any fill in progress. The pointer is only compared.
///
/// # Safety
///
/// The caller must be a task.
#[export]
pub(super) unsafe extern "C" fn build_id_cache_forget(inode: *const bindings::inode) {
    if let Some(Service { cache, stats, .. }) = Service::get() {
        cache.forget(stats, inode as usize);
    }
}

/// Waits for the background fills on a superblock. The pointer is only compared.
///
/// # Safety
///
/// The caller must be able to sleep.
#[export]
pub(super) unsafe extern "C" fn build_id_cache_flush(sb: *const bindings::super_block) {
    if let Some(service) = Service::get() {
        service.cache.requests.flush(sb as usize);
    }
}

/// Turns the cache on, or empties it and turns it off.
///
/// # Safety
///
/// The caller must be able to sleep.
#[export]
pub(super) unsafe extern "C" fn build_id_cache_enable(on: bool) {
    if let Some(service) = Service::get() {
        service.cache.enable(on);
    }
}
