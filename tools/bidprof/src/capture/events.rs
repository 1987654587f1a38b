// SPDX-License-Identifier: GPL-2.0

//! The events that the kernel reports, parsed from BPF samples and from perf's records.
//! `perf_event_open(2)` has the layout of the records.

use bidprof_format::BuildId;
use libbpf_sys as sys;

use super::kernel_symbols::BpfFunction;
use super::sample::{PaddedId, Sample};
use crate::clock::Time;
use crate::interpreter::Decoder;
use crate::procfs::{Inode, Mapping};
use crate::skeleton::types::{self, sample_kind};

/// The size of a fork or exit record whose trailer has only the time.
const TASK_RECORD_SIZE: usize = 40;

pub enum Event {
    Sample(Sample),
    /// The thread leaves the CPU to wait.
    Blocked(Sample),
    /// The thread leaves the CPU, but could run on.
    Preempted(Sample),
    /// The thread is back on a CPU.
    Resumed {
        tid: u32,
    },
    Map(MapEvent),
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
    BpfLoad(BpfFunction),
    /// The kernel dropped this many of perf's records.
    Lost(u64),
}

pub struct MapEvent {
    pub pid: u32,
    pub tid: u32,
    pub mapping: Mapping,
}

impl Event {
    pub(super) fn from_sample(
        header: &types::sample,
        frames: &[u8],
        decoder: &mut Decoder,
    ) -> Self {
        let mut parse = || Sample::parse(header, frames, decoder);
        match sample_kind(header.kind.into()) {
            sample_kind::SAMPLE_RESUMED => Self::Resumed { tid: header.tid },
            sample_kind::SAMPLE_BLOCKED => Self::Blocked(parse()),
            sample_kind::SAMPLE_PREEMPTED => Self::Preempted(parse()),
            _ => Self::Sample(parse()),
        }
    }
}

/// The part of a perf record that is not parsed yet.
struct RecordReader<'a>(&'a [u8]);

impl RecordReader<'_> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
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

pub(super) fn record_time(record: &[u8]) -> Time {
    record.last_chunk().map_or(0, |it| Time::from_ne_bytes(*it))
}

/// The build ID of the file that a thread has mapped at an address.
struct MappedId {
    tid: u32,
    start: u64,
    id: BuildId,
}

/// Parses the records of one perf ring. A mapping comes as two: its build ID, then its inode.
#[derive(Default)]
pub(super) struct RecordParser {
    /// Set if the previous record had a build ID.
    previous: Option<MappedId>,
}

impl RecordParser {
    /// Returns `None` for a record that is no event by itself.
    pub fn parse(&mut self, record: &[u8]) -> Option<Event> {
        let previous = self.previous.take();
        let mut fields = RecordReader(record);
        let (kind, misc, _length) = (fields.u32()?, u32::from(fields.u16()?), fields.u16()?);
        match kind {
            sys::PERF_RECORD_MMAP2 => self.parse_mmap(fields, misc, previous),
            sys::PERF_RECORD_COMM if misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0 => {
                Some(Event::Exec { pid: fields.u32()? })
            }
            // The perf event for build IDs gets copies of these, which are longer.
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT if record.len() == TASK_RECORD_SIZE => {
                let (pid, parent, tid) = (fields.u32()?, fields.u32()?, fields.u32()?);
                match kind {
                    sys::PERF_RECORD_FORK => Some(Event::Fork { parent, pid, tid }),
                    _ => Some(Event::Exit { pid, tid }),
                }
            }
            sys::PERF_RECORD_KSYMBOL => {
                let (address, size) = (fields.u64()?, fields.u32()?);
                let (_kind, flags) = (fields.u16()?, u32::from(fields.u16()?));
                let is_load = flags & sys::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER == 0;
                let name = String::from_utf8_lossy(until_nul(fields.0)).into();
                is_load.then(|| Event::BpfLoad(BpfFunction::new(address, size, name)))
            }
            sys::PERF_RECORD_LOST => {
                let _event = fields.u64()?;
                Some(Event::Lost(fields.u64()?))
            }
            _ => None,
        }
    }

    fn parse_mmap(
        &mut self,
        mut fields: RecordReader<'_>,
        misc: u32,
        previous: Option<MappedId>,
    ) -> Option<Event> {
        let (pid, tid) = (fields.u32()?, fields.u32()?);
        let (start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let id_or_inode: [u8; 24] = fields.array()?;
        let mut file = RecordReader(&id_or_inode);
        let (_protection, _flags) = (fields.u32()?, fields.u32()?);
        let path = until_nul(fields.0);

        // Only the trailer's size tells which of the two records this is. Once the kernel has set
        // the flag for build IDs, it leaves it set in the records of all other perf events.
        let padded_path = (path.len() + 1).next_multiple_of(8);
        if fields.0.len().checked_sub(padded_path)? > size_of::<Time>() {
            let ([id_length, ..], id): ([u8; 4], PaddedId) = (file.array()?, file.array()?);
            if misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
                let id = BuildId::new(id.get(..id_length.into())?)?;
                self.previous = Some(MappedId { tid, start, id });
            }
            return None;
        }
        let previous = previous.filter(|it| (it.tid, it.start) == (tid, start));
        let mapping = Mapping {
            addresses: start..start.checked_add(length)?,
            offset,
            inode: Inode {
                device: libc::makedev(file.u32()?, file.u32()?),
                number: file.u64()?,
                generation: file.u64()? as u32,
            },
            id: previous.map(|it| it.id),
            path: path.to_vec(),
        };
        Some(Event::Map(MapEvent { pid, tid, mapping }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A `PERF_RECORD_MMAP2` of `/a` by thread 2 of process 1. The flag for build IDs is set.
    fn mmap_record(start: u64, file: &[u8], trailer: usize) -> Vec<u8> {
        let mut record = sys::PERF_RECORD_MMAP2.to_ne_bytes().to_vec();
        record.extend((sys::PERF_RECORD_MISC_MMAP_BUILD_ID as u16).to_ne_bytes());
        record.extend([0; 2]);
        record.extend([1u32, 2].map(u32::to_ne_bytes).as_flattened());
        record.extend([start, 16, 0].map(u64::to_ne_bytes).as_flattened());
        [&record, file, &[0; 8], b"/a\0\0\0\0\0\0", &vec![0; trailer]].concat()
    }

    #[test]
    fn a_build_id_goes_only_to_the_same_mapping_in_the_next_record() {
        let with_id = mmap_record(0x1000, &[&[3, 0, 0, 0][..], &[7; 20]].concat(), 16);
        let inode = [0, 9u64, 0].map(u64::to_ne_bytes);
        let mut parser = RecordParser::default();
        let mut next_id = |has_id_record: bool, start| {
            assert!(!has_id_record || parser.parse(&with_id).is_none());
            let event = parser.parse(&mmap_record(start, inode.as_flattened(), 8));
            let Some(Event::Map(MapEvent {
                pid: 1,
                tid: 2,
                mapping,
            })) = event
            else {
                panic!("no mapping");
            };
            assert_eq!((mapping.inode.number, &mapping.path[..]), (9, &b"/a"[..]));
            mapping.id
        };
        assert_eq!(next_id(true, 0x1000), BuildId::new(&[7; 3]));
        assert_eq!(next_id(false, 0x1000), None);
        assert_eq!(next_id(true, 0x2000), None);
    }
}
