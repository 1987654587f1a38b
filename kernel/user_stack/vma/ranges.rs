// SPDX-License-Identifier: GPL-2.0

//! A small map from address ranges to values, which a single store empties.
//!
//! Context: any, NMI included. Host tests include this file.

/// The most ranges that are kept. Each further one replaces the oldest.
pub(crate) const CAPACITY: usize = 64;

const HINTS: usize = 1024;

#[derive(Clone, Copy)]
pub(crate) struct AddressRange<T> {
    pub(crate) start: u64,
    pub(crate) len: u64,
    pub(crate) value: T,
}

impl<T> AddressRange<T> {
    pub(crate) fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len
    }
}

/// Where a range is in [`RangeMap`].
#[derive(Clone, Copy)]
pub(crate) struct RangeIndex(u8);

impl RangeIndex {
    pub(crate) fn new(index: usize) -> Self {
        Self(index as u8)
    }

    pub(crate) fn get(self) -> usize {
        usize::from(self.0) % CAPACITY
    }
}

pub(crate) struct RangeMap<T> {
    /// How many ranges were inserted since the last [`Self::clear`].
    inserted: usize,
    ranges: [AddressRange<T>; CAPACITY],
    /// For a hash of a page's number, the range that last contained such a page. It may be wrong.
    hints: [RangeIndex; HINTS],
}

fn hint_for(address: u64) -> usize {
    kernel::hash::bucket(address >> 12, HINTS)
}

impl<T: Copy> RangeMap<T> {
    /// Creates an empty map. `filler` is never returned.
    pub(crate) const fn new(filler: T) -> Self {
        Self {
            inserted: 0,
            ranges: [AddressRange {
                start: 0,
                len: 0,
                value: filler,
            }; CAPACITY],
            hints: [RangeIndex(0); HINTS],
        }
    }

    pub(crate) fn clear(&mut self) {
        self.inserted = 0;
    }

    /// Like [`Self::find`], but only in a few instructions: it may miss a range that is there.
    #[inline]
    pub(crate) fn find_by_hint(&self, address: u64) -> Option<RangeIndex> {
        let hint = self.hints[hint_for(address)];
        let is_right = hint.get() < self.inserted && self.ranges[hint.get()].contains(address);
        is_right.then_some(hint)
    }

    /// Returns a range that contains `address`, and makes it the hint for that page.
    pub(crate) fn find(&mut self, address: u64) -> Option<RangeIndex> {
        let mut ranges = self.ranges.iter().take(self.inserted);
        let index = RangeIndex::new(ranges.position(|range| range.contains(address))?);
        self.hints[hint_for(address)] = index;
        Some(index)
    }

    /// Returns the index for one more range, which the caller fills and which contains `address`.
    pub(crate) fn allocate(&mut self, address: u64) -> RangeIndex {
        let index = RangeIndex::new(self.inserted);
        self.inserted = self.inserted.wrapping_add(1);
        self.hints[hint_for(address)] = index;
        index
    }

    pub(crate) fn get_mut(&mut self, index: RangeIndex) -> &mut AddressRange<T> {
        &mut self.ranges[index.get()]
    }
}
