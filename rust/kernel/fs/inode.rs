// SPDX-License-Identifier: GPL-2.0

//! The parts of an inode that are needed to read a file's content without its lock.
//!
//! C header: [`include/linux/fs.h`](srctree/include/linux/fs.h)

use crate::{
    bindings,
    fs::LocalFile,
    prelude::*,
    sync::atomic::{
        Acquire,
        Atomic, //
    },
    types::Opaque,
};

/// When a file last changed: see [`Inode::begin_read`].
#[derive(Clone, Copy)]
pub struct ReadStamp(u64);

/// A borrowed `struct inode`. Its methods are safe in any context, NMI included.
///
/// # Invariants
///
/// While a `&Inode` exists, somebody holds a reference to the inode, and its superblock has not
/// been shut down.
///
/// # Examples
///
/// ```
/// use kernel::fs::LocalFile;
///
/// fn read_tail(file: &LocalFile) -> Result<[u8; 4]> {
///     let mut tail = [0xff; 4];
///     file.read_exact_at(file.inode().size().saturating_sub(4), &mut tail)?;
///     Ok(tail)
/// }
///
/// # let file = kernel::doctest_fixtures::file(b"build id")?;
/// assert_eq!(file.inode().size(), 8);
/// assert!(!file.lock_has_writer());
/// let stamp = file.inode().begin_read().ok_or(EAGAIN)?;
/// assert_eq!(&read_tail(&file)?, b"d id");
/// assert!(file.inode().unchanged_since(stamp));
/// assert_eq!(file.read_exact_at(6, &mut [0; 4]), Err(ENODATA));
/// # Ok::<(), Error>(())
/// ```
#[repr(transparent)]
pub struct Inode(Opaque<bindings::inode>);

// SAFETY: Every method allows for concurrent writers, and changes the inode only atomically.
unsafe impl Sync for Inode {}

impl Inode {
    /// Borrows an inode from a raw pointer.
    ///
    /// # Safety
    ///
    /// For `'a`, somebody must hold a reference to the inode, and its superblock must not be shut
    /// down.
    #[inline]
    pub unsafe fn from_raw<'a>(inode: *const bindings::inode) -> &'a Self {
        // SAFETY: The pointer is valid for `'a`, and `Self` is transparent.
        // INVARIANT: By the safety requirement.
        unsafe { &*inode.cast() }
    }

    /// Returns the raw pointer.
    #[inline]
    pub fn as_ptr(&self) -> *mut bindings::inode {
        self.0.get()
    }

    /// Returns the superblock, which is valid for as long as `self` is.
    #[inline]
    pub fn super_block(&self) -> *mut bindings::super_block {
        // SAFETY: The inode is valid, and `i_sb` never changes.
        unsafe { (*self.as_ptr()).i_sb }
    }

    /// Returns the size in bytes. On a 32-bit machine it can be torn while the size is changing.
    #[inline]
    pub fn size(&self) -> u64 {
        // SAFETY: The inode is valid.
        u64::try_from(unsafe { bindings::i_size_peek(self.as_ptr()) }).unwrap_or(0)
    }

    /// Returns whether anybody has write access. The load has acquire ordering.
    #[inline]
    pub fn has_writers(&self) -> bool {
        // SAFETY: The inode is valid, and C accesses this `atomic_t` only atomically.
        let count = unsafe { Atomic::from_ptr(&raw mut (*self.as_ptr()).i_writecount.counter) };
        count.load(Acquire) > 0
    }

    /// Starts an optimistic read of the content. Returns `None` if a write may be going on.
    #[inline]
    pub fn begin_read(&self) -> Option<ReadStamp> {
        let mut stamp = 0;
        // SAFETY: The inode is valid.
        unsafe { bindings::inode_peek_begin(self.as_ptr(), &mut stamp) }.then_some(ReadStamp(stamp))
    }

    /// Returns whether no system call has changed the content since [`Inode::begin_read`].
    ///
    /// See `inode_peek_retry()` for the changes that go unnoticed.
    #[inline]
    pub fn unchanged_since(&self, stamp: ReadStamp) -> bool {
        // SAFETY: The inode is valid.
        !unsafe { bindings::inode_peek_retry(self.as_ptr(), stamp.0) }
    }
}

impl LocalFile {
    /// Returns the inode that the file was opened on.
    #[inline]
    pub fn inode(&self) -> &Inode {
        // SAFETY: `f_inode` never changes, and an open file keeps it and its mount alive.
        unsafe { Inode::from_raw((*self.as_ptr()).f_inode) }
    }

    /// Returns whether a writer has the inode's lock, or waits for it. Needs task context.
    #[inline]
    pub fn lock_has_writer(&self) -> bool {
        // SAFETY: The inode is valid.
        unsafe { bindings::inode_lock_has_writer(self.inode().as_ptr()) }
    }

    /// Fills `buf` from `offset` with a buffered read. May sleep.
    ///
    /// Fails with [`ENODATA`] if the file ends first, and with [`EIO`] if the read fails. Some file
    /// systems take the inode's lock to read. No LSM hook is called.
    #[inline]
    pub fn read_exact_at(&self, offset: u64, buf: &mut [u8]) -> Result {
        let (data, len) = (buf.as_mut_ptr().cast(), buf.len());
        let start = i64::try_from(offset).map_err(|_| EINVAL)?;
        start.checked_add_unsigned(len as u64).ok_or(EINVAL)?;
        // SAFETY: The file is valid, and `data` is valid for writing `len` bytes.
        match usize::try_from(unsafe {
            bindings::kernel_read_buffered(self.as_ptr(), data, len, start)
        }) {
            Ok(read) if read == len => Ok(()),
            Ok(_) => Err(ENODATA),
            Err(_) => Err(EIO),
        }
    }
}
