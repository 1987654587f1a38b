// SPDX-License-Identifier: GPL-2.0

//! For `--off-cpu`: pairs the event of a thread's blocking with that of its return to a CPU.

use std::fs;
use std::rc::Rc;

use foldhash::HashMap;

use super::pending::PendingSample;
use crate::clock::Time;
use crate::process::cgroups;
use crate::procfs;

/// The waits that are going on.
#[derive(Default)]
pub struct Waits {
    by_tid: HashMap<u32, PendingSample>,
    /// The number of waits whose end was lost.
    pub lost: u64,
}

impl Waits {
    pub fn begin(&mut self, pending: PendingSample) {
        self.discard(pending.sample.tid);
        self.by_tid.insert(pending.sample.tid, pending);
    }

    /// For a thread that has evidently run. If it still has a wait here, its end was lost.
    pub fn discard(&mut self, tid: u32) {
        // A thread that /proc showed as blocked may not have left its CPU yet: that is no loss.
        let wait = self.by_tid.remove(&tid);
        self.lost += u64::from(wait.is_some_and(|it| it.blocked_in.is_none()));
    }

    pub fn end(&mut self, tid: u32, time: Time) -> Option<PendingSample> {
        let mut pending = self.by_tid.remove(&tid)?;
        pending.wait = Some(time.saturating_sub(pending.time));
        Some(pending)
    }

    /// Returns the part of each wait before `time`. The waits then count from `time` on.
    pub fn split(&mut self, time: Time) -> impl Iterator<Item = PendingSample> {
        self.by_tid.values_mut().map(move |pending| {
            let mut part = pending.clone();
            part.wait = Some(time.saturating_sub(pending.time));
            pending.time = time;
            part
        })
    }

    /// If /proc shows the thread as blocked, begins a wait at `start`, and returns true.
    pub fn begin_if_blocked(&mut self, pid: u32, tid: u32, start: Time) -> bool {
        let is_blocked = |it: &procfs::Stat| !it.is_kernel_thread && b"SDTtI".contains(&it.state);
        let Some(stat) = procfs::stat(tid).filter(is_blocked) else {
            return false;
        };
        let function = fs::read(format!("/proc/{tid}/wchan")).ok();
        let mut pending = PendingSample {
            time: start,
            cgroup: cgroups::path_of_thread(tid).map(Rc::from),
            blocked_in: Some(function.filter(|it| it != b"0").unwrap_or_default()),
            ..PendingSample::default()
        };
        (pending.sample.pid, pending.sample.tid) = (pid, tid);
        for (slot, byte) in pending.sample.thread_name.iter_mut().zip(stat.name) {
            *slot = byte;
        }
        self.by_tid.insert(tid, pending);
        true
    }
}
