// SPDX-License-Identifier: GPL-2.0

//! Reads the sample rings and the sideband rings as one stream, in the order of time. The two kinds
//! are separate so that a flood of samples cannot crowd out a mapping.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::bpf::Recorder;
use super::events::{self, Event};
use super::perf;
use super::sample_rings::SampleRings;
use super::sideband::SidebandRing;
use crate::clock::{self, MILLISECOND, Time};
use crate::interpreter::Decoder;

/// A new mapping wakes bidprof at once, since its file may soon be gone, but at most this often.
const SIDEBAND_PAUSE: Time = 10 * MILLISECOND;
/// Checking that a CPU is still online interrupts it, so only this many are checked in one call.
const CPUS_CHECKED_AT_ONCE: usize = 16;

pub struct Rings {
    possible_cpus: u32,
    /// One for each CPU that is online, in the order in which they will be checked.
    sidebands: Vec<SidebandRing>,
    sideband_size: usize,
    samples: SampleRings,
    pub decoder: Decoder,
    /// The last wait was ended by a sideband record, so the next one ignores those rings.
    is_pausing: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RingId {
    Sideband(usize),
    Samples(usize),
}

impl Rings {
    pub fn open(recorder: &Recorder) -> Result<Self> {
        let maps = &recorder.skeleton.maps;
        let samples = SampleRings::map(&maps.rings, &maps.wakeups, recorder.ring_layout);
        let possible_cpus = libbpf_rs::num_possible_cpus()? as u32;
        let (sidebands, sideband_size) = SidebandRing::open_all(possible_cpus)?;
        Ok(Self {
            possible_cpus,
            sidebands,
            sideband_size,
            samples: samples.context("cannot map the rings of samples")?,
            decoder: Decoder::open(maps)?,
            is_pausing: false,
        })
    }

    /// The CPUs that are online.
    pub fn cpus(&self) -> Vec<u32> {
        self.sidebands.iter().map(|sideband| sideband.cpu).collect()
    }

    /// Opens rings for the CPUs that have come online, and returns those CPUs. Their events have
    /// been missed until now.
    pub fn add_new_cpus(&mut self) -> Vec<u32> {
        let turn = self.sidebands.len().min(CPUS_CHECKED_AT_ONCE);
        let mut checked: Vec<_> = self.sidebands.drain(..turn).collect();
        checked.retain(|it| it.is_running() || it.ring.oldest().is_some());
        self.sidebands.append(&mut checked);

        let known = self.sidebands.len();
        if perf::online_cpus() as usize > known {
            let cpus = self.cpus();
            let missing = (0..self.possible_cpus).filter(|cpu| !cpus.contains(cpu));
            let opened =
                missing.filter_map(|cpu| SidebandRing::open(cpu, self.sideband_size).ok()?);
            self.sidebands.extend(opened);
        }
        self.cpus().split_off(known)
    }

    /// Waits for records or a signal, at most for `limit`. Returns whether `exit_fd` is readable.
    pub fn wait(&mut self, limit: Time, exit_fd: Option<BorrowedFd<'_>>) -> io::Result<bool> {
        let (sidebands, limit) = if self.is_pausing {
            (&[][..], limit.min(SIDEBAND_PAUSE))
        } else {
            (&self.sidebands[..], limit)
        };
        let fds = sidebands.iter().map(|it| it.ring.event.as_fd());
        let mut fds: Vec<_> = (fds.chain([self.samples.wakeup_fd.as_fd()]).chain(exit_fd))
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        match poll(&mut fds, Some(&clock::timespec(limit))) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let any_ready = |fds: &[PollFd<'_>]| fds.iter().any(|fd| !fd.revents().is_empty());
        self.is_pausing = any_ready(&fds[..sidebands.len()]);
        self.samples.clear_wakeups();
        self.decoder.receive();
        Ok(any_ready(&fds[sidebands.len() + 1..]))
    }

    /// Passes on the events up to `until`, which must be in the past. All that led up to those
    /// events is then in the rings, so a sample never comes before its mapping.
    pub fn drain(&mut self, until: Time, mut handle: impl FnMut(Time, Event)) {
        let next = |rings: &Self, ring| {
            let time = rings.oldest_time(ring).filter(|&time| time <= until)?;
            Some(Reverse((time, ring)))
        };
        let sidebands = (0..self.sidebands.len()).map(RingId::Sideband);
        let all = sidebands.chain((0..self.samples.len()).map(RingId::Samples));
        let mut queue: BinaryHeap<_> = all.filter_map(|ring| next(self, ring)).collect();
        while let Some(mut first) = queue.peek_mut() {
            let Reverse((time, ring)) = *first;
            let handle = |event| handle(time, event);
            match ring {
                RingId::Sideband(index) => self.sidebands[index].pop().map_or((), handle),
                RingId::Samples(index) => self.samples.pop(index, &mut self.decoder, handle),
            }
            match next(self, ring) {
                Some(next) => *first = next,
                None => _ = PeekMut::pop(first),
            }
        }
    }

    fn oldest_time(&self, ring: RingId) -> Option<Time> {
        Some(match ring {
            RingId::Sideband(index) => events::record_time(&self.sidebands[index].ring.oldest()?),
            RingId::Samples(index) => self.samples.oldest(index)?.0.time,
        })
    }
}
