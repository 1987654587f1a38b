// SPDX-License-Identifier: GPL-2.0

//! Names the offsets in one object.

use anyhow::Result;
use bidprof_format::{Identity, Object};

use super::findings::Symbol;
use super::locate::Locator;
use super::matching_files::MatchingFiles;
use super::resolver::{Choice, Resolver, SymbolSource};

/// Why a frame has no name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MissingCause {
    /// The file has symbols, and none is at this address.
    NoSymbol,
    Stripped,
    NoFile,
    OnlyDebugFile,
    /// The files with its ID are other programs.
    OtherFile,
    /// Several files have its ID, and which one was mapped cannot be told.
    Disputed,
    /// The store has a file with its ID, and the recording cannot confirm that it is the mapped one.
    Unverified,
}

#[derive(Clone)]
pub enum FrameName {
    /// The inlined functions, innermost first, then the real one.
    Known(Vec<Symbol>),
    /// With the offset at which the function starts, if that is known.
    Missing(MissingCause, Option<u64>),
}

/// Why a frame that no file names has no name.
fn missing_cause(files: &MatchingFiles<'_>, sources: &[SymbolSource]) -> MissingCause {
    match (sources, &files.matches[..], &files.mismatches[..]) {
        _ if files.has_ambiguous_debug_file => MissingCause::Disputed,
        ([_, ..], _, _) if sources.iter().any(|it| it.has_symbol_table) => MissingCause::NoSymbol,
        ([_, ..], _, _) => MissingCause::Stripped,
        ([], [_, ..], _) => MissingCause::OnlyDebugFile,
        ([], [], [_, ..]) => MissingCause::OtherFile,
        ([], [], []) => MissingCause::NoFile,
    }
}

/// A name for each offset, and what was wrong with the debug data that was found.
pub fn name_offsets(
    object: &Object,
    offsets: &[u64],
    page_size: u64,
    locator: &Locator,
) -> Result<(Vec<FrameName>, Vec<String>)> {
    if object.identity == Identity::Ambiguous {
        return Ok((
            vec![FrameName::Missing(MissingCause::Disputed, None); offsets.len()],
            Vec::new(),
        ));
    }
    let mut files = MatchingFiles::find(object, page_size, locator);
    let sources = files.read_symbols(offsets, locator)?;
    let missing_cause = match missing_cause(&files, &sources) {
        MissingCause::NoFile if locator.distrusts_store(object) => MissingCause::Unverified,
        missing_cause => missing_cause,
    };
    let resolver = Resolver::new(sources, &mut files.rejections);
    let first = files.matches.first();
    let segments = first.map_or(Vec::new(), |it| files.segments(&it.candidate.elf));
    let name = |(index, &offset): (usize, &u64)| match resolver.choose(index) {
        Choice::Named(finding) => FrameName::Known(finding.symbols),
        Choice::Disputed => FrameName::Missing(MissingCause::Disputed, None),
        Choice::Unnamed(start) => {
            let address = segments.iter().find_map(|it| it.address_of(offset));
            let distance = address
                .zip(start)
                .and_then(|(at, start)| at.checked_sub(start));
            FrameName::Missing(
                missing_cause,
                distance.and_then(|it| offset.checked_sub(it)),
            )
        }
    };
    let names: Vec<_> = offsets.iter().enumerate().map(name).collect();
    if names.iter().any(|it| matches!(it, FrameName::Missing(..))) {
        files.problems.append(&mut files.rejections);
    }
    Ok((names, files.problems))
}
