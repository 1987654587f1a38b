// SPDX-License-Identifier: GPL-2.0

//! A table of what changed since a base, the greatest change first.
//!
//! Rows are matched by name, since two builds have two IDs. Percentages of each total are
//! compared, since two recordings are seldom equally long.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::rows::{GroupBy, Rows, totals};
use super::text_table::{TextTable, amount, amount_heading, share};
use super::top::Sort;
use crate::profile::{Profile, Side, Weights};

/// The names of the binaries that have samples on this side.
fn binaries(profile: &Profile, side: Side) -> HashSet<String> {
    let tallies = totals(profile, side, profile.functions.len(), |stack| {
        profile.lines_of(stack).map(|line| line.function)
    });
    let used = profile
        .functions
        .indices()
        .filter(|&it| tallies[it].total > 0);
    used.map(|function| profile.binary_of(function)).collect()
}

pub fn table(profile: &Profile, by: GroupBy, sort: Sort) -> TextTable {
    // A binary that only one side has may have been renamed, so choose the name that pairs it up.
    let (old, new) = (binaries(profile, Side::Base), binaries(profile, Side::Main));
    let only_new: Vec<_> = new.difference(&old).collect();
    let rows = Rows::new(profile, by, |function| {
        match (profile.binary_of(function), &only_new[..]) {
            (name, _) if old.contains(&name) && new.contains(&name) || by == GroupBy::Binary => {
                name
            }
            // It was removed.
            (name, []) => name,
            // Just one binary is new, so that is taken for its new name.
            (_, [renamed]) => (*renamed).clone(),
            // It was added.
            (name, _) if old.is_subset(&new) => name,
            // The pairs are ambiguous, so match by the function alone.
            _ => "*".to_owned(),
        }
    });

    let (unit, totals) = (profile.unit, profile.total_weights());
    let (before, after) = (
        rows.tally(profile, Side::Base),
        rows.tally(profile, Side::Main),
    );
    let weights = |base, main| Weights { main, base };
    let mut changes = Vec::new();
    for ((base, main), row) in before.iter().zip(&after).zip(rows.rows.iter()) {
        let (own, total) = (weights(base.own, main.own), weights(base.total, main.total));
        changes.push((sort.sorted_column_first(own, total), &row.cells));
    }
    let magnitude = |it: Weights| (it.change(totals).abs() * 1e6).round() as u64;
    changes.sort_by_key(|&((a, b), cells)| {
        (Reverse((magnitude(a), magnitude(b), a.main)), cells.last())
    });

    let (first, second) = sort.sorted_column_first("self", "total");
    let [base, new] = ["base", "new"].map(|side| format!("{side} {}", amount_heading(unit)));
    let mut table = TextTable::new(&[first, "base", "new", second, &base, &new], rows.headings);
    for ((first, second), cells) in changes {
        let figures = [
            format!("{:+.2}%", first.change(totals)),
            share(first.base, totals.base),
            share(first.main, totals.main),
            format!("{:+.2}%", second.change(totals)),
            amount(unit, first.base),
            amount(unit, first.main),
        ];
        table.push(&figures, cells);
    }
    table
}
