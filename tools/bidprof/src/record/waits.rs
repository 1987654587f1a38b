// SPDX-License-Identifier: GPL-2.0

//! Pairs each thread's leaving the CPU with its return, for `--off-cpu`.

use std::fs;
use std::rc::Rc;

use foldhash::HashMap;

use super::series::Taken;
use crate::capture::events::{Head, Sample};
use crate::clock::Time;
use crate::process::cgroups;
use crate::procfs;

/// The waits that are going on, by thread.
#[derive(Default)]
pub struct Waits {
    by_tid: HashMap<u32, Taken<'static>>,
    /// Waits whose end was lost.
    pub lost: u64,
}

impl Waits {
    pub fn begin(&mut self, taken: Taken<'_>) {
        self.forget(taken.sample.head.tid);
        self.by_tid
            .insert(taken.sample.head.tid, taken.into_owned());
    }

    /// For a thread that has been seen to run.
    pub fn forget(&mut self, tid: u32) {
        // One that was found blocked may have been running still at the start.
        self.lost += u64::from(
            self.by_tid
                .remove(&tid)
                .is_some_and(|it| it.channel.is_none()),
        );
    }

    pub fn end(&mut self, tid: u32, time: Time) -> Option<Taken<'static>> {
        let mut taken = self.by_tid.remove(&tid)?;
        taken.wait = Some(time.saturating_sub(taken.time));
        Some(taken)
    }

    /// Each wait's part up to `time`, from which they then go on.
    pub fn split(&mut self, time: Time) -> Vec<Taken<'static>> {
        let split = |taken: &mut Taken<'static>| {
            let part = Taken {
                wait: Some(time.saturating_sub(taken.time)),
                ..taken.clone()
            };
            taken.time = time;
            part
        };
        self.by_tid.values_mut().map(split).collect()
    }

    /// Counts a wait from `start` on if the thread is blocked now. Returns whether it is.
    pub fn adopt(&mut self, pid: u32, tid: u32, start: Time) -> bool {
        let is_blocked = |it: &procfs::Stat| !it.is_kernel_thread && b"SDTtI".contains(&it.state);
        let Some(stat) = procfs::stat(tid).filter(is_blocked) else {
            return false;
        };
        let mut head = Head {
            pid,
            tid,
            ..Head::default()
        };
        head.thread
            .iter_mut()
            .zip(stat.name)
            .for_each(|(place, byte)| *place = byte);
        let channel = fs::read(format!("/proc/{tid}/wchan"))
            .ok()
            .filter(|it| it != b"0");
        let taken = Taken {
            sample: Sample {
                head,
                frames: Vec::new().into(),
            },
            time: start,
            wait: None,
            memory: Rc::default(),
            jit: None,
            cgroup: cgroups::path_of_thread(tid).map(Rc::from),
            channel: Some(channel.unwrap_or_default().into()),
            kernel_places: Vec::new(),
        };
        self.by_tid.insert(tid, taken);
        true
    }
}
