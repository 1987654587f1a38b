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
        error::{
            CfiError,
            TableError, //
        },
    },
    cursor::Cursor,
    entry::{
        self,
        CieCache,
        Fde, //
    },
    headers::Segment,
    search::FdeLocation,
};
use crate::content::elf::Source;
use core::ops::Range;

/// A function and its FDE, in bytes from the start of `.eh_frame`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IndexEntry {
    function: i32,
    fde: i32,
}

/// The default is empty, for a file that has a search table of its own.
#[derive(Clone, Copy, Default)]
pub(crate) struct Index<'a> {
    /// The address of `.eh_frame`.
    pub(crate) base: u64,
    /// In the order that [`sort`] gives.
    pub(crate) entries: &'a [IndexEntry],
}

impl Index<'_> {
    /// Finds the last function that starts at or before `address`.
    pub(super) fn search(&self, address: u64) -> Option<FdeLocation> {
        let target = address.wrapping_sub(self.base) as i64;
        let starts_before = |entry: &&IndexEntry| i64::from(entry.function) <= target;
        // Not `partition_point()`, whose overflow check is a way to a panic.
        let mut rest = self.entries;
        while let Some(([_, ..], upper)) = rest.split_at_checked(rest.len() / 2) {
            rest = match upper.first().filter(starts_before) {
                Some(_) => upper,
                None => rest.get(..rest.len() / 2)?,
            };
        }
        let entry = rest.first().filter(starts_before)?;
        Some(FdeLocation {
            function: add_offset(self.base, entry.function),
            fde: add_offset(self.base, entry.fde),
        })
    }
}

/// The `.eh_frame` section of a file. It is empty if the file has none.
pub(crate) struct EhFrameSection(Segment);

impl EhFrameSection {
    /// Searches the section headers. Of a larger section, only the first `size_max` bytes count.
    pub(crate) fn find<A: Arch, S: Source>(
        source: &mut S,
        size_max: u64,
    ) -> Result<Self, S::Error> {
        let section = try_parse(source, |cursor| cursor.find_eh_frame(A::MACHINE))?;
        let mut section = section.flatten().unwrap_or_default();
        section.size = section.size.min(size_max);
        Ok(Self(section))
    }

    pub(crate) fn address(&self) -> u64 {
        self.0.address
    }

    pub(crate) fn file_offsets(&self) -> Range<u64> {
        self.0.offset..self.0.end_offset()
    }

    /// Calls `visit` for each FDE among the first `limit` records, until one has a bad length.
    pub(crate) fn scan<A: Arch, S: Source>(
        &self,
        source: &mut S,
        limit: usize,
        mut visit: impl FnMut(IndexEntry),
    ) -> Result<(), S::Error> {
        let (mut next, mut cies) = (self.0.offset, CieCache::default());
        let (bias, end) = (self.0.bias(), self.0.end_offset());
        let relative = |to: u64| i32::try_from(to.wrapping_sub(self.address()) as i64).ok();
        for _ in 0..limit {
            let offset = next;
            let record = try_parse(source, |cursor| {
                cursor.seek(offset, end);
                next = entry::read_length(cursor)?;
                cursor.seek(offset, next);
                // A record that cannot be used hides only its own function.
                Ok(Fde::read_function::<A, S>(cursor, bias, &mut cies))
            })?;
            let Some(function) = record else {
                break;
            };
            let fde = relative(offset.wrapping_add(bias));
            if let (Some(function), Some(fde)) = (function.and_then(relative), fde) {
                visit(IndexEntry { function, fde });
            }
        }
        Ok(())
    }
}

/// Runs `parse` with a budget of its own. Returns `None` if something is wrong with the content.
fn try_parse<'a, T, S: Source>(
    source: &'a mut S,
    parse: impl FnOnce(&mut Cursor<'a, S>) -> Result<T, CfiError>,
) -> Result<Option<T>, S::Error> {
    match Cursor::with(source, &mut Budget::for_stack(), parse) {
        Ok(parsed) => Ok(parsed.ok()),
        Err(TableError::Step(_)) => Ok(None),
        Err(TableError::Read(error)) => Err(error),
    }
}

/// Sorts by address. It is a heapsort, since the sorts of `core` can panic. `after_each` lets
/// the caller reschedule.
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
