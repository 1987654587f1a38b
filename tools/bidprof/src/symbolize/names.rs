// SPDX-License-Identifier: GPL-2.0

//! Names the offsets in one object.

use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;

use bidprof_format::{Object, Segment};
use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};

use super::locate::Candidate;
use super::plt::Plt;
use crate::objects::elf::Detail;
use crate::{procfs, text};

/// A function, and a place in its source.
#[derive(Default)]
pub struct Symbol {
    pub name: String,
    pub file: String,
    pub line: u32,
}

impl Symbol {
    pub fn named(name: String) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }

    fn new(name: &str, code: Option<&CodeInfo<'_>>) -> Self {
        let file = |code: &CodeInfo<'_>| text::printable(code.to_path().as_os_str().as_bytes());
        Self {
            name: text::printable(name.as_bytes()),
            file: code.map(file).unwrap_or_default(),
            line: code.and_then(|code| code.line).unwrap_or(0),
        }
    }
}

/// Why some of an object's frames have no name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    NoFile,
    OnlyDebugFile,
    NoSymbol,
}

pub struct Names {
    symbolizer: Symbolizer,
    candidates: Vec<Candidate>,
    segments: Vec<Segment>,
    plt: OnceCell<Option<Plt>>,
}

/// A debug file keeps a segment's address but not its offset. The mapping began at the page that
/// holds the segment's start, and the two agree within a page.
fn segment_from_mapping(object: &Object, debug: &Candidate, page_size: u64) -> Option<Segment> {
    let [segment] = debug.elf.segments[..] else {
        return None;
    };
    let within_page = segment.address.checked_rem(page_size)?;
    Some(Segment {
        offset: object.mapped_offset?.checked_add(within_page)?,
        ..segment
    })
}

impl Names {
    pub fn new(object: &Object, candidates: Vec<Candidate>, page_size: u64) -> Self {
        let binary = candidates.iter().find(|it| !it.elf.is_debug_file);
        let segments = match (binary, candidates.first()) {
            _ if !object.segments.is_empty() => object.segments.clone(),
            (Some(binary), _) => binary.elf.segments.clone(),
            (None, Some(debug)) => Vec::from_iter(segment_from_mapping(object, debug, page_size)),
            (None, None) => Vec::new(),
        };
        Self {
            symbolizer: Symbolizer::builder().enable_auto_reload(false).build(),
            candidates,
            segments,
            plt: OnceCell::new(),
        }
    }

    /// The functions at `offset`: those that were inlined, innermost first, then the real one.
    pub fn at(&self, offset: u64) -> Result<Vec<Symbol>, Gap> {
        if self.candidates.is_empty() {
            return Err(Gap::NoFile);
        }
        if self.segments.is_empty() {
            return Err(Gap::OnlyDebugFile);
        }
        let address = self.segments.iter().find_map(|it| it.address_of(offset));
        let address = address.ok_or(Gap::NoSymbol)?;
        let in_file = |candidate: &Candidate| {
            // The symbol table may still serve where DWARF is damaged or in a form not known.
            let has_dwarf = candidate.elf.detail == Detail::Dwarf;
            let from_dwarf = has_dwarf.then(|| self.look_up(candidate, address, true));
            from_dwarf
                .flatten()
                .or_else(|| self.look_up(candidate, address, false))
        };
        let found = self.candidates.iter().find_map(in_file);
        found
            .map(expand)
            .or_else(|| self.stub(address))
            .ok_or(Gap::NoSymbol)
    }

    fn look_up(&self, candidate: &Candidate, address: u64, dwarf: bool) -> Option<Sym<'_>> {
        let mut file = source::Elf::new(procfs::path_of(&candidate.file));
        file.debug_syms = dwarf;
        let found = self
            .symbolizer
            .symbolize_single(&Source::Elf(file), Input::VirtOffset(address));
        let symbol = found.ok()?.into_sym().filter(|it| !it.name.is_empty())?;

        // A symbol without a size, such as `_init`, seems to cover all up to the next one.
        let mut sections = candidate.elf.code_sections.iter();
        let is_credible = symbol.size.is_some()
            || candidate.elf.detail > Detail::Exports
                && sections.any(|it| it.contains(&symbol.addr) && it.contains(&address));
        is_credible.then_some(symbol)
    }

    fn stub(&self, address: u64) -> Option<Vec<Symbol>> {
        let read = || {
            Plt::read(
                &self
                    .candidates
                    .iter()
                    .find(|it| !it.elf.is_debug_file)?
                    .file,
            )
        };
        let target = self.plt.get_or_init(read).as_ref()?.target(address)?;
        let demangled = cpp_demangle::Symbol::new(target).ok();
        let demangled = demangled.and_then(|name| name.demangle().ok());
        let name = format!("{}@plt", demangled.as_deref().unwrap_or(target));
        Some(vec![Symbol::new(&name, None)])
    }
}

fn expand(symbol: Sym<'_>) -> Vec<Symbol> {
    let inlined = symbol.inlined.iter().rev().filter(|it| !it.name.is_empty());
    inlined
        .map(|it| Symbol::new(&it.name, it.code_info.as_ref()))
        .chain([Symbol::new(&symbol.name, symbol.code_info.as_deref())])
        .collect()
}
