// SPDX-License-Identifier: GPL-2.0

//! A per-CPU cache of the VMAs that recent stacks of one process ran through.
//!
//! Context: any, NMI included.

use super::{
    mapping::{
        Mapping,
        Resolution, //
    },
    ranges::{
        self,
        AddressRange,
        RangeIndex,
        RangeMap, //
    },
};
use crate::{
    clock::Tick,
    content::FileKey,
    stats::FrameCounters, //
};
use kernel::{
    mm::nowait::LayoutVersion,
    prelude::*, //
};

/// The cached VMAs are valid for as long as this does not change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct CacheVersion {
    pub(super) layout: LayoutVersion,
    /// From [`of_all_files`](crate::content::version::of_all_files).
    pub(super) files: usize,
}

/// A [`LayoutVersion`] repeats after 2^31 changes, which take far longer than this.
const LIFETIME_MS: usize = 1000;

pub(super) struct VmaCache {
    version: Option<CacheVersion>,
    last_cleared: Tick,
    /// Bit `n` says that the latest stack inserted the mapping at index `n`.
    inserted: u64,
    pub(super) mappings: RangeMap<Mapping>,
}

static_assert!(ranges::CAPACITY <= u64::BITS as usize);

impl VmaCache {
    pub(super) const EMPTY: Self = Self {
        version: None,
        last_cleared: Tick::ZERO,
        inserted: 0,
        mappings: RangeMap::new(Mapping {
            resolution: Resolution::PENDING,
            bias: 0,
            file: FileKey::NONE,
            executable: false,
            is_id_parsed: false,
        }),
    };

    /// Drops the entries that may be stale. With no `version`, it drops them all.
    ///
    /// `version` must be read before anything that is then inserted.
    #[inline]
    pub(super) fn begin_stack(&mut self, version: Option<CacheVersion>) {
        let (now, mut inserted) = (Tick::now(), core::mem::take(&mut self.inserted));
        if version.is_none()
            || version != self.version
            || !now.is_within(self.last_cleared, LIFETIME_MS)
        {
            (self.version, self.last_cleared) = (version, now);
            return self.mappings.clear();
        }
        // From its second stack on, a mapping counts as a hit, or its ID is parsed again.
        while inserted != 0 {
            let mapping = self.get(RangeIndex::new(inserted.trailing_zeros() as usize));
            let counters = &mut mapping.resolution.counters;
            *counters = if mapping.is_id_parsed {
                FrameCounters::NONE
            } else {
                counters.for_cache_hit()
            };
            inserted &= inserted.wrapping_sub(1);
        }
    }

    pub(super) fn get(&mut self, index: RangeIndex) -> &mut Mapping {
        &mut self.mappings.get_mut(index).value
    }

    /// Inserts the VMA at `address`, in place of an `old` entry for it if there is one.
    #[inline]
    pub(super) fn insert(
        &mut self,
        address: u64,
        old: Option<RangeIndex>,
        vma: AddressRange<Mapping>,
    ) -> &Mapping {
        let index = old.unwrap_or_else(|| self.mappings.allocate(address));
        *self.mappings.get_mut(index) = vma;
        self.inserted |= 1 << index.get();
        self.get(index)
    }
}
