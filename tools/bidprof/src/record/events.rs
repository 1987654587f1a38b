// SPDX-License-Identifier: GPL-2.0

//! The records in the rings: see `perf_event_open(2)`, and `struct sample` in the BPF program.

use bidprof_format::BuildId;
use libbpf_sys as sys;

use crate::procfs::{Backing, Inode, Mapping};

/// A build ID as BPF gives it: filled up with zeros, and without its length.
pub type PaddedId = [u8; 20];

/// The size of `struct bpf_stack_build_id`.
const USER_FRAME_SIZE: usize = 32;
const STATUS_VALID: u32 = 1;

pub enum Event<'a> {
    Sample(Sample<'a>),
    Map {
        pid: u32,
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

pub struct Sample<'a> {
    pub pid: u32,
    pub source: u16,
    pub thread: &'a [u8],
    kernel: &'a [u8],
    user: &'a [u8],
}

pub enum UserFrame {
    Valid { id: PaddedId, offset: u64 },
    Raw { address: u64 },
}

impl Sample<'_> {
    /// Innermost first.
    pub fn kernel_frames(&self) -> impl Iterator<Item = u64> {
        self.kernel
            .chunks(8)
            .filter_map(|frame| Fields(frame).u64())
    }

    /// Innermost first.
    pub fn user_frames(&self) -> impl Iterator<Item = UserFrame> {
        self.user.chunks(USER_FRAME_SIZE).filter_map(|frame| {
            let mut fields = Fields(frame);
            let (status, id, offset) = (fields.u32()?, fields.array()?, fields.u64()?);
            Some(match status {
                STATUS_VALID => UserFrame::Valid { id, offset },
                _ => UserFrame::Raw { address: offset },
            })
        })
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

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

/// A sample has its time first, and every other record has it last.
pub fn time(record: &[u8]) -> u64 {
    let field = match Fields(record).u32() {
        Some(sys::PERF_RECORD_SAMPLE) => record.get(8..),
        _ => record.get(record.len().saturating_sub(8)..),
    };
    field.and_then(|field| Fields(field).u64()).unwrap_or(0)
}

/// `None` for a record of no interest.
pub fn parse(record: &[u8]) -> Option<Event<'_>> {
    let mut fields = Fields(record);
    let (kind, misc, _length) = (fields.u32()?, u32::from(fields.u16()?), fields.u16()?);
    Some(match kind {
        sys::PERF_RECORD_SAMPLE => Event::Sample(sample(fields)?),
        sys::PERF_RECORD_MMAP2 => {
            let (pid, _tid) = (fields.u32()?, fields.u32()?);
            let mapping = mapping(fields, misc)?;
            Event::Map { pid, mapping }
        }
        sys::PERF_RECORD_COMM if misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Event::Exec { pid: fields.u32()? }
        }
        sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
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
    })
}

fn sample(mut fields: Fields<'_>) -> Option<Sample<'_>> {
    let (_time, _length) = (fields.u64()?, fields.u32()?);
    let (pid, source) = (fields.u32()?, fields.u16()?);
    let [kernel_frames, user_frames] = fields.array()?.map(usize::from);
    Some(Sample {
        pid,
        source,
        thread: until_nul(fields.bytes(16)?),
        kernel: fields.bytes(kernel_frames * 8)?,
        user: fields.bytes(user_frames * USER_FRAME_SIZE)?,
    })
}

fn mapping(mut fields: Fields<'_>, misc: u32) -> Option<Mapping> {
    let (start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let backing = if misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
        let ([length, _, _, _], id): (_, PaddedId) = (fields.array()?, fields.array()?);
        Backing::Id(BuildId::new(id.get(..length.into())?)?)
    } else {
        Backing::Inode(Inode {
            device: libc::makedev(fields.u32()?, fields.u32()?),
            number: fields.u64()?,
            generation: fields.u64()? as u32,
        })
    };
    let (_protection, _flags) = (fields.u32()?, fields.u32()?);
    Some(Mapping {
        addresses: start..start.checked_add(length)?,
        offset,
        backing,
        path: until_nul(fields.0).to_vec(),
    })
}
