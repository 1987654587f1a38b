// SPDX-License-Identifier: GPL-2.0

//! What is counted.
//!
//! Context: any.

use crate::{
    counter::{
        counters,
        Counter, //
    },
    error::RawReason,
};
use kernel::{
    percpu::Counters,
    prelude::*, //
};

counters! {
    /// Work done.
    enum Event from RawReason::END;
    Stacks = "stacks",
    Vmas = "vmas",
    DeferredMmapUnlock = "deferred_mmap_unlocks",
    DeferredVmaRelease = "deferred_vma_releases",
    DeferredFolioPut = "deferred_folio_puts",
}

counters! {
    /// The lock under which a valid frame's VMA was read.
    enum HeldBy from Event::END;
    VmaLock = "frames_vma_lock",
    MmapLock = "frames_mmap_lock",
    /// None: an earlier stack found the VMA.
    Remembered = "frames_remembered",
}

counters! {
    /// Where a valid frame's ID came from.
    enum Origin from HeldBy::END;
    Cache = "frames_cache",
    PageCache = "frames_page_cache",
    Read = "frames_read",
    Vdso = "frames_vdso",
}

counters! {
    /// What happened to the cache.
    enum CacheEvent from Origin::END;
    FillAtMmap = "cache_fills_mmap",
    FillInBackground = "cache_fills_background",
    FillByRead = "cache_fills_read",
    FillRefused = "cache_fills_refused",
    NoMemory = "cache_no_memory",
    Invalidation = "cache_invalidations",
}

pub(crate) struct Stats(Counters<{ CacheEvent::END }>);

impl Stats {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Counters::new()?))
    }

    pub(crate) fn add(&self, counter: impl Counter, amount: usize) {
        self.0.add(counter.index(), amount);
    }

    pub(crate) fn sum(&self, counter: impl Counter) -> usize {
        self.0.sum(counter.index())
    }
}

/// The counters that a frame increases, packed so that one instruction compares them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CountedAs([u32; 2]);

/// An index that [`Counters`] ignores.
const NO_COUNTER: u32 = u32::MAX;

impl CountedAs {
    pub(crate) const NOTHING: Self = Self([NO_COUNTER; 2]);

    pub(crate) fn valid(origin: Origin, held_by: HeldBy) -> Self {
        Self([origin.index() as u32, held_by.index() as u32])
    }

    pub(crate) fn raw(reason: RawReason) -> Self {
        Self([reason.index() as u32, NO_COUNTER])
    }

    /// The same answer, given to a later stack.
    pub(crate) fn remembered(self) -> Self {
        match self.0 {
            [_, NO_COUNTER] => self,
            [origin, _] => Self([origin, HeldBy::Remembered.index() as u32]),
        }
    }
}

/// Counts one stack and its frames. Most frames count like the one before, and are added together.
pub(crate) struct Tally<'a> {
    stats: &'a Stats,
    counted_as: CountedAs,
    frames: usize,
}

impl<'a> Tally<'a> {
    pub(crate) fn new(stats: &'a Stats) -> Self {
        stats.add(Event::Stacks, 1);
        Self {
            stats,
            counted_as: CountedAs::NOTHING,
            frames: 0,
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, counted_as: CountedAs) {
        if counted_as != self.counted_as {
            self.flush();
            (self.counted_as, self.frames) = (counted_as, 0);
        }
        self.frames = self.frames.wrapping_add(1);
    }

    #[inline]
    fn flush(&self) {
        for index in self.counted_as.0 {
            self.stats.0.add(index as usize, self.frames);
        }
    }
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        self.flush();
    }
}
