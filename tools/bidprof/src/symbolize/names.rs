// SPDX-License-Identifier: GPL-2.0

//! Names the offsets in one object.

use anyhow::Result;
use bidprof_format::{Identity, Object};

use super::choose::{Choice, Panel, Witness};
use super::family::Family;
use super::findings::Symbol;
use super::locate::Locator;

/// Why a frame has no name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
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
pub enum Name {
    /// The inlined functions, innermost first, then the real one.
    Known(Vec<Symbol>),
    /// With the offset at which the function starts, if that is known.
    Missing(Gap, Option<u64>),
}

/// Why a frame that no file names has no name.
fn gap(family: &Family<'_>, witnesses: &[Witness]) -> Gap {
    match (witnesses, &family.relatives[..], &family.strangers[..]) {
        _ if family.has_doubtful => Gap::Disputed,
        ([_, ..], _, _) if witnesses.iter().any(|it| it.has_symbol_table) => Gap::NoSymbol,
        ([_, ..], _, _) => Gap::Stripped,
        ([], [_, ..], _) => Gap::OnlyDebugFile,
        ([], [], [_, ..]) => Gap::OtherFile,
        ([], [], []) => Gap::NoFile,
    }
}

/// A name for each offset, and what was wrong with the debug data that was found.
pub fn name_offsets(
    object: &Object,
    offsets: &[u64],
    page_size: u64,
    locator: &Locator,
) -> Result<(Vec<Name>, Vec<String>)> {
    if object.identity == Identity::Ambiguous {
        return Ok((
            vec![Name::Missing(Gap::Disputed, None); offsets.len()],
            Vec::new(),
        ));
    }
    let mut family = Family::gather(object, page_size, locator);
    let witnesses = family.hear(offsets, locator)?;
    let gap = match gap(&family, &witnesses) {
        Gap::NoFile if locator.distrusts_store(object) => Gap::Unverified,
        gap => gap,
    };
    let panel = Panel::new(witnesses, &mut family.rejections);
    let first = family.relatives.first();
    let segments = first.map_or(Vec::new(), |it| family.segments(&it.candidate.elf));
    let name = |(place, &offset): (usize, &u64)| match panel.choose(place) {
        Choice::Named(finding) => Name::Known(finding.symbols),
        Choice::Disputed => Name::Missing(Gap::Disputed, None),
        Choice::Unnamed(start) => {
            let address = segments.iter().find_map(|it| it.address_of(offset));
            let distance = address
                .zip(start)
                .and_then(|(at, start)| at.checked_sub(start));
            Name::Missing(gap, distance.and_then(|it| offset.checked_sub(it)))
        }
    };
    let names: Vec<_> = offsets.iter().enumerate().map(name).collect();
    if names.iter().any(|it| matches!(it, Name::Missing(..))) {
        family.problems.append(&mut family.rejections);
    }
    Ok((names, family.problems))
}
