// SPDX-License-Identifier: GPL-2.0

//! Everything that a lookup needs and cannot allocate itself.

use crate::{
    cache::Cache,
    mapping::Remembered,
    stats::Stats,
    streak::Streak, //
};
use kernel::{
    context::Level,
    deferred::PerCpuSlot,
    fs::page_cache::DeferredPut,
    mm::nowait::DeferredUnlock,
    percpu::PerCpu,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        try_lock::TryLock,
        SetOnce, //
    },
};

pub(crate) struct Service {
    pub(crate) unlocks: PerCpuSlot<DeferredUnlock>,
    pub(crate) folio_puts: PerCpuSlot<DeferredPut>,
    pub(crate) remembered: PerCpu<[TryLock<Remembered>; Level::COUNT]>,
    pub(crate) streaks: PerCpu<Streak>,
    pub(crate) stats: Stats,
    pub(crate) cache: Cache,
    vma_lock: Atomic<u32>,
}

static SERVICE: SetOnce<Service> = SetOnce::new();

impl Service {
    pub(crate) fn start(memory_pages: usize) -> Result<&'static Self> {
        let service = Self {
            unlocks: PerCpuSlot::new()?,
            folio_puts: PerCpuSlot::new()?,
            // One at a time, since all four would not fit on the stack.
            remembered: PerCpu::new(|| {
                pin_init::pin_init_array_from_fn(|_| const { TryLock::new(Remembered::NOTHING) })
            })?,
            streaks: PerCpu::new(Streak::new)?,
            stats: Stats::new()?,
            cache: Cache::new(memory_pages)?,
            vma_lock: Atomic::new(1),
        };
        SERVICE.populate(service);
        Self::get().ok_or(EBUSY)
    }

    /// Returns `None` early in boot, and for good if there was no memory then.
    #[inline]
    pub(crate) fn get() -> Option<&'static Self> {
        SERVICE.as_ref()
    }

    /// Whether to try a VMA's own lock before `mmap_lock`, and to remember across stacks.
    pub(crate) fn vma_lock(&self) -> bool {
        self.vma_lock.load(Relaxed) != 0
    }

    pub(crate) fn set_vma_lock(&self, on: bool) {
        self.vma_lock.store(on.into(), Relaxed);
    }
}
