// SPDX-License-Identifier: GPL-2.0

//! Reads the program headers, which relate virtual addresses to file offsets.

use super::{
    reader::Reader,
    Flaw, //
};
use crate::elf::Source;

const FILE_HEADER_SIZE: usize = 64;
const PROGRAM_HEADER_SIZE: u16 = 56;
/// The magic number, `ELFCLASS64` and `ELFDATA2LSB`.
const IDENT: [u8; 6] = *b"\x7fELF\x02\x01";
const E_MACHINE: usize = 18;
const E_ENTRY: usize = 24;
const E_PHOFF: usize = 32;
const E_PHENTSIZE: usize = 54;
const E_PHNUM: usize = 56;
const P_TYPE: usize = 0;
const P_FLAGS: usize = 4;
const P_OFFSET: usize = 8;
const P_VADDR: usize = 16;
const P_FILESZ: usize = 32;
const PT_LOAD: u32 = 1;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PF_X: u32 = 1;

const SECTION_HEADER_SIZE: usize = 64;
const E_SHOFF: usize = 40;
const E_SHNUM: usize = 60;
const E_SHSTRNDX: usize = 62;
const SH_NAME: usize = 0;
const SH_FLAGS: usize = 8;
const SH_ADDR: usize = 16;
const SH_OFFSET: usize = 24;
const SH_SIZE: usize = 32;
const SHF_ALLOC: u64 = 2;
const EH_FRAME_NAME: [u8; 10] = *b".eh_frame\0";

/// The part of a segment that comes from the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Segment {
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

    /// Finds the section `.eh_frame` in a file for which [`Headers::find`] has succeeded.
    pub(super) fn of_eh_frame<S: Source>(reader: &mut Reader<'_, S>) -> Result<Option<Self>, Flaw> {
        let header = reader.block_at(0, FILE_HEADER_SIZE)?;
        let table = u64::from_le_bytes(header.field(E_SHOFF));
        let count = u16::from_le_bytes(header.field(E_SHNUM));
        let names = u16::from_le_bytes(header.field(E_SHSTRNDX));
        let offset_of = |index: u16| {
            table.saturating_add(u64::from(index).wrapping_mul(SECTION_HEADER_SIZE as u64))
        };
        let names = reader.block_at(offset_of(names), SECTION_HEADER_SIZE)?;
        let names = u64::from_le_bytes(names.field(SH_OFFSET));
        for index in 0..count {
            let header = reader.block_at(offset_of(index), SECTION_HEADER_SIZE)?;
            let word = |at| u64::from_le_bytes(header.field(at));
            let section = Self {
                offset: word(SH_OFFSET),
                address: word(SH_ADDR),
                size: word(SH_SIZE),
            };
            let name = names.saturating_add(u32::from_le_bytes(header.field(SH_NAME)).into());
            if word(SH_FLAGS) & SHF_ALLOC != 0
                && reader.block_at(name, 1)?.field(0) == EH_FRAME_NAME
            {
                return Ok(Some(section));
            }
        }
        Ok(None)
    }
}

/// The segment to search for.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    EhFrameHeader,
    /// The executable one with this file offset. lld and mold let segments share a page of the
    /// file, so only the exact bounds tell them apart.
    CodeAt(u64),
    /// The loaded one with this address.
    LoadedAt(u64),
}

/// Where the program headers are, and where the program starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Headers {
    offset: u32,
    count: u16,
    pub(super) entry: u64,
}

impl Headers {
    /// Returns `None` unless this is a 64-bit ELF file for `machine`.
    pub(super) fn find<S: Source>(
        reader: &mut Reader<'_, S>,
        machine: u16,
    ) -> Result<Option<Self>, Flaw> {
        if reader.size() < FILE_HEADER_SIZE as u64 {
            return Ok(None);
        }
        let header = reader.block_at(0, FILE_HEADER_SIZE)?;
        let half = |at| u16::from_le_bytes(header.field(at));
        let count = half(E_PHNUM);
        if header.field(0) != IDENT || half(E_MACHINE) != machine || count == 0 {
            return Ok(None);
        }
        if half(E_PHENTSIZE) != PROGRAM_HEADER_SIZE {
            return Err(Flaw::Malformed);
        }
        let offset = u64::from_le_bytes(header.field(E_PHOFF));
        let offset = offset.try_into().map_err(|_| Flaw::Unsupported)?;
        let entry = u64::from_le_bytes(header.field(E_ENTRY));
        Ok(Some(Self {
            offset,
            count,
            entry,
        }))
    }

    #[inline(never)]
    pub(super) fn segment<S: Source>(
        &self,
        reader: &mut Reader<'_, S>,
        wanted: Wanted,
    ) -> Result<Option<Segment>, Flaw> {
        for step in 0..self.count {
            // Linkers put the loaded segments near the start, and this one near the end.
            let index = match wanted {
                Wanted::EhFrameHeader => self.count.wrapping_sub(step).wrapping_sub(1),
                _ => step,
            };
            let within = u64::from(index).wrapping_mul(PROGRAM_HEADER_SIZE.into());
            let at = within.wrapping_add(self.offset.into());
            let header = reader.block_at(at, PROGRAM_HEADER_SIZE.into())?;
            let kind = u32::from_le_bytes(header.field(P_TYPE));
            let executable = u32::from_le_bytes(header.field(P_FLAGS)) & PF_X != 0;
            let segment = Segment {
                offset: u64::from_le_bytes(header.field(P_OFFSET)),
                address: u64::from_le_bytes(header.field(P_VADDR)),
                size: u64::from_le_bytes(header.field(P_FILESZ)),
            };
            let found = match wanted {
                // objcopy leaves an empty one when it removes the section.
                Wanted::EhFrameHeader => kind == PT_GNU_EH_FRAME && segment.size != 0,
                Wanted::CodeAt(offset) => {
                    kind == PT_LOAD && executable && segment.address_of(offset).is_some()
                }
                Wanted::LoadedAt(address) => {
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
