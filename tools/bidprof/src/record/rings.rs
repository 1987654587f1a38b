// SPDX-License-Identifier: GPL-2.0

//! Two rings for each CPU, read as one stream in the order of time.
//!
//! Samples have a ring of their own, so that a flood of them costs no mapping.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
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

const SAMPLE_RING_SIZE: usize = 2 << 20;
const SMALLEST_SAMPLE_RING: usize = 128 << 10;
/// How many times smaller the ring of mappings, forks and exits is.
const SIDEBAND_RATIO: usize = 4;

/// A new mapping wakes bidprof at once, since its file may soon be gone, but at most this often.
const SIDEBAND_PAUSE: Duration = Duration::from_millis(10);

pub struct Rings {
    cpus: Vec<u32>,
    /// The sample rings, then as many sideband rings.
    rings: Vec<Ring>,
    /// The last wait ended with a sideband record.
    pausing: bool,
}

fn timed_event(config: u32, wake_at_bytes: usize) -> perf_event_attr {
    let mut event = perf::attributes(libbpf_sys::PERF_TYPE_SOFTWARE, config);
    event.sample_type = libbpf_sys::PERF_SAMPLE_TIME.into();
    event.set_sample_id_all(1);
    event.set_use_clockid(1);
    event.clockid = libc::CLOCK_MONOTONIC;
    event.set_watermark(1);
    event.__bindgen_anon_2.wakeup_watermark = wake_at_bytes as u32;
    event
}

fn sample_event(ring_size: usize) -> perf_event_attr {
    let mut event = timed_event(libbpf_sys::PERF_COUNT_SW_BPF_OUTPUT, ring_size / 4);
    event.sample_type |= u64::from(libbpf_sys::PERF_SAMPLE_RAW);
    event.__bindgen_anon_1.sample_period = 1;
    event
}

fn sideband_event() -> perf_event_attr {
    let mut event = timed_event(libbpf_sys::PERF_COUNT_SW_DUMMY, 1);
    event.set_mmap(1);
    event.set_mmap2(1);
    event.set_build_id(1);
    event.set_comm(1);
    event.set_comm_exec(1);
    event.set_task(1);
    event.set_ksymbol(1);
    event
}

impl Rings {
    pub fn open(recorder: &Recorder) -> Result<Self> {
        let possible = libbpf_rs::num_possible_cpus()? as u32;
        let mut size = SAMPLE_RING_SIZE;
        let rings = loop {
            match Self::open_sized(possible, size) {
                Ok(rings) => break rings,
                Err(error) if error.kind() != io::ErrorKind::PermissionDenied => {
                    return Err(error).context("cannot open perf events; they need Linux 5.15");
                }
                // Without CAP_IPC_LOCK, rings count against the limit on locked memory.
                Err(_) if size > SMALLEST_SAMPLE_RING => size /= 2,
                Err(error) => {
                    bail!("cannot open perf events: {error}; raise `ulimit -l`, or {DENIED}")
                }
            }
        };
        for (&cpu, ring) in rings.cpus.iter().zip(&rings.rings) {
            recorder.send_samples_to(cpu, ring.as_fd())?;
        }
        Ok(rings)
    }

    fn open_sized(possible: u32, size: usize) -> io::Result<Self> {
        let (mut cpus, mut rings, mut sidebands) = (Vec::new(), Vec::new(), Vec::new());
        for cpu in 0..possible {
            let samples = match perf::open(&sample_event(size), cpu) {
                Err(offline) if offline.raw_os_error() == Some(libc::ENODEV) => continue,
                event => event?,
            };
            let sideband = perf::open(&sideband_event(), cpu)?;
            cpus.push(cpu);
            rings.push(Ring::map(samples, size)?);
            sidebands.push(Ring::map(sideband, size / SIDEBAND_RATIO)?);
        }
        rings.append(&mut sidebands);
        Ok(Self {
            cpus,
            rings,
            pausing: false,
        })
    }

    /// Those that are online.
    pub fn cpus(&self) -> &[u32] {
        &self.cpus
    }

    /// Waits for work, a signal or `limit`. Returns whether `exit_fd` is readable.
    pub fn wait(&mut self, limit: Duration, exit_fd: Option<BorrowedFd<'_>>) -> io::Result<bool> {
        let (watched, limit) = match self.pausing {
            true => (self.cpus.len(), limit.min(SIDEBAND_PAUSE)),
            false => (self.rings.len(), limit),
        };
        let fds = self.rings[..watched].iter().map(Ring::as_fd).chain(exit_fd);
        let mut fds: Vec<_> = fds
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
        self.pausing = any_ready(&fds[self.cpus.len()..watched]);
        Ok(any_ready(&fds[watched..]))
    }

    /// Takes only what is older than the call: whatever led up to such a record is in its ring
    /// by now, so a sample never overtakes its mapping.
    pub fn drain(&mut self, mut handle: impl FnMut(Event<'_>)) {
        let now = clock_gettime(ClockId::Monotonic);
        let now = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        let next = |index, ring: &Ring| {
            let time = ring.peek(events::time).filter(|&time| time <= now)?;
            Some(Reverse((time, index)))
        };
        let rings = self.rings.iter().enumerate();
        let mut queue: BinaryHeap<_> = rings
            .filter_map(|(index, ring)| next(index, ring))
            .collect();
        while let Some(Reverse((_, index))) = queue.pop() {
            let is_sideband = index >= self.cpus.len();
            let ring = &mut self.rings[index];
            ring.peek(|record| match events::parse(record) {
                // The BPF program counts lost samples itself, and sooner.
                Some(Event::Lost(_)) if !is_sideband => {}
                Some(event) => handle(event),
                None => {}
            });
            ring.discard_oldest();
            queue.extend(next(index, ring));
        }
    }
}
