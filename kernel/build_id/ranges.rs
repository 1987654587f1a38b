// SPDX-License-Identifier: GPL-2.0

//! A small map from address ranges to values, which takes one store to empty.
//!
//! Context: any. Nothing here is specific to the kernel: host tests include this file.

/// The most ranges that are kept. Each further one replaces the oldest.
pub(crate) const CAPACITY: usize = 64;

const HINTS: usize = 1024;

#[derive(Clone, Copy)]
pub(crate) struct Range<T> {
    pub(crate) start: u64,
    pub(crate) len: u64,
    pub(crate) value: T,
}

impl<T> Range<T> {
    pub(crate) fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len
    }
}

/// The place of a range in [`Ranges`].
#[derive(Clone, Copy)]
pub(crate) struct Place(u8);

impl Place {
    pub(crate) fn new(index: usize) -> Self {
        Self(index as u8)
    }

    pub(crate) fn index(self) -> usize {
        usize::from(self.0) % CAPACITY
    }
}

pub(crate) struct Ranges<T> {
    /// Since the last [`Self::clear`].
    inserted: usize,
    ranges: [Range<T>; CAPACITY],
    /// For a hash of a page's number, the range that last contained such a page. Only a guess.
    hints: [Place; HINTS],
}

fn hint_for(address: u64) -> usize {
    // 2^32 divided by the golden ratio, which keeps neighbouring pages far apart.
    let hash = ((address >> 12) as u32).wrapping_mul(0x9e37_79b9);
    (hash >> (u32::BITS - HINTS.ilog2())) as usize
}

impl<T: Copy> Ranges<T> {
    /// Creates an empty map. `filler` is never returned.
    pub(crate) const fn new(filler: T) -> Self {
        Self {
            inserted: 0,
            ranges: [Range {
                start: 0,
                len: 0,
                value: filler,
            }; CAPACITY],
            hints: [Place(0); HINTS],
        }
    }

    pub(crate) fn clear(&mut self) {
        self.inserted = 0;
    }

    /// Like [`Self::find`], but only in a few instructions: it may miss a range that is there.
    #[inline]
    pub(crate) fn guess(&self, address: u64) -> Option<Place> {
        let hint = self.hints[hint_for(address)];
        let is_right = hint.index() < self.inserted && self.ranges[hint.index()].contains(address);
        is_right.then_some(hint)
    }

    /// Returns a range that contains `address`, and makes it the guess for that page.
    pub(crate) fn find(&mut self, address: u64) -> Option<Place> {
        let mut ranges = self.ranges.iter().take(self.inserted);
        let place = Place::new(ranges.position(|range| range.contains(address))?);
        self.hints[hint_for(address)] = place;
        Some(place)
    }

    /// Returns the place for one more range, which the caller fills and which contains `address`.
    pub(crate) fn make_room(&mut self, address: u64) -> Place {
        let place = Place::new(self.inserted);
        self.inserted = self.inserted.wrapping_add(1);
        self.hints[hint_for(address)] = place;
        place
    }

    pub(crate) fn at(&mut self, place: Place) -> &mut Range<T> {
        &mut self.ranges[place.index()]
    }
}
