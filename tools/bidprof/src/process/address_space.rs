// SPDX-License-Identifier: GPL-2.0

//! The executable mappings of each recorded process, as of the event being handled.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashSet;

/// What is mapped where. The kernel reports no unmapping: a new mapping displaces older ones.
#[derive(Clone)]
pub struct AddressSpace<T> {
    by_start: BTreeMap<u64, Region<T>>,
    version: u64,
}

#[derive(Clone)]
struct Region<T> {
    end: u64,
    /// Added to an address, this gives the offset.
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
        let bias = offset.wrapping_sub(start);
        self.by_start.insert(start, Region { end, bias, content });
    }

    /// Spaces with the same version have the same mappings.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// What is mapped at `address`, and the offset in it.
    pub fn find(&self, address: u64) -> Option<(&T, u64)> {
        let (_, region) = self.by_start.range(..=address).next_back()?;
        (address < region.end).then(|| (&region.content, address.wrapping_add(region.bias)))
    }
}

pub struct Process<T> {
    pub parent: u32,
    pub threads: HashSet<u32>,
    /// Shared with the parent until either maps something.
    pub space: Rc<AddressSpace<T>>,
}

impl<T> Process<T> {
    pub fn new(pid: u32, parent: u32, space: Rc<AddressSpace<T>>) -> Self {
        Self {
            parent,
            threads: HashSet::from_iter([pid]),
            space,
        }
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
