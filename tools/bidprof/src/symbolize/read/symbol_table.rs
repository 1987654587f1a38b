// SPDX-License-Identifier: GPL-2.0

//! The functions in a file's symbol tables.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use object::{SectionFlags, elf};

use super::image::{Bytes, Image};
use crate::symbolize::demangle;
use crate::symbolize::findings::{AddressLookup, Symbol};

struct SymbolEntry {
    bounds: Range<u64>,
    name: Bytes,
    is_local: bool,
    has_size: bool,
}

#[derive(Default)]
pub struct SymbolTable {
    /// Sorted by start, as `labels` is.
    sized: Vec<SymbolEntry>,
    /// For each entry of `sized`, the highest end address of it and all entries before it.
    highest_ends: Vec<u64>,
    /// Symbols with no size, as assembly leaves them. Their bounds end with their section.
    labels: Vec<SymbolEntry>,
}

impl SymbolTable {
    pub fn new<'a>(images: impl IntoIterator<Item = &'a Image>) -> Self {
        let mut table = Self::default();
        for Image { elf, .. } in images {
            elf.symbols().for_each(|it| table.add(elf, &it, true));
            // Most functions are not exported, so an exported label would seem to cover them too.
            elf.dynamic_symbols()
                .for_each(|it| table.add(elf, &it, false));
        }
        table.sized.sort_by_key(|entry| entry.bounds.start);
        table.labels.sort_by_key(|entry| entry.bounds.start);
        let mut furthest = 0;
        table.highest_ends.extend(table.sized.iter().map(|entry| {
            furthest = entry.bounds.end.max(furthest);
            furthest
        }));
        table
    }

    fn add(&mut self, elf: &object::File<'static>, it: &object::Symbol<'static, '_>, labels: bool) {
        let section = it.section_index().map(|index| elf.section_by_index(index));
        let (Some(Ok(section)), Ok(name)) = (section, it.name_bytes()) else {
            return;
        };
        let is_code = matches!(section.flags(), SectionFlags::Elf { sh_flags }
                if sh_flags & u64::from(elf::SHF_EXECINSTR) != 0);
        let is_function = matches!(it.kind(), SymbolKind::Text | SymbolKind::Unknown);
        // Arm marks where code and data start with symbols such as `$x`.
        if !is_code || !is_function || matches!(name, [] | [b'$', _] | [b'$', _, b'.', ..]) {
            return;
        }
        let section_end = section.address().saturating_add(section.size());
        let (list, end) = match it.size() {
            0 if !labels => return,
            0 => (&mut self.labels, section_end),
            size => (&mut self.sized, it.address().saturating_add(size)),
        };
        list.push(SymbolEntry {
            bounds: it.address()..end,
            name,
            is_local: it.is_local(),
            has_size: it.size() > 0,
        });
    }

    fn covering(&self, address: u64, unwind_bounds: &Range<u64>) -> Vec<&SymbolEntry> {
        let before = |list: &[SymbolEntry]| list.partition_point(|it| it.bounds.start <= address);
        let sized = &self.sized[..before(&self.sized)];
        let first = self.highest_ends[..sized.len()].partition_point(|&end| end <= address);
        if first < sized.len() {
            let near = sized[first..].iter();
            return near.filter(|it| it.bounds.contains(&address)).collect();
        }
        // A label's code ends where the next function starts, whether or not that has a symbol.
        let labels = &self.labels[..before(&self.labels)];
        let last_start = |list: &[SymbolEntry]| list.last().map_or(0, |it| it.bounds.start);
        let start = last_start(sized).max(last_start(labels));
        let start = start.max(unwind_bounds.start);
        let nearest = labels.iter().rev();
        nearest
            .take_while(|it| it.bounds.start == start)
            .filter(|it| it.bounds.contains(&address))
            .collect()
    }

    /// Fills in `finding`, whose unwind bounds are known. Returns the name as the file has it.
    pub fn name(&self, address: u64, finding: &mut AddressLookup) -> Option<Bytes> {
        let entries = self.covering(address, &finding.unwind_bounds);
        // Takes the innermost symbol, and prefers a public alias: `malloc`, not `__libc_malloc`.
        let best = entries.iter().min_by_key(|it| {
            let underscores = it.name.iter().take_while(|&&byte| byte == b'_').count();
            let distance = address - it.bounds.start;
            (distance, it.is_local, underscores, it.name.len(), it.name)
        })?;
        finding.symbols = vec![Symbol::named(demangle::symbol(best.name))];
        finding.aliases = entries.iter().map(|it| demangle::alias(it.name)).collect();
        if best.has_size {
            finding.symbol_bounds = best.bounds.clone();
        }
        Some(best.name)
    }
}
