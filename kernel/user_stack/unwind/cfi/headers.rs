// SPDX-License-Identifier: GPL-2.0

//! Reads the program headers, which relate virtual addresses to file offsets.

use super::{
    cursor::Cursor,
    Flaw, //
};
use crate::content::elf::{
    FileHeader,
    Header,
    HeaderTable,
    Source,
    BLOCK_SIZE, //
};

const PT_LOAD: u32 = 1;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PF_X: u64 = 1;
const SHF_ALLOC: u64 = 2;
const EH_FRAME_NAME: [u8; 10] = *b".eh_frame\0";

/// Returns `None` unless this is a 64-bit ELF file for `machine`.
fn file_header<S: Source>(
    cursor: &mut Cursor<'_, S>,
    machine: u16,
) -> Result<Option<FileHeader>, Flaw> {
    let size = cursor.size();
    if size < BLOCK_SIZE as u64 {
        return Ok(None);
    }
    let header = FileHeader::parse(cursor.block_at(0, BLOCK_SIZE)?, size);
    Ok(header.filter(|header| header.is_64_bit && header.machine == machine))
}

fn header_at<S: Source>(
    cursor: &mut Cursor<'_, S>,
    table: &HeaderTable,
    index: u16,
) -> Result<Header, Flaw> {
    Ok(table.parse(cursor.block_at(table.offset_of(index), table.entry_size() as usize)?))
}

/// The part of a segment that comes from the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Segment {
    offset: u64,
    pub(super) address: u64,
    pub(super) size: u64,
}

impl Segment {
    pub(super) fn address_of(&self, offset: u64) -> Option<u64> {
        let within = offset.wrapping_sub(self.offset);
        (within < self.size).then_some(self.address.wrapping_add(within))
    }

    pub(super) fn offset_of(&self, address: u64) -> Option<u64> {
        let within = address.wrapping_sub(self.address);
        (within < self.size).then_some(self.offset.wrapping_add(within))
    }

    /// What to add to a file offset to get its address.
    pub(super) fn bias(&self) -> u64 {
        self.address.wrapping_sub(self.offset)
    }

    /// The file offset of the start.
    pub(super) fn start(&self) -> u64 {
        self.offset
    }

    /// The file offset of the end.
    pub(super) fn end(&self) -> u64 {
        self.offset.saturating_add(self.size)
    }

    fn of(header: &Header) -> Self {
        Self {
            offset: header.offset,
            address: header.address,
            size: header.size,
        }
    }

    /// Finds the section `.eh_frame`.
    pub(super) fn of_eh_frame<S: Source>(
        cursor: &mut Cursor<'_, S>,
        machine: u16,
    ) -> Result<Option<Self>, Flaw> {
        let Some(file) = file_header(cursor, machine)? else {
            return Ok(None);
        };
        let sections = file.sections.ok_or(Flaw::Malformed)?;
        let names = header_at(cursor, &sections, file.names_section)?.offset;
        for index in 0..sections.count {
            let section = header_at(cursor, &sections, index)?;
            let name = names.saturating_add(section.name.into());
            if section.flags & SHF_ALLOC != 0 && cursor.block_at(name, 1)?.field(0) == EH_FRAME_NAME
            {
                return Ok(Some(Self::of(&section)));
            }
        }
        Ok(None)
    }
}

/// The segment to search for.
#[derive(Clone, Copy)]
pub(super) enum SegmentQuery {
    EhFrameHeader,
    /// The executable one with this file offset. lld and mold let segments share a page of the
    /// file, so only the exact bounds tell them apart.
    CodeAt(u64),
    /// The loaded one with this address.
    LoadedAt(u64),
}

/// Where the program headers are, and where the program starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ProgramHeaders {
    table: HeaderTable,
    pub(super) entry: u64,
}

impl ProgramHeaders {
    /// Returns `None` unless this is a 64-bit ELF file for `machine`.
    pub(super) fn find<S: Source>(
        cursor: &mut Cursor<'_, S>,
        machine: u16,
    ) -> Result<Option<Self>, Flaw> {
        let Some(file) = file_header(cursor, machine)? else {
            return Ok(None);
        };
        let (table, entry) = (file.segments.ok_or(Flaw::Malformed)?, file.entry);
        Ok((table.count != 0).then_some(Self { table, entry }))
    }

    #[inline(never)]
    pub(super) fn segment<S: Source>(
        &self,
        cursor: &mut Cursor<'_, S>,
        query: SegmentQuery,
    ) -> Result<Option<Segment>, Flaw> {
        for step in 0..self.table.count {
            // Linkers put the loaded segments near the start, and this one near the end.
            let index = match query {
                SegmentQuery::EhFrameHeader => self.table.count.wrapping_sub(step).wrapping_sub(1),
                _ => step,
            };
            let header = header_at(cursor, &self.table, index)?;
            let (kind, executable) = (header.kind, header.flags & PF_X != 0);
            let segment = Segment::of(&header);
            let found = match query {
                // objcopy leaves an empty one when it removes the section.
                SegmentQuery::EhFrameHeader => kind == PT_GNU_EH_FRAME && segment.size != 0,
                SegmentQuery::CodeAt(offset) => {
                    kind == PT_LOAD && executable && segment.address_of(offset).is_some()
                }
                SegmentQuery::LoadedAt(address) => {
                    kind == PT_LOAD && segment.offset_of(address).is_some()
                }
            };
            if found {
                return Ok(Some(segment));
            }
        }
        Ok(None)
    }
}
