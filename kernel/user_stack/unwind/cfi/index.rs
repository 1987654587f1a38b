// SPDX-License-Identifier: GPL-2.0

//! A search table for a file whose linker wrote none, as `gcc -static` does.
//!
//! An entry is only a hint: a lookup checks it against the FDE that it leads to.

use super::{
    super::{
        arch::{
            add_offset,
            Arch, //
        },
        budget::Budget,
    },
    cursor::Cursor,
    entry::FunctionScan,
    headers::Segment,
    search::FdeLocation,
};
use crate::content::elf::Source;
use core::ops::Range;

/// A function and its FDE, as distances from the start of `.eh_frame`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IndexEntry {
    function: i32,
    fde: i32,
}

#[derive(Clone, Copy)]
pub(crate) struct Index<'a> {
    /// The address of `.eh_frame`.
    pub(crate) base: u64,
    /// In the order that [`sort`] gives.
    pub(crate) entries: &'a [IndexEntry],
}

impl Index<'_> {
    pub(crate) const EMPTY: Self = Self {
        base: 0,
        entries: &[],
    };

    /// Finds the last function that starts at or before `address`.
    pub(super) fn search(&self, address: u64) -> Option<FdeLocation> {
        let target = address.wrapping_sub(self.base) as i64;
        let starts_before = |entry: &IndexEntry| i64::from(entry.function) <= target;
        let after = self.entries.partition_point(starts_before);
        let entry = self.entries.get(after.checked_sub(1)?)?;
        Some(FdeLocation {
            function: add_offset(self.base, entry.function),
            fde: add_offset(self.base, entry.fde),
        })
    }
}

/// The `.eh_frame` section of a file.
pub(crate) struct FrameSection(Segment);

impl FrameSection {
    /// Searches the section headers. Of a larger section, only the first `size_max` bytes count.
    pub(crate) fn find<A: Arch, S: Source>(
        source: &mut S,
        size_max: u64,
    ) -> Result<Option<Self>, S::Error> {
        let find = |cursor: &mut Cursor<'_, S>| Segment::of_eh_frame(cursor, A::MACHINE);
        let section = keep_read_error(Cursor::with(source, &mut Budget::for_stack(), find))?;
        Ok(section.flatten().map(|mut section| {
            section.size = section.size.min(size_max);
            Self(section)
        }))
    }

    pub(crate) fn address(&self) -> u64 {
        self.0.address
    }

    pub(crate) fn file_offsets(&self) -> Range<u64> {
        self.0.start()..self.0.end()
    }

    /// Shows `visit` each FDE among the first `limit` records, up to the first damaged one.
    pub(crate) fn scan<A: Arch, S: Source>(
        &self,
        source: &mut S,
        limit: usize,
        mut visit: impl FnMut(IndexEntry),
    ) -> Result<(), S::Error> {
        let mut scan = FunctionScan::new(self.0);
        for _ in 0..limit {
            let record = Cursor::with(source, &mut Budget::for_stack(), |cursor| {
                scan.next::<A, S>(cursor)
            });
            let Some(record) = keep_read_error(record)? else {
                break;
            };
            if let Some(entry) = record.and_then(|location| self.entry(&location)) {
                visit(entry);
            }
        }
        Ok(())
    }

    fn entry(&self, location: &FdeLocation) -> Option<IndexEntry> {
        let distance = |address: u64| (address.wrapping_sub(self.address()) as i64).try_into();
        Some(IndexEntry {
            function: distance(location.function).ok()?,
            fde: distance(location.fde).ok()?,
        })
    }
}

/// Turns whatever is wrong with the content into `None`.
fn keep_read_error<T, F, E>(result: Result<Result<T, F>, super::Error<E>>) -> Result<Option<T>, E> {
    match result {
        Ok(parsed) => Ok(parsed.ok()),
        Err(super::Error::Stop(_)) => Ok(None),
        Err(super::Error::Read(error)) => Err(error),
    }
}

/// Sorts by address. It is a heapsort, since the sorts of `core` can panic.
pub(crate) fn sort(mut entries: &mut [IndexEntry], mut after_each: impl FnMut()) {
    for root in (0..entries.len() / 2).rev() {
        sift_down(entries, root);
    }
    while let Some((last, heap)) = core::mem::take(&mut entries).split_last_mut() {
        if let Some(largest) = heap.first_mut() {
            core::mem::swap(largest, last);
        }
        sift_down(heap, 0);
        entries = heap;
        after_each();
    }
}

fn sift_down(heap: &mut [IndexEntry], mut at: usize) -> Option<()> {
    let moving = *heap.get(at)?;
    loop {
        let left = at.wrapping_mul(2).wrapping_add(1);
        let right = left.wrapping_add(1);
        let function = |index: usize| heap.get(index).map(|entry| entry.function);
        let child = if function(right) > function(left) {
            right
        } else {
            left
        };
        if function(child) <= Some(moving.function) {
            *heap.get_mut(at)? = moving;
            return Some(());
        }
        *heap.get_mut(at)? = *heap.get(child)?;
        at = child;
    }
}
