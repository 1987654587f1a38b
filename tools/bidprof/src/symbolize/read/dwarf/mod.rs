// SPDX-License-Identifier: GPL-2.0

//! Source lines and inlined functions.

mod external_files;
mod scopes;

use std::collections::BTreeSet;

use addr2line::{Context, Frame, LookupContinuation, LookupResult};
use anyhow::Result;
use gimli::UnitOffset;

use super::image::{Bytes, Image, Reader};
use crate::symbolize::demangle::{self, is_mangled};
use crate::symbolize::findings::{AddressLookup, Symbol};
pub use external_files::ExternalFiles;
use scopes::Scopes;

type UnitRef<'a> = gimli::UnitRef<'a, Reader>;

fn load(image: &Image) -> Result<gimli::Dwarf<Reader>> {
    // These are large, and say nothing of functions.
    let unused = [".debug_loc", ".debug_mac", ".debug_types"];
    let is_used = |name: &&str| !unused.iter().any(|it| name.starts_with(it));
    gimli::Dwarf::load(|id| section(image, Some(id.name()).filter(is_used)))
}

fn section(image: &Image, name: Option<&str>) -> Result<Reader> {
    let content = name.map_or(Ok(&[][..]), |name| image.section(name))?;
    Ok(Reader::new(content, image.endian()))
}

pub struct Dwarf<'a> {
    context: Context<Reader>,
    external_files: ExternalFiles<'a>,
    scopes: Scopes,
}

/// The linker keeps the DWARF of a function that it drops, at address 0. If that function was
/// large, it seems to cover real code.
fn was_dropped(unit: UnitRef<'_>, function: UnitOffset, address: u64) -> gimli::Result<bool> {
    let mut ranges = unit.die_ranges(&unit.entry(function)?)?;
    while let Some(range) = ranges.next()? {
        if (range.begin..range.end).contains(&address) {
            return Ok(range.begin <= 1);
        }
    }
    Ok(false)
}

/// `parse.cold` and `parse.isra.0` are parts or copies of `parse`.
fn without_suffix(mangled: Bytes) -> Bytes {
    mangled.split(|&it| it == b'.').next().unwrap_or(mangled)
}

/// Loads the split DWARF that a lookup asks for, until it has a result.
fn finish<L: LookupContinuation<Buf = Reader>>(
    mut lookup: LookupResult<L>,
    external_files: &mut ExternalFiles<'_>,
) -> L::Output {
    loop {
        match lookup {
            LookupResult::Output(output) => return output,
            LookupResult::Load { load, continuation } => {
                lookup = continuation.resume(external_files.split_unit(&load));
            }
        }
    }
}

impl<'a> Dwarf<'a> {
    pub fn read(image: &Image, mut external_files: ExternalFiles<'a>) -> Result<Self> {
        let mut dwarf = load(image)?;
        external_files.attach_shared(image, &mut dwarf)?;
        // addr2line silently skips a unit that it cannot parse.
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            if let Err(error) = dwarf.unit(header) {
                let problem = format!("a unit of its DWARF: {error}");
                external_files.problems.insert(problem);
            }
        }
        Ok(Self {
            context: Context::from_dwarf(dwarf)?,
            external_files,
            scopes: Scopes::default(),
        })
    }

    pub fn into_problems(self) -> BTreeSet<String> {
        self.external_files.problems
    }

    /// Adds lines and inlined functions to `finding`. `symbol` is its name in the symbol table.
    pub fn name(
        &mut self,
        address: u64,
        symbol: Option<Bytes>,
        finding: &mut AddressLookup,
    ) -> Result<()> {
        let mut lookup = finish(self.context.find_frames(address), &mut self.external_files)?;
        let frames: Vec<_> =
            std::iter::from_fn(|| lookup.next().transpose()).collect::<gimli::Result<_>>()?;
        let unit = self.context.find_dwarf_and_unit(address);
        let unit = finish(unit, &mut self.external_files);
        let (Some((outer, inlined)), Some(unit)) = (frames.split_last(), unit) else {
            return Ok(());
        };
        match outer.dw_die_offset {
            Some(function) if was_dropped(unit, function, address)? => return Ok(()),
            // The split unit is missing, so the line may belong to an unknown inlined function.
            None if unit.dwo_id.is_some() => return Ok(()),
            _ => {}
        }

        let raw = |frame: &Frame<'_, Reader>| {
            let name = frame.function.as_ref().map(|it| it.name.slice());
            name.filter(|name| !name.is_empty())
        };
        let scopes = &mut self.scopes;
        let mut name_of = |frame: &Frame<'_, Reader>| {
            let name = raw(frame)?;
            let scope = match frame.dw_die_offset {
                Some(entry) if !is_mangled(name) => scopes.of(unit, entry),
                _ => None,
            };
            Some(scope.unwrap_or_default() + &demangle::demangle(name))
        };
        let outer_name = match (raw(outer), symbol) {
            // GCC gives no linkage name to a function that is local to its file.
            (name, Some(symbol)) if is_mangled(symbol) && !name.is_some_and(is_mangled) => {
                Some(demangle::symbol(without_suffix(symbol)))
            }
            // glibc's DWARF has `__GI___libc_malloc`, and `extern "C"` takes a name out of its
            // scope.
            (Some(name), Some(symbol))
                if name == symbol
                    || name.starts_with(b"__")
                        && finding.aliases.contains(&demangle::alias(name)) =>
            {
                Some(demangle::symbol(symbol))
            }
            _ => name_of(outer).or_else(|| Some(finding.symbols.last()?.name.clone())),
        };
        let Some(outer_name) = outer_name else {
            return Ok(());
        };
        let place = |name, frame: &Frame<'_, Reader>| {
            let location = frame.location.as_ref();
            let file = location.and_then(|it| it.file).unwrap_or_default();
            Symbol {
                name,
                file: demangle::plain(file.as_bytes()),
                line: location.and_then(|it| it.line).unwrap_or(0),
            }
        };
        let inlined = inlined.iter();
        let named = inlined.filter_map(|it| Some(place(name_of(it)?, it)));
        finding.symbols = named.chain([place(outer_name, outer)]).collect();
        finding.aliases.extend(raw(outer).map(demangle::alias));
        Ok(())
    }
}
