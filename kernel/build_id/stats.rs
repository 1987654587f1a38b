// SPDX-License-Identifier: GPL-2.0

//! What is counted, the reasons for a raw frame among it, and the `stats` file in debugfs.
//!
//! Context: counting is safe in any. Showing may sleep.

use crate::{
    elf::Flaw,
    Service, //
};
use kernel::{
    percpu::Counters,
    prelude::*,
    seq_file::SeqFile,
    seq_print, //
};

/// Defines an enum of counters, which take the indices from `$first` on.
macro_rules! counters {
    (
        $(#[$meta:meta])*
        enum $name:ident from $first:expr;
        $($(#[$doc:meta])* $variant:ident = $label:literal,)*
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        // As a byte, this would make the compiler take apart the ID that shares a `Result` with it.
        #[repr(u32)]
        pub(crate) enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            const LABELED: &[(Self, &str)] = &[$((Self::$variant, $label),)*];
            const END: usize = $first + Self::LABELED.len();
        }

        impl From<$name> for usize {
            #[inline]
            fn from(counter: $name) -> usize {
                (counter as usize).wrapping_add($first)
            }
        }
    };
}

counters! {
    /// Work done.
    enum Event from 0usize;
    Stacks = "stacks",
    Vmas = "vmas",
    DeferredMmapUnlock = "deferred_mmap_unlocks",
    DeferredVmaRelease = "deferred_vma_releases",
    DeferredFolioPut = "deferred_folio_puts",
}

counters! {
    /// The lock under which a valid frame's VMA was read.
    enum HeldBy from Event::END;
    #[cfg_attr(not(CONFIG_PER_VMA_LOCK), allow(dead_code))]
    VmaLock = "frames_vma_lock",
    MmapLock = "frames_mmap_lock",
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
    /// Why a frame stays raw. `Documentation/bpf/build_id/contexts.rst` explains each.
    enum Raw from Origin::END;
    NoMm = "raw_no_mm",
    OtherTask = "raw_other_task",
    Exec = "raw_exec",
    SlotBusy = "raw_slot_busy",
    LockTaken = "raw_lock_taken",
    LockForbidden = "raw_lock_forbidden",
    Unmapped = "raw_unmapped",
    Anonymous = "raw_anonymous",
    SpecialFile = "raw_special_file",
    NotResident = "raw_not_resident",
    ReadFailed = "raw_read_failed",
    Changed = "raw_changed",
    NotElf = "raw_not_elf",
    Truncated = "raw_truncated",
    Malformed = "raw_malformed",
    NoId = "raw_no_id",
    IdTooLong = "raw_id_too_long",
    FileBudget = "raw_file_budget",
    StackBudget = "raw_stack_budget",
}

counters! {
    /// What happened to the cache.
    enum CacheEvent from Raw::END;
    FillAtMmap = "cache_fills_mmap",
    FillInBackground = "cache_fills_background",
    FillByRead = "cache_fills_read",
    FillRefused = "cache_fills_refused",
    NoMemory = "cache_no_memory",
    RequestDropped = "cache_requests_dropped",
    Invalidation = "cache_invalidations",
}

impl From<Flaw> for Raw {
    fn from(flaw: Flaw) -> Self {
        match flaw {
            Flaw::NotElf => Self::NotElf,
            Flaw::Truncated => Self::Truncated,
            Flaw::Malformed => Self::Malformed,
            Flaw::NoId => Self::NoId,
            Flaw::IdTooLong => Self::IdTooLong,
            Flaw::OverBudget => Self::FileBudget,
        }
    }
}

pub(crate) struct Stats(Counters<{ CacheEvent::END }>);

impl Stats {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Counters::new()?))
    }

    #[inline]
    pub(crate) fn add(&self, counter: impl Into<usize>, amount: usize) {
        self.0.add(counter.into(), amount);
    }

    fn show_all(&self, out: &SeqFile, counters: &[(impl Into<usize> + Copy, &str)]) {
        for &(counter, label) in counters {
            show_line(out, label, self.0.sum(counter.into()));
        }
    }
}

fn show_line(out: &SeqFile, label: &str, value: usize) {
    seq_print!(out, "{} {}\n", label, value);
}

pub(crate) fn show(service: &Service, out: &SeqFile) {
    let stats = &service.stats;
    stats.show_all(out, Event::LABELED);
    let busy = service.unlocks.busy();
    show_line(
        out,
        "slots_busy",
        busy.saturating_add(service.folio_puts.busy()),
    );
    stats.show_all(out, HeldBy::LABELED);
    stats.show_all(out, Origin::LABELED);
    stats.show_all(out, Raw::LABELED);
    if cfg!(CONFIG_INODE_BUILD_ID) {
        stats.show_all(out, CacheEvent::LABELED);
    }
    for (label, value) in service.cache.sizes() {
        show_line(out, label, value);
    }
}
