// SPDX-License-Identifier: GPL-2.0

//! The table from which Go's runtime prints its stack traces. `-ldflags='-s -w'` leaves it in.
//!
//! The layouts are those of `pcHeader`, `moduledata`, `_func` and `inlinedCall` in Go's runtime.

use anyhow::{Context, Result, bail};
use bidprof_format::wire::Fields;
use foldhash::HashMap;
use object::{Object, ObjectSection, ObjectSegment, RelocationTarget};

use super::image::{Bytes, Image};
use crate::symbolize::demangle;
use crate::symbolize::findings::{AddressLookup, Symbol};

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;

/// An external linker merges the table into the last of these.
const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
const MODULE_SECTIONS: [&str; 3] = [".go.module", ".noptrdata", ".data"];

/// The fields of `pcHeader`, in words after its first eight bytes.
mod header {
    pub const FUNCTION_COUNT: usize = 0;
    pub const NAMES: usize = 3;
    pub const UNITS: usize = 4;
    pub const FILES: usize = 5;
    pub const VALUES: usize = 6;
    pub const FUNCTIONS: usize = 7;
}

/// The fields of `moduledata`, in words.
mod module {
    pub const NAMES: u64 = 1;
    pub const TEXT: u64 = 22;
    pub const FUNCTION_DATA: u64 = 40;
}

/// The fields of `_func`, in bytes.
mod function {
    pub const NAME: usize = 4;
    pub const FILES: usize = 20;
    pub const LINES: usize = 24;
    pub const VALUE_TABLE_COUNT: usize = 28;
    pub const UNIT: usize = 32;
    pub const DATA_COUNT: usize = 43;
    pub const SIZE: usize = 44;
    /// An index into the offsets of value tables, which follow `_func`.
    pub const INLINE_INDEX: usize = 2;
    /// An index into the offsets of function data, which follow those of the value tables.
    pub const INLINE_TREE: usize = 3;
}

/// The fields of `inlinedCall`, in bytes.
mod inlined {
    pub const NAME: usize = 4;
    pub const CALL_SITE: usize = 8;
    pub const SIZE: usize = 16;
}

fn number(bytes: Bytes, at: usize, size: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..size].copy_from_slice(bytes.get(at..)?.get(..size)?);
    Some(u64::from_le_bytes(word))
}

fn u32_at(bytes: Bytes, at: usize) -> Option<usize> {
    Some(number(bytes, at, 4)? as usize)
}

/// The string that starts at `at`, if one does.
fn string(table: Bytes, at: usize) -> Option<Bytes> {
    let (before, rest) = table.split_at_checked(at)?;
    let string = rest.split(|&byte| byte == 0).next();
    string.filter(|it| !it.is_empty() && before.last().is_none_or(|&byte| byte == 0))
}

/// The program's memory as it is after loading at address 0.
struct LoadedSegments<'a> {
    image: &'a Image,
    word_size: u64,
    relocated: HashMap<u64, u64>,
}

impl<'a> LoadedSegments<'a> {
    fn new(image: &'a Image) -> Self {
        let relocations = image.elf.dynamic_relocations().into_iter().flatten();
        let matching = relocations.filter(|(_, it)| {
            it.target() == RelocationTarget::Absolute && !it.has_implicit_addend()
        });
        Self {
            image,
            word_size: if image.elf.is_64() { 8 } else { 4 },
            relocated: matching.map(|(at, it)| (at, it.addend() as u64)).collect(),
        }
    }

    fn bytes_at(&self, address: u64) -> Option<Bytes> {
        self.image.elf.segments().find_map(|segment| {
            let distance = usize::try_from(address.checked_sub(segment.address())?).ok()?;
            let rest = segment.data().ok()?.get(distance..)?;
            (!rest.is_empty()).then_some(rest)
        })
    }

    fn word(&self, base: u64, index: u64) -> Option<u64> {
        let address = base.checked_add(index * self.word_size)?;
        let stored = || number(self.bytes_at(address)?, 0, self.word_size as usize);
        self.relocated.get(&address).copied().or_else(stored)
    }

    /// The addresses of the words in these sections.
    fn words_in(&self, names: [&'a str; 3]) -> impl Iterator<Item = u64> {
        let sections = names.map(|name| self.image.elf.section_by_name(name));
        sections.into_iter().flatten().flat_map(|section| {
            let size = section.file_range().map_or(0, |(_, size)| size);
            let end = section.address().saturating_add(size);
            (section.address()..end).step_by(self.word_size as usize)
        })
    }
}

struct GoFunction {
    /// Counted from `GoTable::text`.
    start: usize,
    /// The offset of its `_func` in `GoTable::functions`.
    description: usize,
}

pub struct GoTable {
    text: u64,
    /// The size of the smallest instruction.
    quantum: u64,
    /// Sorted by start. One more entry marks the end of the last function.
    index: Vec<GoFunction>,
    functions: Bytes,
    names: Bytes,
    units: Bytes,
    files: Bytes,
    values: Bytes,
    /// `None` before Go 1.20, whose inlined calls are not read.
    function_data: Option<Bytes>,
}

impl GoTable {
    pub fn read(image: &Image) -> Result<Option<Self>> {
        let has = |name| {
            let section = image.elf.section_by_name(name);
            section.is_some_and(|it| it.file_range().is_some())
        };
        if !has(".go.buildinfo") && !has(".gopclntab") {
            return Ok(None);
        }
        let memory = LoadedSegments::new(image);
        let is_header = |&address: &u64| match memory.bytes_at(address) {
            Some(&[first, 0xff, 0xff, 0xff, 0, 0, 1 | 2 | 4, size, ..]) => {
                first >= 0xf0 && u64::from(size) == memory.word_size
            }
            _ => false,
        };
        let header = memory.words_in(TABLE_SECTIONS).find(is_header);
        let header = header.context("it has no header")?;
        match memory
            .bytes_at(header)
            .and_then(|table| number(table, 0, 4))
        {
            Some(magic) if [MAGIC_1_18, MAGIC_1_20].contains(&(magic as u32)) => {
                let table = Self::parse(&memory, header, magic as u32);
                table.context("it is damaged").map(Some)
            }
            _ => bail!("its version is not known; Go 1.18 and later are read"),
        }
    }

