// SPDX-License-Identifier: GPL-2.0

//! The rings of samples and the perf rings of mappings, forks and exits, read as one stream in
//! the order of time. They are apart so that a flood of samples costs no mapping.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::bpf::Recorder;
use super::events::{self, Event};
use super::perf;
use super::sample_rings::SampleRings;
use super::sidebands::Sideband;
use crate::clock::{MILLISECOND, SECOND, Time};

/// A new mapping wakes bidprof at once, since its file may soon be gone, but at most this often.
const SIDEBAND_PAUSE: Time = 10 * MILLISECOND;
/// Each check interrupts its CPU, so many CPUs take turns.
const CPUS_CHECKED_AT_ONCE: usize = 16;

pub struct Rings {
    possible_cpus: u32,
    /// One for each CPU that is online, in the order in which they will be checked.
    sidebands: Vec<Sideband>,
    sideband_size: usize,
    samples: SampleRings,
    /// The last wait ended with a sideband record.
    pausing: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Which {
    Sideband(usize),
    Samples(usize),
}

impl Rings {
    pub fn open(recorder: &Recorder) -> Result<Self> {
        let maps = &recorder.skeleton.maps;
        let samples = SampleRings::map(&maps.rings, &maps.doorbell, &recorder.rings);
        let possible_cpus = libbpf_rs::num_possible_cpus()? as u32;
        let (sidebands, sideband_size) = Sideband::open_all(possible_cpus)?;
        Ok(Self {
            possible_cpus,
            sidebands,
            sideband_size,
            samples: samples.context("cannot map the rings of samples")?,
            pausing: false,
        })
    }

    /// Those that are online.
    pub fn cpus(&self) -> Vec<u32> {
        self.sidebands.iter().map(|sideband| sideband.cpu).collect()
    }

    /// Returns the CPUs that have come online, whose events were missed until now.
    pub fn notice_new_cpus(&mut self) -> Vec<u32> {
        let turn = self.sidebands.len().min(CPUS_CHECKED_AT_ONCE);
        let mut checked: Vec<_> = self.sidebands.drain(..turn).collect();
        checked.retain(|it| it.is_running() || it.ring.peek(|_| ()).is_some());
        self.sidebands.append(&mut checked);

        let known = self.sidebands.len();
        if perf::online_cpus() as usize > known {
            let cpus = self.cpus();
            let missing = (0..self.possible_cpus).filter(|cpu| !cpus.contains(cpu));
            let opened = missing.filter_map(|cpu| Sideband::open(cpu, self.sideband_size).ok()?);
            self.sidebands.extend(opened);
        }
        self.cpus().split_off(known)
    }

    /// Waits for work, a signal or `limit`. Returns whether `exit_fd` is readable.
    pub fn wait(&mut self, limit: Time, exit_fd: Option<BorrowedFd<'_>>) -> io::Result<bool> {
        let (sidebands, limit) = match self.pausing {
            true => (&[][..], limit.min(SIDEBAND_PAUSE)),
            false => (&self.sidebands[..], limit),
        };
        let fds = sidebands.iter().map(|sideband| sideband.ring.as_fd());
        let mut fds: Vec<_> = (fds.chain([self.samples.doorbell()]).chain(exit_fd))
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let limit = Timespec {
            tv_sec: (limit / SECOND) as _,
            tv_nsec: (limit % SECOND) as _,
        };
        match poll(&mut fds, Some(&limit)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let any_ready = |fds: &[PollFd<'_>]| fds.iter().any(|fd| !fd.revents().is_empty());
        self.pausing = any_ready(&fds[..sidebands.len()]);
        self.samples.silence_doorbell();
        Ok(any_ready(&fds[sidebands.len() + 1..]))
    }

    /// Takes what is no later than `until`, which must have passed: whatever led up to such a
    /// record is in its ring by now, so a sample never overtakes its mapping.
    pub fn drain(&mut self, until: Time, mut handle: impl FnMut(Time, Event<'_>)) {
        let next = |rings: &Self, which| {
            let time = rings.oldest_time(which).filter(|&time| time <= until)?;
            Some(Reverse((time, which)))
        };
        let sidebands = (0..self.sidebands.len()).map(Which::Sideband);
        let all = sidebands.chain((0..self.samples.len()).map(Which::Samples));
        let mut queue: BinaryHeap<_> = all.filter_map(|which| next(self, which)).collect();
        while let Some(mut first) = queue.peek_mut() {
            let Reverse((time, which)) = *first;
            self.take_oldest(which, |event| handle(time, event));
            match next(self, which) {
                Some(next) => *first = next,
                None => _ = PeekMut::pop(first),
            }
        }
    }

    fn oldest_time(&self, which: Which) -> Option<u64> {
        match which {
            Which::Sideband(index) => self.sidebands[index].ring.peek(events::sideband_time),
            Which::Samples(index) => self.samples.oldest(index).map(|(head, _)| head.time),
        }
    }

    fn take_oldest(&mut self, which: Which, mut handle: impl FnMut(Event<'_>)) {
        match which {
            Which::Sideband(index) => self.sidebands[index].take_oldest(handle),
            Which::Samples(index) => self.samples.take_oldest(index, |head, frames| {
                (0..head.count).for_each(|_| handle(events::sample(head, frames)));
            }),
        }
    }
}
