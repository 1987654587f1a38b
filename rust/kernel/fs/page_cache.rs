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
    error::from_err_ptr,
    fs::Inode,
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
};
use core::ptr::{
    null,
    NonNull, //
};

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
    /// A page is not in memory, not up to date, or being evicted.
    Absent,
    /// The file ends before the range does, or a page is gone because the file has shrunk.
    PastEnd,
    /// The reader's slot holds a folio already.
    SlotFull,
}

/// The current page, if it can be read through a pointer: its file offset, length and address.
struct Window {
    offset: u64,
    len: u64,
    address: *const u8,
}

impl Window {
    const EMPTY: Self = Self {
        offset: 0,
        len: 0,
        address: null(),
    };
}

/// Copies from memory that others may be writing.
///
/// # Safety
///
/// `from` must be valid for volatile reads of `to.len()` bytes.
// With a constant length this is a few moves, which is most of what a parser gains over `memcpy()`.
#[inline(always)]
unsafe fn copy_volatile(from: *const u8, to: &mut [u8]) {
    #[repr(C, packed)]
    struct Unaligned<T>(T);

    let (words, tail) = (to.len() & !7, to.len() & !3);
    macro_rules! copy {
        ($word:ty, $range:expr) => {
            for at in $range.step_by(size_of::<$word>()) {
                // SAFETY: Each range is a whole number of its words, and lies within `to.len()`.
                unsafe {
                    let word = from.add(at).cast::<Unaligned<$word>>().read_volatile();
                    to.as_mut_ptr()
                        .add(at)
                        .cast::<Unaligned<$word>>()
                        .write(word);
                }
            }
        };
    }
    copy!(u64, 0..words);
    copy!(u32, words..tail);
    copy!(u8, tail..to.len());
}

