// SPDX-License-Identifier: GPL-2.0

//! Reads a recording in one pass. Its tables stay in memory, and its samples do not.

use std::fmt;
use std::io::{self, Read};

use crate::model::{Ending, Recording, Sample};
use crate::records::Decoder;
use crate::{MAGIC, MAX_BLOCK, MAX_TABLE_BYTES, VERSION};

pub(crate) const HEADER_LENGTH: usize = 12;
const BLOCK_HEADER_LENGTH: usize = 8;

#[derive(Debug)]
pub enum ReadError {
    Io(io::Error),
    NoHeader,
    PerfData,
    Foreign,
    Version(u32),
    TooLarge,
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
                "it has format version {version}, and this bidprof reads up to version {VERSION}; \
                 use a newer bidprof"
            ),
            Self::TooLarge => write!(
                f,
                "it is too large: its stacks and names need more than the limit of {} MiB, \
                 or more memory than there is; record shorter files with --rotate",
                MAX_TABLE_BYTES >> 20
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
pub struct Reader<R> {
    input: R,
    block: Vec<u8>,
    /// The file offset of the next block, or `None` after the last.
    position: Option<u64>,
    decoder: Decoder,
    /// How many of the last block's samples have been given out.
    taken: usize,
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> Result<Self, ReadError> {
        let mut block = Vec::new();
        fill(&mut input, &mut block, HEADER_LENGTH)?;
        Ok(Self {
            decoder: Decoder::new(check_header(&block)?),
            input,
            block,
            position: Some(HEADER_LENGTH as u64),
            taken: 0,
        })
    }

    /// The tables, with all that the samples so far refer to. An object's ID, identity and
    /// segments, and a frame's name, can come after their samples: they are final only at the end.
    pub fn recording(&self) -> &Recording {
        &self.decoder.recording
    }

    pub fn next_sample(&mut self) -> Result<Option<Sample>, ReadError> {
        loop {
            if let Some(&sample) = self.decoder.samples.get(self.taken) {
                self.taken += 1;
                return Ok(Some(sample));
            }
            let Some(position) = self.position.take() else {
                return Ok(None);
            };
            self.taken = 0;
            self.decoder.samples.clear();
            self.position = self.read_block(position)?;
        }
    }

    /// Reads what is left.
    pub fn finish(mut self) -> Result<Recording, ReadError> {
        while self.next_sample()?.is_some() {}
        Ok(self.decoder.recording)
    }

    /// Returns the position of the next block, if there may be one.
    fn read_block(&mut self, position: u64) -> Result<Option<u64>, ReadError> {
        let (input, block, decoder) = (&mut self.input, &mut self.block, &mut self.decoder);
        if !fill(input, block, BLOCK_HEADER_LENGTH)? {
            return Ok(None);
        }
        let (length, checksum) = (word(block, 0) as usize, word(block, 4));
        let plausible =
            (1..=MAX_BLOCK).contains(&length) && decoder.recording.ending != Ending::Complete;
        if plausible && !fill(input, block, length)? {
            return Ok(None);
        }
        if plausible && crc32fast::hash(block) == checksum && decoder.block(block).is_some() {
            return Ok(Some(position + (BLOCK_HEADER_LENGTH + length) as u64));
        }
        if decoder.budget.is_exhausted {
            return Err(ReadError::TooLarge);
        }
        decoder.recording.ending = Ending::Damaged(position);
        Ok(None)
    }
}

/// The tables, with the samples added up by stack.
pub fn read(input: impl Read) -> Result<Recording, ReadError> {
    Reader::new(input)?.finish()
}

/// Returns whether there were `length` bytes left.
fn fill(input: &mut impl Read, buffer: &mut Vec<u8>, length: usize) -> io::Result<bool> {
    buffer.clear();
    Ok(input.take(length as u64).read_to_end(buffer)? == length)
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// Returns the version.
fn check_header(header: &[u8]) -> Result<u32, ReadError> {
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
        version @ 1..=VERSION => Ok(version),
        0 => Err(ReadError::Foreign),
        version => Err(ReadError::Version(version)),
    }
}
