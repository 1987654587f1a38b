// SPDX-License-Identifier: GPL-2.0

//! The generated code of one process. Workers read its perf map.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::jit_history::History;
pub use super::jit_history::SampleGroup;
pub use super::perf_map::Name;
use super::perf_map::{Batch, PerfMap};
use crate::clock::{self, Time};
use crate::pool::{Pool, lock};
use crate::warnings::Warnings;

/// What a worker fills in.
#[derive(Default)]
struct MapReadings {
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
    shared: Arc<MapReadings>,
    history: RefCell<History>,
    /// The last reading has been asked for.
    is_final: Cell<bool>,
    has_ended: Cell<bool>,
}

impl Jit {
    pub fn new(pid: u32, tid: u32) -> Self {
        Self {
            pid,
            tid,
            shared: Arc::default(),
            history: RefCell::default(),
            is_final: Cell::new(false),
            has_ended: Cell::new(false),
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
        self.is_final.set(is_final);
        let (pid, tid, shared, warnings) =
            (self.pid, self.tid, self.shared.clone(), warnings.clone());
        pool.add(move || {
            let (mut map, began) = (lock(&shared.map), clock::now());
            attach(&mut map, pid, tid);
            if let Some(map) = &mut *map {
                let read = map.read(is_final);
                shared.has_map.store(map.is_present, Ordering::Relaxed);
                let name = &map.name;
                match read {
                    Ok(batch) => lock(&shared.batches).extend(batch),
                    Err(error) => {
                        warnings.add(format!("cannot use /tmp/{name} of process {pid}: {error}"));
                    }
                }
                if let Some(line) = &map.malformed_line {
                    warnings.add(format!(
                        "/tmp/{name} of process {pid} has lines that are not START SIZE NAME, with \
                         hexadecimal numbers, such as: {line}"
                    ));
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

    /// Whether the last reading has been taken in, so that no name will change any more.
    pub fn has_ended(&self) -> bool {
        self.has_ended.get()
    }

    fn is_busy(&self) -> bool {
        self.shared.is_busy.load(Ordering::Acquire)
    }

    /// Takes in what has been read.
    pub fn update(&self) {
        self.has_ended.set(self.is_final.get() && !self.is_busy());
        let batches = std::mem::take(&mut *lock(&self.shared.batches));
        for batch in batches {
            self.history.borrow_mut().add(batch);
        }
    }

    /// The group of a sample. `None` if it will never have a name.
    pub fn sample(&self, address: u64, time: Time) -> Option<Rc<SampleGroup>> {
        self.history.borrow_mut().sample(address, time)
    }

    /// As of the last `update`. A later one can supply the name, or withdraw it.
    pub fn name(&self, group: &SampleGroup) -> Option<Arc<Name>> {
        self.history.borrow().name(group)
    }
}