/// Copies bytes out of a regular file's page cache.
///
/// Writers are not excluded, so two reads of one range can differ, and bytes that are being
/// truncated can read as zeros.
///
/// # Invariants
///
/// - The kernel may read the pages of `inode`'s mapping.
/// - If `folio` is set, `self` owns a reference to it, and it had up-to-date content for the page
///   `index` after that reference was taken. `slot`, if there is one, is then empty.
/// - `window` is empty, or shows that page, up to `size`.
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
/// # let file = kernel::doctest_fixtures::file(&content)?;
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
    folio: Option<NonNull<bindings::folio>>,
    index: usize,
    window: Window,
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
        // SAFETY: The inode is valid.
        let readable = unsafe { bindings::filemap_may_peek(inode.as_ptr()) };
        // INVARIANT: The mapping is readable, and nothing is held.
        readable.then(|| Self {
            inode,
            size: inode.size(),
            folio: None,
            index: 0,
            window: Window::EMPTY,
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

    /// Returns whether any page that was read may be the target of DMA that is still in flight.
    #[inline]
    pub fn saw_dma_pin(&self) -> bool {
        self.saw_dma_pin
    }

    /// Fills `buf` from `offset`. After an error, `buf` may be partly filled.
    #[inline]
    pub fn read(&mut self, mut offset: u64, mut buf: &mut [u8]) -> Result<(), ReadError> {
        if offset.saturating_add(buf.len() as u64) > self.size {
            return Err(ReadError::PastEnd);
        }
        while !buf.is_empty() {
            let index = usize::try_from(offset >> PAGE_SHIFT).map_err(|_| ReadError::PastEnd)?;
            let in_page = offset as usize % PAGE_SIZE;
            let len = buf.len().min(PAGE_SIZE.wrapping_sub(in_page));
            let (part, rest) = buf.split_at_mut_checked(len).unwrap_or_default();
            let folio = match self.move_to(index) {
                Err(ReadError::Absent) if self.inode.size() < self.size => Err(ReadError::PastEnd),
                held => held,
            }?;
            if !self.read_in_page(offset, part) {
                let (to, len) = (part.as_mut_ptr().cast(), part.len());
                // SAFETY: By the type invariants `folio` is readable and has the page `index`. The
                // range ends within that page, and `to` is valid for writing `len` bytes.
                unsafe { bindings::memcpy_from_file_page(to, folio.as_ptr(), index, in_page, len) };
            }
            (offset, buf) = (offset.wrapping_add(len as u64), rest);
        }
        Ok(())
    }

    /// Finds the page at `offset`, for [`Self::read_in_page`].
    #[inline]
    pub fn seek(&mut self, offset: u64) -> Result<(), ReadError> {
        match usize::try_from(offset >> PAGE_SHIFT) {
            Ok(index) if offset < self.size => self.move_to(index).map(drop),
            _ => Err(ReadError::PastEnd),
        }
    }

    /// The fast path: fills `buf` if the range lies in the page of the last read or [`Self::seek`].
    ///
    /// Otherwise, or if that page is in high memory, returns `false`: use [`Self::read`].
    #[inline(always)]
    pub fn read_in_page(&self, offset: u64, buf: &mut [u8]) -> bool {
        let at = offset.wrapping_sub(self.window.offset);
        let end = at.checked_add(buf.len() as u64);
        if !matches!(end, Some(end) if end <= self.window.len) {
            return false;
        }
        // SAFETY: The range is inside the window, whose page the type invariants keep alive.
        unsafe { copy_volatile(self.window.address.add(at as usize), buf) };
        true
    }

    /// Moves on to the page `index`, which is within the file's size, and returns its folio.
    #[inline]
    fn move_to(&mut self, index: usize) -> Result<NonNull<bindings::folio>, ReadError> {
        let mapping = mapping(self.inode);
        let folio = match self.folio {
            Some(folio) if self.index == index => return Ok(folio),
            // SAFETY: By the type invariants `self` owns a reference to `folio`.
            Some(folio) if unsafe { has_page(folio, mapping, index) } => folio,
            _ => self.get(mapping, index)?,
        };
        // SAFETY: `self` owns a reference to `folio`, which has the page `index`.
        let address = unsafe { bindings::folio_file_page_address(folio.as_ptr(), index) };
        let offset = (index as u64) << PAGE_SHIFT;
        let len = self.size.saturating_sub(offset).min(PAGE_SIZE as u64);
        // INVARIANT: Both ways to `folio` checked that it has this page.
        (self.folio, self.index) = (Some(folio), index);
        self.window = Window {
            offset,
            len: if address.is_null() { 0 } else { len },
            address: address.cast(),
        };
        Ok(folio)
    }

    /// Releases the folio that is held, and returns a reference to the one with the page `index`.
    #[inline]
    fn get(
        &mut self,
        mapping: *mut bindings::address_space,
        index: usize,
    ) -> Result<NonNull<bindings::folio>, ReadError> {
        self.release();
        let mut usable = false;
        let folio = match self.slot {
            Some(Some(_)) => return Err(ReadError::SlotFull),
            // SAFETY: The mapping is valid.
            Some(None) => unsafe { bindings::filemap_peek_folio(mapping, index, &mut usable) },
            // SAFETY: The mapping is valid.
            None => from_err_ptr(unsafe { bindings::filemap_get_folio(mapping, index) })
                .map_err(|_| ReadError::Absent)?,
        };
        let folio = NonNull::new(folio).ok_or(ReadError::Absent)?;
        if self.slot.is_none() {
            // SAFETY: The lookup took a reference to `folio`.
            usable = unsafe { has_page(folio, mapping, index) };
        }
        if !usable {
            // SAFETY: That reference is given up here, and the slot was found empty above.
            unsafe { self.put(folio) };
            return Err(ReadError::Absent);
        }
        // SAFETY: The reference is still held, and the mapping is valid.
        self.saw_dma_pin |= unsafe { bindings::folio_may_get_dma(folio.as_ptr(), mapping) };
        Ok(folio)
    }

    #[inline]
    fn release(&mut self) {
        // INVARIANT: The window is emptied with the folio.
        self.window.len = 0;
        if let Some(folio) = self.folio.take() {
            // SAFETY: By the type invariants `self` owned a reference, and the slot is empty.
            unsafe { self.put(folio) };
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

/// # Safety
///
/// The caller must hold a reference to `folio`.
#[inline]
unsafe fn has_page(
    folio: NonNull<bindings::folio>,
    mapping: *mut bindings::address_space,
    index: usize,
) -> bool {
    // SAFETY: By the safety requirement. `mapping` is only compared.
    unsafe { bindings::folio_has_file_page(folio.as_ptr(), mapping, index) }
}
