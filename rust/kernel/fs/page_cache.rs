// SPDX-License-Identifier: GPL-2.0

//! Reading what a file has in the page cache, with no I/O.
//!
//! C header: [`include/linux/pagemap.h`](srctree/include/linux/pagemap.h)

use crate::{
    bindings,
    deferred::{
        Deferred,
        Reservation,
        RunsIn, //
    },
    fs::Inode,
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
};
use core::ptr::NonNull;

/// A reference to a folio that may be the last, so that dropping it would free the folio.
///
/// # Invariants
///
/// Owns a reference to the folio.
pub struct DeferredPut(NonNull<bindings::folio>);

// SAFETY: Any CPU may drop a reference to a folio.
unsafe impl Send for DeferredPut {}

impl Deferred for DeferredPut {
    const RUNS_IN: RunsIn = RunsIn::Irq;

    #[inline]
    fn run(self) {
        // SAFETY: By the type invariant, `self` owns the reference that it gives up here.
        unsafe { bindings::folio_put(self.0.as_ptr()) };
    }
}

/// Why a read failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadError {
    /// A page is not in memory, not up to date, or being taken away.
    Absent,
    /// The file ends before the range does, or a page is gone because the file has shrunk.
    PastEnd,
    /// The reader's slot holds a folio already.
    SlotFull,
}

/// The folio that the last read used, and the page in it.
#[derive(Clone, Copy)]
struct Held {
    folio: NonNull<bindings::folio>,
    index: usize,
}

/// Copies bytes out of a regular file's page cache.
///
/// Writers are not excluded, so two reads of one range can differ, and bytes that are being
/// truncated can read as zeros.
///
/// # Invariants
///
/// - The kernel may read the pages of `inode`'s mapping.
/// - If `held` is set, `self` owns a reference to its folio, which had up-to-date content for the
///   page `index` after that reference was taken. `slot`, if there is one, is then empty.
///
/// # Examples
///
/// ```
/// use kernel::{
///     deferred::PerCpuSlot,
///     fs::page_cache::{DeferredPut, PageCacheReader, ReadError},
///     page::PAGE_SIZE,
/// };
///
/// let mut content = KVec::from_elem(1u8, PAGE_SIZE, GFP_KERNEL)?;
/// content.push(2, GFP_KERNEL)?;
/// # let file = kernel::fs::Inode::test_file(&content)?;
/// let slots = PerCpuSlot::<DeferredPut>::new()?;
/// let mut bytes = [0; 2];
///
/// // This block could be in an NMI.
/// let results = {
///     let mut slot = slots.try_reserve().ok_or(EBUSY)?;
///     let mut reader = PageCacheReader::atomic(file.inode(), &mut slot).ok_or(EINVAL)?;
///     let across_pages = reader.read(PAGE_SIZE as u64 - 1, &mut bytes);
///     (across_pages, reader.read(PAGE_SIZE as u64, &mut [0; 2]))
/// };
///
/// assert_eq!(results, (Ok(()), Err(ReadError::PastEnd)));
/// assert_eq!(bytes, [1, 2]);
/// # Ok::<(), Error>(())
/// ```
pub struct PageCacheReader<'a> {
    inode: &'a Inode,
    size: u64,
    held: Option<Held>,
    slot: Option<&'a mut Option<DeferredPut>>,
    saw_dma_pin: bool,
}

impl<'a> PageCacheReader<'a> {
    /// Returns a reader for any context, NMI included. It never waits and never frees a folio.
    ///
    /// Returns `None` unless `inode` is a regular file whose pages the kernel may read.
    #[inline]
    pub fn atomic(inode: &'a Inode, slot: &'a mut Reservation<'_, DeferredPut>) -> Option<Self> {
        Self::new(inode, Some(slot.value()))
    }

    /// Returns a reader for a context that may sleep. It misses no page that is in memory.
    ///
    /// Returns `None` unless `inode` is a regular file whose pages the kernel may read.
    #[inline]
    pub fn sleepable(inode: &'a Inode) -> Option<Self> {
        Self::new(inode, None)
    }

    #[inline]
    fn new(inode: &'a Inode, slot: Option<&'a mut Option<DeferredPut>>) -> Option<Self> {
        // SAFETY: The mapping is a part of the inode.
        let secret = unsafe { bindings::mapping_is_secret(mapping(inode)) };
        let readable = inode.is_regular() && !secret;
        // INVARIANT: The mapping is readable, and nothing is held.
        readable.then(|| Self {
            inode,
            size: inode.size(),
            held: None,
            slot,
            saw_dma_pin: false,
        })
    }

