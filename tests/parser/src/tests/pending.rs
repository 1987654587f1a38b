// SPDX-License-Identifier: GPL-2.0

use super::for_seeds;
use crate::pending::{Addresses, Pending, BATCH};
use fastrand::Rng;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

const MAPPING_SIZE: u64 = 0x1000;

/// Addresses that are overwritten once their frame is settled, as in the kernel.
struct Stack {
    addresses: Vec<Cell<u64>>,
    settled: Vec<Cell<bool>>,
    loads: Cell<usize>,
    /// Stands for another CPU that writes to the buffer.
    scribbler: Option<RefCell<Rng>>,
}

impl Addresses for Stack {
    fn count(&self) -> usize {
        self.addresses.len()
    }

    fn address(&self, index: usize) -> u64 {
        assert!(!self.settled[index].get(), "frame {index} is settled");
        self.loads.set(self.loads.get() + 1);
        if let Some(rng) = &self.scribbler {
            self.addresses[index].set(rng.borrow_mut().u64(..64 * MAPPING_SIZE));
        }
        self.addresses[index].get()
    }
}

impl Stack {
    fn new(addresses: impl IntoIterator<Item = u64>) -> Self {
        let addresses: Vec<_> = addresses.into_iter().map(Cell::new).collect();
        Self {
            settled: vec![Cell::new(false); addresses.len()],
            addresses,
            loads: Cell::new(0),
            scribbler: None,
        }
    }

    fn random(rng: &mut Rng) -> Self {
        let mappings = 1 << rng.u8(..10);
        // The last address of all, and the first, are among them.
        let first = [0, 0x7f00 << 32, 0u64.wrapping_sub(mappings * MAPPING_SIZE)][rng.usize(..3)];
        Self::new((0..rng.usize(..=3 * BATCH)).map(|_| {
            let offset = [0, MAPPING_SIZE - 1, rng.u64(..MAPPING_SIZE)][rng.usize(..3)];
            first + rng.u64(..mappings) * MAPPING_SIZE + offset
        }))
    }

    /// Checks that each frame is settled once, by a range that holds it. Returns the lookups made.
    fn resolve(&self, mut look_up: impl FnMut(u64) -> (u64, u64)) -> usize {
        let mut pending = Pending::new(self);
        let mut lookups = 0;
        while let Some(picked) = pending.pick() {
            lookups += 1;
            let (start, len) = look_up(picked);
            let written = Cell::new(0);
            let claimed = pending.settle(start, len, |index, address| {
                assert!(!self.settled[index].replace(true), "settled twice");
                assert_eq!(address, self.addresses[index].get());
                assert!(address == picked || (address >= start && address - start < len));
                written.set(written.get() + 1);
            });
            assert_eq!(claimed, written.get());
        }
        assert!(self.settled.iter().all(Cell::get), "a frame was skipped");
        lookups
    }
}

fn mapping_of(address: u64) -> (u64, u64) {
    (address - address % MAPPING_SIZE, MAPPING_SIZE)
}

#[test]
fn each_mapping_is_looked_up_once_per_batch() {
    for_seeds(5000, |rng| {
        let stack = Stack::random(rng);
        let distinct = stack.addresses.chunks(BATCH).map(|batch| {
            let mappings: BTreeSet<_> = batch.iter().map(|a| mapping_of(a.get())).collect();
            mappings.len()
        });
        let distinct: usize = distinct.sum();
        assert_eq!(stack.resolve(mapping_of), distinct);
    });
}

#[test]
fn sorted_stacks_fill_the_parking_space_without_losing_a_frame() {
    for count in 0..=2 * BATCH as u64 {
        let rising = (0..count).map(|i| i * MAPPING_SIZE);
        for stack in [Stack::new(rising.clone()), Stack::new(rising.rev())] {
            assert_eq!(stack.resolve(mapping_of), count as usize);
        }
    }
}

#[test]
fn ranges_may_be_empty_or_change_between_lookups() {
    for_seeds(3000, |rng| {
        Stack::random(rng).resolve(|address| {
            let start = address.saturating_sub(rng.u64(..8 * MAPPING_SIZE));
            let len = rng.u64(..3) * rng.u64(..8 * MAPPING_SIZE);
            (start, len.min(u64::MAX - start))
        });
    });
}

#[test]
fn addresses_may_change_at_every_load() {
    for_seeds(2000, |rng| {
        let stack = Stack {
            scribbler: Some(rng.fork().into()),
            ..Stack::random(rng)
        };
        stack.resolve(mapping_of);
        assert!(stack.loads.get() <= stack.count() * BATCH.div_ceil(2) + BATCH);
    });
}

#[test]
fn interleaving_costs_far_less_than_a_pass_per_mapping() {
    let (mut loads, mut frames) = (0, 0);
    for_seeds(200, |rng| {
        let stack = Stack::new((0..127).map(|_| rng.u64(..64 * MAPPING_SIZE)));
        stack.resolve(mapping_of);
        loads += stack.loads.get();
        frames += stack.count();
    });
    // A pass per mapping would load each address about 24 times.
    assert!(loads < 8 * frames, "{loads} loads for {frames} frames");
}
