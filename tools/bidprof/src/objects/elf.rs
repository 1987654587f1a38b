// SPDX-License-Identifier: GPL-2.0

//! The few facts that bidprof needs of an ELF file.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::ops::Range;

use anyhow::{Context, Result, bail};
use bidprof_format::{BuildId, Segment};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{Endianness, FileKind, ReadCache, ReadRef};

pub use crate::files::open_regular as open;

/// Notes are small. A file that claims more is not read into memory.
const MAX_NOTES: u64 = 1 << 20;

/// The best names that a file has.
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
    /// It holds symbols for some code, but not the code.
    pub is_debug_file: bool,
    pub detail: Detail,
}

impl Elf {
    /// Reads rather than maps, so a file that shrinks meanwhile is only an error.
    pub fn read(file: &File) -> Result<Self> {
        Self::parse(&ReadCache::new(file))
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
            if segment.p_type(endian) == elf::PT_LOAD && segment.p_flags(endian) & elf::PF_X != 0 {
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
        for section in sections.iter() {
            let (start, size): (u64, u64) = (
                section.sh_addr(endian).into(),
                section.sh_size(endian).into(),
            );
            let has_content = section.sh_type(endian) != elf::SHT_NOBITS;
            if section.sh_flags(endian).into() & u64::from(elf::SHF_EXECINSTR) != 0 {
                facts.code_sections.push(start..start.saturating_add(size));
                facts.is_debug_file |= !has_content;
            }
            if facts.id.is_none() && size <= MAX_NOTES {
                facts.id = find_id(endian, section.notes(endian, data).ok().flatten());
            }
            let detail = match sections.section_name(endian, section) {
                Ok(b".debug_info") if has_content => Detail::Dwarf,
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
pub fn content_id(mut file: &File) -> io::Result<BuildId> {
    struct Hasher(sha1_smol::Sha1);
    impl io::Write for Hasher {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.update(bytes);
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut hasher = Hasher(sha1_smol::Sha1::new());
    file.rewind()?;
    io::copy(&mut file, &mut hasher)?;
    Ok(BuildId::new(&hasher.0.digest().bytes()).expect("a SHA-1 has 20 bytes"))
}
