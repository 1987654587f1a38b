// SPDX-License-Identifier: GPL-2.0

//! Looks up the dynamic symbols of an ELF file, which stripping keeps, and their initial values.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bidprof_format::Segment;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Sym, VersionTable};
use object::{Endianness, FileKind, ReadCache};

use crate::limited_reader::LimitedReader;

pub struct Exports<'a> {
    file: &'a File,
    pub is_64_bit: bool,
    /// The part of each `PT_LOAD` segment that is in the file.
    segments: Vec<Segment>,
    find: &'a dyn Fn(&str) -> Option<Range<u64>>,
}

impl Exports<'_> {
    /// Skips a file with less than `min_data` bytes of initialized data, without reading a symbol.
    pub fn inspect<T>(
        file: &File,
        min_data: u64,
        inspect: impl FnOnce(&Exports<'_>) -> Option<T>,
    ) -> Option<T> {
        let (cache, asked) = (&ReadCache::new(file), &Cell::new(0));
        let data = LimitedReader { cache, asked };
        match FileKind::parse(data).ok()? {
            FileKind::Elf32 => parse::<FileHeader32<Endianness>, T>(file, data, min_data, inspect),
            _ => parse::<FileHeader64<Endianness>, T>(file, data, min_data, inspect),
        }
    }

    /// The addresses of a symbol that the file defines.
    pub fn find(&self, name: &str) -> Option<Range<u64>> {
        (self.find)(name)
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let distance = address.checked_sub(segment.address)?;
            (distance < segment.size).then(|| segment.offset.checked_add(distance))?
        })
    }

    pub fn word_at(&self, address: u64) -> Option<u64> {
        let (mut word, offset) = ([0; 8], self.file_offset(address)?);
        self.file.read_exact_at(&mut word, offset).ok()?;
        Some(u64::from_ne_bytes(word))
    }
}

fn parse<H: FileHeader, T>(
    file: &File,
    data: LimitedReader<'_>,
    min_data: u64,
    inspect: impl FnOnce(&Exports<'_>) -> Option<T>,
) -> Option<T> {
    let header = H::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let loaded = header.program_headers(endian, data).ok()?.iter();
    let loaded = loaded.filter(|it| it.p_type(endian) == elf::PT_LOAD);
    let mut writable = loaded
        .clone()
        .filter(|it| it.p_flags(endian) & elf::PF_W != 0);
    writable.find(|it| it.p_filesz(endian).into() >= min_data)?;

    let sections = header.sections(endian, data).ok()?;
    // With no buckets, `object` would divide by zero.
    let hash_header = sections.gnu_hash_header(endian, data).ok()??;
    (hash_header.bucket_count.get(endian) > 0).then_some(())?;
    let (table, symbols) = sections.gnu_hash(endian, data).ok()??;
    let symbols = sections.symbol_table_by_index(endian, data, symbols).ok()?;
    let find = |name: &str| {
        let (name, versions) = (name.as_bytes(), VersionTable::default());
        let (_, symbol) =
            table.find(endian, name, elf::gnu_hash(name), None, &symbols, &versions)?;
        let start: u64 = symbol.st_value(endian).into();
        let end = start.checked_add(symbol.st_size(endian).into())?;
        (!symbol.is_undefined(endian)).then_some(start..end)
    };
    let segments = loaded.map(|it| Segment {
        offset: it.p_offset(endian).into(),
        address: it.p_vaddr(endian).into(),
        size: it.p_filesz(endian).into(),
    });
    inspect(&Exports {
        file,
        is_64_bit: header.is_class_64(),
        segments: segments.collect(),
        find: &find,
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use object::{Object, ObjectSection};

    use super::*;

    #[test]
    fn a_hash_table_without_buckets_has_no_symbols() {
        let (program, file) = (
            fs::read("/bin/bash").unwrap(),
            tempfile::tempfile().unwrap(),
        );
        let find = || Exports::inspect(&file, 0, |it| it.find("execute_command"));
        file.write_all_at(&program, 0).unwrap();
        assert!(find().is_some());
        let parsed = object::File::parse(&*program).unwrap();
        let (table, _) = parsed
            .section_by_name(".gnu.hash")
            .unwrap()
            .file_range()
            .unwrap();
        file.write_all_at(&[0; 4], table).unwrap();
        assert!(find().is_none());
    }
}
