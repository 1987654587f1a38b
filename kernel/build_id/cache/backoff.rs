// SPDX-License-Identifier: GPL-2.0

//! Limits how often a file is read, however often its pages are evicted or its reads fail.
//!
//! Context: any.
//!
//! Files share the entries by a hash, and no lock guards them. A collision or a race only makes one
//! request come early or late.

use crate::clock::Tick;
use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};

const ENTRIES: usize = 512;

/// The pause after each of a series of reads. The last one repeats.
const PAUSES_MS: [usize; 6] = [0, 100, 400, 1_600, 6_400, PAUSE_MAX_MS];
const PAUSE_MAX_MS: usize = 25_600;

/// A series ends when no request comes for this long after a pause, or for another such pause.
const QUIET_MS: usize = 1_000;

/// A request that is not done yet is repeated after this long, in case it was dropped.
const REPEAT_MS: usize = 100;

/// A request that takes longer than this is no longer worth waiting for.
const OVERDUE_MS: usize = 500;

struct Entry {
    key: Atomic<usize>,
    /// The reads in the present series.
    reads: Atomic<usize>,
    /// The [`Tick`] of the last request, or of the end of its read.
    last_event: Atomic<usize>,
    is_pending: Atomic<u32>,
    /// The [`Tick`] at which `is_pending` was set.
    pending_since: Atomic<usize>,
}

impl Entry {
    fn pause_ms(&self) -> usize {
        if self.is_pending.load(Relaxed) != 0 {
            return REPEAT_MS;
        }
        let pause = PAUSES_MS.get(self.reads.load(Relaxed).saturating_sub(1));
        pause.copied().unwrap_or(PAUSE_MAX_MS)
    }
}

fn is_recent(tick: &Atomic<usize>, ms: usize) -> bool {
    Tick::now().is_within(Tick(tick.load(Relaxed)), ms)
}

pub(crate) struct Backoff([Entry; ENTRIES]);

impl Backoff {
    pub(crate) const fn new() -> Self {
        Self(
            [const {
                Entry {
                    key: Atomic::new(0),
                    reads: Atomic::new(0),
                    last_event: Atomic::new(0),
                    is_pending: Atomic::new(0),
                    pending_since: Atomic::new(0),
                }
            }; ENTRIES],
        )
    }

    fn place(&self, key: usize) -> &Entry {
        &self.0[kernel::sync::rcu_table::hash(key as u64) as usize % ENTRIES]
    }

    fn get(&self, key: usize) -> Option<&Entry> {
        Some(self.place(key)).filter(|entry| entry.key.load(Relaxed) == key)
    }

    /// Returns whether the file may be asked for now.
    pub(super) fn allows(&self, key: usize) -> bool {
        self.get(key)
            .is_none_or(|entry| !is_recent(&entry.last_event, entry.pause_ms()))
    }

    /// Returns whether the file is being read, and that can be expected to end soon.
    #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
    pub(crate) fn is_due_soon(&self, key: usize) -> bool {
        self.get(key).is_some_and(|entry| {
            entry.is_pending.load(Relaxed) != 0 && is_recent(&entry.pending_since, OVERDUE_MS)
        })
    }

    pub(super) fn note_request(&self, key: usize) {
        let (entry, now) = (self.place(key), Tick::now());
        let is_known = entry.key.xchg(key, Relaxed) == key;
        if !is_known || entry.is_pending.load(Relaxed) == 0 {
            let pause = entry.pause_ms();
            let series_ms = pause.saturating_add(pause.max(QUIET_MS));
            if !is_known || !is_recent(&entry.last_event, series_ms) {
                entry.reads.store(0, Relaxed);
            }
            entry.pending_since.store(now.0, Relaxed);
            entry.is_pending.store(1, Relaxed);
        }
        entry.last_event.store(now.0, Relaxed);
    }

    pub(super) fn note_done(&self, key: usize) {
        if let Some(entry) = self.get(key) {
            entry.reads.add(1, Relaxed);
            entry.last_event.store(Tick::now().0, Relaxed);
            entry.is_pending.store(0, Relaxed);
        }
    }

    /// The file has new content, or its key is about to be another file's.
    pub(crate) fn forget(&self, key: usize) {
        let _ = self.place(key).key.cmpxchg(key, 0, Relaxed);
    }
}
