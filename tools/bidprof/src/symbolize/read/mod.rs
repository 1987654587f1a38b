// SPDX-License-Identifier: GPL-2.0

//! Looks up some addresses in one file, in a sandbox.

mod dwarf;
mod eh_frame;
mod go;
mod image;
mod plt;
mod symbol_table;

use anyhow::Result;
use bidprof_format::Object as Recorded;
use object::{CompressionFormat, Object, ObjectSection};

use super::demangle;
use super::findings::{Finding, Findings, Symbol};
use super::locate::{Candidate, Locator};
use super::sandbox::{self, Sandbox, catch_panic};
use dwarf::{Dwarf, ExternalFiles};
use eh_frame::function_bounds;
use go::GoTable;
use image::{Bytes, Image};
use plt::Plt;
use symbol_table::SymbolTable;

impl Findings {
    fn attempt<T>(&mut self, what: &str, step: impl FnOnce() -> Result<T>) -> Option<T> {
        let note = |error| self.problems.push(format!("{what}: {error:#}"));
        catch_panic(step).map_err(note).ok()
    }

    /// Returns each function's name as its symbol has it.
    fn add_tables(&mut self, image: &Image, addresses: &[Option<u64>]) -> Vec<Option<Bytes>> {
        let mini = self.attempt("its .gnu_debugdata", || image.mini_debug_info());
        let symbols = SymbolTable::new([image].into_iter().chain(mini.iter().flatten()));
        let bounds = self.attempt("its .eh_frame", || function_bounds(image, addresses));
        for (finding, bounds) in self.by_address.iter_mut().zip(bounds.unwrap_or_default()) {
            finding.unwind_bounds = bounds;
        }
        let go = self.attempt("its Go line table", || GoTable::read(image));
        let plt = Plt::read(image).unwrap_or_default();

        let name = |(address, finding): (&Option<u64>, &mut Finding)| {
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
        addresses
            .iter()
            .zip(&mut self.by_address)
            .map(name)
            .collect()
    }
}

struct Lookup<'a> {
    candidate: &'a Candidate,
    addresses: &'a [Option<u64>],
    locator: &'a Locator,
    object: &'a Recorded,
}

impl Lookup<'_> {
    fn blank(&self) -> Findings {
        Findings {
            by_address: vec![Finding::default(); self.addresses.len()],
            ..Findings::default()
        }
    }

    fn run(&self, sandbox: &Sandbox) -> Result<()> {
        let mut findings = self.blank();
        let image = findings.attempt("its sections", || Image::map(&self.candidate.file, sandbox));
        let Some(image) = image else {
            return Ok(sandbox.send(&findings.encode())?);
        };
        let symbols = findings.add_tables(&image, self.addresses);
        let section = |name| image.elf.section_by_name(name);
        let info = section(".debug_info").or(section(".zdebug_info"));
        let stored = info.and_then(|it| it.compressed_file_range().ok());
        let stored = stored.filter(|it| it.compressed_size > 0);
        findings.is_repacked = stored.is_some_and(|it| it.format != CompressionFormat::None)
            || section(".gnu_debugaltlink").is_some();
        // The parent keeps these if reading the DWARF kills the sandbox.
        sandbox.send(&findings.encode())?;
        if stored.is_none() {
            return Ok(());
        }

        let external_files =
            ExternalFiles::new(sandbox, self.locator, self.object, &self.candidate.path);
        if let Some(mut dwarf) =
            findings.attempt("its DWARF", || Dwarf::read(&image, external_files))
        {
            let mut failure = None;
            let by_address = self
                .addresses
                .iter()
                .zip(symbols)
                .zip(&mut findings.by_address);
            for ((address, symbol), finding) in by_address {
                let result = address.map(|at| catch_panic(|| dwarf.name(at, symbol, finding)));
                failure = failure.or(result.and_then(Result::err));
            }
            let failure = failure.map(|error| format!("a part of its DWARF: {error:#}"));
            findings.problems.extend(failure);
            findings.problems.extend(dwarf.into_problems());
        }
        Ok(sandbox.send(&findings.encode())?)
    }
}

/// Fails only if no process can be started. What is wrong with the file is in the findings.
pub fn read(
    candidate: &Candidate,
    addresses: &[Option<u64>],
    locator: &Locator,
    object: &Recorded,
) -> Result<Findings> {
    let lookup = Lookup {
        candidate,
        addresses,
        locator,
        object,
    };
    let outcome = sandbox::run(|sandbox| lookup.run(sandbox))?;
    let findings = outcome.message.and_then(|it| Findings::decode(&it));
    let findings = findings.filter(|it| it.by_address.len() == addresses.len());
    let part = if findings.is_some() {
        "DWARF"
    } else {
        "symbols"
    };
    let mut findings = findings.unwrap_or_else(|| lookup.blank());
    let failure = outcome.failure.map(|cause| format!("its {part}: {cause}"));
    findings.problems.extend(failure);
    Ok(findings)
}
