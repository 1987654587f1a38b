// SPDX-License-Identifier: GPL-2.0

//! Picks a name for each address from the symbols of several files.

use std::iter::zip;

use bidprof_format::Digest;

use super::findings::{AddressLookup, Findings, Symbol};
use super::similarity::MatchRank;

/// A file that may name the object's frames, and what it has for each sampled address.
pub struct SymbolSource {
    pub rank: MatchRank,
    /// For messages.
    pub path: String,
    /// The digest of its code, if it has code.
    pub code: Option<Digest>,
    pub has_symbol_table: bool,
    pub findings: Findings,
}

impl SymbolSource {
    fn contradicts(&self, other: &Self) -> bool {
        let mut pairs = zip(&self.findings.by_address, &other.findings.by_address);
        matches!((&self.code, &other.code), (Some(a), Some(b)) if a != b)
            || pairs.any(|(a, b)| a.contradicts(b) || b.contradicts(a))
    }
}

pub enum Choice {
    Named(Vec<Symbol>),
    /// With the start address of the function, if that is known.
    Unnamed(Option<u64>),
    /// The files that may be the right one give different names.
    Disputed,
}

pub struct Resolver {
    /// The mapped file, and the debug file that it links to.
    certain: Vec<SymbolSource>,
    others: Vec<SymbolSource>,
    /// Some of `others` contradict each other, so they belong to different programs.
    others_disagree: bool,
}

impl Resolver {
    /// Drops each source that contradicts one that is known to belong to the mapped file.
    pub fn new(mut sources: Vec<SymbolSource>, problems: &mut Vec<String>) -> Self {
        sources.sort_by_key(|it| it.rank);
        let (certain, mut others): (Vec<_>, Vec<_>) = sources
            .into_iter()
            .partition(|it| it.rank <= MatchRank::DebugLink);
        others.retain(|other| {
            let is_mismatch = certain.iter().any(|it| it.contradicts(other));
            if is_mismatch {
                let path = &other.path;
                problems.push(format!("{path}: it has this ID, but different functions"));
            }
            !is_mismatch
        });
        let mut pairs = others.iter().enumerate();
        let others_disagree =
            pairs.any(|(index, a)| others[..index].iter().any(|b| a.contradicts(b)));
        Self {
            certain,
            others,
            others_disagree,
        }
    }

    /// Names the address that has this index in each source's findings.
    pub fn choose(&self, index: usize) -> Choice {
        let certain = findings(&self.certain, index);
        let others = findings(&self.others, index);
        let best_certain = best(certain.clone());
        let named = |it: &AddressLookup| Choice::Named(it.symbols.clone());
        if self.others_disagree {
            let chosen = best_certain.map(named).or_else(|| consensus(others));
            return chosen.unwrap_or_else(|| Choice::Unnamed(start(certain)));
        }
        // Another file only adds what the certain ones lack: a name, or its source lines.
        let agrees = |it: &&AddressLookup| best_certain.is_none_or(|best| best.agrees_with(it));
        match best(
            best_certain
                .into_iter()
                .chain(others.clone().filter(agrees)),
        ) {
            Some(finding) => named(finding),
            None => Choice::Unnamed(start(certain.chain(others))),
        }
    }
}

/// What the files of different programs agree on: the lines, or only the function, or nothing.
/// `None` if none of them has a name.
fn consensus<'a>(all: impl Iterator<Item = &'a AddressLookup> + Clone) -> Option<Choice> {
    let first = all.clone().next()?;
    if !all.clone().skip(1).all(|it| it.agrees_with(first)) {
        return all
            .clone()
            .any(AddressLookup::is_named)
            .then_some(Choice::Disputed);
    }
    if all.clone().all(|it| it.symbols == first.symbols) {
        return Some(Choice::Named(first.symbols.clone()));
    }
    let function = first.symbols.last()?.name.clone();
    Some(Choice::Named(vec![Symbol::named(function)]))
}

fn findings(
    sources: &[SymbolSource],
    index: usize,
) -> impl Iterator<Item = &AddressLookup> + Clone {
    sources.iter().map(move |it| &it.findings.by_address[index])
}

/// The first finding with a source line, or else the first with a name.
fn best<'a>(findings: impl Iterator<Item = &'a AddressLookup>) -> Option<&'a AddressLookup> {
    let named = findings.filter(|it| it.is_named());
    named.min_by_key(|it| !it.symbols.iter().any(Symbol::has_source))
}

/// The function's start address by `.eh_frame`.
fn start<'a>(mut findings: impl Iterator<Item = &'a AddressLookup>) -> Option<u64> {
    let finding = findings.find(|it| !it.unwind_bounds.is_empty())?;
    Some(finding.unwind_bounds.start)
}
