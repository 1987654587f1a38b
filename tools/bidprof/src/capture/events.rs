// SPDX-License-Identifier: GPL-2.0

//! The records in the rings: see `perf_event_open(2)`, and `bpf/layouts.h`.

use std::borrow::Cow;

use bidprof_format::{BuildId, StackEnd};
use libbpf_sys as sys;

use super::skeleton::types::{self, sample_kind, stack_end};
use super::user_stack::{FrameLayout, UserStack};
use crate::procfs::{Inode, Mapping};

/// A build ID as BPF gives it: filled up with zeros, and without its length.
pub type PaddedId = [u8; 20];

const ADDRESS_SIZE: usize = 8;
const TASK_RECORD_SIZE: usize = 40;

pub enum Event<'a> {
    Sample(Sample<'a>),
    /// The thread leaves the CPU to wait.
    Blocked(Sample<'a>),
    Resumed {
        tid: u32,
    },
    Map {
        pid: u32,
        tid: u32,
        mapping: Mapping,
    },
    Exec {
        pid: u32,
    },
    Fork {
        parent: u32,
        pid: u32,
        tid: u32,
    },
    Exit {
        pid: u32,
        tid: u32,
    },
    KernelSymbol {
        address: u64,
        size: u32,
        name: &'a [u8],
    },
    Lost(u64),
}

/// A record of a perf ring.
pub enum Sideband<'a> {
    Event(Event<'a>),
    /// Of the file in the mapping that comes next.
    Id {
        tid: u32,
        address: u64,
        id: BuildId,
    },
}

#[derive(Clone, Copy, Default)]
pub struct Head {
    pub pid: u32,
    pub tid: u32,
    pub cgroup: u64,
    pub source: u16,
    /// Filled up with zeros.
    pub thread: [u8; 16],
    pub end: StackEnd,
    /// The unwinder got to the start of the thread, perhaps across a gap.
    pub reaches_start: bool,
    pub kernel_bytes: u16,
    pub layout: FrameLayout,
}

#[derive(Clone)]
pub struct Sample<'a> {
    pub head: Head,
    /// The kernel's addresses, then the user frames.
    pub frames: Cow<'a, [u8]>,
}

#[inline]
fn word(bytes: &[u8]) -> u64 {
    Fields(bytes).u64().unwrap_or(0)
}

impl Sample<'_> {
    /// Innermost first, as are the user frames.
    pub fn kernel_frames(&self) -> impl Iterator<Item = u64> {
        self.frames[..self.head.kernel_bytes.into()]
            .chunks_exact(ADDRESS_SIZE)
            .map(word)
    }

    /// Also if it has no frames, but the unwinder has said why.
    pub fn has_user_stack(&self) -> bool {
        self.head.end != StackEnd::Unknown || self.user().len() > 0
    }

    pub fn user(&self) -> UserStack<'_> {
        let bytes = &self.frames[self.head.kernel_bytes.into()..];
        UserStack::new(self.head.layout, bytes)
    }

    pub fn into_owned(self) -> Sample<'static> {
        Sample {
            head: self.head,
            frames: self.frames.into_owned().into(),
        }
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        let (bytes, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(bytes)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_ne_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

pub fn sideband_time(record: &[u8]) -> u64 {
    word(&record[record.len().saturating_sub(8)..])
}

/// `None` for a record of no interest.
pub fn sideband(record: &[u8]) -> Option<Sideband<'_>> {
    let mut fields = Fields(record);
    let (kind, misc, _length) = (fields.u32()?, u32::from(fields.u16()?), fields.u16()?);
    let event = match kind {
        sys::PERF_RECORD_MMAP2 => return mapping(fields, misc),
        sys::PERF_RECORD_COMM if misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Event::Exec { pid: fields.u32()? }
        }
        // The event for IDs gets these too, with its longer trailer.
        sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT if record.len() == TASK_RECORD_SIZE => {
            let (pid, parent, tid) = (fields.u32()?, fields.u32()?, fields.u32()?);
            match kind {
                sys::PERF_RECORD_FORK => Event::Fork { parent, pid, tid },
                _ => Event::Exit { pid, tid },
            }
        }
        sys::PERF_RECORD_KSYMBOL => {
            let (address, size) = (fields.u64()?, fields.u32()?);
            let (_kind, flags) = (fields.u16()?, u32::from(fields.u16()?));
            let is_new = flags & sys::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER == 0;
            let name = until_nul(fields.0);
            is_new.then_some(Event::KernelSymbol {
                address,
                size,
                name,
            })?
        }
        sys::PERF_RECORD_LOST => {
            let _event = fields.u64()?;
            Event::Lost(fields.u64()?)
        }
        _ => return None,
    };
    Some(Sideband::Event(event))
}

pub(super) fn sample<'a>(record: &types::sample, frames: &'a [u8]) -> Event<'a> {
    let kind = sample_kind(record.kind.into());
    if kind == sample_kind::SAMPLE_RESUMED {
        return Event::Resumed { tid: record.tid };
    }
    let end = stack_end(record.end.into());
    let mut sample = Sample {
        head: Head {
            pid: record.pid,
            tid: record.tid,
            cgroup: record.cgroup,
            source: record.source,
            thread: record.thread,
            end: StackEnd::Unknown,
            reaches_start: matches!(end, stack_end::END_WHOLE | stack_end::END_GAP),
            kernel_bytes: record.kernel_bytes,
            layout: FrameLayout::new(record.layout),
        },
        frames: frames.into(),
    };
    sample.head.end = sample.user().end(end);
    match kind {
        sample_kind::SAMPLE_BLOCKED => Event::Blocked(sample),
        _ => Event::Sample(sample),
    }
}

fn mapping(mut fields: Fields<'_>, misc: u32) -> Option<Sideband<'_>> {
    let (pid, tid) = (fields.u32()?, fields.u32()?);
    let (start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let mut file = Fields(fields.bytes(24)?);
    let (_protection, _flags) = (fields.u32()?, fields.u32()?);
    let path = until_nul(fields.0);

    // The flag does not tell whose record this is: once set, it stays set for all other events.
    let trailer = fields
        .0
        .len()
        .checked_sub((path.len() + 1).next_multiple_of(8))?;
    if trailer > size_of::<u64>() {
        let ([length, ..], id): ([u8; 4], PaddedId) = (file.array()?, file.array()?);
        let id = id
            .get(..length.into())
            .filter(|_| misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0);
        return Some(Sideband::Id {
            tid,
            address: start,
            id: BuildId::new(id?)?,
        });
    }
    let mapping = Mapping {
        addresses: start..start.checked_add(length)?,
        offset,
        inode: Inode {
            device: libc::makedev(file.u32()?, file.u32()?),
            number: file.u64()?,
            generation: file.u64()? as u32,
        },
        id: None,
        path: path.to_vec(),
    };
    Some(Sideband::Event(Event::Map { pid, tid, mapping }))
}
