// SPDX-License-Identifier: GPL-2.0

//! A search table for a file whose linker wrote none, as `gcc -static` does.
//!
//! An entry is only a hint: a lookup checks it against the FDE that it leads to.

use super::{
    arch::displaced,
    entry::FunctionScan,
    headers::{
        Headers,
        Segment, //
    },
    reader::Reader,
    search::Hit,
    Arch,
    Budget, //
};
use crate::elf::Source;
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
    pub(super) fn search(&self, address: u64) -> Option<Hit> {
        let target = address.wrapping_sub(self.base) as i64;
        let starts_before = |entry: &IndexEntry| i64::from(entry.function) <= target;
        let after = self.entries.partition_point(starts_before);
        let entry = self.entries.get(after.checked_sub(1)?)?;
        Some(Hit {
            function: displaced(self.base, entry.function),
            fde: displaced(self.base, entry.fde),
        })
    }
}

/// The `.eh_frame` section of a file.
pub(crate) struct FrameSection(Segment);

impl FrameSection {
    /// Searches the section headers, which nothing but this needs at run time.
    pub(crate) fn find<A: Arch, S: Source>(source: &mut S) -> Result<Option<Self>, S::Error> {
        let section = Reader::with(
            source,
            &mut Budget::for_stack(),
            |reader| match Headers::find(reader, A::MACHINE)? {
                Some(_) => Segment::of_eh_frame(reader),
                None => Ok(None),
            },
        );
        Ok(keep_read_error(section)?.flatten().map(Self))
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
            let record = Reader::with(source, &mut Budget::for_stack(), |reader| {
                scan.next::<A, S>(reader)
            });
            let Some(record) = keep_read_error(record)? else {
                break;
            };
            if let Some(entry) = record.and_then(|hit| self.entry(&hit)) {
                visit(entry);
            }
        }
        Ok(())
    }

    fn entry(&self, hit: &Hit) -> Option<IndexEntry> {
        let distance = |address: u64| (address.wrapping_sub(self.address()) as i64).try_into();
        Some(IndexEntry {
            function: distance(hit.function).ok()?,
            fde: distance(hit.fde).ok()?,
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
