// SPDX-License-Identifier: GPL-2.0

//! Picks a name for each address from what several files say.

use bidprof_format::Digest;

use super::findings::{Finding, Findings};
use super::kinship::Kinship;

/// A file that may name the object's frames, and what it says.
pub struct Witness {
    pub kinship: Kinship,
    /// For messages.
    pub path: String,
    /// The digest of its code, if it has code.
    pub code: Option<Digest>,
    pub has_symbol_table: bool,
    pub findings: Findings,
}

impl Witness {
    fn contradicts(&self, other: &Self) -> bool {
        let mut pairs = self.findings.places.iter().zip(&other.findings.places);
        matches!((&self.code, &other.code), (Some(a), Some(b)) if a != b)
            || pairs.any(|(a, b)| a.contradicts(b) || b.contradicts(a))
    }

    fn is_certain(&self) -> bool {
        self.kinship <= Kinship::Linked
    }
}

pub enum Choice {
    Named(Finding),
    /// With the start of the function, if that is known.
    Unnamed(Option<u64>),
    /// The files that may be the right one give different names.
    Disputed,
}

pub struct Panel {
    certain: Vec<Witness>,
    others: Vec<Witness>,
    /// Not all of `others` are about one program.
    is_split: bool,
}

impl Panel {
    /// Dismisses each witness that contradicts a certain one.
    pub fn new(mut witnesses: Vec<Witness>, problems: &mut Vec<String>) -> Self {
        witnesses.sort_by_key(|it| it.kinship);
        let (certain, mut others): (Vec<_>, Vec<_>) =
            witnesses.into_iter().partition(Witness::is_certain);
        others.retain(|other| {
            let is_stranger = certain.iter().any(|it| it.contradicts(other));
            let path = &other.path;
            problems.extend(
                is_stranger.then(|| format!("{path}: it has this ID, but other functions")),
            );
            !is_stranger
        });
        let mut pairs = others.iter().enumerate();
        let is_split = pairs.any(|(index, a)| others[..index].iter().any(|b| a.contradicts(b)));
        Self {
            certain,
            others,
            is_split,
        }
    }

    pub fn choose(&self, place: usize) -> Choice {
        let (certain, others) = (
            findings(&self.certain, place),
            findings(&self.others, place),
        );
        let known = best(certain.clone());
        if self.is_split {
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

fn findings(witnesses: &[Witness], place: usize) -> impl Iterator<Item = &Finding> + Clone {
    witnesses.iter().map(move |it| &it.findings.places[place])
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
