// SPDX-License-Identifier: GPL-2.0

//! Picks a name for each address from the symbols of several files.

use bidprof_format::Digest;

use super::findings::{Finding, Findings};
use super::similarity::Similarity;

/// A file that may name the object's frames, and its symbols at their addresses.
pub struct SymbolSource {
    pub similarity: Similarity,
    /// For messages.
    pub path: String,
    /// The digest of its code, if it has code.
    pub code: Option<Digest>,
    pub has_symbol_table: bool,
    pub findings: Findings,
}

impl SymbolSource {
    fn contradicts(&self, other: &Self) -> bool {
        let mut pairs = self
            .findings
            .by_address
            .iter()
            .zip(&other.findings.by_address);
        matches!((&self.code, &other.code), (Some(a), Some(b)) if a != b)
            || pairs.any(|(a, b)| a.contradicts(b) || b.contradicts(a))
    }

    fn is_certain(&self) -> bool {
        self.similarity <= Similarity::Linked
    }
}

pub enum Choice {
    Named(Finding),
    /// With the start of the function, if that is known.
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
        sources.sort_by_key(|it| it.similarity);
        let (certain, mut others): (Vec<_>, Vec<_>) =
            sources.into_iter().partition(SymbolSource::is_certain);
        others.retain(|other| {
            let is_mismatch = certain.iter().any(|it| it.contradicts(other));
            let path = &other.path;
            problems.extend(
                is_mismatch.then(|| format!("{path}: it has this ID, but other functions")),
            );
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

    pub fn choose(&self, index: usize) -> Choice {
        let (certain, others) = (
            findings(&self.certain, index),
            findings(&self.others, index),
        );
        let known = best(certain.clone());
        if self.others_disagree {
            let mut all = others.clone();
            let agreed = all
                .next()
                .filter(|first| all.all(|it| it.agrees_with(first)));
            return match (known, agreed) {
                (Some(known), _) => Choice::Named(known.clone()),
                (None, Some(agreed)) if others.clone().all(|it| it.symbols == agreed.symbols) => {
                    Choice::Named(agreed.clone())
                }
                (None, Some(agreed)) => Choice::Named(agreed.name_only()),
                (None, None) if others.clone().any(Finding::is_named) => Choice::Disputed,
                (None, None) => Choice::Unnamed(start(certain)),
            };
        }
        // Another file only adds what the certain ones lack: a name, or the lines under a name.
        let adding = others
            .clone()
            .filter(|it| known.is_none_or(|known| known.agrees_with(it)));
        match best(known.into_iter().chain(adding)) {
            Some(finding) => Choice::Named(finding.clone()),
            None => Choice::Unnamed(start(certain.chain(others))),
        }
    }
}

fn findings(sources: &[SymbolSource], index: usize) -> impl Iterator<Item = &Finding> + Clone {
    sources.iter().map(move |it| &it.findings.by_address[index])
}

/// The first with a source line, else the first with a name.
fn best<'a>(findings: impl Iterator<Item = &'a Finding>) -> Option<&'a Finding> {
    findings
        .filter(|it| it.is_named())
        .min_by_key(|it| !it.has_source())
}

fn start<'a>(mut findings: impl Iterator<Item = &'a Finding>) -> Option<u64> {
    findings
        .find(|it| !it.unwind_bounds.is_empty())
        .map(|it| it.unwind_bounds.start)
}