    /// Returns the file that is read.
    #[inline]
    pub fn inode(&self) -> &'a Inode {
        self.inode
    }

    /// Returns the size that the file had when the reader was made. Reads stay within it.
    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns whether a [`Self::sleepable`] reader met a page that a device may still write to.
    #[inline]
    pub fn saw_dma_pin(&self) -> bool {
        self.saw_dma_pin
    }

    /// Fills `buf` from `offset`. After an error, `buf` may be partly filled.
    #[inline(always)]
    pub fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), ReadError> {
        if offset.saturating_add(buf.len() as u64) > self.size {
            return Err(ReadError::PastEnd);
        }
        let index = usize::try_from(offset >> PAGE_SHIFT).map_err(|_| ReadError::PastEnd)?;
        let in_page = offset as usize % PAGE_SIZE;
        if self.copy_from_held(index, in_page, buf) {
            return Ok(());
        }
        self.read_pages(index, in_page, buf)
    }

    /// Returns `false` unless the range is within the page that is held.
    #[inline(always)]
    fn copy_from_held(&self, index: usize, in_page: usize, buf: &mut [u8]) -> bool {
        let fits = in_page.saturating_add(buf.len()) <= PAGE_SIZE;
        let Some(held) = self.held.filter(|held| fits && held.index == index) else {
            return false;
        };
        let (folio, to) = (held.folio.as_ptr(), buf.as_mut_ptr().cast());
        // SAFETY: By the type invariants `folio` is readable and has the page `index`. The range
        // ends within that page, and `to` is valid for writing `buf.len()` bytes.
        unsafe { bindings::folio_read_page(folio, index, in_page, to, buf.len()) };
        true
    }

    #[inline]
    fn read_pages(
        &mut self,
        mut index: usize,
        mut in_page: usize,
        mut buf: &mut [u8],
    ) -> Result<(), ReadError> {
        while !buf.is_empty() {
            let len = buf.len().min(PAGE_SIZE.saturating_sub(in_page));
            let (part, rest) = buf.split_at_mut_checked(len).unwrap_or_default();
            match self.hold(index) {
                Err(ReadError::Absent) if self.inode.size() < self.size => Err(ReadError::PastEnd),
                held => held,
            }?;
            self.copy_from_held(index, in_page, part);
            (index, in_page, buf) = (index.saturating_add(1), 0, rest);
        }
        Ok(())
    }

    /// Makes `held` the folio with the page `index`.
    #[inline]
    fn hold(&mut self, index: usize) -> Result<(), ReadError> {
        if self.held.is_some_and(|held| held.index == index) {
            return Ok(());
        }
        self.release();

        let mapping = mapping(self.inode);
        let mut in_mapping = true;
        let folio = match self.slot {
            Some(Some(_)) => return Err(ReadError::SlotFull),
            // SAFETY: The mapping is valid.
            Some(None) => unsafe {
                bindings::filemap_try_get_folio(mapping, index, &mut in_mapping)
            },
            // SAFETY: The mapping is valid.
            None => unsafe { bindings::filemap_get_folio(mapping, index) },
        };
        let folio = NonNull::new(folio).ok_or(ReadError::Absent)?;

        // SAFETY: The lookup took a reference to `folio`, which was then in the page cache.
        if !(in_mapping && unsafe { bindings::folio_is_readable(folio.as_ptr(), mapping, index) }) {
            // SAFETY: That reference is given up here, and the slot was found empty above.
            unsafe { self.put(folio) };
            return Err(ReadError::Absent);
        }
        if self.slot.is_none() {
            // SAFETY: The reference is still held.
            self.saw_dma_pin |= unsafe { bindings::folio_likely_dma_pinned(folio.as_ptr()) };
        }
        // INVARIANT: The reference moves to `held`. The folio and the slot were checked above.
        self.held = Some(Held { folio, index });
        Ok(())
    }

    #[inline]
    fn release(&mut self) {
        if let Some(held) = self.held.take() {
            // SAFETY: By the type invariants `self` owned a reference, and the slot is empty.
            unsafe { self.put(held.folio) };
        }
    }

    /// # Safety
    ///
    /// The caller must give up a reference to `folio`. The slot, if there is one, must be empty.
    #[inline]
    unsafe fn put(&mut self, folio: NonNull<bindings::folio>) {
        match &mut self.slot {
            // INVARIANT: The caller's reference moves to the `DeferredPut`.
            None => DeferredPut(folio).run(),
            Some(slot) => {
                // SAFETY: The caller gives up a reference.
                if !unsafe { bindings::folio_put_unless_last(folio.as_ptr()) } {
                    // INVARIANT: The reference was not dropped, and moves to the `DeferredPut`.
                    **slot = Some(DeferredPut(folio));
                }
            }
        }
    }
}

impl Drop for PageCacheReader<'_> {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}

#[inline]
fn mapping(inode: &Inode) -> *mut bindings::address_space {
    // Not `i_mapping`, which a file system may point at another inode's pages for a while.
    // SAFETY: The inode is valid.
    unsafe { &raw mut (*inode.as_ptr()).i_data }
}
