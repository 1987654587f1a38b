// SPDX-License-Identifier: GPL-2.0

//! Finds the GNU build ID in an ELF file.
//!
//! Context: wherever the [`Source`] can be read.
//!
//! Nothing here is specific to the kernel: host tests include this file.

use crate::content::elf::{
    Block,
    BuildId,
    FileHeader,
    HeaderTable,
    Source,
    BLOCK_SIZE,
    ELF32_HEADER_SIZE,
    ID_SIZE_MAX, //
};
use core::num::NonZeroU32;

/// The most reads that one file gets. A note takes one, and a header one or two.
pub(crate) const READS_PER_FILE: u32 = 320;

const PT_NOTE: u32 = 4;
const SHT_NOTE: u32 = 7;
const NT_GNU_BUILD_ID: u32 = 3;
const GNU: [u8; 4] = *b"GNU\0";

/// How far into a program or section header its type lies, and any field that is needed.
const ENTRY_KIND_END: usize = 8;
const ENTRY_FIELDS_END: usize = 56;
const NOTE_HEADER_SIZE: usize = 12;
/// Where the ID starts in its note, under either alignment.
const ID_OFFSET: usize = NOTE_HEADER_SIZE + GNU.len();

/// An ID, and the file offset of its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FoundId {
    pub(crate) id: BuildId,
    pub(crate) offset: u64,
}

/// Why a file's content yields no ID. The same content always gives the same reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum NoIdReason {
    /// Not an executable or a shared object in this machine's byte order.
    NotElf,
    /// A table or a note area lies past the end of the file.
    Truncated,
    /// A size is impossible.
    Malformed,
    NoId,
    /// Every ID is too long. A shortened one would name no file, or the wrong one.
    IdTooLong,
    /// The search takes more than [`READS_PER_FILE`] reads.
    OverBudget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoteError<E> {
    Content(NoIdReason),
    /// The source failed, which says nothing about the content.
    Read(E),
}

impl<E> From<NoIdReason> for NoteError<E> {
    fn from(reason: NoIdReason) -> Self {
        Self::Content(reason)
    }
}

/// The outcome of one pass over a note area.
enum NoteSearch {
    Found(FoundId),
    /// No ID.
    Exhausted,
    /// No ID, but some padding was skipped that an alignment of 4 would not have.
    ExhaustedPadded,
    /// A note runs past the end of the area.
    Overrun,
}

struct NoteParser<'a, S> {
    source: &'a mut S,
    size: u64,
    reads_left: u32,
    saw_long_id: bool,
}