    fn parse(memory: &LoadedSegments<'_>, address: u64, magic: u32) -> Option<Self> {
        let (table, size) = (memory.bytes_at(address)?, memory.word_size as usize);
        let field = |index| usize::try_from(number(table, 8 + index * size, size)?).ok();
        let part = |index| table.get(field(index)?..);
        let names = address.checked_add(field(header::NAMES)? as u64)?;
        let module = memory.words_in(MODULE_SECTIONS).find(|&at| {
            memory.word(at, 0) == Some(address) && memory.word(at, module::NAMES) == Some(names)
        })?;
        let functions = part(header::FUNCTIONS)?;
        let entry = |at| {
            let (start, description) = (u32_at(functions, 8 * at)?, u32_at(functions, 8 * at + 4)?);
            Some(GoFunction { start, description })
        };
        let index = (0..=field(header::FUNCTION_COUNT)?).map(entry);
        let function_data = || memory.bytes_at(memory.word(module, module::FUNCTION_DATA)?);
        Some(Self {
            text: memory.word(module, module::TEXT)?,
            quantum: table[6].into(),
            index: index.collect::<Option<_>>()?,
            functions,
            names: part(header::NAMES)?,
            units: part(header::UNITS)?,
            files: part(header::FILES)?,
            values: part(header::VALUES)?,
            function_data: (magic == MAGIC_1_20).then(function_data).flatten(),
        })
    }

    /// What the table at `field` of a function gives for the code at `distance` from its start.
    fn value(&self, function: Bytes, field: usize, distance: u64) -> Option<usize> {
        let start = u32_at(function, field).filter(|&at| at > 0)?;
        let mut steps = Fields(self.values.get(start..)?);
        let (mut value, mut end) = (-1i64, 0u64);
        while end <= distance {
            let change = steps.number().filter(|&it| it != 0 || end == 0)?;
            value = value.wrapping_add((change >> 1) as i64 ^ -((change & 1) as i64));
            end = end.checked_add(steps.number()?.checked_mul(self.quantum)?)?;
        }
        value.try_into().ok()
    }

    fn symbol(&self, name: Bytes, function: Bytes, distance: u64) -> Option<Symbol> {
        let in_unit = self.value(function, function::FILES, distance)?;
        let file = u32_at(function, function::UNIT)?.checked_add(in_unit)?;
        let file = string(self.files, u32_at(self.units, file.checked_mul(4)?)?)?;
        Some(Symbol {
            name: demangle::plain(name),
            file: demangle::plain(file),
            line: self.value(function, function::LINES, distance)? as u32,
        })
    }

    fn with_inlined(&self, name: Bytes, function: Bytes, mut distance: u64) -> Option<Vec<Symbol>> {
        let data = self.function_data?;
        let tables = u32_at(function, function::VALUE_TABLE_COUNT)?;
        let has_tree = tables > function::INLINE_INDEX
            && usize::from(*function.get(function::DATA_COUNT)?) > function::INLINE_TREE;
        let inlined_at = |distance| {
            let field = function::SIZE + 4 * function::INLINE_INDEX;
            has_tree.then(|| self.value(function, field, distance))?
        };
        let (mut symbols, mut inner) = (Vec::new(), usize::MAX);
        while let Some(index) = inlined_at(distance) {
            // A caller comes before what was inlined in it, so this loop ends.
            inner = Some(index).filter(|&index| index < inner)?;
            let field = function::SIZE + 4 * (tables + function::INLINE_TREE);
            let tree = u32_at(function, field)?;
            let call = data.get(tree..)?.get(index.checked_mul(inlined::SIZE)?..)?;
            let name = string(self.names, u32_at(call, inlined::NAME)?)?;
            symbols.push(self.symbol(name, function, distance)?);
            distance = number(call, inlined::CALL_SITE, 4)?;
        }
        symbols.push(self.symbol(name, function, distance)?);
        Some(symbols)
    }

    pub fn name(&self, address: u64, finding: &mut AddressLookup) -> Option<()> {
        let offset = usize::try_from(address.checked_sub(self.text)?).ok()?;
        let next = self.index.partition_point(|it| it.start <= offset);
        let (entry, end) = (self.index[..next].last()?, self.index.get(next)?.start);
        let function = self.functions.get(entry.description..)?;
        let name = string(self.names, u32_at(function, function::NAME)?)?;
        let distance = offset.checked_sub(entry.start)? as u64;
        // C code that follows a Go function seems to be part of it, but has no lines.
        self.value(function, function::LINES, distance)?;
        let alone = || vec![Symbol::named(demangle::plain(name))];
        let symbols = self.with_inlined(name, function, distance);
        finding.symbols = symbols.unwrap_or_else(alone);
        finding.aliases.push(demangle::alias(name));
        if finding.symbol_bounds.is_empty() {
            finding.symbol_bounds = address - distance..self.text.saturating_add(end as u64);
        }
        Some(())
    }
}
