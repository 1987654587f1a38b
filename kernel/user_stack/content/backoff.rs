// SPDX-License-Identifier: GPL-2.0

//! Limits how often a file is read, however often its pages are evicted or its reads fail.
//!
//! Context: any, NMI included.
//!
//! No lock guards the entries. A race only makes one request come early or late.

use super::file_key::FileKey;
use crate::clock::Tick;
use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};

const SETS: usize = 128;
const WAYS: usize = 4;

/// The pause after each of a series of reads. The last one repeats.
const PAUSES_MS: [usize; 6] = [0, 100, 400, 1_600, 6_400, PAUSE_MAX_MS];
const PAUSE_MAX_MS: usize = 25_600;

/// A series of reads ends if, after a pause, no request comes for this long or for as long again.
const QUIET_MS: usize = 1_000;

/// A request that is not done yet is repeated after this long, in case it was dropped.
const REPEAT_MS: usize = 100;

struct FileHistory {
    key: Atomic<usize>,
    /// How many reads the current series has had, which chooses the pause.
    reads: Atomic<usize>,
    /// The [`Tick`] of the last request, or of the end of its read.
    last_event: Atomic<usize>,
    is_pending: Atomic<bool>,
    /// The [`Tick`] at which `is_pending` was set.
    pending_since: Atomic<usize>,
    /// A read of this series did not bring the page that somebody waited for.
    is_futile: Atomic<bool>,
}

impl FileHistory {
    const fn unused() -> Self {
        Self {
            key: Atomic::new(0),
            reads: Atomic::new(0),
            last_event: Atomic::new(0),
            is_pending: Atomic::new(false),
            pending_since: Atomic::new(0),
            is_futile: Atomic::new(false),
        }
    }

    fn pause_ms(&self) -> usize {
        if self.is_pending.load(Relaxed) {
            return REPEAT_MS;
        }
        let pause = PAUSES_MS.get(self.reads.load(Relaxed).saturating_sub(1));
        pause.copied().unwrap_or(PAUSE_MAX_MS)
    }

    /// Whether giving the entry to another file would shorten a pause or hide a stall.
    fn is_in_use(&self) -> bool {
        if self.is_pending.load(Relaxed) {
            return is_recent(&self.last_event, QUIET_MS);
        }
        is_recent(&self.last_event, self.pause_ms())
    }
}

/// One set of a set-associative table: the files whose keys have the same hash.
struct HistorySet {
    files: [FileHistory; WAYS],
    /// The [`Tick`] of the last request for a file that found every entry in use.
    last_untracked: Atomic<usize>,
}

fn is_recent(tick: &Atomic<usize>, ms: usize) -> bool {
    Tick::now().is_within(Tick(tick.load(Relaxed)), ms)
}

pub(crate) struct Backoff([HistorySet; SETS]);

impl Backoff {
    pub(crate) const fn new() -> Self {
        Self(
            [const {
                HistorySet {
                    files: [const { FileHistory::unused() }; WAYS],
                    last_untracked: Atomic::new(0),
                }
            }; SETS],
        )
    }

    fn set(&self, file: FileKey) -> &HistorySet {
        &self.0[kernel::hash::bucket(file.0 as u64, SETS)]
    }

    fn get(&self, file: FileKey) -> Option<&FileHistory> {
        let mut entries = self.set(file).files.iter();
        entries.find(|entry| entry.key.load(Relaxed) == file.0)
    }

    /// Returns the entry with the fewest reads among those that are not in use.
    fn spare(&self, file: FileKey) -> Option<&FileHistory> {
        let entries = self.set(file).files.iter();
        let spare = entries.filter(|entry| !entry.is_in_use());
        spare.min_by_key(|entry| entry.reads.load(Relaxed))
    }

    /// Returns whether a read of the file may be requested now.
    pub(super) fn allows(&self, file: FileKey) -> bool {
        match self.get(file) {
            Some(entry) => !is_recent(&entry.last_event, entry.pause_ms()),
            None => {
                self.spare(file).is_some() || !is_recent(&self.set(file).last_untracked, REPEAT_MS)
            }
        }
    }

    /// Returns whether the file is being read, and has been for less than `overdue_ms`.
    #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
    pub(crate) fn is_due_soon(&self, file: FileKey, overdue_ms: usize) -> bool {
        self.get(file).is_some_and(|entry| {
            entry.is_pending.load(Relaxed) && is_recent(&entry.pending_since, overdue_ms)
        })
    }

    /// Forgets the file's reads, so that the next request is allowed at once. Fails if a read is
    /// under way, or has lately been futile.
    #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
    pub(crate) fn try_reset(&self, file: FileKey) -> bool {
        let must_wait = self.get(file).is_some_and(|entry| {
            let is_futile = entry.is_futile.load(Relaxed) && is_recent(&entry.last_event, QUIET_MS);
            is_futile || entry.is_pending.load(Relaxed)
        });
        if !must_wait {
            self.forget(file);
        }
        !must_wait
    }

    #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
    pub(crate) fn note_futile(&self, file: FileKey) {
        if let Some(entry) = self.get(file) {
            entry.is_futile.store(true, Relaxed);
        }
    }

    pub(super) fn note_request(&self, file: FileKey) {
        let now = Tick::now();
        let Some(entry) = self.get(file).or_else(|| self.spare(file)) else {
            return self.set(file).last_untracked.store(now.0, Relaxed);
        };
        let is_known = entry.key.xchg(file.0, Relaxed) == file.0;
        if !is_known || !entry.is_pending.load(Relaxed) {
            let pause = entry.pause_ms();
            let series_ms = pause.saturating_add(pause.max(QUIET_MS));
            if !is_known || !is_recent(&entry.last_event, series_ms) {
                entry.reads.store(0, Relaxed);
                entry.is_futile.store(false, Relaxed);
            }
            entry.pending_since.store(now.0, Relaxed);
            entry.is_pending.store(true, Relaxed);
        }
        entry.last_event.store(now.0, Relaxed);
    }

    pub(super) fn note_done(&self, file: FileKey) {
        if let Some(entry) = self.get(file) {
            entry.reads.add(1, Relaxed);
            entry.last_event.store(Tick::now().0, Relaxed);
            entry.is_pending.store(false, Relaxed);
        }
    }

    /// The file has new content, or its key is about to be another file's.
    pub(crate) fn forget(&self, file: FileKey) {
        if let Some(entry) = self.get(file) {
            entry.key.store(0, Relaxed);
            entry.reads.store(0, Relaxed);
            entry.is_pending.store(false, Relaxed);
        }
    }
}
