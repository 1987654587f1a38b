// SPDX-License-Identifier: GPL-2.0

//! The per-CPU counters behind `/sys/kernel/debug/build_id/stats`.
//!
//! A frame is *valid* if it got a build ID, and *raw* if it has only its address.
//!
//! Context: any, NMI included.

use crate::{
    counter::{
        counters,
        Counter, //
    },
    raw_reason::RawReason,
};
use kernel::{
    percpu::Counters,
    prelude::*,
    sync::SetOnce, //
};

counters! {
    /// Stacks resolved, VMAs locked, and releases that were left to an irq_work.
    enum Event starts_at RawReason::END;
    Stacks = "stacks",
    Vmas = "vmas",
    DeferredMmapUnlock = "deferred_mmap_unlocks",
    DeferredVmaRelease = "deferred_vma_releases",
    DeferredFolioPut = "deferred_folio_puts",
}

counters! {
    /// The lock under which a valid frame's VMA was read.
    enum LockUsed starts_at Event::END;
    VmaLock = "frames_vma_lock",
    MmapLock = "frames_mmap_lock",
    /// No lock was needed.
    VmaCacheHit = "frames_remembered",
}

counters! {
    /// Where a valid frame's ID came from.
    enum IdSource starts_at LockUsed::END;
    IdCache = "frames_cache",
    PageCache = "frames_page_cache",
    BlockingRead = "frames_read",
    Vdso = "frames_vdso",
}

counters! {
    /// What happened to the cache of IDs.
    enum CacheEvent starts_at IdSource::END;
    FillAtMmap = "cache_fills_mmap",
    FillInBackground = "cache_fills_background",
    FillByRead = "cache_fills_read",
    /// The file had a writer or DMA meanwhile, or its bucket was full.
    FillRefused = "cache_fills_refused",
    NoMemory = "cache_no_memory",
    Invalidation = "cache_invalidations",
}

/// Leaves room for the counters that other modules define from [`CacheEvent::END`] on.
pub(crate) const COUNTERS_MAX: usize = 64;

static COUNTERS: SetOnce<Counters<COUNTERS_MAX>> = SetOnce::new();

pub(crate) fn init() -> Result {
    COUNTERS.populate(Counters::new()?);
    Ok(())
}

#[inline]
pub(crate) fn add(counter: impl Counter, amount: usize) {
    if let Some(counters) = COUNTERS.as_ref() {
        counters.add(counter.index(), amount);
    }
}

pub(crate) fn sum(counter: impl Counter) -> usize {
    COUNTERS
        .as_ref()
        .map_or(0, |counters| counters.sum(counter.index()))
}

/// The two counters that a frame increases, by their [`Counter::index`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FrameCounters {
    /// An [`IdSource`], or a [`RawReason`].
    outcome: u32,
    /// A [`LockUsed`], unless the frame is raw.
    lock: u32,
}

/// An index that [`Counters`] ignores.
const NO_COUNTER: u32 = u32::MAX;

impl FrameCounters {
    pub(crate) const NONE: Self = Self {
        outcome: NO_COUNTER,
        lock: NO_COUNTER,
    };

    pub(crate) fn valid(source: IdSource, lock: LockUsed) -> Self {
        Self {
            outcome: source.index() as u32,
            lock: lock.index() as u32,
        }
    }

    pub(crate) fn raw(reason: RawReason) -> Self {
        Self {
            outcome: reason.index() as u32,
            ..Self::NONE
        }
    }

    pub(crate) fn is_none(self) -> bool {
        self.outcome == NO_COUNTER
    }

    /// Returns the counters for a later frame in the same VMA, which the cache of VMAs answers.
    pub(crate) fn for_cache_hit(mut self) -> Self {
        if self.lock != NO_COUNTER {
            self.lock = LockUsed::VmaCacheHit.index() as u32;
        }
        self
    }
}

/// Counts one stack and its frames. A run of frames with the same counters is added at once.
pub(crate) struct StackTally {
    per_cpu: Option<&'static Counters<COUNTERS_MAX>>,
    last: FrameCounters,
    frames: usize,
}

impl StackTally {
    pub(crate) fn new() -> Self {
        let per_cpu = COUNTERS.as_ref();
        if let Some(per_cpu) = per_cpu {
            per_cpu.add(Event::Stacks.index(), 1);
        }
        Self {
            per_cpu,
            last: FrameCounters::NONE,
            frames: 0,
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, counters: FrameCounters) {
        if counters != self.last {
            self.start_run(counters);
        }
        self.frames = self.frames.wrapping_add(1);
    }

    // Not inlined, so that the loop over the frames keeps its registers.
    #[inline(never)]
    fn start_run(&mut self, counters: FrameCounters) {
        if let (Some(per_cpu), 1..) = (self.per_cpu, self.frames) {
            per_cpu.add(self.last.outcome as usize, self.frames);
            per_cpu.add(self.last.lock as usize, self.frames);
        }
        (self.last, self.frames) = (counters, 0);
    }
}

impl Drop for StackTally {
    fn drop(&mut self) {
        self.start_run(FrameCounters::NONE);
    }
}
