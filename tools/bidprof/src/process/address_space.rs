// SPDX-License-Identifier: GPL-2.0

//! A map from ranges of addresses to what is mapped there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// A new mapping replaces the parts of older ones that it overlaps. perf has no event for
/// `munmap()`, so an old mapping stays until then.
#[derive(Clone)]
pub struct AddressSpace<T> {
    by_start: BTreeMap<u64, Region<T>>,
    version: u64,
}

#[derive(Clone)]
struct Region<T> {
    end: u64,
    /// Added to an address, this gives its offset in the mapped file.
    bias: u64,
    content: T,
}

impl<T> Default for AddressSpace<T> {
    fn default() -> Self {
        Self {
            by_start: BTreeMap::new(),
            version: 0,
        }
    }
}

impl<T: Clone> AddressSpace<T> {
    pub fn map(&mut self, addresses: Range<u64>, offset: u64, content: T) {
        let (end, bias) = (addresses.end, offset.wrapping_sub(addresses.start));
        self.unmap(addresses.clone());
        self.by_start
            .insert(addresses.start, Region { end, bias, content });
    }

    pub fn unmap(&mut self, addresses: Range<u64>) {
        static NEXT_VERSION: AtomicU64 = AtomicU64::new(1);
        self.version = NEXT_VERSION.fetch_add(1, Ordering::Relaxed);
        let Range { start, end } = addresses;
        while let Some((&old_start, old)) = self.by_start.range_mut(..end).next_back() {
            if old.end <= start {
                break;
            }
            let above = (old.end > end).then(|| old.clone());
            if old_start < start {
                old.end = start;
            } else {
                self.by_start.remove(&old_start);
            }
            self.by_start.extend(above.map(|above| (end, above)));
        }
    }

    pub fn len(&self) -> usize {
        self.by_start.len()
    }

    pub fn regions(&self) -> impl Iterator<Item = (Range<u64>, &T)> {
        self.by_start
            .iter()
            .map(|(&start, it)| (start..it.end, &it.content))
    }

    /// The contents of the regions that overlap `addresses`.
    pub fn overlapping(&self, addresses: Range<u64>) -> impl Iterator<Item = &T> {
        let before_end = self.by_start.range(..addresses.end).rev();
        let overlapping = before_end.take_while(move |(_, it)| it.end > addresses.start);
        overlapping.map(|(_, it)| &it.content)
    }

    /// A copy with only the regions that contain one of `addresses`.
    pub fn subset(&self, addresses: impl IntoIterator<Item = u64>) -> Self {
        let mut by_start = BTreeMap::new();
        for (start, region) in addresses.into_iter().filter_map(|it| self.entry(it)) {
            by_start.entry(start).or_insert_with(|| region.clone());
        }
        Self {
            by_start,
            version: self.version,
        }
    }

    /// Each change gives a number that no other address space has. Clones and subsets inherit it.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// What is mapped at `address`, and the offset in it.
    pub fn find(&self, address: u64) -> Option<(&T, u64)> {
        let (_, region) = self.entry(address)?;
        Some((&region.content, address.wrapping_add(region.bias)))
    }

    pub fn region(&self, address: u64) -> Option<(Range<u64>, &T)> {
        let (start, region) = self.entry(address)?;
        Some((start..region.end, &region.content))
    }

    fn entry(&self, address: u64) -> Option<(u64, &Region<T>)> {
        let (&start, region) = self.by_start.range(..=address).next_back()?;
        (address < region.end).then_some((start, region))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_table_of_every_address() {
        let mut seed = 1u64;
        let mut random = |below: u64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            (seed >> 33) % below
        };
        for _ in 0..200 {
            let (mut space, mut table) = (AddressSpace::default(), [None; 64]);
            for file in 0..12 {
                let (start, length, offset) = (random(48), 1 + random(16), random(100));
                space.map(start..start + length, offset, file);
                for step in 0..length {
                    table[(start + step) as usize] = Some((file, offset + step));
                }
                for (address, expected) in (0..).zip(table) {
                    let found = space.find(address).map(|(&file, offset)| (file, offset));
                    assert_eq!(found, expected);
                }
            }
        }
    }
}
