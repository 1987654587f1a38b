// SPDX-License-Identifier: GPL-2.0

//! Tables of where the samples are, the busiest first.

use std::cmp::Reverse;

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::rows::{GroupBy, Rows, Tally, totals};
use super::text_table::{TextTable, amount_headings, amounts, share};
use crate::profile::{FunctionIndex, Profile, Side, Stack, StringIndex, Unit};
use crate::text;

/// How many names an error lists when several functions match.
const MAX_SUGGESTIONS: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Sort {
    /// What is spent in the row itself
    #[value(name = "self")]
    Own,
    /// With all that it calls
    Total,
}

impl Sort {
    /// If no wait has a user frame, all of *self* is in the scheduler, and sorting by it is
    /// useless.
    pub fn default_for(profile: &Profile) -> Self {
        let has_no_user_frame = |stack| profile.innermost_user_frame(stack).is_none();
        if profile.unit == Unit::WaitTime && profile.stacks.iter().all(has_no_user_frame) {
            return Self::Total;
        }
        Self::Own
    }

    /// Returns the column that rows are sorted by, and then the other column.
    pub fn sorted_column_first<T>(self, own: T, total: T) -> (T, T) {
        match self {
            Self::Own => (own, total),
            Self::Total => (total, own),
        }
    }
}

fn format_rows(profile: &Profile, rows: &Rows, tallies: &[Tally], sort: Sort) -> TextTable {
    let (unit, whole) = (profile.unit, profile.total_weights().main);
    let figures = [vec!["self", "total"], amount_headings(unit)].concat();
    let mut table = TextTable::new(&figures, rows.headings);
    let mut rows: Vec<_> = tallies.iter().zip(rows.rows.iter()).collect();
    rows.retain(|(tally, _)| tally.has_samples());
    rows.sort_by_key(|(it, row)| {
        (
            Reverse(sort.sorted_column_first(it.own, it.total)),
            row.cells.last(),
        )
    });
    for (tally, row) in rows {
        let (weight, _) = sort.sorted_column_first(tally.own, tally.total);
        let (waiting, _) = sort.sorted_column_first(tally.own_waiting, tally.total_waiting);
        let mut figures = vec![share(tally.own, whole), share(tally.total, whole)];
        figures.extend(amounts(unit, weight, waiting));
        table.push(&figures, &row.cells);
    }
    table
}

pub fn table(profile: &Profile, by: GroupBy, sort: Sort) -> TextTable {
    let rows = Rows::new(profile, by, |function| profile.binary_of(function));
    format_rows(profile, &rows, &rows.tally(profile, Side::Main), sort)
}

/// For each function, whether the user means it by `wanted`. That may be its name, its name without
/// the arguments, or a part of its name, and is tried in this order.
fn select(profile: &Profile, wanted: &str) -> Result<Vec<bool>> {
    let functions = profile.functions.indices();
    let is_shown_so = Vec::from_iter(functions.map(|it| profile.shown_name(it) == wanted));
    if is_shown_so.contains(&true) {
        return Ok(is_shown_so);
    }
    let with_arguments = format!("{wanted}(");
    let tests: [&dyn Fn(&str) -> bool; 3] = [
        &|name| name == wanted,
        &|name| name.starts_with(&with_arguments),
        &|name| name.contains(wanted),
    ];
    let names = profile.functions.iter().map(|it| &it.name[..]);
    let shown = text::printable(wanted.as_bytes());
    for test in tests {
        let mut found: Vec<_> = names.clone().filter(|name| test(name)).collect();
        found.sort_unstable();
        found.dedup();
        match found[..] {
            [] => {}
            [name] => return Ok(names.map(|it| it == name).collect()),
            _ => bail!(
                "{} match {shown}; give one of them, such as:\n  {}",
                text::count(found.len() as u64, "function"),
                found[..found.len().min(MAX_SUGGESTIONS)].join("\n  ")
            ),
        }
    }
    bail!("no sample has a function named {shown}")
}

#[derive(Clone, Copy)]
pub enum Relation {
    Callers,
    Callees,
}

/// The callers or the callees of `function`. Under recursion, a stack counts once for each of them.
pub fn related(profile: &Profile, function: &str, relation: Relation) -> Result<TextTable> {
    let mut is_meant = select(profile, function)?;
    // One more function stands for what lies beyond either end of a stack.
    let nobody = FunctionIndex(is_meant.len() as u32);
    is_meant.push(false);
    let functions = |stack| profile.lines_of(stack).map(|it| it.function);
    let tallies = totals(profile, Side::Main, is_meant.len(), |stack| {
        let callees = [nobody].into_iter().chain(functions(stack));
        let calls = callees.zip(functions(stack).chain([nobody]));
        calls.filter_map(|(callee, caller)| match relation {
            Relation::Callers => is_meant[callee].then_some(caller),
            Relation::Callees => is_meant[caller].then_some(callee),
        })
    });
    let has_function = |stack: &&Stack| profile.lines_of(stack).any(|it| is_meant[it.function]);
    let stacks = profile.stacks.iter().filter(has_function);
    let within: u64 = stacks.map(|it| profile.weight(it)).sum();

    let mut rows: Vec<_> = (0..).map(FunctionIndex).zip(tallies).collect();
    rows.retain(|(_, tally)| tally.has_samples());
    rows.sort_by_key(|(_, tally)| Reverse(tally.total));
    let (heading, name_of_nobody) = match relation {
        Relation::Callers => ("caller", "[the stack ends]"),
        Relation::Callees => ("callee", "[self]"),
    };
    let (unit, whole) = (profile.unit, profile.total_weights().main);
    let figures = [vec!["share", "total"], amount_headings(unit)].concat();
    let mut table = TextTable::new(&figures, &["binary", heading]);
    for (other, tally) in rows {
        let mut figures = vec![share(tally.total, within), share(tally.total, whole)];
        figures.extend(amounts(unit, tally.total, tally.total_waiting));
        let names = if other == nobody {
            ["-".to_owned(), name_of_nobody.to_owned()]
        } else {
            [profile.binary_of(other), profile.shown_name(other)]
        };
        table.push(&figures, &names);
    }
    Ok(table)
}

/// The source lines of `function`.
pub fn lines(profile: &Profile, function: &str, sort: Sort) -> Result<TextTable> {
    let is_meant = select(profile, function)?;
    let rows = Rows::new(profile, GroupBy::Line, |_| String::new());
    let (all, mut has_source) = (rows.tally(profile, Side::Main), false);
    let mut kept = vec![Tally::default(); all.len()];
    for (location, rows) in profile.locations.iter().zip(&rows.of_frame) {
        for (line, &row) in location.lines.iter().zip(rows) {
            if is_meant[line.function] {
                kept[row] = all[row];
                has_source |= line.file != StringIndex::EMPTY;
            }
        }
    }
    if !has_source {
        let function = text::printable(function.as_bytes());
        bail!(
            "{function} has no source lines; build with -g, or give its debug file with --symbols"
        );
    }
    Ok(format_rows(profile, &rows, &kept, sort))
}
