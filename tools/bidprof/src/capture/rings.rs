// SPDX-License-Identifier: GPL-2.0

//! The rings of samples and the perf rings of mappings, forks and exits, read as one stream in
//! the order of time. They are apart so that a flood of samples costs no mapping.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use libbpf_sys::perf_event_attr;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use super::bpf::Recorder;
use super::events::{self, Event};
use super::perf::{self, Ring};
use super::requirements::DENIED;
use super::sample_rings::SampleRings;

const SIDEBAND_SIZE: usize = 512 << 10;
const SMALLEST_SIDEBAND: usize = 32 << 10;

/// A new mapping wakes bidprof at once, since its file may soon be gone, but at most this often.
const SIDEBAND_PAUSE: Duration = Duration::from_millis(10);

pub struct Rings {
    cpus: Vec<u32>,
    /// One for each of `cpus`.
    sidebands: Vec<Ring>,
    samples: SampleRings,
    /// The last wait ended with a sideband record.
    pausing: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Which {
    Sideband(usize),
    Samples(usize),
}

fn sideband_event() -> perf_event_attr {
    let mut event = perf::attributes(
        libbpf_sys::PERF_TYPE_SOFTWARE,
        libbpf_sys::PERF_COUNT_SW_DUMMY,
    );
    event.sample_type = libbpf_sys::PERF_SAMPLE_TIME.into();
    event.set_sample_id_all(1);
    event.set_use_clockid(1);
    event.clockid = libc::CLOCK_MONOTONIC;
    event.set_watermark(1);
    event.__bindgen_anon_2.wakeup_watermark = 1;
    event.set_mmap(1);
    event.set_mmap2(1);
    event.set_build_id(1);
    event.set_comm(1);
    event.set_comm_exec(1);
    event.set_task(1);
    event.set_ksymbol(1);
    event
}

/// Returns the CPUs that are online, and their rings.
fn open_sidebands(possible: u32, size: usize) -> io::Result<(Vec<u32>, Vec<Ring>)> {
    let (mut cpus, mut rings) = (Vec::new(), Vec::new());
    for cpu in 0..possible {
        let event = match perf::open(&sideband_event(), cpu) {
            Err(offline) if offline.raw_os_error() == Some(libc::ENODEV) => continue,
            event => event?,
        };
        cpus.push(cpu);
        rings.push(Ring::map(event, size)?);
    }
    Ok((cpus, rings))
}

impl Rings {
    pub fn open(recorder: &Recorder) -> Result<Self> {
        let samples = SampleRings::map(&recorder.map("rings"), &recorder.map("doorbell"))
            .context("cannot map the rings of samples")?;
        let possible = libbpf_rs::num_possible_cpus()? as u32;
        let mut size = SIDEBAND_SIZE;
        let (cpus, sidebands) = loop {
            match open_sidebands(possible, size) {
                Ok(opened) => break opened,
                Err(error) if error.kind() != io::ErrorKind::PermissionDenied => {
                    return Err(error).context("cannot open perf events; they need Linux 5.15");
                }
                // Without CAP_IPC_LOCK, rings count against the limit on locked memory.
                Err(_) if size > SMALLEST_SIDEBAND => size /= 2,
                Err(error) => {
                    bail!("cannot open perf events: {error}; raise `ulimit -l`, or {DENIED}")
                }
            }
        };
        Ok(Self {
            cpus,
            sidebands,
            samples,
            pausing: false,
        })
    }

    /// Those that are online.
    pub fn cpus(&self) -> &[u32] {
        &self.cpus
    }

    /// Waits for work, a signal or `limit`. Returns whether `exit_fd` is readable.
    pub fn wait(&mut self, limit: Duration, exit_fd: Option<BorrowedFd<'_>>) -> io::Result<bool> {
        let (sidebands, limit) = match self.pausing {
            true => (&[][..], limit.min(SIDEBAND_PAUSE)),
            false => (&self.sidebands[..], limit),
        };
        let fds = sidebands.iter().map(Ring::as_fd);
        let mut fds: Vec<_> = (fds.chain([self.samples.doorbell()]).chain(exit_fd))
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let limit = Timespec {
            tv_sec: limit.as_secs() as _,
            tv_nsec: limit.subsec_nanos().into(),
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

    /// Takes only what is older than the call: whatever led up to such a record is in its ring
    /// by now, so a sample never overtakes its mapping.
    pub fn drain(&mut self, mut handle: impl FnMut(Event<'_>)) {
        let now = clock_gettime(ClockId::Monotonic);
        let now = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        let next = |rings: &Self, which| {
            let time = rings.oldest_time(which).filter(|&time| time <= now)?;
            Some(Reverse((time, which)))
        };
        let sidebands = (0..self.sidebands.len()).map(Which::Sideband);
        let all = sidebands.chain((0..self.samples.len()).map(Which::Samples));
        let mut queue: BinaryHeap<_> = all.filter_map(|which| next(self, which)).collect();
        while let Some(mut first) = queue.peek_mut() {
            let Reverse((_, which)) = *first;
            self.take_oldest(which, &mut handle);
            match next(self, which) {
                Some(next) => *first = next,
                None => _ = PeekMut::pop(first),
            }
        }
    }

    fn oldest_time(&self, which: Which) -> Option<u64> {
        match which {
            Which::Sideband(index) => self.sidebands[index].peek(events::sideband_time),
            Which::Samples(index) => self.samples.oldest(index).map(events::sample_time),
        }
    }

    fn take_oldest(&mut self, which: Which, handle: impl FnOnce(Event<'_>)) {
        match which {
            Which::Sideband(index) => {
                let ring = &mut self.sidebands[index];
                ring.peek(|record| events::sideband(record).map(handle));
                ring.discard_oldest();
            }
            Which::Samples(index) => self.samples.take_oldest(index, |record| {
                if let Some(sample) = events::sample(record) {
                    handle(Event::Sample(sample));
                }
            }),
        }
    }
}
