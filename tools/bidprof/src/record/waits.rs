// SPDX-License-Identifier: GPL-2.0

//! For `--off-cpu` and `--wall`: pairs a thread's leaving the CPU with its return.

use std::fs;
use std::rc::Rc;

use foldhash::HashMap;

use super::pending::PendingSample;
use crate::clock::Time;
use crate::process::cgroups;
use crate::procfs;

struct Wait {
    pending: PendingSample,
    /// The thread was found waiting, and not seen to leave its CPU.
    was_found: bool,
}

/// The waits that are going on.
#[derive(Default)]
pub struct Waits {
    by_tid: HashMap<u32, Wait>,
    /// The start of the recording. Only what lies after it counts.
    pub start: Time,
    /// The number of waits whose end was lost.
    pub lost: u64,
}

/// If /proc shows the thread as blocked, a sample with the kernel function that it waits in.
pub fn sample_if_blocked(pid: u32, tid: u32) -> Option<PendingSample> {
    let is_blocked = |it: &procfs::Stat| !it.is_kernel_thread && b"SDTtI".contains(&it.state);
    let stat = procfs::stat(tid).filter(is_blocked)?;
    let function = fs::read(format!("/proc/{tid}/wchan")).ok();
    let mut pending = PendingSample {
        cgroup: cgroups::path_of_thread(tid).map(Rc::from),
        blocked_in: Some(function.filter(|it| it != b"0").unwrap_or_default()),
        ..PendingSample::default()
    };
    (pending.sample.pid, pending.sample.tid) = (pid, tid);
    for (slot, byte) in pending.sample.thread_name.iter_mut().zip(stat.name) {
        *slot = byte;
    }
    Some(pending)
}

impl Waits {
    pub fn begin(&mut self, mut pending: PendingSample, was_found: bool) {
        self.discard(pending.sample.tid);
        pending.time = pending.time.max(self.start);
        self.by_tid
            .insert(pending.sample.tid, Wait { pending, was_found });
    }

    /// For a thread that has evidently run. If it still has a wait here, its end was lost.
    pub fn discard(&mut self, tid: u32) {
        // A thread that was found waiting may not have left its CPU yet: that is no loss.
        let wait = self.by_tid.remove(&tid);
        self.lost += u64::from(wait.is_some_and(|it| !it.was_found));
    }

    pub fn end(&mut self, tid: u32, time: Time) -> Option<PendingSample> {
        let mut pending = self.by_tid.remove(&tid)?.pending;
        pending.wait = Some(time.saturating_sub(pending.time));
        (time >= self.start).then_some(pending)
    }

    /// Returns the part of each wait before `time`. The waits then count from `time` on.
    pub fn split(&mut self, time: Time) -> impl Iterator<Item = PendingSample> {
        self.by_tid.values_mut().map(move |Wait { pending, .. }| {
            let mut part = pending.clone();
            part.wait = Some(time.saturating_sub(pending.time));
            pending.time = time;
            part
        })
    }
}
