// SPDX-License-Identifier: GPL-2.0

//! Reads the ELF headers that relate virtual addresses to file offsets.

use super::{
    super::error::CfiError,
    cursor::Cursor, //
};
use crate::content::elf::{
    FileHeader,
    Header,
    HeaderTable,
    Source,
    BLOCK_SIZE, //
};

pub(super) const PT_LOAD: u32 = 1;
pub(super) const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
pub(super) const PF_X: u64 = 1;
const SHF_ALLOC: u64 = 2;
const EH_FRAME_NAME: [u8; 10] = *b".eh_frame\0";

/// The part of a segment or a section that comes from the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Segment {
    pub(super) offset: u64,
    pub(super) address: u64,
    pub(super) size: u64,
}

impl Segment {
    fn of(header: &Header) -> Self {
        Self {
            offset: header.offset,
            address: header.address,
            size: header.size,
        }
    }

    pub(super) fn has_offset(&self, offset: u64) -> bool {
        offset.wrapping_sub(self.offset) < self.size
    }

    pub(super) fn has_address(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }

    /// What to add to a file offset to get its address.
    pub(super) fn bias(&self) -> u64 {
        self.address.wrapping_sub(self.offset)
    }

    pub(super) fn end_offset(&self) -> u64 {
        self.offset.saturating_add(self.size)
    }
}

impl<S: Source> Cursor<'_, S> {
    /// Returns `None` unless this is a 64-bit ELF file for `machine`.
    pub(super) fn file_header(&mut self, machine: u16) -> Result<Option<FileHeader>, CfiError> {
        let size = self.file_size;
        if size < BLOCK_SIZE as u64 {
            return Ok(None);
        }
        let header = FileHeader::parse(self.block_at(0, BLOCK_SIZE)?, size);
        Ok(header.filter(|header| header.is_64_bit && header.machine == machine))
    }

    fn header_at(&mut self, table: &HeaderTable, index: u16) -> Result<Header, CfiError> {
        Ok(table.parse(self.block_at(table.offset_of(index), table.entry_size() as usize)?))
    }

    #[inline(never)]
    pub(super) fn find_segment(
        &mut self,
        table: &HeaderTable,
        is_wanted: impl Fn(&Header, &Segment) -> bool,
    ) -> Result<Option<Segment>, CfiError> {
        for index in 0..table.count {
            let header = self.header_at(table, index)?;
            if is_wanted(&header, &Segment::of(&header)) {
                return Ok(Some(Segment::of(&header)));
            }
        }
        Ok(None)
    }

    pub(super) fn find_eh_frame(&mut self, machine: u16) -> Result<Option<Segment>, CfiError> {
        let Some(file) = self.file_header(machine)? else {
            return Ok(None);
        };
        let sections = file.sections.ok_or(CfiError::Malformed)?;
        let names = self.header_at(&sections, file.names_section)?.offset;
        for index in 0..sections.count {
            let section = self.header_at(&sections, index)?;
            let name = names.saturating_add(section.name.into());
            if section.flags & SHF_ALLOC != 0 && self.block_at(name, 1)?.field(0) == EH_FRAME_NAME {
                return Ok(Some(Segment::of(&section)));
            }
        }
        Ok(None)
    }
}
