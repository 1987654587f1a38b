// SPDX-License-Identifier: GPL-2.0

//! The recorded processes, as of the event being handled.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::jit::Jit;
use crate::clock::{MILLISECOND, SECOND, Time};
use crate::procfs;

/// How long a process is kept after the record of its exit, since it can still be sampled.
const EXIT_DELAY: Time = 10 * MILLISECOND;
const LIVENESS_CHECK_INTERVAL: Time = 10 * SECOND;

pub struct Process<M> {
    pub parent: u32,
    /// Shared with the parent until either maps something.
    pub memory: Rc<M>,
    pub jit: Option<Rc<Jit>>,
    threads: HashSet<u32>,
    /// The process has begun an exec, and has mapped nothing yet.
    is_in_exec: bool,
    /// The process was read from /proc. The record of its exit may have passed before that.
    is_scanned: bool,
    /// `ProcessTable::take_changes` has listed it as forked.
    is_reported: bool,
}

impl<M> Process<M> {
    fn new(pid: u32, parent: u32, memory: Rc<M>) -> Self {
        Self {
            parent,
            memory,
            jit: None,
            threads: HashSet::from_iter([pid]),
            is_in_exec: false,
            is_scanned: false,
            is_reported: false,
        }
    }
}

/// Forks and exits, for correcting the BPF map of followed processes. Each has its time.
#[derive(Default)]
pub struct ProcessChanges {
    /// The new processes that have not exited yet.
    pub forked: HashMap<u32, Time>,
    /// The exited processes that an earlier `ProcessChanges` listed as forked.
    pub ended: Vec<(u32, Time)>,
}

/// `M` is the type of a process's mappings.
#[derive(Default)]
pub struct ProcessTable<M> {
    by_pid: HashMap<u32, Process<M>>,
    /// Recorded processes that are not in `by_pid`, because some of their events were missed.
    stale: HashSet<u32>,
    changes: ProcessChanges,
    exited: Vec<(u32, Time)>,
    last_liveness_check: Option<Time>,
}

impl<M: Default> ProcessTable<M> {
    pub fn get(&mut self, pid: u32) -> Option<&mut Process<M>> {
        self.by_pid.get_mut(&pid)
    }

    /// As `get`, for a process that has just mapped something, which completes its exec.
    pub fn get_for_mmap(&mut self, pid: u32) -> Option<&mut Process<M>> {
        let process = self.get(pid)?;
        process.is_in_exec = false;
        Some(process)
    }

    /// Adds a process with no mappings, and reads nothing from /proc.
    pub fn add_empty(&mut self, pid: u32) {
        let process = Process::new(pid, std::process::id(), Rc::default());
        self.by_pid.insert(pid, process);
    }

    /// Adds a process that already runs. The caller fills in its mappings.
    pub fn add_running(&mut self, pid: u32) -> &mut Process<M> {
        let stat = procfs::stat(pid);
        let mut process = Process::new(pid, stat.as_ref().map_or(0, |it| it.parent), Rc::default());
        process.is_scanned = true;
        self.stale.remove(&pid);
        process.threads.extend(procfs::threads(pid));
        if stat.is_some_and(|it| it.state == b'Z') {
            process.threads.remove(&pid);
        }
        self.by_pid.entry(pid).insert_entry(process).into_mut()
    }

    /// Adds a new thread or process if its parent is in the table. Returns whether `pid` now is.
    pub fn fork(&mut self, time: Time, parent: u32, pid: u32, tid: u32) -> bool {
        self.stale.remove(&pid);
        match self.by_pid.get_mut(&parent) {
            Some(process) if pid == parent => _ = process.threads.insert(tid),
            Some(process) => {
                let child = Process::new(pid, parent, process.memory.clone());
                self.by_pid.insert(pid, child);
                self.changes.forked.insert(pid, time);
            }
            // An unrelated process has reused the ID. But bidprof's own child is the command.
            None if pid != parent && parent != std::process::id() => _ = self.by_pid.remove(&pid),
            None => {}
        }
        self.by_pid.contains_key(&pid)
    }

