// SPDX-License-Identifier: GPL-2.0

//! The few facts that bidprof needs of an ELF file.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use bidprof_format::{BuildId, Segment};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{Endian, Endianness, FileKind, ReadCache, ReadRef, StringTable};

use super::fingerprint::{file_digest, id_or_digest};
use crate::limited_reader::{LimitedReader, MAX_HEADERS};

/// Notes are small. A file that claims more is not read into memory.
const MAX_NOTES: u64 = 1 << 20;
const MAX_SEGMENTS: usize = 256;

/// The best source of names that a file has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    #[default]
    Exports,
    SymbolTable,
    Dwarf,
}

#[derive(Clone, Debug, Default)]
pub struct Elf {
    pub id: Option<BuildId>,
    /// In a debug file only the addresses are right, not the offsets.
    pub segments: Vec<Segment>,
    pub code_sections: Vec<Range<u64>>,
    /// The file has symbols for some code, but not the code itself.
    pub is_debug_file: bool,
    pub detail: Detail,
    /// Where the machine code is, section by section. Empty in a debug file.
    pub code: Vec<Segment>,
    /// The headers are larger than [`MAX_HEADERS`], so some sections are not known.
    pub is_oversized: bool,
    pub debug_link: Option<DebugLink>,
}

/// The name and the CRC-32 of a separate debug file.
#[derive(Clone, Debug)]
pub struct DebugLink {
    pub name: Vec<u8>,
    pub crc: u32,
}

impl DebugLink {
    fn parse(endian: impl Endian, content: &[u8]) -> Option<Self> {
        let length = content.iter().position(|&byte| byte == 0)?;
        let crc = content
            .get((length + 1).next_multiple_of(4)..)?
            .first_chunk()?;
        Some(Self {
            name: content[..length].to_vec(),
            crc: endian.read_u32_bytes(*crc),
        })
    }
}

impl Elf {
    /// Reads rather than maps, so a file that shrinks meanwhile is only an error.
    pub fn read(file: &File) -> Result<Self> {
        let (cache, asked) = (&ReadCache::new(file), &Cell::new(0));
        let facts = Self::parse(LimitedReader { cache, asked });
        let is_oversized = asked.get() > MAX_HEADERS;
        match facts {
            Err(_) if is_oversized => bail!(
                "its ELF headers pass the limit of {} MiB",
                MAX_HEADERS >> 20
            ),
            facts => Ok(Self {
                is_oversized,
                ..facts?
            }),
        }
    }

    pub fn parse<'a>(data: impl ReadRef<'a>) -> Result<Self> {
        match FileKind::parse(data) {
            Ok(FileKind::Elf32) => Self::parse_class::<FileHeader32<Endianness>>(data),
            Ok(FileKind::Elf64) => Self::parse_class::<FileHeader64<Endianness>>(data),
            _ => bail!("not an ELF file"),
        }
        .context("a damaged ELF file")
    }

    fn parse_class<'a, H: FileHeader>(data: impl ReadRef<'a>) -> object::Result<Self> {
        let header = H::parse(data)?;
        let endian = header.endian()?;
        let mut facts = Self::default();

        for segment in header.program_headers(endian, data)? {
            let is_code =
                segment.p_type(endian) == elf::PT_LOAD && segment.p_flags(endian) & elf::PF_X != 0;
            if is_code && facts.segments.len() < MAX_SEGMENTS {
                facts.segments.push(Segment {
                    offset: segment.p_offset(endian).into(),
                    address: segment.p_vaddr(endian).into(),
                    size: segment.p_memsz(endian).into(),
                });
            }
            if facts.id.is_none() && segment.p_filesz(endian).into() <= MAX_NOTES {
                facts.id = find_id(endian, segment.notes(endian, data).ok().flatten());
            }
        }

        // A program runs without its section headers, so they may be anything.
        let Ok(sections) = header.sections(endian, data) else {
            return Ok(facts);
        };
        // Read the whole table, or each name would cost a read of its own.
        let names = header.section_strings_index(endian, data);
        let names = names.and_then(|index| sections.section(index)?.data(endian, data));
        let names = names.unwrap_or_default();
        let names = StringTable::new(names, 0, names.len() as u64);
        for section in sections.iter() {
            let start: u64 = section.sh_addr(endian).into();
            let size: u64 = section.sh_size(endian).into();
            let has_content = section.sh_type(endian) != elf::SHT_NOBITS;
            if section.sh_flags(endian).into() & u64::from(elf::SHF_EXECINSTR) != 0 {
                facts.code_sections.push(start..start.saturating_add(size));
                facts.is_debug_file |= !has_content;
                facts.code.extend(has_content.then(|| Segment {
                    offset: section.sh_offset(endian).into(),
                    address: start,
                    size,
                }));
            }
            if facts.id.is_none() && size <= MAX_NOTES {
                facts.id = find_id(endian, section.notes(endian, data).ok().flatten());
            }
            let detail = match section.name(endian, names) {
                Ok(b".gnu_debuglink") => {
                    let content = section.data(endian, data).ok();
                    facts.debug_link = content.and_then(|it| DebugLink::parse(endian, it));
                    continue;
                }
                Ok(b".debug_info" | b".zdebug_info") if has_content => Detail::Dwarf,
                Ok(b".symtab") if has_content => Detail::SymbolTable,
                _ => Detail::Exports,
            };
            facts.detail = facts.detail.max(detail);
        }
        Ok(facts)
    }
}

fn find_id<H: FileHeader>(
    endian: H::Endian,
    notes: Option<NoteIterator<'_, H>>,
) -> Option<BuildId> {
    let mut notes = notes?;
    while let Ok(Some(note)) = notes.next() {
        if note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID {
            return BuildId::new(note.desc());
        }
    }
    None
}

pub fn kernel_id() -> Result<BuildId> {
    let notes = fs::read("/sys/kernel/notes").context("cannot read /sys/kernel/notes")?;
    let endian = Endianness::default();
    let notes = NoteIterator::<FileHeader64<Endianness>>::new(endian, 4, &notes).ok();
    find_id(endian, notes).context("/sys/kernel/notes has no build ID")
}

/// Stands in for the build ID of a file that has none.
pub fn content_id(file: &File) -> io::Result<BuildId> {
    Ok(id_or_digest(None, file_digest(file)?))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_huge_section_table_is_not_read() {
        let mut program = fs::read("/bin/true").unwrap();
        let honest = Elf::parse(&*program).unwrap();
        let table = program.len().next_multiple_of(4096) as u64;
        program[0x28..0x30].copy_from_slice(&table.to_ne_bytes());
        program[0x3c..0x40].copy_from_slice([0, 1].map(u16::to_ne_bytes).as_flattened());
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&program, 0).unwrap();
        file.write_all_at(&30_000_000u64.to_ne_bytes(), table + 32)
            .unwrap();
        file.set_len(2 << 30).unwrap();

        let read = Elf::read(&file).unwrap();
        assert_eq!((read.id, read.segments), (honest.id, honest.segments));
        assert!(read.is_oversized && read.code_sections.is_empty() && !honest.is_oversized);
    }
}
