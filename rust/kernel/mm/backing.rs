// SPDX-License-Identifier: GPL-2.0

//! The file behind a VMA.

use crate::{
    fs::LocalFile,
    mm::virt::VmaRef,
    page::PAGE_SHIFT, //
};

impl VmaRef {
    /// Returns the file that is mapped. Under overlayfs this is the file in the layer.
    ///
    /// # Examples
    ///
    /// ```
    /// use kernel::page::PAGE_SIZE;
    ///
    /// # let file = kernel::doctest_fixtures::file(b"x")?;
    /// # let address = kernel::doctest_fixtures::map(&file, PAGE_SIZE)?;
    /// // The second page of `file` is mapped at `address`.
    /// let task = kernel::current!();
    /// let locked = task.mm().ok_or(ESRCH)?.mmap_read_lock();
    /// let vma = locked.vma_lookup(address).ok_or(EFAULT)?;
    ///
    /// assert_eq!(vma.file().map(|mapped| mapped.as_ptr()), Some(file.as_ptr()));
    /// assert_eq!(vma.file_offset(), PAGE_SIZE as u64);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn file(&self) -> Option<&LocalFile> {
        // SAFETY: By the type invariants the VMA is read-locked, so `vm_file` does not change.
        let file = unsafe { (*self.as_ptr()).vm_file };
        // SAFETY: The VMA holds a reference to the file for as long as it is locked. That also
        // keeps `fdget_pos` in other threads from skipping its lock.
        (!file.is_null()).then(|| unsafe { LocalFile::from_raw_file(file) })
    }

    /// Returns the offset, in what is mapped, of the byte at [`VmaRef::start`].
    #[inline]
    pub fn file_offset(&self) -> u64 {
        // SAFETY: By the type invariants the VMA is read-locked, so `vm_pgoff` does not change.
        (unsafe { (*self.as_ptr()).vm_pgoff } as u64) << PAGE_SHIFT
    }
}
