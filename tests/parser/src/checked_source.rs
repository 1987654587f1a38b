// SPDX-License-Identifier: GPL-2.0

//! A source that panics when the parser breaks its side of the contract.

use crate::content::elf::Source;
use crate::notes::{find_build_id, FoundId, NoteError, READS_PER_FILE};

pub(crate) type Outcome = Result<FoundId, NoteError<()>>;

struct CheckedSource<F> {
    size: u64,
    reads: u32,
    read: F,
}

impl<F: FnMut(u32, u64, &mut [u8]) -> Result<(), ()>> Source for CheckedSource<F> {
    type Error = ();

    fn size(&self) -> u64 {
        self.size
    }

    fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), ()> {
        assert!((1..=64).contains(&buf.len()), "read of {}", buf.len());
        assert!(offset + buf.len() as u64 <= self.size, "read past the end");
        self.reads += 1;
        assert!(self.reads <= READS_PER_FILE, "over budget");
        (self.read)(self.reads, offset, buf)
    }
}

/// Returns the outcome and the number of reads. `read` gets its number, from 1, and the offset.
pub(crate) fn parse_with(
    size: u64,
    read: impl FnMut(u32, u64, &mut [u8]) -> Result<(), ()>,
) -> (Outcome, u32) {
    let mut source = CheckedSource {
        size,
        reads: 0,
        read,
    };
    (find_build_id(&mut source), source.reads)
}

pub(crate) fn parse(mut file: &[u8]) -> (Outcome, u32) {
    parse_with(file.size(), |_, offset, buf| file.read(offset, buf))
}
