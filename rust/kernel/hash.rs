// SPDX-License-Identifier: GPL-2.0

//! Spreading keys over the buckets of a hash table.

/// Returns a number below `buckets`, which must be from 1 to 2^32.
///
/// Evenly spaced keys, such as the addresses of slab objects, land far apart.
#[inline]
pub fn bucket(key: u64, buckets: usize) -> usize {
    ((mix(key) >> 32).wrapping_mul(buckets as u64) >> 32) as usize
}

/// Makes the high bits depend on every bit of `key`, as C's `hash_64()` does.
#[inline]
pub fn mix(key: u64) -> u64 {
    // 2^64 divided by the golden ratio.
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
