// SPDX-License-Identifier: GPL-2.0

//! Finds the GNU build ID in an ELF file.
//!
//! Context: any in which the [`Source`] can be read.
//!
//! The file is untrusted and may change between two reads, so every structure is copied out once
//! and the copy is parsed. Nothing here is specific to the kernel: host tests include this file.

use core::num::NonZeroU32;

/// The longest ID that the kernel's interfaces can carry.
pub(crate) const ID_SIZE_MAX: usize = 20;

/// The most reads that one file gets. Each header and each note takes one.
pub(crate) const READS_PER_FILE: u32 = 320;

const MAGIC: [u8; 4] = *b"\x7fELF";
const EI_CLASS: usize = 4;
const EI_DATA: usize = 5;
const E_TYPE: usize = 16;
const ELFCLASS32: u8 = 1;
const ELFCLASS64: u8 = 2;
const NATIVE_DATA: u8 = if cfg!(target_endian = "little") { 1 } else { 2 };
const ET_EXEC: u16 = 2;
const ET_DYN: u16 = 3;
const PT_NOTE: u32 = 4;
const SHT_NOTE: u32 = 7;
const NT_GNU_BUILD_ID: u32 = 3;
const GNU: [u8; 4] = *b"GNU\0";

/// The size of the largest header: the 64-bit file and section headers.
const HEADER_SIZE_MAX: usize = 64;
/// No field that is needed lies further into a program or section header.
const ENTRY_FIELDS_END: usize = 56;
const NOTE_HEADER_SIZE: usize = 12;
/// Where the ID starts in its note, under either alignment.
const ID_OFFSET: usize = NOTE_HEADER_SIZE + GNU.len();

/// A build ID of 1 to [`ID_SIZE_MAX`] bytes.
// Laid out like the status and ID of a frame, so that it is copied there as three words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(8))]
pub(crate) struct BuildId {
    len: NonZeroU32,
    padded: [u8; ID_SIZE_MAX],
}

impl BuildId {
    /// The ID, followed by zeros.
    pub(crate) fn padded(&self) -> &[u8; ID_SIZE_MAX] {
        &self.padded
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.padded
            .get(..self.len.get() as usize)
            .unwrap_or_default()
    }
}

/// An ID, and the file offset of its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Found {
    pub(crate) id: BuildId,
    pub(crate) offset: u64,
}

/// Why a file's content yields no ID. The same content always has the same flaw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Flaw {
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
pub(crate) enum Error<E> {
    Flaw(Flaw),
    /// The source failed, which says nothing about the content.
    Read(E),
}

impl<E> From<Flaw> for Error<E> {
    fn from(flaw: Flaw) -> Self {
        Self::Flaw(flaw)
    }
}

/// The bytes of a file.
pub(crate) trait Source {
    type Error;

    fn size(&self) -> u64;

    /// Fills `buf`, which is at most 64 bytes long and lies within [`Source::size`].
    fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), Self::Error>;
}

impl Source for &[u8] {
    type Error = ();

    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), ()> {
        let start = usize::try_from(offset).map_err(|_| ())?;
        let bytes = self.get(start..).and_then(|rest| rest.get(..buf.len()));
        for (to, from) in buf.iter_mut().zip(bytes.ok_or(())?) {
            *to = *from;
        }
        Ok(())
    }
}

/// A copy of one header or note. Bytes past those that were read mean nothing.
#[repr(align(8))]
struct Record([u8; HEADER_SIZE_MAX]);

impl Record {
    const EMPTY: Self = Self([0; HEADER_SIZE_MAX]);

    fn bytes<const N: usize>(&self, at: usize) -> [u8; N] {
        let field = self.0.get(at..).and_then(<[u8]>::first_chunk);
        field.copied().unwrap_or([0; N])
    }

    fn u16(&self, at: usize) -> u16 {
        u16::from_ne_bytes(self.bytes(at))
    }

    fn u32(&self, at: usize) -> u32 {
        u32::from_ne_bytes(self.bytes(at))
    }

    /// A field whose width depends on the ELF class.
    fn word(&self, at: usize, wide: bool) -> u64 {
        if wide {
            u64::from_ne_bytes(self.bytes(at))
        } else {
            self.u32(at).into()
        }
    }
}

