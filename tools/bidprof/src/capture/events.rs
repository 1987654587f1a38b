// SPDX-License-Identifier: GPL-2.0

//! The records in the rings: see `perf_event_open(2)`, and `struct sample` in the BPF program.

use bidprof_format::BuildId;
use libbpf_sys as sys;

use crate::procfs::{Backing, Inode, Mapping};

/// A build ID as BPF gives it: filled up with zeros, and without its length.
pub type PaddedId = [u8; 20];

/// The size of `struct bpf_stack_build_id`.
pub const LOOKED_UP_SIZE: usize = 32;
pub const ADDRESS_SIZE: usize = 8;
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
    /// Filled up with zeros.
    pub thread: [u8; 16],
    pub kernel: &'a [u8],
    pub user: UserStack<'a>,
}

#[derive(Clone, Copy)]
pub enum UserStack<'a> {
    /// Each frame is a `struct bpf_stack_build_id`.
    LookedUp(&'a [u8]),
    Addresses(&'a [u8]),
}

/// In words, which are quick to compare.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct UserFrame {
    status_and_id: (u64, u64, u64),
    /// In the file if there is an ID, and otherwise the address.
    pub offset: u64,
}

#[inline]
fn word(bytes: &[u8]) -> u64 {
    Fields(bytes).u64().unwrap_or(0)
}

impl UserFrame {
    #[inline]
    pub fn looked_up(bytes: &[u8]) -> Self {
        Self {
            status_and_id: (word(bytes), word(&bytes[8..]), word(&bytes[16..])),
            offset: word(&bytes[24..]),
        }
    }

    #[inline]
    pub fn address(bytes: &[u8]) -> Self {
        Self {
            offset: word(bytes),
            ..Self::default()
        }
    }

    #[inline]
    pub fn is_raw(&self) -> bool {
        Fields(&self.status_and_id.0.to_ne_bytes()).u32() != Some(STATUS_VALID)
    }

    pub fn id(&self) -> Option<PaddedId> {
        let bytes = <[u64; 3]>::from(self.status_and_id).map(u64::to_ne_bytes);
        let id = bytes.as_flattened().last_chunk().copied();
        id.filter(|_| !self.is_raw())
    }
}

impl Sample<'_> {
    /// Innermost first, as are the user frames.
    pub fn kernel_frames(&self) -> impl Iterator<Item = u64> {
        self.kernel.chunks_exact(ADDRESS_SIZE).map(word)
    }
}

impl UserStack<'_> {
    pub fn is_empty(self) -> bool {
        let (Self::LookedUp(bytes) | Self::Addresses(bytes)) = self;
        bytes.is_empty()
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

pub fn sample_time(record: &[u8]) -> u64 {
    word(record)
}

pub fn sideband_time(record: &[u8]) -> u64 {
    word(&record[record.len().saturating_sub(8)..])
}

/// `None` for a record of no interest.
pub fn sideband(record: &[u8]) -> Option<Event<'_>> {
    let mut fields = Fields(record);
    let (kind, misc, _length) = (fields.u32()?, u32::from(fields.u16()?), fields.u16()?);
    Some(match kind {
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

pub fn sample(record: &[u8]) -> Option<Sample<'_>> {
    let mut fields = Fields(record);
    let (_time, _length) = (fields.u64()?, fields.u32()?);
    let (pid, source) = (fields.u32()?, fields.u16()?);
    let (kernel_bytes, user_bytes, looked_up) = (fields.u16()?, fields.u16()?, fields.u16()?);
    Some(Sample {
        pid,
        source,
        thread: fields.array()?,
        kernel: fields.bytes(kernel_bytes.into())?,
        user: match (looked_up, fields.bytes(user_bytes.into())?) {
            (0, bytes) => UserStack::Addresses(bytes),
            (_, bytes) => UserStack::LookedUp(bytes),
        },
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
