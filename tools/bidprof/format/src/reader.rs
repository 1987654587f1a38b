// SPDX-License-Identifier: GPL-2.0

//! Reads a recording in one pass, adding samples up as they come.

use std::fmt;
use std::io::{self, Read};

use crate::model::{
    BuildId, Ending, Frame, Info, Object, ObjectKind, Progress, Recording, Segment, Source,
    SourceKind, Stack,
};
use crate::wire::Fields;
use crate::{MAGIC, MAX_BLOCK, MAX_DEPTH, MAX_SAMPLES, VERSION, frame_flag, tag};

const HEADER_LENGTH: usize = 12;
const BLOCK_HEADER_LENGTH: usize = 8;

#[derive(Debug)]
pub enum ReadError {
    Io(io::Error),
    NoHeader,
    PerfData,
    Foreign,
    Version(u32),
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::NoHeader => f.write_str("it is empty, or was cut off within its header"),
            Self::PerfData => {
                f.write_str("it is not a bidprof recording but perf's; use `perf report`")
            }
            Self::Foreign => f.write_str("it is not a bidprof recording"),
            Self::Version(version) => write!(
                f,
                "it has format version {version}, and this bidprof reads version {VERSION}; \
                 use a newer bidprof"
            ),
        }
    }
}

impl std::error::Error for ReadError {}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// Past the header, bad content is no error: [`Recording::ending`] tells where reading stopped.
pub fn read(mut input: impl Read) -> Result<Recording, ReadError> {
    let mut buffer = Vec::new();
    fill(&mut input, &mut buffer, HEADER_LENGTH)?;
    check_header(&buffer)?;

    let mut recording = Recording::default();
    let mut position = HEADER_LENGTH as u64;
    while fill(&mut input, &mut buffer, BLOCK_HEADER_LENGTH)? {
        let (length, checksum) = (word(&buffer, 0) as usize, word(&buffer, 4));
        let plausible = (1..=MAX_BLOCK).contains(&length) && recording.ending != Ending::Complete;
        if plausible && !fill(&mut input, &mut buffer, length)? {
            break;
        }
        if !plausible || crc32fast::hash(&buffer) != checksum || recording.block(&buffer).is_none()
        {
            recording.ending = Ending::Damaged(position);
            break;
        }
        position += (BLOCK_HEADER_LENGTH + length) as u64;
    }
    Ok(recording)
}

/// Returns whether there were `length` bytes left.
fn fill(input: &mut impl Read, buffer: &mut Vec<u8>, length: usize) -> io::Result<bool> {
    buffer.clear();
    Ok(input.take(length as u64).read_to_end(buffer)? == length)
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

fn check_header(header: &[u8]) -> Result<(), ReadError> {
    if header.starts_with(b"PERFILE2") {
        return Err(ReadError::PerfData);
    }
    if !header.iter().zip(MAGIC).all(|(&got, want)| got == want) {
        return Err(ReadError::Foreign);
    }
    if header.len() < HEADER_LENGTH {
        return Err(ReadError::NoHeader);
    }
    match word(header, MAGIC.len()) {
        VERSION => Ok(()),
        0 => Err(ReadError::Foreign),
        version => Err(ReadError::Version(version)),
    }
}

impl Recording {
    fn block(&mut self, block: &[u8]) -> Option<()> {
        let mut records = Fields(block);
        while !records.is_empty() {
            let tag = records.number()?;
            self.record(tag, &mut Fields(records.bytes()?))?;
        }
        Some(())
    }

    fn record(&mut self, tag: u64, fields: &mut Fields<'_>) -> Option<()> {
        match tag {
            tag::INFO => self.info = info(fields)?,
            tag::SOURCE => self.sources.push(source(fields)?),
            tag::STRING => self.strings.push(fields.bytes()?.to_vec()),
            tag::OBJECT => self.objects.push(object(fields)?),
            tag::SEGMENTS => self.segments(fields)?,
            tag::IMAGE => self.image(fields)?,
            tag::FRAME => self.frame(fields)?,
            tag::STACK => self.stack(fields)?,
            tag::SAMPLES => self.add_samples(fields)?,
            tag::PROGRESS => self.progress = progress(fields)?,
            tag::END => self.ending = Ending::Complete,
            _ => {}
        }
        Some(())
    }

    fn image(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let object = fields.index(self.objects.len())?;
        self.objects[object as usize].image = fields.bytes()?.to_vec();
        Some(())
    }

    fn segments(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let object = fields.index(self.objects.len())?;
        let mut segments = Vec::new();
        while !fields.is_empty() {
            segments.push(Segment {
                offset: fields.number()?,
                address: fields.number()?,
                size: fields.number()?,
            });
        }
        self.objects[object as usize].segments = segments;
        Some(())
    }

    fn frame(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let object = fields.index(self.objects.len())?;
        let offset = fields.number()?;
        let flags = fields.number()?;
        let symbol = fields.index(self.strings.len() + 1)?.checked_sub(1);
        self.frames.push(Frame {
            object,
            offset,
            raw: flags & frame_flag::RAW != 0,
            return_address: flags & frame_flag::RETURN_ADDRESS != 0,
            symbol,
        });
        Some(())
    }

    fn stack(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let source = fields.index(self.sources.len())?;
        let thread = fields.index(self.strings.len())?;
        let start = self.stack_frames.len();
        while !fields.is_empty() {
            if self.stack_frames.len() - start == MAX_DEPTH {
                return None;
            }
            self.stack_frames.push(fields.index(self.frames.len())?);
        }
        self.stacks.push(Stack {
            source,
            thread,
            samples: 0,
            frames: start..self.stack_frames.len(),
        });
        Some(())
    }

    fn add_samples(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        while !fields.is_empty() {
            let stack = fields.index(self.stacks.len())?;
            let count = fields.number()?;
            if count > MAX_SAMPLES - self.samples {
                return None;
            }
            self.samples += count;
            self.stacks[stack as usize].samples += count;
        }
        Some(())
    }
}

fn info(fields: &mut Fields<'_>) -> Option<Info> {
    Some(Info {
        start_time: fields.number()?,
        page_size: fields.number()?,
        subject: fields.bytes()?.to_vec(),
        kernel_release: fields.bytes()?.to_vec(),
    })
}

fn source(fields: &mut Fields<'_>) -> Option<Source> {
    use SourceKind::{CpuClock, Cycles, Probe};
    let kinds = [CpuClock, Cycles, Probe];
    Some(Source {
        kind: kinds[fields.index(kinds.len())? as usize],
        frequency: fields.number()?,
        name: fields.bytes()?.to_vec(),
    })
}

fn object(fields: &mut Fields<'_>) -> Option<Object> {
    use ObjectKind::{Anonymous, File, HashedFile, Kernel};
    let kinds = [File, HashedFile, Kernel, Anonymous];
    let kind = kinds[fields.index(kinds.len())? as usize];
    let id = match fields.bytes()? {
        [] => None,
        bytes => Some(BuildId::new(bytes)?),
    };
    let mut object = Object::new(kind, id, fields.bytes()?);
    object.mapped_offset = fields.number()?.checked_sub(1);
    Some(object)
}

fn progress(fields: &mut Fields<'_>) -> Option<Progress> {
    Some(Progress {
        duration: fields.number()?,
        lost_samples: fields.number()?,
        lost_events: fields.number()?,
    })
}
