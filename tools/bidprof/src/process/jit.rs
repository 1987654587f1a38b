// SPDX-License-Identifier: GPL-2.0

//! The names of one process's generated code. Workers read its perf map.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};

use super::jit_history::NameHistory;
pub use super::jit_history::SampleGroup;
pub use super::perf_map::JitName;
use super::perf_map::{MapUpdate, PerfMap};
use crate::clock::{self, MILLISECOND, SECOND, Time};
use crate::pool::{Pool, lock};
use crate::warnings::Warnings;

/// Between two reads of a map, samples in replaced code get no name. So reads are frequent.
pub const POLL_INTERVAL: Time = 20 * MILLISECOND;
/// A map is polled for this long after a sample in generated code.
const POLL_DURATION: Time = SECOND;

/// What the workers report. Its lock is never held during I/O.
#[derive(Default)]
struct ReadResults {
    updates: Vec<MapUpdate>,
    /// Every line that was written before this time has been read.
    read_until: Time,
    has_map: bool,
    is_reading: bool,
}

/// The part of a `Jit` that workers use.
struct MapReader {
    pid: u32,
    tid: u32,
    map: Mutex<Option<PerfMap>>,
    results: Mutex<ReadResults>,
}

impl MapReader {
    fn locate(&self) -> MutexGuard<'_, Option<PerfMap>> {
        let mut map = lock(&self.map);
        if map.is_none() {
            *map = PerfMap::of(self.pid, self.tid).or_else(|| PerfMap::of(self.pid, self.pid));
        }
        map
    }

    fn read(&self, is_final: bool, warnings: &Warnings) {
        let began = clock::now();
        let (mut update, mut has_map) = (None, false);
        if let Some(map) = &mut *self.locate() {
            let file = format!("/tmp/{} of process {}", map.name, self.pid);
            match map.read(is_final) {
                Ok(new_lines) => update = new_lines,
                Err(error) => warnings.add(format!("cannot use {file}: {error}")),
            }
            if let Some(line) = &map.malformed_line {
                warnings.add(format!(
                    "{file} has lines that are not START SIZE NAME, with hexadecimal numbers, \
                     such as: {line}"
                ));
            }
            has_map = map.is_present;
        }
        let mut results = lock(&self.results);
        results.updates.extend(update);
        results.read_until = began;
        results.has_map = has_map;
        results.is_reading = false;
    }
}

pub struct Jit {
    reader: Arc<MapReader>,
    history: RefCell<NameHistory>,
    /// The time of the last sample in generated code.
    pub last_sample: Cell<Option<Time>>,
    /// The read after the process's exit has been started.
    is_final: Cell<bool>,
    /// That read has been applied.
    has_ended: Cell<bool>,
}

impl Jit {
    /// A worker opens the process's /tmp at once, since the process may soon be gone.
    pub fn new(pid: u32, tid: u32, pool: &Pool) -> Rc<Self> {
        let reader = Arc::new(MapReader {
            pid,
            tid,
            map: Mutex::default(),
            results: Mutex::default(),
        });
        let worker = reader.clone();
        pool.add(move || drop(worker.locate()));
        Rc::new(Self {
            reader,
            history: RefCell::default(),
            last_sample: Cell::new(None),
            is_final: Cell::new(false),
            has_ended: Cell::new(false),
        })
    }

    pub fn pid(&self) -> u32 {
        self.reader.pid
    }

    /// Applies what has been read, and starts another read if one is due. `has_gone` says that the
    /// process has exited or exec'd. Returns whether to call this again within `POLL_INTERVAL`.
    pub fn poll(&self, now: Time, has_gone: bool, pool: &Pool, warnings: &Warnings) -> bool {
        self.apply_updates();
        if self.is_final.get() {
            return false;
        }
        let last_sample = self.last_sample.get().unwrap_or(0);
        let mut results = lock(&self.reader.results);
        let is_active = results.has_map && last_sample + POLL_DURATION > now;
        let is_stale = results.read_until < last_sample
            || is_active && results.read_until + POLL_INTERVAL / 2 < now;
        if (has_gone || is_stale) && !results.is_reading {
            results.is_reading = true;
            self.is_final.set(has_gone);
            let (reader, warnings) = (self.reader.clone(), warnings.clone());
            pool.add(move || reader.read(has_gone, &warnings));
        }
        is_active
    }

    /// Whether the map has been read since `time`.
    pub fn is_read_until(&self, time: Time) -> bool {
        lock(&self.reader.results).read_until >= time
    }

    /// Whether the last read has been applied, so that no name will change any more.
    pub fn has_ended(&self) -> bool {
        self.has_ended.get()
    }

    pub fn apply_updates(&self) {
        let mut results = lock(&self.reader.results);
        self.has_ended
            .set(self.is_final.get() && !results.is_reading);
        for update in results.updates.drain(..) {
            self.history.borrow_mut().add(update);
        }
    }

    /// Adds a sample to a group, and returns that. Returns `None` if it will never have a name.
    pub fn sample(&self, address: u64, time: Time) -> Option<Rc<SampleGroup>> {
        self.history.borrow_mut().sample(address, time)
    }

    /// The name as of the last `apply_updates`. A later call can supply or withdraw it.
    pub fn name(&self, group: &SampleGroup) -> Option<Arc<JitName>> {
        self.history.borrow().name(group)
    }
}
