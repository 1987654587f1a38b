// SPDX-License-Identifier: GPL-2.0

//! Keeps the mappings and the generated code of each process up to date, event by event.
//!
//! It opens none of a process's files, since that can block. Workers do that.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::pending::PendingSample;
use crate::capture::events::MapEvent;
use crate::capture::sample::Sample;
use crate::clock::{self, Time};
use crate::interpreter::LoadedInterpreter;
use crate::objects::binaries::{Binaries, FileLookup};
use crate::objects::mapped_file::ProcessMapping;
use crate::objects::memory::{ProcessMemory, is_generated};
use crate::pool::map_with_timeout;
use crate::process::cgroups::CgroupCache;
use crate::process::jit::Jit;
use crate::process::table::ProcessTable;
use crate::procfs::{Inode, ProcessMaps};

/// Reading `/proc/PID/maps` blocks while the process is stuck in a change of its mappings.
const MAPS_TIMEOUT: Duration = Duration::from_secs(2);

/// Processes that map the same file share one lookup. The key is its inode and its path.
type SharedLookups = HashMap<(Inode, Vec<u8>), Option<Arc<FileLookup>>>;

pub struct ProcessTracker {
    pub table: ProcessTable<ProcessMemory>,
    binaries: Arc<Binaries>,
    cgroups: CgroupCache,
    /// The generated code that has been sampled. Each stays until the last read of its map.
    sampled_jits: Vec<Rc<Jit>>,
}

impl ProcessTracker {
    pub fn new(binaries: Arc<Binaries>) -> Self {
        Self {
            table: ProcessTable::default(),
            binaries,
            cgroups: CgroupCache::default(),
            sampled_jits: Vec::new(),
        }
    }

    /// Adds processes that already run, with their mappings from /proc.
    pub fn add_running(&mut self, pids: &[u32]) {
        let mut lookups = SharedLookups::default();
        let all_maps = map_with_timeout(pids, MAPS_TIMEOUT, ProcessMaps::read);
        for (&pid, maps) in pids.iter().zip(all_maps) {
            let maps = maps.unwrap_or_else(|| ProcessMaps::stuck(pid, &self.binaries.warnings));
            self.table.add_running(pid);
            self.add_maps(maps, &mut lookups);
        }
    }

    /// Adds processes whose mappings have been read. This reads nothing from /proc.
    pub fn add_processes(&mut self, processes: Vec<ProcessMaps>) {
        let mut lookups = SharedLookups::default();
        for maps in processes {
            self.table.add_empty(maps.pid);
            self.add_maps(maps, &mut lookups);
        }
    }

    fn add_maps(&mut self, maps: ProcessMaps, lookups: &mut SharedLookups) {
        let process = self.table.get(maps.pid).expect("it has just been added");
        let (parent, time) = (process.parent, clock::now());
        for mapping in maps.mappings {
            let key = (mapping.inode, mapping.path.clone());
            let mapped = ProcessMapping {
                pid: maps.pid,
                tid: maps.tid,
                parent,
                time,
                mapping,
                is_locked: maps.is_locked,
            };
            let look_up = || self.binaries.look_up(&mapped);
            let lookup = if mapped.mapping.has_file() {
                lookups.entry(key).or_insert_with(look_up).clone()
            } else {
                look_up()
            };
            Rc::make_mut(&mut process.memory).map(&mapped.mapping, lookup);
        }
    }

    pub fn add_mapping(&mut self, time: Time, MapEvent { pid, tid, mapping }: MapEvent) {
        let Some(process) = self.table.get_for_mmap(pid) else {
            return;
        };
        let parent = process.parent;
        let mapped = ProcessMapping {
            pid,
            tid,
            parent,
            time,
            mapping,
            is_locked: false,
        };
        let lookup = self.binaries.look_up(&mapped);
        // Do not wait for a sample in this code: the process may be gone when that is handled.
        if is_generated(&lookup) && process.jit.is_none() {
            process.jit = Some(Jit::new(pid, tid, &self.binaries.lookup_pool));
        }
        Rc::make_mut(&mut process.memory).map(&mapped.mapping, lookup);
    }

    pub fn interpreter_of(&mut self, pid: u32) -> Option<LoadedInterpreter> {
        self.table.get(pid)?.memory.interpreter()
    }

    /// Returns whether `pid` is tracked, as it is if its parent is.
    pub fn fork(&mut self, time: Time, parent: u32, pid: u32, tid: u32) -> bool {
        // Do not wait for a sample: a shell gets few, and its child may be gone by then.
        if self.table.is_stale(parent) {
            self.add_running(&[parent]);
        }
        let is_tracked = self.table.fork(time, parent, pid, tid);
        if pid != parent {
            let interpreter = self.interpreter_of(pid);
            self.binaries.register(pid, interpreter);
        }
        is_tracked
    }

    fn unregister(&mut self, pid: u32) {
        if let (Some(_), Some(registry)) = (self.interpreter_of(pid), self.binaries.registry.get())
        {
            registry.remove(pid);
        }
    }

    pub fn exec(&mut self, pid: u32) {
        self.unregister(pid);
        self.table.exec(pid);
    }

    pub fn exit(&mut self, time: Time, pid: u32, tid: u32) {
        if self.table.exit(time, pid, tid) {
            self.unregister(pid);
        }
    }

    /// Adds the current state of its process to a sample.
    pub fn snapshot(&mut self, time: Time, sample: Sample) -> PendingSample {
        let Sample { pid, tid, .. } = sample;
        let process = match self.table.get(pid) {
            Some(process) => process,
            None => {
                self.add_running(&[pid]);
                self.table.get(pid).expect("it has just been added")
            }
        };
        let memory = process.memory.for_stack(&sample.user_frames);
        let jit = memory.has_generated_frame(&sample.user_frames).then(|| {
            let new_jit = || Jit::new(pid, tid, &self.binaries.lookup_pool);
            let jit = process.jit.get_or_insert_with(new_jit);
            if jit.last_sample.replace(Some(time)).is_none() {
                self.sampled_jits.push(jit.clone());
            }
            jit.clone()
        });
        PendingSample {
            cgroup: self.cgroups.path(sample.cgroup_id, tid),
            sample,
            time,
            memory,
            jit,
            kernel_symbols: Vec::new(),
            wait: None,
            ran: None,
            wait_label: None,
            status: None,
            blocked_in: None,
        }
    }

    /// Starts the reads of perf maps that are due. Returns whether some map needs frequent polling.
    pub fn poll_jits(&mut self, now: Time) -> bool {
        let (pool, warnings) = (&self.binaries.lookup_pool, &self.binaries.warnings);
        let mut is_active = false;
        self.sampled_jits.retain(|jit| {
            let current = self.table.get(jit.pid()).and_then(|it| it.jit.as_ref());
            let has_gone = current.is_none_or(|current| !Rc::ptr_eq(current, jit));
            is_active |= jit.poll(now, has_gone, pool, warnings);
            !jit.has_ended()
        });
        is_active
    }

    /// Whether the map of some sampled JIT has yet to be read for the last time.
    pub fn has_jits(&self) -> bool {
        !self.sampled_jits.is_empty()
    }
}
