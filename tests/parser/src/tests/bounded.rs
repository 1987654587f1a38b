// SPDX-License-Identifier: GPL-2.0

use super::for_seeds;
use crate::bounded::Bounded;

#[test]
fn acts_as_a_vec_that_stops_growing() {
    for_seeds(200, |rng| {
        let (mut list, mut model) = (Bounded::<u64, 5>::new(), Vec::new());
        for _ in 0..100 {
            if rng.u8(..8) == 0 {
                list.clear();
                model.clear();
            } else {
                let value = rng.u64(..);
                list.push(value);
                model.push(value);
                model.truncate(5);
            }
            assert_eq!(list.items(), model);
        }
    });
}
