// SPDX-License-Identifier: GPL-2.0

//! A table of what changed since a base, the greatest change first.
//!
//! Rows are matched by name, since two builds have two IDs. Shares are compared, since two
//! recordings are seldom equally long.

use foldhash::HashSet;

use super::text_table::{TextTable, share};
use super::top::{By, Rows, Sort, Tally, amount, amount_heading, totals};
use crate::profile::{Profile, Side};
use crate::text::percent;

fn binaries(profile: &Profile, side: Side) -> HashSet<String> {
    let tallies = totals(profile, side, profile.functions.len(), |stack| {
        profile.lines_of(stack).map(|line| line.function)
    });
    let used = (0..).zip(tallies).filter(|(_, tally)| tally.total > 0);
    used.map(|(function, _)| profile.binary_of(function))
        .collect()
}

pub fn table(profile: &Profile, by: By, sort: Sort) -> TextTable {
    // A binary that only one side has may be the other side's under a new name.
    let (old, new) = (binaries(profile, Side::Base), binaries(profile, Side::Main));
    let only_new: Vec<_> = new.difference(&old).collect();
    let rows = Rows::new(profile, by, |function| {
        match (profile.binary_of(function), &only_new[..]) {
            (name, _) if old.contains(&name) && new.contains(&name) || by == By::Binary => name,
            (name, []) => name,
            (_, [renamed]) => (*renamed).clone(),
            (name, _) if old.is_subset(&new) => name,
            _ => "*".to_owned(),
        }
    });

    let unit = profile.unit;
    let wholes = [Side::Base, Side::Main].map(|side| profile.total_weight(side));
    let change = |[before, after]: [u64; 2]| percent(after, wholes[1]) - percent(before, wholes[0]);
    let tallies = rows
        .tally(profile, Side::Base)
        .into_iter()
        .zip(rows.tally(profile, Side::Main));
    let weights = |(before, after): (Tally, Tally)| {
        sort.order([before.own, after.own], [before.total, after.total])
    };
    let cells = rows.rows.iter().map(|it| &it.cells);
    let mut changes: Vec<_> = tallies.map(weights).zip(cells).collect();
    let (first, second) = sort.order("self", "total");
    let size = |weights| (change(weights).abs() * 1e6).round() as u64;
    changes.sort_by_key(|&((a, b), cells)| {
        (std::cmp::Reverse((size(a), size(b), a[1])), cells.last())
    });

    let amounts = ["base", "new"].map(|side| format!("{side} {}", amount_heading(unit)));
    let mut text_table = TextTable::new(
        &[first, "base", "new", second, &amounts[0], &amounts[1]],
        rows.headings,
    );
    for ((leading, other), cells) in changes {
        let figures = [
            format!("{:+.2}%", change(leading)),
            share(leading[0], wholes[0]),
            share(leading[1], wholes[1]),
            format!("{:+.2}%", change(other)),
            amount(unit, leading[0]),
            amount(unit, leading[1]),
        ];
        text_table.push(figures.into_iter().chain(cells.iter().cloned()));
    }
    text_table
}
