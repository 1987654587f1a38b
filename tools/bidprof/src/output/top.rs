// SPDX-License-Identifier: GPL-2.0

//! Tables of where the samples are, the busiest first.

use std::cmp::Reverse;

use anyhow::{Result, bail};
use clap::ValueEnum;
use foldhash::HashMap;

use super::text_table::{TextTable, share};
use crate::profile::interner::Interner;
use crate::profile::{Line, Owner, Profile, Side, Stack, Unit};
use crate::text;

/// The names that a message offers when a function is not clear.
const MAX_SUGGESTIONS: usize = 6;

/// What a row stands for.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum By {
    #[default]
    Function,
    Binary,
    /// A line of source code
    Line,
    /// A thread's name
    Comm,
    Thread,
    Process,
    Cgroup,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Sort {
    /// What is spent in the row itself
    #[value(name = "self")]
    Own,
    /// With all that it calls
    Total,
}

impl Sort {
    /// Waits that have no user frames all have their *self* in the scheduler.
    pub fn default_for(profile: &Profile) -> Self {
        let has_no_user_frame = |stack| profile.innermost_user_frame(stack).is_none();
        if profile.unit == Unit::WaitTime && profile.stacks.iter().all(has_no_user_frame) {
            return Self::Total;
        }
        Self::Own
    }

    /// The one that rows are sorted by, then the other.
    pub fn order<T>(self, own: T, total: T) -> (T, T) {
        match self {
            Self::Own => (own, total),
            Self::Total => (total, own),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub own: u64,
    pub total: u64,
    /// The last stack counted, from 1, so that recursion counts once.
    counted_in: usize,
}

/// Adds up the total of each of `count` rows, given the rows of each stack.
pub fn totals<'a, R: IntoIterator<Item = u32>>(
    profile: &'a Profile,
    side: Side,
    count: usize,
    rows_of: impl Fn(&'a Stack) -> R,
) -> Vec<Tally> {
    let mut tallies = vec![Tally::default(); count];
    for (number, stack) in (1..).zip(profile.stacks_of(side)) {
        let weight = profile.weight(stack);
        for row in rows_of(stack) {
            let tally = &mut tallies[row as usize];
            if std::mem::replace(&mut tally.counted_in, number) != number {
                tally.total += weight;
            }
        }
    }
    tallies
}

#[derive(PartialEq, Eq, Hash)]
pub struct Row {
    pub cells: Vec<String>,
    /// For code with no name, its function. Two builds can show the same binary and offset.
    placeholder: Option<u32>,
}

pub struct Rows {
    pub headings: &'static [&'static str],
    pub rows: Interner<Row>,
    /// Each frame's rows, from the innermost; or each owner's one row.
    by_key: Vec<Vec<u32>>,
    is_by_owner: bool,
}

fn place(profile: &Profile, line: &Line) -> String {
    match &profile.strings[line.file][..] {
        "" => "?".to_owned(),
        file => format!("{file}:{}", line.line),
    }
}

/// By process and thread, the thread's last name. Thread 0 stands for the process: its main thread,
/// or if that was not sampled, another.
fn thread_names(profile: &Profile) -> HashMap<(u32, u32), u32> {
    let owners = profile.owners.iter();
    let main_threads = owners.clone().filter(|it| it.tid == it.pid);
    let processes = owners.clone().chain(main_threads);
    owners
        .map(|it| ((it.pid, it.tid), it.thread))
        .chain(processes.map(|it| ((it.pid, 0), it.thread)))
        .collect()
}

impl Rows {
    /// `binary` names a function's binary. Equal rows are one.
    pub fn new(profile: &Profile, by: By, binary: impl Fn(u32) -> String) -> Self {
        let string = |index| match &profile.strings[index][..] {
            "" => "?".to_owned(),
            text => text.to_owned(),
        };
        let mut rows = Interner::default();
        let is_by_owner = matches!(by, By::Comm | By::Thread | By::Process | By::Cgroup);
        let by_key = if is_by_owner {
            let names = thread_names(profile);
            let row = |&Owner {
                           pid,
                           tid,
                           cgroup,
                           thread,
                           ..
                       }: &Owner| Row {
                cells: match by {
                    By::Thread => {
                        vec![pid.to_string(), tid.to_string(), string(names[&(pid, tid)])]
                    }
                    By::Process => vec![pid.to_string(), string(names[&(pid, 0)])],
                    By::Cgroup => vec![string(cgroup)],
                    _ => vec![string(thread)],
                },
                placeholder: None,
            };
            profile
                .owners
                .iter()
                .map(|it| vec![rows.add(row(it))])
                .collect()
        } else {
            let row = |line: &Line| {
                let function = line.function;
                let cells = match by {
                    By::Binary => vec![binary(function)],
                    By::Line => vec![profile.shown_name(function), place(profile, line)],
                    _ => vec![binary(function), profile.shown_name(function)],
                };
                let is_placeholder = by != By::Binary && profile.functions[function].is_placeholder;
                Row {
                    cells,
                    placeholder: is_placeholder.then_some(function),
                }
            };
            let locations = profile.locations.iter();
            locations
                .map(|it| it.lines.iter().map(|line| rows.add(row(line))).collect())
                .collect()
        };
        let headings: &[_] = match by {
            By::Function => &["binary", "function"],
            By::Binary => &["binary"],
            By::Line => &["function", "line"],
            By::Comm => &["comm"],
            By::Thread => &["pid", "tid", "comm"],
            By::Process => &["pid", "comm"],
            By::Cgroup => &["cgroup"],
        };
        Self {
            headings,
            rows,
            by_key,
            is_by_owner,
        }
    }

