// SPDX-License-Identifier: GPL-2.0

//! Each CPU's ring of mappings, forks and exits, which perf calls "sideband" records.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, bail};
use libbpf_sys as sys;

use super::events::{Event, RecordParser};
use super::perf::{self, PerfRing};
use super::requirements::{DENIED, need_admin};
use crate::procfs;

const LARGEST_RING: usize = 512 << 10;
const SMALLEST_RING: usize = 32 << 10;

/// A record of a mapping has either the file's inode or its build ID, and bidprof needs both. So
/// two perf events share the ring. The kernel writes the newer event's record, with the ID, right
/// before the older event's.
pub struct SidebandRing {
    pub cpu: u32,
    pub ring: PerfRing,
    _id_event: OwnedFd,
    parser: RecordParser,
}

fn mapping_event(sample_type: u32) -> sys::perf_event_attr {
    let mut event = perf::attributes(sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_DUMMY);
    event.sample_type = sample_type.into();
    event.set_sample_id_all(1);
    event.set_use_clockid(1);
    event.clockid = libc::CLOCK_MONOTONIC;
    event.set_mmap(1);
    event.set_mmap2(1);
    event
}

impl SidebandRing {
    /// Returns `None` if the CPU is offline.
    pub fn open(cpu: u32, size: usize) -> io::Result<Option<Self>> {
        let mut event = mapping_event(sys::PERF_SAMPLE_TIME);
        event.read_format = sys::PERF_FORMAT_TOTAL_TIME_RUNNING.into();
        event.set_watermark(1);
        event.__bindgen_anon_2.wakeup_watermark = 1;
        event.set_comm(1);
        event.set_comm_exec(1);
        event.set_task(1);
        event.set_ksymbol(1);
        let ring = match perf::open(&event, cpu) {
            Err(offline) if offline.raw_os_error() == Some(libc::ENODEV) => return Ok(None),
            event => PerfRing::map(event?, size)?,
        };

        // The thread ID makes the trailer longer, which tells `RecordParser` whose record it is.
        let mut event = mapping_event(sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME);
        event.set_build_id(1);
        let id_event = perf::open(&event, cpu)?;
        ring.share_with(&id_event)?;
        Ok(Some(Self {
            cpu,
            ring,
            _id_event: id_event,
            parser: RecordParser::default(),
        }))
    }

    /// Opens a ring for each CPU that is online. Also returns the size that they got.
    pub fn open_all(possible: u32) -> Result<(Vec<Self>, usize)> {
        let mut size = LARGEST_RING;
        loop {
            let opened = (0..possible).filter_map(|cpu| Self::open(cpu, size).transpose());
            match opened.collect::<io::Result<_>>() {
                Ok(opened) => return Ok((opened, size)),
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                    return Err(error).context("cannot open perf events; raise `ulimit -n`");
                }
                Err(error) if error.kind() != io::ErrorKind::PermissionDenied => {
                    return Err(error).context("cannot open perf events; they need Linux 5.15");
                }
                // Without CAP_IPC_LOCK, rings count against the limit on locked memory.
                Err(_) if size > SMALLEST_RING => size /= 2,
                Err(error) => {
                    // Debian's and Ubuntu's kernels have these levels.
                    if let Some(level @ 3..) = procfs::sysctl("perf_event_paranoid") {
                        need_admin(&format!(
                            "with the sysctl kernel.perf_event_paranoid at {level}, recording"
                        ))?;
                    }
                    bail!("cannot open perf events: {error}; raise `ulimit -l`, or {DENIED}")
                }
            }
        }
    }

    /// False once the CPU has gone offline. That stops its events for good, with no notice.
    pub fn is_running(&self) -> bool {
        let time_running = || {
            let mut values = [0; 16];
            rustix::io::read(&self.ring.event, &mut values).map(|_| values)
        };
        time_running() != time_running()
    }

    pub fn pop(&mut self) -> Option<Event> {
        self.ring.pop(|record| self.parser.parse(record))
    }
}
