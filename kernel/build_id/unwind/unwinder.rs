// SPDX-License-Identifier: GPL-2.0

//! Everything that a walk needs and cannot allocate itself.

use super::{
    rules::RuleTable,
    stats::{
        End,
        Work, //
    },
};
use crate::{
    counter::Counter,
    mapping::Remembered, //
};
use kernel::{
    context::{
        Level,
        PreemptDisabled, //
    },
    deferred::PerCpuSlot,
    mm::nowait::DeferredUnlock,
    percpu::{
        Counters,
        PerCpu, //
    },
    prelude::*,
    sync::{
        try_lock::{
            TryLock,
            TryLockGuard, //
        },
        SetOnce,
    },
};

/// The bytes for files and for rules in each of a CPU's tables. The second serves a walk that has
/// interrupted another.
const TABLE_BYTES: [(usize, usize); 2] = [(32 << 10, 64 << 10), (1 << 10, 2 << 10)];

pub(crate) struct Unwinder {
    /// Its own, so that a deferred unlock does not leave the same stack without build IDs.
    pub(super) unlocks: PerCpuSlot<DeferredUnlock>,
    tables: PerCpu<[TryLock<RuleTable>; TABLE_BYTES.len()]>,
    counters: Counters<{ End::END }>,
}

static UNWINDER: SetOnce<Unwinder> = SetOnce::new();

impl Unwinder {
    pub(crate) fn start() -> Result {
        let unwinder = Self {
            unlocks: PerCpuSlot::new()?,
            tables: PerCpu::new(|| [const { TryLock::new(RuleTable::EMPTY) }; TABLE_BYTES.len()])?,
            counters: Counters::new()?,
        };
        for tables in unwinder.tables.iter() {
            for (table, (file_bytes, rule_bytes)) in tables.iter().zip(TABLE_BYTES) {
                *table.try_lock().ok_or(EBUSY)? = RuleTable::new(file_bytes, rule_bytes)?;
            }
        }
        UNWINDER.populate(unwinder).then_some(()).ok_or(EEXIST)
    }

    /// Returns `None` early in boot, and for good if there was no memory then.
    pub(crate) fn get() -> Option<&'static Self> {
        UNWINDER.as_ref()
    }

    pub(super) fn table(&self, preempt: &PreemptDisabled) -> Option<TryLockGuard<'_, RuleTable>> {
        let mut tables = self.tables.local(preempt).iter();
        tables.find_map(TryLock::try_lock)
    }

    pub(super) fn count(&self, counter: impl Counter, amount: usize) {
        self.counters.add(counter.index(), amount);
    }

    fn sums<C: Counter>(&self) -> impl Iterator<Item = (&'static str, usize)> + '_ {
        let counters = C::LABELED.iter();
        counters.map(|&(counter, label)| (label, self.counters.sum(counter.index())))
    }

    /// Returns the unwinder's lines of the `stats` file.
    pub(crate) fn stats(&self) -> impl Iterator<Item = (&'static str, usize)> + '_ {
        const BYTES_PER_CPU: usize = {
            let [(files, rules), (spare_files, spare_rules)] = TABLE_BYTES;
            files + rules + spare_files + spare_rules + Level::COUNT * size_of::<Remembered>()
        };
        let sizes = [
            ("unwind_slots_busy", self.unlocks.busy()),
            ("unwind_bytes_per_cpu", BYTES_PER_CPU),
        ];
        let counters = Iterator::chain(self.sums::<Work>(), self.sums::<End>());
        Iterator::chain(counters, sizes)
    }
}