    pub fn tally(&self, profile: &Profile, side: Side) -> Vec<Tally> {
        let mut tallies = totals(profile, side, self.rows.len(), |stack| {
            let keys = if self.is_by_owner {
                std::slice::from_ref(&stack.owner)
            } else {
                profile.frames_of(stack)
            };
            keys.iter()
                .flat_map(|&key| &self.by_key[key as usize])
                .copied()
        });
        for stack in profile.stacks_of(side) {
            let key = if self.is_by_owner {
                Some(stack.owner)
            } else {
                profile.self_frame(stack)
            };
            if let Some(key) = key {
                tallies[self.by_key[key as usize][0] as usize].own += profile.weight(stack);
            }
        }
        tallies
    }
}

pub fn amount_heading(unit: Unit) -> &'static str {
    if unit.is_time() { "seconds" } else { "samples" }
}

pub fn amount(unit: Unit, weight: u64) -> String {
    if unit.is_time() {
        format!("{:.6}", weight as f64 / 1e9)
    } else {
        weight.to_string()
    }
}

fn format_rows(profile: &Profile, rows: &Rows, tallies: &[Tally], sort: Sort) -> TextTable {
    let (unit, whole) = (profile.unit, profile.total_weight(Side::Main));
    let mut text_table = TextTable::new(&["self", "total", amount_heading(unit)], rows.headings);
    let mut rows: Vec<_> = tallies
        .iter()
        .zip(rows.rows.iter())
        .filter(|(it, _)| it.counted_in > 0)
        .collect();
    let order = |it: &Tally| sort.order(it.own, it.total);
    rows.sort_by_key(|&(tally, row)| (Reverse(order(tally)), row.cells.last()));
    for (tally, row) in rows {
        let figures = [
            share(tally.own, whole),
            share(tally.total, whole),
            amount(unit, order(tally).0),
        ];
        text_table.push(figures.into_iter().chain(row.cells.iter().cloned()));
    }
    text_table
}

pub fn table(profile: &Profile, by: By, sort: Sort) -> TextTable {
    let rows = Rows::new(profile, by, |function| profile.binary_of(function));
    format_rows(profile, &rows, &rows.tally(profile, Side::Main), sort)
}

