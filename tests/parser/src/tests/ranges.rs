// SPDX-License-Identifier: GPL-2.0

use super::for_seeds;
use crate::ranges::{AddressRange, RangeMap, CAPACITY};
use std::collections::VecDeque;

/// Beside a plain queue, with spacings that make hints collide and more ranges than fit.
#[test]
fn holds_exactly_the_newest_ranges_since_it_was_cleared() {
    for_seeds(300, |rng| {
        let spacing = 1u64 << rng.u8(12..45);
        let len = rng.u64(1..=spacing);
        let count = rng.u64(1..3 * CAPACITY as u64);
        let mut ranges = RangeMap::new(u64::MAX);
        let mut newest = VecDeque::new();
        for _ in 0..2000 {
            if rng.u32(..500) == 0 {
                ranges.clear();
                newest.clear();
            }
            let (value, inside) = (rng.u64(..count), rng.u64(..spacing));
            let start = value * spacing;
            let guessed = ranges.find_by_hint(start + inside);
            let found = guessed.or_else(|| ranges.find(start + inside));
            assert_eq!(
                ranges.find_by_hint(start + inside).is_some(),
                found.is_some()
            );
            let expected = (inside < len && newest.contains(&value)).then_some(value);
            assert_eq!(found.map(|place| ranges.get_mut(place).value), expected);
            if expected.is_none() && inside < len {
                let place = ranges.allocate(start + inside);
                *ranges.get_mut(place) = AddressRange { start, len, value };
                newest.push_front(value);
                newest.truncate(CAPACITY);
            }
        }
    });
}
