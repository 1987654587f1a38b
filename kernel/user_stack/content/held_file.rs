// SPDX-License-Identifier: GPL-2.0

//! The references that a background read holds: the inode or file, and the memory cgroup.

use super::{
    elf::Source,
    file_key::FileKey, //
};
use core::ptr::null_mut;
use kernel::{
    bindings,
    fs::{
        Inode,
        LocalFile, //
    },
    prelude::*,
};

/// A file that a worker can read. Dropping it may sleep.
///
/// With `FS_CACHE_BUILD_ID` it holds only the inode, so an unmount does not get `EBUSY`. Others,
/// such as NFS, FUSE and 9p, cannot read without an open file.
///
/// # Invariants
///
/// - If `file` is null, `self` owns a reference to `inode`, whose file system has
///   `FS_CACHE_BUILD_ID` and outlives `self`. Otherwise it owns a reference to `file`, whose inode
///   is `inode`.
/// - `user_stack_can_read()` returned `true` for `inode` and `file`.
/// - `memcg` is null, or `self` owns a reference to it.
pub(crate) struct HeldFile {
    inode: *mut bindings::inode,
    file: *mut bindings::file,
    memcg: *mut bindings::mem_cgroup,
}

// SAFETY: Any task may use and drop these references. The file's position is never used.
unsafe impl Send for HeldFile {}

impl HeldFile {
    /// Returns `None` if the file cannot be read through its page cache. Safe in any context.
    ///
    /// # Safety
    ///
    /// The result must be dropped before a `user_stack_flush_reads()` of its superblock returns.
    /// `file` must be a file of `inode`.
    pub(super) unsafe fn new(inode: &Inode, file: Option<&LocalFile>) -> Option<Self> {
        let (inode, mut file) = (inode.as_ptr(), file.map_or(null_mut(), LocalFile::as_ptr));
        // SAFETY: The inode is valid, and the file is null or valid.
        if !unsafe { bindings::user_stack_can_read(inode, file) } {
            return None;
        }
        // SAFETY: The inode and its superblock are valid, and these fields never change.
        let fs_flags = unsafe { (*(*(*inode).i_sb).s_type).fs_flags };
        if fs_flags as u32 & bindings::FS_CACHE_BUILD_ID != 0 {
            file = null_mut();
            // SAFETY: By the invariants of `Inode`, somebody holds a reference already.
            unsafe { bindings::ihold(inode) };
        } else {
            // SAFETY: Without the flag, `user_stack_can_read()` requires a file. It is borrowed, so
            // somebody holds a reference.
            unsafe { bindings::get_file(file) };
        }
        // SAFETY: An FFI call with no requirements.
        let memcg = unsafe { bindings::user_stack_get_memcg() };
        // INVARIANT: The references were taken just above. A file system with the flag calls
        // `user_stack_flush_reads()` before it shuts down.
        Some(Self { inode, file, memcg })
    }

    pub(crate) fn key(&self) -> FileKey {
        FileKey::new(self.inode)
    }

    pub(crate) fn inode(&self) -> &Inode {
        // SAFETY: By the type invariants. An open file keeps its inode and its mount alive.
        unsafe { Inode::from_raw(self.inode) }
    }

    /// Whether the file system has `FS_CACHE_BUILD_ID`, and was not mounted in a user namespace.
    pub(super) fn may_use_reserved_queue(&self) -> bool {
        // SAFETY: The superblock is valid, and this field never changes.
        let namespace = unsafe { (*self.inode().super_block()).s_user_ns };
        self.file.is_null() && namespace == &raw mut bindings::init_user_ns
    }

    /// Like dropping, but closes the file in this task. `fput()` would leave that to a work item
    /// that all kernel threads share, and which stalled storage would then block.
    pub(super) fn close(self) {
        let file = self.file;
        if !file.is_null() {
            // SAFETY: By the type invariants `self` owns a reference.
            unsafe { bindings::get_file(file) };
            drop(self);
            // SAFETY: This gives up the reference that was taken above.
            unsafe { bindings::__fput_sync(file) };
        }
    }

    /// Keeps a read-only image, such as squashfs, from being shut down, unless that has begun.
    ///
    /// This lets an unmount, or the exit that causes one, return while reads are pending. File
    /// systems that can be written are excluded: their data must be on disk when unmount returns.
    pub(super) fn delay_shutdown(&self) -> Option<ActiveSuperBlock> {
        let super_block = self.inode().super_block();
        // SAFETY: The superblock is valid.
        // INVARIANT: The function returns `true` if it took a reference.
        unsafe { bindings::user_stack_get_read_only_super(super_block) }
            .then(|| ActiveSuperBlock(super_block))
    }

    /// The address of the memory cgroup of the task that asked for the file.
    pub(super) fn cgroup(&self) -> usize {
        self.memcg as usize
    }

    /// Charges the memory that `work` allocates to the cgroup of the task that asked for the file.
    pub(super) fn with_requester_memcg(&self, work: impl FnOnce()) {
        // SAFETY: By the type invariants the cgroup outlives the scope, which ends below.
        let outer = unsafe { bindings::user_stack_set_memcg(self.memcg) };
        work();
        // SAFETY: This returns to the scope that the caller was in.
        unsafe { bindings::user_stack_set_memcg(outer) };
    }

    /// Fills `buf` through the page cache. May sleep.
    pub(crate) fn read(&self, offset: u64, buf: &mut [u8]) -> Result {
        let offset = i64::try_from(offset).map_err(|_| EINVAL)?;
        let (to, len) = (buf.as_mut_ptr(), buf.len());
        // SAFETY: By the type invariants, and `to` is valid for writing `len` bytes.
        match unsafe { bindings::user_stack_read(self.inode, self.file, offset, to, len) } {
            0 => Ok(()),
            _ => Err(EIO),
        }
    }

    /// Brings a range of bytes into the page cache, or as much of it as can be read. May sleep.
    #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
    pub(crate) fn load(&self, bytes: core::ops::Range<u64>) {
        use kernel::page::PAGE_SIZE;
        const READAHEAD_PAGES: usize = (2 << 20) / PAGE_SIZE;

        let first = bytes.start as usize / PAGE_SIZE;
        let end = (bytes.end.min(self.inode().size()) as usize).div_ceil(PAGE_SIZE);
        for index in first..end {
            if index.wrapping_sub(first) % READAHEAD_PAGES == 0 {
                let pages = end.wrapping_sub(index).min(READAHEAD_PAGES);
                // SAFETY: By the type invariants.
                unsafe { bindings::user_stack_readahead(self.inode, self.file, index, pages) };
            }
            let offset = index.wrapping_mul(PAGE_SIZE) as u64;
            if self.read(offset, &mut [0]).is_err() {
                break;
            }
        }
    }
}

/// Dropping it may shut the file system down, which waits for its pending background reads.
///
/// # Invariants
///
/// Owns a reference in the superblock's `s_active`.
pub(super) struct ActiveSuperBlock(*mut bindings::super_block);

impl Drop for ActiveSuperBlock {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::deactivate_super(self.0) };
    }
}

impl Source for &HeldFile {
    type Error = Error;

    fn size(&self) -> u64 {
        self.inode().size()
    }

    fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result {
        HeldFile::read(self, offset, buf)
    }
}

impl Drop for HeldFile {
    fn drop(&mut self) {
        // SAFETY: By the type invariants `self` owns these references.
        unsafe {
            if self.file.is_null() {
                bindings::iput(self.inode);
            } else {
                bindings::fput(self.file);
            }
            bindings::user_stack_put_memcg(self.memcg);
        }
    }
}
