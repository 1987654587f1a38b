// SPDX-License-Identifier: GPL-2.0

use super::for_seeds;
use crate::pending::{Pending, Stack, RANGES, WINDOW};
use fastrand::Rng;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

const MAPPING_SIZE: u64 = 0x1000;

#[derive(Clone, Copy)]
struct Answer {
    lookup: usize,
    asked: u64,
    start: u64,
    len: u64,
}

/// Frames whose addresses are lost once they are written, as in the kernel.
#[derive(Default)]
struct Frames {
    addresses: Vec<Cell<u64>>,
    written: Vec<Cell<bool>>,
    loads: Cell<usize>,
    /// For each lookup, the frames that got its answer, until they are tallied.
    untallied: RefCell<Vec<Option<u32>>>,
    /// Stands for another CPU that writes to the buffer.
    scribbler: Option<RefCell<Rng>>,
}

impl Stack for &Frames {
    type Answer = Answer;

    fn count(self) -> usize {
        self.addresses.len()
    }

    fn address(self, index: usize) -> u64 {
        assert!(!self.written[index].get(), "frame {index} is written");
        self.loads.set(self.loads.get() + 1);
        if let Some(rng) = &self.scribbler {
            self.addresses[index].set(rng.borrow_mut().u64(..64 * MAPPING_SIZE));
        }
        self.addresses[index].get()
    }

    fn write(self, index: usize, address: u64, answer: &Answer) {
        assert!(!self.written[index].replace(true), "written twice");
        assert_eq!(address, self.addresses[index].get());
        let frames = &mut self.untallied.borrow_mut()[answer.lookup];
        let frames = frames.as_mut().expect("written after the tally");
        if *frames == 0 {
            assert_eq!(address, answer.asked);
        } else {
            assert!(address >= answer.start && address - answer.start < answer.len);
        }
        *frames += 1;
    }

    fn tally(self, answer: &Answer, frames: u32) {
        assert_eq!(
            self.untallied.borrow_mut()[answer.lookup].take(),
            Some(frames)
        );
    }
}

impl Frames {
    fn new(addresses: impl IntoIterator<Item = u64>) -> Self {
        let addresses: Vec<_> = addresses.into_iter().map(Cell::new).collect();
        Self {
            written: vec![Cell::new(false); addresses.len()],
            addresses,
            ..Self::default()
        }
    }

    fn random(rng: &mut Rng, mappings: u64, depth_max: usize) -> Self {
        // Close mappings share hints. The last address of all, and the first, are among them.
        let stride = MAPPING_SIZE << [0, 3, 20][rng.usize(..3)];
        let highest = 0u64.wrapping_sub((mappings - 1) * stride + MAPPING_SIZE);
        let first = [0, 0x7f00 << 32, highest][rng.usize(..3)];
        Self::new((0..rng.usize(..=depth_max)).map(|_| {
            let offset = [0, MAPPING_SIZE - 1, rng.u64(..MAPPING_SIZE)][rng.usize(..3)];
            first + rng.u64(..mappings) * stride + offset
        }))
    }

    fn of_any_shape(rng: &mut Rng) -> Self {
        let mappings = 1 << rng.u8(..10);
        Self::random(rng, mappings, 4 * WINDOW)
    }

    fn distinct_mappings(frames: &[Cell<u64>]) -> usize {
        let mappings: BTreeSet<_> = frames.iter().map(|a| mapping_of(a.get())).collect();
        mappings.len()
    }

    /// Checks that each frame is written and tallied once. Returns the lookups made.
    fn resolve(&self, mut look_up: impl FnMut(u64) -> (u64, u64)) -> usize {
        let mut pending = Pending::new(self);
        let mut lookup = 0;
        while let Some(asked) = pending.ask() {
            assert_eq!(pending.ask(), Some(asked));
            let (start, len) = look_up(asked);
            self.untallied.borrow_mut().push(Some(0));
            let answer = Answer {
                lookup,
                asked,
                start,
                len,
            };
            pending.answer(start, len, answer);
            // With no question open, this must do nothing.
            pending.answer(0, u64::MAX, answer);
            lookup += 1;
        }
        assert_eq!(pending.ask(), None);
        pending.tally();
        assert!(self.written.iter().all(Cell::get), "a frame was skipped");
        assert!(self.untallied.borrow().iter().all(Option::is_none));
        lookup
    }
}

fn mapping_of(address: u64) -> (u64, u64) {
    (address - address % MAPPING_SIZE, MAPPING_SIZE)
}

#[test]
fn any_number_of_mappings_in_one_window_are_looked_up_once() {
    for_seeds(5000, |rng| {
        let mappings = rng.u64(1..200);
        let frames = Frames::random(rng, mappings, WINDOW);
        let distinct = Frames::distinct_mappings(&frames.addresses);
        assert_eq!(frames.resolve(mapping_of), distinct);
    });
}

#[test]
fn few_mappings_at_any_depth_are_looked_up_once_in_a_single_pass() {
    for_seeds(2000, |rng| {
        let mappings = rng.u64(1..=RANGES as u64);
        let frames = Frames::random(rng, mappings, 8 * WINDOW);
        let distinct = Frames::distinct_mappings(&frames.addresses);
        assert_eq!(frames.resolve(mapping_of), distinct);
        // The frame that ends a mapping's first run is loaded again.
        assert!(frames.loads.get() <= frames.addresses.len() + distinct);
    });
}

#[test]
fn deep_stacks_look_a_mapping_up_at_most_once_per_window() {
    for_seeds(3000, |rng| {
        let frames = Frames::of_any_shape(rng);
        let windows = frames.addresses.chunks(WINDOW);
        let most = windows.map(Frames::distinct_mappings).sum();
        assert!(frames.resolve(mapping_of) <= most);
    });
}

#[test]
fn ranges_may_be_empty_or_change_between_lookups() {
    for_seeds(3000, |rng| {
        Frames::of_any_shape(rng).resolve(|address| {
            let start = address.saturating_sub(rng.u64(..8 * MAPPING_SIZE));
            let len = rng.u64(..3) * rng.u64(..8 * MAPPING_SIZE);
            (start, len.min(u64::MAX - start))
        });
    });
}

#[test]
fn addresses_may_change_at_every_load() {
    for_seeds(2000, |rng| {
        let frames = Frames {
            scribbler: Some(rng.fork().into()),
            ..Frames::of_any_shape(rng)
        };
        frames.resolve(mapping_of);
        assert!(frames.loads.get() <= frames.addresses.len() * (1 + WINDOW / RANGES));
    });
}
