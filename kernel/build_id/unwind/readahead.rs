// SPDX-License-Identifier: GPL-2.0

//! Brings a file's unwind tables into the page cache.
//!
//! Context: [`request`] runs in any. [`read_tables`] runs in task work, and sleeps.

use super::{
    dwarf::{
        Budget,
        Tables, //
    },
    Native,
};
use crate::elf::Source;
use kernel::{
    bindings,
    context::PreemptDisabled,
    fs::LocalFile, //
};

/// The most that is read of the search table, and of `.eh_frame`.
const BYTES_MAX: u64 = 64 << 20;

/// Has `current` call [`read_tables`] for the file at `address`, before it next runs user code.
pub(super) fn request(address: u64, _: &PreemptDisabled) {
    // SAFETY: Preemption is off.
    unsafe { bindings::unwind_eh_frame_request_tables(address as usize) };
}

/// A file that is read through its page cache, which `read()` can bypass on 9p and FUSE.
///
/// # Invariants
///
/// The file's `f_mapping` is its inode's own, and has pages that the kernel may read.
pub(super) struct PagedFile<'a>(&'a LocalFile);

impl<'a> PagedFile<'a> {
    /// # Safety
    ///
    /// The file must meet the type invariant, and the caller must be able to sleep throughout `'a`.
    pub(super) unsafe fn new(file: &'a LocalFile) -> Self {
        // INVARIANT: By the safety requirement.
        Self(file)
    }
}

impl Source for PagedFile<'_> {
    type Error = ();

    fn size(&self) -> u64 {
        self.0.inode().size()
    }

    fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), ()> {
        let (inode, file) = (self.0.inode().as_ptr(), self.0.as_ptr());
        let (offset, to) = (i64::try_from(offset).map_err(|_| ())?, buf.as_mut_ptr());
        // SAFETY: By the type invariant, and `to` is valid for writing `buf.len()` bytes.
        let status = unsafe { bindings::build_id_cache_read(inode, file, offset, to, buf.len()) };
        (status == 0).then_some(()).ok_or(())
    }
}

/// Waits for the headers, and starts reading the tables. With `wait`, waits for those too.
pub(super) fn read_tables(mut file: PagedFile<'_>, wait: bool) {
    let tables = Tables::find::<Native, _>(&mut file, &mut Budget::for_stack()).ok();
    for extent in tables
        .and_then(|tables| tables.extents())
        .into_iter()
        .flatten()
    {
        let end = extent.end.min(extent.start.saturating_add(BYTES_MAX));
        let (start, end) = (extent.start, end.min(file.size()));
        if start < end {
            // SAFETY: By the type invariant of `file`. The range is within it.
            unsafe { bindings::unwind_eh_frame_readahead(file.0.as_ptr(), start, end, wait) };
        }
    }
}