/// Where the fields of a program or section header table are.
struct Table {
    wide: bool,
    // In the file header. The number of entries follows the entry size.
    e_offset: usize,
    e_entry_size: usize,
    // In an entry.
    entry_size: usize,
    kind: usize,
    offset: usize,
    size: usize,
    align: usize,
    /// The `kind` of an entry that holds notes.
    notes: u32,
}

struct Class {
    header_size: u64,
    segments: Table,
    sections: Table,
}

const ELF32: Class = Class {
    header_size: 52,
    segments: Table {
        wide: false,
        e_offset: 28,
        e_entry_size: 42,
        entry_size: 32,
        kind: 0,
        offset: 4,
        size: 16,
        align: 28,
        notes: PT_NOTE,
    },
    sections: Table {
        wide: false,
        e_offset: 32,
        e_entry_size: 46,
        entry_size: 40,
        kind: 4,
        offset: 16,
        size: 20,
        align: 32,
        notes: SHT_NOTE,
    },
};

const ELF64: Class = Class {
    header_size: 64,
    segments: Table {
        wide: true,
        e_offset: 32,
        e_entry_size: 54,
        entry_size: 56,
        kind: 0,
        offset: 8,
        size: 32,
        align: 48,
        notes: PT_NOTE,
    },
    sections: Table {
        wide: true,
        e_offset: 40,
        e_entry_size: 58,
        entry_size: 64,
        kind: 4,
        offset: 24,
        size: 32,
        align: 48,
        notes: SHT_NOTE,
    },
};

/// The outcome of one pass over a note area.
enum Notes {
    Found(Found),
    /// No ID.
    Exhausted,
    /// No ID, but alignment to 4 would have taken another path.
    ExhaustedPadded,
    /// A note runs past the end of the area.
    Overrun,
}

struct Parser<'a, S> {
    source: &'a mut S,
    size: u64,
    reads_left: u32,
    saw_long_id: bool,
}

