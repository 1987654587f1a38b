// SPDX-License-Identifier: GPL-2.0

//! Names the offsets in one object.

use anyhow::Result;
use bidprof_format::{Identity, Object, ObjectKind};

use super::findings::Symbol;
use super::locate::Locator;
use super::matching_files::MatchingFiles;
use super::resolver::{Choice, Resolver};

/// Why a frame has no name. The least serious cause comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MissingCause {
    /// The file has symbols, and none is at this address.
    NoSymbol,
    Stripped,
    NoFile,
    OnlyDebugFile,
    /// The files with the object's ID are other programs.
    OtherFile,
    /// Several files have the ID, and which one was mapped cannot be told.
    Disputed,
    /// The store has a file with the ID, but the recording cannot confirm that it was mapped.
    Unverified,
}

#[derive(Clone)]
pub enum FrameName {
    /// The inlined functions, innermost first, then the real one.
    Known(Vec<Symbol>),
    /// With the offset at which the function starts, if that is known.
    Missing(MissingCause, Option<u64>),
}

/// A name for each offset, and what was wrong with the debug data that was found.
pub fn name_offsets(
    object: &Object,
    offsets: &[u64],
    page_size: u64,
    locator: &Locator,
) -> Result<(Vec<FrameName>, Vec<String>)> {
    let unnamed = |cause| Ok((vec![FrameName::Missing(cause, None); offsets.len()], vec![]));
    if offsets.is_empty() || !matches!(object.kind, ObjectKind::File | ObjectKind::HashedFile) {
        return unnamed(MissingCause::NoFile);
    }
    if object.identity == Identity::Ambiguous {
        return unnamed(MissingCause::Disputed);
    }
    let mut files = MatchingFiles::find(object, page_size, locator);
    let sources = files.read_symbols(offsets)?;
    let (cause, segments) = (files.missing_cause(&sources), files.best_segments());
    let resolver = Resolver::new(sources, &mut files.rejections);
    let start_offset = |offset: u64, start: Option<u64>| {
        let address = segments.iter().find_map(|it| it.address_of(offset))?;
        offset.checked_sub(address.checked_sub(start?)?)
    };
    let name = |(index, &offset): (usize, &u64)| match resolver.choose(index) {
        Choice::Named(symbols) => FrameName::Known(symbols),
        Choice::Disputed => FrameName::Missing(MissingCause::Disputed, None),
        Choice::Unnamed(start) => FrameName::Missing(cause, start_offset(offset, start)),
    };
    let names: Vec<_> = offsets.iter().enumerate().map(name).collect();
    if names.iter().any(|it| matches!(it, FrameName::Missing(..))) {
        files.problems.append(&mut files.rejections);
    }
    Ok((names, files.problems))
}
