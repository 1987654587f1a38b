// SPDX-License-Identifier: GPL-2.0

//! Reading the memory of another process, with no lock and no page fault.
//!
//! C header: [`include/linux/user_peek.h`](srctree/include/linux/user_peek.h)

use crate::{
    bindings,
    mm::MmWithUser,
    page::PAGE_SIZE, //
};
use core::{
    cell::Cell,
    ptr::{
        null,
        NonNull, //
    },
};

/// Reads the ordinary memory that an address space has mapped at this moment.
///
/// A read never waits and never frees a page, so preemption may be off. Dropping the reader can
/// free one, and needs a context that may sleep.
///
/// # Invariants
///
/// - If `folio` is set, `self` owns a reference to it.
/// - `content` is null, or the kernel's address of a page of `folio` that it may read.
///
/// # Examples
///
/// ```
/// use kernel::{mm::peek::RemoteReader, uaccess::{UserPtr, UserSlice}};
///
/// # let file = kernel::doctest_fixtures::file(&[1, 2, 3, 4, 5, 6, 7, 8, 9])?;
/// # let address = kernel::doctest_fixtures::map(&file, 0)?;
/// let task = kernel::current!();
/// let reader = RemoteReader::new(task.mm().ok_or(ESRCH)?);
///
/// // The page is mapped, but nothing has touched it yet.
/// assert_eq!(reader.read_u64(address), None);
/// UserSlice::new(UserPtr::from_addr(address), 1).reader().read::<u8>()?;
/// let bytes = reader.read_u64(address + 1).map(u64::to_ne_bytes);
/// assert_eq!(bytes, Some([2, 3, 4, 5, 6, 7, 8, 9]));
/// assert_eq!(reader.read_u64(&raw const address as usize), None);
/// assert!(!reader.is_exhausted());
/// # Ok::<(), Error>(())
/// ```
pub struct RemoteReader<'a> {
    mm: &'a MmWithUser,
    folio: Cell<Option<NonNull<bindings::folio>>>,
    content: Cell<*const u64>,
    /// The user address of `content`.
    page: Cell<usize>,
    is_exhausted: Cell<bool>,
}

impl<'a> RemoteReader<'a> {
    /// Looks at no page yet.
    #[inline]
    pub fn new(mm: &'a MmWithUser) -> Self {
        // INVARIANT: Nothing is held.
        Self {
            mm,
            folio: Cell::new(None),
            content: Cell::new(null()),
            page: Cell::new(0),
            is_exhausted: Cell::new(false),
        }
    }

    /// Returns the address space that is read.
    #[inline]
    pub fn mm(&self) -> &'a MmWithUser {
        self.mm
    }

    /// Returns whether a read has failed because the process freed the page of an earlier one.
    ///
    /// The reader then has the last reference to that page, and no room for another.
    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted.get()
    }

    /// Returns the 8 bytes at a user address.
    #[inline]
    pub fn read_u64(&self, address: usize) -> Option<u64> {
        let skipped = address % size_of::<u64>();
        let first = self.read_aligned(address & !7)?;
        if skipped == 0 {
            return Some(first);
        }
        let second = self.read_aligned(address.checked_add(7)? & !7)?;
        let words = [first, second].map(u64::to_ne_bytes);
        let bytes = words.as_flattened().get(skipped..)?.first_chunk()?;
        Some(u64::from_ne_bytes(*bytes))
    }

    #[inline]
    fn read_aligned(&self, address: usize) -> Option<u64> {
        let page = address & !(PAGE_SIZE - 1);
        if page != self.page.get() || self.content.get().is_null() {
            self.move_to(page)?;
        }
        let index = address % PAGE_SIZE / size_of::<u64>();
        // SAFETY: `content` is not null, so by the type invariants it is a whole page, and `index`
        // is within that. The read is volatile, since the process may be writing.
        Some(unsafe { self.content.get().add(index).read_volatile() })
    }

    /// Returns `Some` only if `content` is not null.
    #[inline]
    fn move_to(&self, page: usize) -> Option<()> {
        // INVARIANT: `content` is cleared before the reference goes.
        self.content.set(null());
        if let Some(folio) = self.folio.get() {
            // SAFETY: By the type invariants `self` owns a reference. If it is dropped here,
            // `folio` is replaced below.
            if !unsafe { bindings::folio_put_unless_last(folio.as_ptr()) } {
                self.is_exhausted.set(true);
                return None;
            }
        }
        let mut content = null();
        // SAFETY: The mm has users.
        let folio = unsafe { bindings::user_peek_folio(self.mm.as_raw(), page, &mut content) };
        // INVARIANT: That is what the function returns.
        self.folio.set(NonNull::new(folio));
        self.content.set(content.cast());
        self.page.set(page);
        (!content.is_null()).then_some(())
    }
}

impl Drop for RemoteReader<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(folio) = self.folio.get() {
            // SAFETY: By the type invariants `self` owns the reference that it gives up here.
            unsafe { bindings::folio_put(folio.as_ptr()) };
        }
    }
}