impl<S: Source> Parser<'_, S> {
    /// Reads `USUAL` bytes, or `len` if that is less.
    // A copy of a constant length, inlined, takes a third of the instructions.
    #[inline(always)]
    fn read<const USUAL: usize>(
        &mut self,
        record: &mut Record,
        offset: u64,
        len: u64,
    ) -> Result<(), Error<S::Error>> {
        self.reads_left = self.reads_left.checked_sub(1).ok_or(Flaw::OverBudget)?;
        let usual = record.0.get_mut(..USUAL).unwrap_or_default();
        match len >= USUAL as u64 {
            true => self.source.read(offset, usual),
            false => read_part(self.source, offset, usual, len as usize),
        }
        .map_err(Error::Read)
    }

    /// The end of an area, if the area is inside the file.
    fn end_of(&self, start: u64, len: u64) -> Result<u64, Flaw> {
        match start.checked_add(len) {
            None => Err(Flaw::Malformed),
            Some(end) if end > self.size => Err(Flaw::Truncated),
            Some(end) => Ok(end),
        }
    }

    fn search_file(&mut self) -> Result<Found, Error<S::Error>> {
        if self.size < ELF32.header_size {
            return Err(Flaw::NotElf.into());
        }
        let mut header = Record::EMPTY;
        self.read::<HEADER_SIZE_MAX>(&mut header, 0, self.size)?;
        let class = match header.bytes(EI_CLASS) {
            [ELFCLASS32] => &ELF32,
            [ELFCLASS64] => &ELF64,
            _ => return Err(Flaw::NotElf.into()),
        };
        if self.size < class.header_size
            || header.bytes(0) != MAGIC
            || header.bytes(EI_DATA) != [NATIVE_DATA]
            || !matches!(header.u16(E_TYPE), ET_EXEC | ET_DYN)
        {
            return Err(Flaw::NotElf.into());
        }
        // With a constant table, the usual search needs no bounds checks.
        let in_segments = match class.segments.wide {
            true => self.search_table(&header, &ELF64.segments),
            false => self.search_other_table(&header, &class.segments),
        };
        match in_segments {
            // Go's linker leaves the ID's section outside every note segment.
            Err(Error::Flaw(Flaw::NoId)) => self.search_other_table(&header, &class.sections),
            result => result,
        }
    }

    #[inline(never)]
    fn search_other_table(
        &mut self,
        header: &Record,
        table: &Table,
    ) -> Result<Found, Error<S::Error>> {
        self.search_table(header, table)
    }

    #[inline(always)]
    fn search_table(&mut self, header: &Record, table: &Table) -> Result<Found, Error<S::Error>> {
        let count = header.u16(table.e_entry_size.wrapping_add(2));
        if count == 0 {
            return Err(Flaw::NoId.into());
        }
        if usize::from(header.u16(table.e_entry_size)) != table.entry_size {
            return Err(Flaw::Malformed.into());
        }
        let entry_size = table.entry_size as u64;
        let mut at = header.word(table.e_offset, table.wide);
        self.end_of(at, entry_size.saturating_mul(count.into()))?;

        // One bad note area does not hide an ID in a later one.
        let mut flaw = Flaw::NoId;
        let mut entry = Record::EMPTY;
        for _ in 0..count {
            self.read::<ENTRY_FIELDS_END>(&mut entry, at, entry_size)?;
            at = at.wrapping_add(entry_size);
            if entry.u32(table.kind) != table.notes {
                continue;
            }
            let word = |at| entry.word(at, table.wide);
            let start = word(table.offset);
            match self.end_of(start, word(table.size)) {
                Err(outside) => flaw = outside,
                Ok(end) => match self.search_area(start, end, word(table.align))? {
                    Notes::Found(found) => return Ok(found),
                    Notes::Overrun => flaw = Flaw::Malformed,
                    Notes::Exhausted | Notes::ExhaustedPadded => {}
                },
            }
        }
        if self.saw_long_id {
            flaw = Flaw::IdTooLong;
        }
        Err(flaw.into())
    }

    fn search_area(&mut self, start: u64, end: u64, align: u64) -> Result<Notes, Error<S::Error>> {
        if align != 8 {
            return self.search_notes(start, end, 4);
        }
        let as_declared = self.search_notes(start, end, 8)?;
        if let Notes::ExhaustedPadded | Notes::Overrun = as_declared {
            // Some linkers pack notes that are aligned to 4 into a segment that claims 8.
            if let found @ Notes::Found(_) = self.search_notes(start, end, 4)? {
                return Ok(found);
            }
        }
        Ok(as_declared)
    }

    fn search_notes(&mut self, start: u64, end: u64, align: u64) -> Result<Notes, Error<S::Error>> {
        let mut at = start;
        let mut exhausted = Notes::Exhausted;
        let mut note = Record::EMPTY;
        loop {
            let left = end.saturating_sub(at);
            if left <= ID_OFFSET as u64 {
                return Ok(exhausted);
            }
            // The ID comes in the same read as the header that vouches for it.
            self.read::<{ ID_OFFSET + ID_SIZE_MAX }>(&mut note, at, left)?;
            let (name_size, desc_size, kind) = (note.u32(0), note.u32(4), note.u32(8));

            // Sums of two 32-bit sizes do not wrap in 64 bits.
            let name_end = u64::from(name_size).wrapping_add(NOTE_HEADER_SIZE as u64);
            let desc_end = align_up(name_end, align).wrapping_add(desc_size.into());
            if desc_end > left {
                return Ok(Notes::Overrun);
            }
            if kind == NT_GNU_BUILD_ID
                && name_size as usize == GNU.len()
                && note.bytes(NOTE_HEADER_SIZE) == GNU
                && desc_size != 0
            {
                if let Some(id) = id_of(&note, desc_size) {
                    let offset = at.saturating_add(ID_OFFSET as u64);
                    return Ok(Notes::Found(Found { id, offset }));
                }
                self.saw_long_id = true;
            }
            let is_padded = |&end| align_up(end, align) != align_up(end, 4);
            if [name_end, desc_end].iter().any(is_padded) {
                exhausted = Notes::ExhaustedPadded;
            }
            at = at.saturating_add(align_up(desc_end, align));
        }
    }
}

/// Fills the first `len` bytes of `buf`.
// Apart, or setting up for any length costs more than the usual read does.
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

fn id_of(note: &Record, size: u32) -> Option<BuildId> {
    let mut padded: [u8; ID_SIZE_MAX] = note.bytes(ID_OFFSET);
    padded.get_mut(size as usize..)?.fill(0);
    let len = NonZeroU32::new(size)?;
    Some(BuildId { len, padded })
}

/// Returns the first build ID that fits, from the note segments or else the note sections.
pub(crate) fn find_build_id<S: Source>(source: &mut S) -> Result<Found, Error<S::Error>> {
    Parser {
        size: source.size(),
        source,
        reads_left: READS_PER_FILE,
        saw_long_id: false,
    }
    .search_file()
}