/// For each function, whether it is the one meant: by its name, else by its name without its
/// arguments, else by a part of its name.
fn select(profile: &Profile, wanted: &str) -> Result<Vec<bool>> {
    let functions = 0..profile.functions.len() as u32;
    let is_shown_so: Vec<_> = functions
        .map(|it| profile.shown_name(it) == wanted)
        .collect();
    if is_shown_so.contains(&true) {
        return Ok(is_shown_so);
    }
    let tests: [&dyn Fn(&str) -> bool; 3] = [
        &|name| name == wanted,
        &|name| {
            name.strip_prefix(wanted)
                .is_some_and(|rest| rest.starts_with('('))
        },
        &|name| name.contains(wanted),
    ];
    let (names, shown) = (
        profile.functions.iter().map(|it| &it.name[..]),
        text::printable(wanted.as_bytes()),
    );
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

/// Who calls `function`, or whom it calls. Under recursion, a stack counts once for each of them.
pub fn related(profile: &Profile, function: &str, relation: Relation) -> Result<TextTable> {
    let is_meant = select(profile, function)?;
    let is_meant = |function: u32| is_meant[function as usize];
    let none = profile.functions.len() as u32;
    let tallies = totals(profile, Side::Main, profile.functions.len() + 1, |stack| {
        let functions = || profile.lines_of(stack).map(|it| it.function);
        let (inner, outer) = (
            [none].into_iter().chain(functions()),
            functions().chain([none]),
        );
        inner.zip(outer).filter_map(|(callee, caller)| {
            let (own, other) = match relation {
                Relation::Callers => (callee, caller),
                Relation::Callees => (caller, callee),
            };
            (own != none && is_meant(own)).then_some(other)
        })
    });
    let stacks = profile
        .stacks
        .iter()
        .filter(|it| profile.lines_of(it).any(|line| is_meant(line.function)));
    let within: u64 = stacks.map(|it| profile.weight(it)).sum();

    let mut rows: Vec<_> = (0..)
        .zip(tallies)
        .filter(|(_, it)| it.counted_in > 0)
        .collect();
    rows.sort_by_key(|&(_, it)| Reverse(it.total));
    let (heading, nobody) = match relation {
        Relation::Callers => ("caller", "[the stack ends]"),
        Relation::Callees => ("callee", "[self]"),
    };
    let (unit, whole) = (profile.unit, profile.total_weight(Side::Main));
    let mut text_table = TextTable::new(
        &["share", "total", amount_heading(unit)],
        &["binary", heading],
    );
    for (other, Tally { total, .. }) in rows {
        let (binary, name) = if other == none {
            ("-".to_owned(), nobody.to_owned())
        } else {
            (profile.binary_of(other), profile.shown_name(other))
        };
        text_table.push([
            share(total, within),
            share(total, whole),
            amount(unit, total),
            binary,
            name,
        ]);
    }
    Ok(text_table)
}

/// The source lines of `function`: in themselves, and with what they call.
pub fn lines(profile: &Profile, function: &str, sort: Sort) -> Result<TextTable> {
    let is_meant = select(profile, function)?;
    let rows = Rows::new(profile, By::Line, |_| String::new());
    let mut is_kept = vec![false; rows.rows.len()];
    let mut has_source = false;
    for (location, rows) in profile.locations.iter().zip(&rows.by_key) {
        for (line, &row) in location.lines.iter().zip(rows) {
            is_kept[row as usize] = is_meant[line.function as usize];
            has_source |= is_kept[row as usize] && line.file != 0;
        }
    }
    if !has_source {
        let function = text::printable(function.as_bytes());
        bail!(
            "{function} has no source lines; build with -g, or give its debug file with --symbols"
        );
    }
    let mut tallies = rows.tally(profile, Side::Main);
    for (tally, is_kept) in tallies.iter_mut().zip(is_kept) {
        if !is_kept {
            *tally = Tally::default();
        }
    }
    Ok(format_rows(profile, &rows, &tallies, sort))
}
