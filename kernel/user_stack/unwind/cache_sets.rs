// SPDX-License-Identifier: GPL-2.0

//! The storage of a set-associative cache.

use kernel::prelude::*;

/// Each key selects one set of `WAYS` entries. An unused entry holds `T::default()`.
pub(super) struct CacheSets<T, const WAYS: usize>(KVVec<[T; WAYS]>);

impl<T: Copy + Default, const WAYS: usize> CacheSets<T, WAYS> {
    /// Allocates as many sets as fit in `bytes`. May sleep.
    pub(super) fn new(bytes: usize) -> Result<Self> {
        let count = bytes.checked_div(size_of::<[T; WAYS]>()).unwrap_or(0);
        let mut sets = KVVec::with_capacity(count, GFP_KERNEL)?;
        while sets.len() < count && sets.push_within_capacity([T::default(); WAYS]).is_ok() {}
        Ok(Self(sets))
    }

    pub(super) fn clear(&mut self) {
        self.0.as_flattened_mut().fill(T::default());
    }

    #[inline]
    pub(super) fn set(&mut self, key: u64) -> Option<&mut [T; WAYS]> {
        let index = kernel::hash::bucket(key, self.0.len());
        self.0.get_mut(index)
    }

    /// Puts `entry` first in its set, and drops the oldest.
    pub(super) fn insert(&mut self, key: u64, mut entry: T) {
        for way in self.set(key).into_iter().flatten() {
            entry = core::mem::replace(way, entry);
        }
    }
}
