// SPDX-License-Identifier: GPL-2.0

//! Everything that a walk needs and cannot allocate itself.

use super::{
    readahead::BuiltIndex,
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
        rcu_table::RcuTable,
        try_lock::{
            TryLock,
            TryLockGuard, //
        },
        SetOnce,
    },
};

/// The bytes for each part of a CPU's two tables. The second serves a walk that has interrupted
/// another.
const TABLE_BYTES: [usize; 2] = [32 << 10, 1 << 10];

/// With 16 entries in a bucket, that is room for the indexes of thousands of static programs.
const INDEX_BUCKETS: u32 = 1024;

pub(crate) struct Unwinder {
    /// Its own, so that a deferred unlock does not leave the same stack without build IDs.
    pub(super) unlocks: PerCpuSlot<DeferredUnlock>,
    tables: PerCpu<[TryLock<RuleTable>; TABLE_BYTES.len()]>,
    /// By the [`key`](crate::backing::Backing::key) of each file that has no search table.
    pub(super) indexes: Pin<KBox<RcuTable<BuiltIndex>>>,
    counters: Counters<{ End::END }>,
}

static UNWINDER: SetOnce<Unwinder> = SetOnce::new();

impl Unwinder {
    pub(crate) fn start() -> Result {
        let unwinder = Self {
            unlocks: PerCpuSlot::new()?,
            tables: PerCpu::new(|| [const { TryLock::new(RuleTable::EMPTY) }; TABLE_BYTES.len()])?,
            indexes: KBox::pin_init(RcuTable::new(INDEX_BUCKETS), GFP_KERNEL)?,
            counters: Counters::new()?,
        };
        for tables in unwinder.tables.iter() {
            for (table, bytes) in tables.iter().zip(TABLE_BYTES) {
                *table.try_lock().ok_or(EBUSY)? = RuleTable::new(bytes)?;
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
            let [main, spare] = TABLE_BYTES;
            RuleTable::PARTS * (main + spare) + Level::COUNT * size_of::<Remembered>()
        };
        let sizes = [
            ("unwind_slots_busy", self.unlocks.busy()),
            ("unwind_bytes_per_cpu", BYTES_PER_CPU),
            ("unwind_indexes", self.indexes.len()),
        ];
        let counters = Iterator::chain(self.sums::<Work>(), self.sums::<End>());
        Iterator::chain(counters, sizes)
    }
}