    pub fn exec(&mut self, pid: u32) {
        // Its mappings need not be read, since the events that follow have them all.
        if self.is_stale(pid) {
            self.add_running(pid);
        }
        if let Some(process) = self.get(pid) {
            *process = Process {
                is_in_exec: true,
                is_reported: process.is_reported,
                ..Process::new(pid, process.parent, Rc::default())
            };
        }
    }

    /// Returns whether it was the last thread of a process in the table.
    pub fn exit(&mut self, time: Time, pid: u32, tid: u32) -> bool {
        let Some(process) = self.by_pid.get_mut(&pid) else {
            return false;
        };
        // This is no exit: perf sends the same record when it detaches from a process that execs a
        // setuid or unreadable program.
        if std::mem::take(&mut process.is_in_exec) {
            return false;
        }
        let is_last = process.threads.remove(&tid) && process.threads.is_empty();
        if is_last {
            self.exited.push((pid, time));
            self.changes.forked.remove(&pid);
            if process.is_reported {
                self.changes.ended.push((pid, time));
            }
        }
        is_last
    }

    /// Forgets all about each process but its ID.
    pub fn mark_all_stale(&mut self) {
        self.stale.extend(self.by_pid.drain().map(|(pid, _)| pid));
    }

    /// Notes that `pid` is recorded, in case its fork was missed.
    pub fn add_stale(&mut self, pid: u32) {
        if !self.by_pid.contains_key(&pid) {
            self.stale.insert(pid);
        }
    }

    pub fn is_stale(&self, pid: u32) -> bool {
        self.stale.contains(&pid)
    }

    pub fn take_changes(&mut self) -> ProcessChanges {
        for pid in self.changes.forked.keys() {
            if let Some(process) = self.by_pid.get_mut(pid) {
                process.is_reported = true;
            }
        }
        std::mem::take(&mut self.changes)
    }

    pub fn has_exited_processes(&self) -> bool {
        !self.exited.is_empty()
    }

    /// Removes the processes that have exited. All events up to `now` must have been handled.
    pub fn remove_exited(&mut self, now: Time) {
        self.exited.retain(|(pid, time)| {
            let is_due = time + EXIT_DELAY <= now;
            if is_due && self.by_pid.get(pid).is_some_and(|it| it.threads.is_empty()) {
                self.by_pid.remove(pid);
            }
            !is_due
        });
        if now <= *self.last_liveness_check.get_or_insert(now) + LIVENESS_CHECK_INTERVAL {
            return;
        }
        self.last_liveness_check = Some(now);
        self.stale.retain(|&pid| procfs::exists(pid));
        for (&pid, process) in &mut self.by_pid {
            if process.is_scanned && !procfs::exists(pid) {
                process.threads.clear();
                // A process that has only just exited may still have samples in the rings.
                self.exited.push((pid, now + SECOND));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PID: u32 = u32::MAX;

    fn with_one_process() -> ProcessTable<()> {
        let mut table = ProcessTable::default();
        table.add_empty(PID);
        table
    }

    #[test]
    fn a_setuid_exec_is_no_exit() {
        let mut table = with_one_process();
        table.exec(PID);
        table.exit(1, PID, PID);
        table.remove_exited(SECOND);
        assert!(table.get_for_mmap(PID).is_some());
        table.exit(SECOND, PID, PID);
        table.remove_exited(2 * SECOND);
        assert!(table.get(PID).is_none());
    }

    #[test]
    fn an_unrelated_process_that_reuses_an_id_is_not_known() {
        let mut table = with_one_process();
        assert!(table.fork(1, PID, 7, 7) && table.fork(2, PID, 8, 8));
        table.exit(3, 8, 8);
        assert_eq!(Vec::from_iter(table.take_changes().forked), [(7, 1)]);
        assert!(!table.fork(4, PID - 1, 8, 8) && !table.fork(5, 8, 9, 9));
    }
}
