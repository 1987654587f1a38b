// SPDX-License-Identifier: GPL-2.0

//! Looks up some addresses in one file, in a sandbox.

mod dwarf;
mod eh_frame;
mod go;
mod image;
mod plt;
mod symbol_table;

use std::fs::File;

use anyhow::Result;
use bidprof_format::Object as Recorded;
use object::{CompressionFormat, Object, ObjectSection};

use super::demangle;
use super::findings::{AddressLookup, Findings, Symbol};
use super::locate::{Candidate, Locator};
use super::sandbox::{self, catch_panic};
use dwarf::{Dwarf, ExternalFiles};
use eh_frame::function_bounds;
use go::GoTable;
use image::{Bytes, Image};
use plt::Plt;
use symbol_table::SymbolTable;

impl Findings {
    fn empty(addresses: &[Option<u64>]) -> Self {
        Self {
            by_address: vec![AddressLookup::default(); addresses.len()],
            ..Self::default()
        }
    }

    /// Runs `step`. If it fails or panics, notes a problem with `what`.
    fn attempt<T>(&mut self, what: &str, step: impl FnOnce() -> Result<T>) -> Option<T> {
        let note = |error| self.problems.push(format!("{what}: {error:#}"));
        catch_panic(step).map_err(note).ok()
    }

    /// Looks in all but the DWARF. Returns each function's name as the symbol table spells it.
    fn add_tables(&mut self, image: &Image, addresses: &[Option<u64>]) -> Vec<Option<Bytes>> {
        let mini = self.attempt("its .gnu_debugdata", || image.mini_debug_info());
        let symbols = SymbolTable::new([image].into_iter().chain(mini.iter().flatten()));
        let bounds = self.attempt("its .eh_frame", || function_bounds(image, addresses));
        for (finding, bounds) in self.by_address.iter_mut().zip(bounds.unwrap_or_default()) {
            finding.unwind_bounds = bounds;
        }
        let go = self.attempt("its Go line table", || GoTable::read(image));
        let plt = Plt::read(image).unwrap_or_default();

        let name = |(address, finding): (&Option<u64>, &mut AddressLookup)| {
            let address = (*address)?;
            if let Some(target) = plt.target(address) {
                let name = format!("{}@plt", demangle::symbol(target));
                finding.aliases.push(demangle::alias(target));
                finding.symbols.push(Symbol::named(name));
                return None;
            }
            let symbol = symbols.name(address, finding);
            if let Some(Some(go)) = &go {
                go.name(address, finding);
            }
            symbol
        };
        let pairs = addresses.iter().zip(&mut self.by_address);
        pairs.map(name).collect()
    }
}

/// The job that runs in the sandbox.
fn look_up(file: &File, addresses: &[Option<u64>], external: ExternalFiles<'_>) -> Result<()> {
    let (mut findings, sandbox) = (Findings::empty(addresses), external.sandbox);
    let Some(image) = findings.attempt("its sections", || Image::map(file, sandbox)) else {
        return sandbox.send(&findings);
    };
    let symbols = findings.add_tables(&image, addresses);
    let section = |name| image.elf.section_by_name(name);
    let info = section(".debug_info").or(section(".zdebug_info"));
    let stored = info.and_then(|it| it.compressed_file_range().ok());
    let stored = stored.filter(|it| it.compressed_size > 0);
    findings.is_repacked = stored.is_some_and(|it| it.format != CompressionFormat::None)
        || section(".gnu_debugaltlink").is_some();
    // The parent keeps these findings if reading the DWARF kills the sandbox.
    sandbox.send(&findings)?;
    if stored.is_none() {
        return Ok(());
    }

    if let Some(mut dwarf) = findings.attempt("its DWARF", || Dwarf::read(&image, external)) {
        let mut failure = None;
        let places = addresses.iter().zip(symbols);
        for ((address, symbol), finding) in places.zip(&mut findings.by_address) {
            let result = address.map(|at| catch_panic(|| dwarf.name(at, symbol, finding)));
            failure = failure.or(result.and_then(Result::err));
        }
        let failure = failure.map(|error| format!("a part of its DWARF: {error:#}"));
        findings.problems.extend(failure);
        findings.problems.extend(dwarf.into_problems());
    }
    sandbox.send(&findings)
}

/// Fails only if no process can be started. What is wrong with the file is in the findings.
pub fn read(
    candidate: &Candidate,
    addresses: &[Option<u64>],
    locator: &Locator,
    object: &Recorded,
) -> Result<Findings> {
    let outcome = sandbox::run(|sandbox| {
        let external = ExternalFiles::new(sandbox, locator, object, &candidate.path);
        look_up(&candidate.file, addresses, external)
    })?;
    let (mut findings, failed_part) = match outcome.findings {
        Some(findings) if findings.by_address.len() == addresses.len() => (findings, "DWARF"),
        _ => (Findings::empty(addresses), "symbols"),
    };
    if let Some(cause) = outcome.failure {
        findings
            .problems
            .push(format!("its {failed_part}: {cause}"));
    }
    Ok(findings)
}
