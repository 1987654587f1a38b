// SPDX-License-Identifier: GPL-2.0

//! The recorded processes, as of the event being handled.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::jit::Jit;
use crate::clock::{MILLISECOND, SECOND, Time};
use crate::procfs;

/// A process is still sampled for a moment after the record of its exit.
const LINGER_TIME: Time = 10 * MILLISECOND;
const LIVENESS_CHECK_INTERVAL: Time = 10 * SECOND;

pub struct Process<M> {
    pub parent: u32,
    /// Shared with the parent until either maps something.
    pub memory: Rc<M>,
    pub jit: Option<Rc<Jit>>,
    threads: HashSet<u32>,
    /// It has begun an exec, and mapped nothing yet.
    is_in_exec: bool,
    /// It was read from /proc, perhaps after the record of its exit.
    is_scanned: bool,
    /// `ProcessTable::take_changes` has given it as born.
    is_announced: bool,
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
            is_announced: false,
        }
    }
}

/// Process IDs, each with the time of the event.
#[derive(Default)]
pub struct Changes {
    /// Only those that still live.
    pub born: HashMap<u32, Time>,
    /// Only those that were given as born.
    pub ended: Vec<(u32, Time)>,
}

/// `M` is a process's memory.
#[derive(Default)]
pub struct ProcessTable<M> {
    by_pid: HashMap<u32, Process<M>>,
    changes: Changes,
    lingering: Vec<(u32, Time)>,
    last_liveness_check: Time,
}

impl<M: Default> ProcessTable<M> {
    pub fn get(&mut self, pid: u32) -> Option<&mut Process<M>> {
        self.by_pid.get_mut(&pid)
    }

    /// For a process that maps something.
    pub fn mapping(&mut self, pid: u32) -> Option<&mut Process<M>> {
        let process = self.get(pid)?;
        process.is_in_exec = false;
        Some(process)
    }

    /// Adds a process whose exec is among the events to come.
    pub fn expect(&mut self, pid: u32) {
        self.by_pid
            .insert(pid, Process::new(pid, std::process::id(), Rc::default()));
    }

    /// Adds a process that already runs, with no memory yet.
    pub fn scan(&mut self, pid: u32) -> &mut Process<M> {
        let stat = procfs::stat(pid);
        let mut process = Process::new(pid, stat.as_ref().map_or(0, |it| it.parent), Rc::default());
        process.is_scanned = true;
        process.threads.extend(procfs::threads(pid));
        if stat.is_some_and(|it| it.state == b'Z') {
            process.threads.remove(&pid);
        }
        self.by_pid.entry(pid).insert_entry(process).into_mut()
    }

    /// Returns whether the new thread or process is known.
    pub fn fork(&mut self, time: Time, parent: u32, pid: u32, tid: u32) -> bool {
        match self.by_pid.get_mut(&parent) {
            Some(process) if pid == parent => _ = process.threads.insert(tid),
            Some(process) => {
                let child = Process::new(pid, parent, process.memory.clone());
                self.by_pid.insert(pid, child);
                self.changes.born.insert(pid, time);
            }
            // Whatever had this ID is gone, unless it is the one that was expected.
            None if pid != parent && parent != std::process::id() => _ = self.by_pid.remove(&pid),
            None => {}
        }
        self.by_pid.contains_key(&pid)
    }

    pub fn exec(&mut self, pid: u32) {
        if let Some(process) = self.get(pid) {
            *process = Process {
                is_in_exec: true,
                is_announced: process.is_announced,
                ..Process::new(pid, process.parent, Rc::default())
            };
        }
    }

    pub fn exit(&mut self, time: Time, pid: u32, tid: u32) {
        let Some(process) = self.by_pid.get_mut(&pid) else {
            return;
        };
        // The exec of a setuid or unreadable program detaches perf from it, with this same record.
        if std::mem::take(&mut process.is_in_exec) {
            return;
        }
        if process.threads.remove(&tid) && process.threads.is_empty() {
            self.lingering.push((pid, time));
            self.changes.born.remove(&pid);
            self.changes
                .ended
                .extend(process.is_announced.then_some((pid, time)));
        }
    }

    /// After events were lost. Each process is to be scanned anew.
    pub fn clear(&mut self) {
        self.by_pid.clear();
    }

    pub fn take_changes(&mut self) -> Changes {
        for pid in self.changes.born.keys() {
            self.by_pid
                .entry(*pid)
                .and_modify(|it| it.is_announced = true);
        }
        std::mem::take(&mut self.changes)
    }

    pub fn has_lingering(&self) -> bool {
        !self.lingering.is_empty()
    }

    /// Drops those that have ended. All events up to `now` must have been handled.
    pub fn sweep(&mut self, now: Time) {
        for (pid, time) in std::mem::take(&mut self.lingering) {
            if time + LINGER_TIME > now {
                self.lingering.push((pid, time));
            } else if self
                .by_pid
                .get(&pid)
                .is_some_and(|it| it.threads.is_empty())
            {
                self.by_pid.remove(&pid);
            }
        }
        if now > self.last_liveness_check + LIVENESS_CHECK_INTERVAL {
            // One that has just gone may still have samples in the rings.
            if self.last_liveness_check != 0 {
                for (&pid, process) in self.by_pid.iter_mut().filter(|(_, it)| it.is_scanned) {
                    if !procfs::exists(pid) {
                        process.threads.clear();
                        self.lingering.push((pid, now + SECOND));
                    }
                }
            }
            self.last_liveness_check = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PID: u32 = u32::MAX;

    fn with_one_process() -> ProcessTable<()> {
        let mut table = ProcessTable::default();
        table.expect(PID);
        table
    }

    #[test]
    fn a_setuid_exec_is_no_exit() {
        let mut table = with_one_process();
        table.exec(PID);
        table.exit(1, PID, PID);
        table.sweep(SECOND);
        assert!(table.mapping(PID).is_some());
        table.exit(SECOND, PID, PID);
        table.sweep(2 * SECOND);
        assert!(table.get(PID).is_none());
    }

    #[test]
    fn an_unrelated_process_that_reuses_an_id_is_not_known() {
        let mut table = with_one_process();
        assert!(table.fork(1, PID, 7, 7) && table.fork(2, PID, 8, 8));
        table.exit(3, 8, 8);
        assert_eq!(Vec::from_iter(table.take_changes().born), [(7, 1)]);
        assert!(!table.fork(4, PID - 1, 8, 8) && !table.fork(5, 8, 9, 9));
    }
}
