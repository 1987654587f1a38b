// SPDX-License-Identifier: GPL-2.0

//! The name that an address of generated code had at a given time.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

pub use super::perf_map::Name;
use super::perf_map::{self, Batch, Entries, PerfMap};
use crate::clock::{self, Time};
use crate::pool::{Pool, lock};
use crate::warnings::Warnings;

/// Unsampled batches are merged beyond this, and then tell less of the past.
const MAX_BATCHES: usize = 64;

#[derive(PartialEq, Eq)]
pub enum Naming {
    Named(Arc<Name>),
    /// The code was replaced too near that time to tell which it was.
    Replaced,
    /// So far: some runtimes write their map late.
    Unnamed,
}

#[derive(Default)]
struct History {
    /// As of the start of the first batch.
    merged: Entries,
    batches: VecDeque<Batch>,
}

impl History {
    fn merge_while(&mut self, is_due: impl Fn(&VecDeque<Batch>) -> bool) {
        while is_due(&self.batches) {
            let Some(batch) = self.batches.pop_front() else {
                break;
            };
            for (addresses, entry) in batch.entries.regions() {
                perf_map::add(&mut self.merged, addresses, entry.clone(), batch.span.end);
            }
        }
    }

    fn name(&mut self, address: u64, time: Time) -> Naming {
        self.merge_while(|batches| batches.front().is_some_and(|it| it.span.end <= time));
        let mut found = self.merged.find(address).map(|(entry, _)| entry);
        for batch in &self.batches {
            match (found, batch.entries.find(address)) {
                (Some(_), _) if batch.span.start > time => break,
                (Some(old), Some((new, _))) if old.name != new.name || new.replaced_by > 0 => {
                    return Naming::Replaced;
                }
                (None, Some((new, _))) => found = Some(new),
                _ => {}
            }
        }
        match found {
            Some(entry) if entry.replaced_by > time => Naming::Replaced,
            Some(entry) => Naming::Named(entry.name.clone()),
            None => Naming::Unnamed,
        }
    }
}

/// What a worker fills in.
#[derive(Default)]
struct Shared {
    map: Mutex<Option<PerfMap>>,
    batches: Mutex<Vec<Batch>>,
    /// All that was written by then is in `batches`.
    read_until: AtomicU64,
    has_map: AtomicBool,
    is_busy: AtomicBool,
}

fn attach(map: &mut Option<PerfMap>, pid: u32, tid: u32) {
    *map = map
        .take()
        .or_else(|| PerfMap::of(pid, tid))
        .or_else(|| PerfMap::of(pid, pid));
}

/// The generated code of one process.
pub struct Jit {
    pub pid: u32,
    tid: u32,
    shared: Arc<Shared>,
    history: RefCell<History>,
    /// The batches that have come so far.
    revision: Cell<u64>,
}

impl Jit {
    pub fn new(pid: u32, tid: u32) -> Self {
        Self {
            pid,
            tid,
            shared: Arc::default(),
            history: RefCell::default(),
            revision: Cell::new(0),
        }
    }

    /// Has a worker find out where the map would be, while the process is there to ask.
    pub fn attach(&self, pool: &Pool) {
        let (pid, tid, shared) = (self.pid, self.tid, self.shared.clone());
        pool.add(move || attach(&mut lock(&shared.map), pid, tid));
    }

    /// Has a worker read what is new, unless one is at it. Returns whether it will.
    pub fn read(&self, pool: &Pool, warnings: &Warnings, is_final: bool) -> bool {
        if self.shared.is_busy.swap(true, Ordering::AcqRel) {
            return false;
        }
        let (pid, tid, shared, warnings) =
            (self.pid, self.tid, self.shared.clone(), warnings.clone());
        pool.add(move || {
            let (mut map, began) = (lock(&shared.map), clock::now());
            attach(&mut map, pid, tid);
            if let Some(map) = &mut *map {
                let read = map.read(is_final);
                shared
                    .has_map
                    .store(matches!(read, Ok(Some(_))), Ordering::Relaxed);
                match read {
                    Ok(batch) => {
                        lock(&shared.batches).extend(batch.filter(|it| it.entries.len() > 0))
                    }
                    Err(error) => warnings.add(format!(
                        "cannot use /tmp/{} of process {pid}: {error}",
                        map.name
                    )),
                }
            }
            shared.read_until.store(began, Ordering::Release);
            shared.is_busy.store(false, Ordering::Release);
        });
        true
    }

    pub fn read_until(&self) -> Time {
        self.shared.read_until.load(Ordering::Acquire)
    }

    pub fn has_map(&self) -> bool {
        self.shared.has_map.load(Ordering::Relaxed)
    }

    pub fn is_busy(&self) -> bool {
        self.shared.is_busy.load(Ordering::Acquire)
    }

    /// Takes in what has been read. Returns a number that changes when there are new names.
    pub fn update(&self) -> u64 {
        let (mut history, mut batches) = (self.history.borrow_mut(), lock(&self.shared.batches));
        self.revision
            .set(self.revision.get() + batches.len() as u64);
        history.batches.extend(batches.drain(..));
        drop(batches);
        history.merge_while(|batches| batches.len() > MAX_BATCHES);
        self.revision.get()
    }

    /// As of the last `update`.
    pub fn name(&self, address: u64, time: Time) -> Naming {
        self.history.borrow_mut().name(address, time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(batches: &[(Time, Time, &str)], address: u64, times: &[Time]) -> String {
        let mut history = History::default();
        for &(from, to, lines) in batches {
            let mut batch = Batch {
                span: from..to,
                entries: Entries::default(),
            };
            perf_map::read_lines(lines.as_bytes(), &mut batch, false).unwrap();
            history.batches.push_back(batch);
        }
        let letter = |&time| match history.name(address, time) {
            Naming::Named(name) => char::from(name.0[0]),
            Naming::Replaced => '?',
            Naming::Unnamed => '-',
        };
        times.iter().map(letter).collect()
    }

    #[test]
    fn replaced_code_keeps_each_name_and_is_unnamed_where_that_cannot_be_told() {
        let batches = [(10, 20, "0 8 a\n"), (30, 40, "4 8 b\n20 8 half")];
        assert_eq!(names(&batches, 5, &[5, 15, 25, 35, 45, 25]), "aaa?b?");
        assert_eq!(names(&batches, 1, &[5, 35, 45]), "aaa");
        assert_eq!(names(&batches, 0x20, &[45]), "-");
        assert_eq!(names(&[(0, 20, "0 8 a\n0 8 b\n")], 5, &[10, 25]), "?b");
        assert_eq!(
            names(&[(0, 10, "0 8 a\n"), (10, 20, "0 8 a\n")], 5, &[15, 25, 5]),
            "aaa"
        );
    }
}