impl<S: Source> NoteParser<'_, S> {
    /// Reads `USUAL` bytes, or `len` if that is less.
    // A copy of a constant length, inlined, takes a third of the instructions.
    #[inline(always)]
    fn read<const USUAL: usize>(
        &mut self,
        block: &mut Block,
        offset: u64,
        len: u64,
    ) -> Result<(), NoteError<S::Error>> {
        self.reads_left = self
            .reads_left
            .checked_sub(1)
            .ok_or(NoIdReason::OverBudget)?;
        let usual = block.0.get_mut(..USUAL).unwrap_or_default();
        if len < USUAL as u64 {
            return read_part(self.source, offset, usual, len as usize).map_err(NoteError::Read);
        }
        self.source.read(offset, usual).map_err(NoteError::Read)
    }

    /// The end of an area, if the area is inside the file.
    fn end_of(&self, start: u64, len: u64) -> Result<u64, NoIdReason> {
        match start.checked_add(len) {
            None => Err(NoIdReason::Malformed),
            Some(end) if end > self.size => Err(NoIdReason::Truncated),
            Some(end) => Ok(end),
        }
    }

    fn search_file(&mut self) -> Result<FoundId, NoteError<S::Error>> {
        if self.size < ELF32_HEADER_SIZE {
            return Err(NoIdReason::NotElf.into());
        }
        let mut block = Block::EMPTY;
        self.read::<BLOCK_SIZE>(&mut block, 0, self.size)?;
        let header = FileHeader::parse(&block, self.size).ok_or(NoIdReason::NotElf)?;
        match self.search_table(header.segments, PT_NOTE) {
            // Go's linker leaves the ID's section outside every note segment.
            Err(NoteError::Content(NoIdReason::NoId)) => {
                self.search_table(header.sections, SHT_NOTE)
            }
            result => result,
        }
    }

    /// Searches the areas that the entries of one `kind` describe.
    #[inline(always)]
    fn search_table(
        &mut self,
        table: Option<HeaderTable>,
        kind: u32,
    ) -> Result<FoundId, NoteError<S::Error>> {
        let table = table.ok_or(NoIdReason::Malformed)?;
        if table.count == 0 {
            return Err(NoIdReason::NoId.into());
        }
        let (mut at, entry_size) = (table.offset, table.entry_size());
        self.end_of(at, entry_size.saturating_mul(table.count.into()))?;

        // One bad note area does not hide an ID in a later one.
        let mut reason = NoIdReason::NoId;
        let mut block = Block::EMPTY;
        for _ in 0..table.count {
            let entry = at;
            at = at.wrapping_add(entry_size);
            self.read::<ENTRY_KIND_END>(&mut block, entry, ENTRY_KIND_END as u64)?;
            if table.parse(&block).kind != kind {
                continue;
            }
            self.read::<ENTRY_FIELDS_END>(&mut block, entry, entry_size)?;
            let area = table.parse(&block);
            match self.end_of(area.offset, area.size) {
                Err(outside) => reason = outside,
                Ok(end) => match self.search_area(area.offset, end, area.align)? {
                    NoteSearch::Found(found) => return Ok(found),
                    NoteSearch::Overrun => reason = NoIdReason::Malformed,
                    NoteSearch::Exhausted | NoteSearch::ExhaustedPadded => {}
                },
            }
        }
        if self.saw_long_id {
            reason = NoIdReason::IdTooLong;
        }
        Err(reason.into())
    }

    fn search_area(
        &mut self,
        start: u64,
        end: u64,
        align: u64,
    ) -> Result<NoteSearch, NoteError<S::Error>> {
        if align != 8 {
            return self.search_notes(start, end, 4);
        }
        let as_declared = self.search_notes(start, end, 8)?;
        if let NoteSearch::ExhaustedPadded | NoteSearch::Overrun = as_declared {
            // Some linkers pack notes that are aligned to 4 into a segment that claims 8.
            if let found @ NoteSearch::Found(_) = self.search_notes(start, end, 4)? {
                return Ok(found);
            }
        }
        Ok(as_declared)
    }

    fn search_notes(
        &mut self,
        start: u64,
        end: u64,
        align: u64,
    ) -> Result<NoteSearch, NoteError<S::Error>> {
        let mut at = start;
        let mut exhausted = NoteSearch::Exhausted;
        let mut note = Block::EMPTY;
        loop {
            let left = end.saturating_sub(at);
            if left <= ID_OFFSET as u64 {
                return Ok(exhausted);
            }
            // One read for the header and the ID, so that both are from one version of the file.
            self.read::<{ ID_OFFSET + ID_SIZE_MAX }>(&mut note, at, left)?;
            let (name_size, desc_size, kind) = (note.u32(0), note.u32(4), note.u32(8));

            // Sums of two 32-bit sizes do not wrap in 64 bits.
            let name_end = u64::from(name_size).wrapping_add(NOTE_HEADER_SIZE as u64);
            let desc_end = align_up(name_end, align).wrapping_add(desc_size.into());
            if desc_end > left {
                return Ok(NoteSearch::Overrun);
            }
            if kind == NT_GNU_BUILD_ID
                && name_size as usize == GNU.len()
                && note.field(NOTE_HEADER_SIZE) == GNU
                && desc_size != 0
            {
                if let Some(id) = id_of(&note, desc_size) {
                    let offset = at.saturating_add(ID_OFFSET as u64);
                    return Ok(NoteSearch::Found(FoundId { id, offset }));
                }
                self.saw_long_id = true;
            }
            let is_padded = |&end| align_up(end, align) != align_up(end, 4);
            if [name_end, desc_end].iter().any(is_padded) {
                exhausted = NoteSearch::ExhaustedPadded;
            }
            at = at.saturating_add(align_up(desc_end, align));
        }
    }
}

/// Fills the first `len` bytes of `buf`.
// Not inlined: a copy of any length would slow down the usual one, of a constant length.
#[inline(never)]
pub(crate) fn read_part<S: Source>(
    source: &mut S,
    offset: u64,
    buf: &mut [u8],
    len: usize,
) -> Result<(), S::Error> {
    source.read(offset, buf.get_mut(..len).unwrap_or_default())
}

fn align_up(value: u64, power_of_two: u64) -> u64 {
    let mask = power_of_two.wrapping_sub(1);
    value.wrapping_add(mask) & !mask
}

fn id_of(note: &Block, size: u32) -> Option<BuildId> {
    let mut padded: [u8; ID_SIZE_MAX] = note.field(ID_OFFSET);
    padded.get_mut(size as usize..)?.fill(0);
    let len = NonZeroU32::new(size)?;
    Some(BuildId { len, padded })
}

/// Returns the first build ID that fits, from the note segments or else the note sections.
pub(crate) fn find_build_id<S: Source>(source: &mut S) -> Result<FoundId, NoteError<S::Error>> {
    NoteParser {
        size: source.size(),
        source,
        reads_left: READS_PER_FILE,
        saw_long_id: false,
    }
    .search_file()
}
