// SPDX-License-Identifier: GPL-2.0

//! Tables of where the samples are, the busiest first.

use std::cmp::Reverse;

use anyhow::{Result, bail};
use clap::ValueEnum;
use foldhash::HashMap;

use super::sheet::{Sheet, share};
use crate::profile::table::Table;
use crate::profile::{Line, Owner, Profile, Side, Stack, Unit};
use crate::text;

/// The names that a message offers when a function is not clear.
const OFFERED: usize = 6;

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
    Process,
    Cgroup,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub own: u64,
    pub total: u64,
    /// The last stack counted, from 1, so that recursion counts once.
    counted_in: usize,
}

/// Adds up each of `count` rows, given the rows of each stack from the innermost.
pub fn tally<'a, R: IntoIterator<Item = u32>>(
    profile: &'a Profile,
    side: Side,
    count: usize,
    rows_of: impl Fn(&'a Stack) -> R,
) -> Vec<Tally> {
    let mut tallies = vec![Tally::default(); count];
    for (number, stack) in (1..).zip(profile.stacks_of(side)) {
        let weight = profile.weight(stack);
        for (depth, row) in rows_of(stack).into_iter().enumerate() {
            let tally = &mut tallies[row as usize];
            if depth == 0 {
                tally.own += weight;
            }
            if std::mem::replace(&mut tally.counted_in, number) != number {
                tally.total += weight;
            }
        }
    }
    tallies
}

/// The rows of a table, each as its cells of text.
pub struct Rows {
    pub headings: &'static [&'static str],
    pub cells: Table<Vec<String>>,
    /// Each frame's rows, from the innermost; or each owner's one row.
    rows: Vec<Vec<u32>>,
    is_by_owner: bool,
}

fn place(profile: &Profile, line: &Line) -> String {
    match &profile.strings[line.file][..] {
        "" => "?".to_owned(),
        file => format!("{file}:{}", line.line),
    }
}

/// By process, the last name of its main thread, or if that was not sampled, that of another.
fn process_names(profile: &Profile) -> HashMap<u32, u32> {
    let main_threads = profile.owners.iter().filter(|it| it.tid == it.pid);
    profile
        .owners
        .iter()
        .chain(main_threads)
        .map(|it| (it.pid, it.thread))
        .collect()
}

impl Rows {
    /// `binary` names a function's binary. Rows with equal cells are one.
    pub fn new(profile: &Profile, by: By, binary: impl Fn(u32) -> String) -> Self {
        let name = |function| profile.functions[function].name.clone();
        let string = |index| {
            Some(&profile.strings[index][..])
                .filter(|it| !it.is_empty())
                .unwrap_or("?")
                .to_owned()
        };
        let mut cells = Table::default();
        let is_by_owner = matches!(by, By::Comm | By::Process | By::Cgroup);
        let rows = if is_by_owner {
            let process_names = process_names(profile);
            let row = |owner: &Owner| match by {
                By::Process => vec![owner.pid.to_string(), string(process_names[&owner.pid])],
                By::Cgroup => vec![string(owner.cgroup)],
                _ => vec![string(owner.thread)],
            };
            profile
                .owners
                .iter()
                .map(|it| vec![cells.add(row(it))])
                .collect()
        } else {
            let row = |line: &Line| match by {
                By::Binary => vec![binary(line.function)],
                By::Line => vec![name(line.function), place(profile, line)],
                _ => vec![binary(line.function), name(line.function)],
            };
            let locations = profile.locations.iter();
            locations
                .map(|it| it.lines.iter().map(|line| cells.add(row(line))).collect())
                .collect()
        };
        let headings: &[_] = match by {
            By::Function => &["binary", "function"],
            By::Binary => &["binary"],
            By::Line => &["function", "line"],
            By::Comm => &["comm"],
            By::Process => &["pid", "comm"],
            By::Cgroup => &["cgroup"],
        };
        Self {
            headings,
            cells,
            rows,
            is_by_owner,
        }
    }

    pub fn tally(&self, profile: &Profile, side: Side) -> Vec<Tally> {
        tally(profile, side, self.cells.len(), |stack| {
            let keys = match self.is_by_owner {
                true => std::slice::from_ref(&stack.owner),
                false => profile.frames_of(stack),
            };
            keys.iter()
                .flat_map(|&key| &self.rows[key as usize])
                .copied()
        })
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

fn sheet(profile: &Profile, headings: &[&str], cells: &[Vec<String>], tallies: &[Tally]) -> Sheet {
    let (unit, whole) = (profile.unit, profile.total_weight(Side::Main));
    let mut rows: Vec<_> = tallies
        .iter()
        .zip(cells)
        .filter(|(it, _)| it.counted_in > 0)
        .collect();
    // Every wait ends in the scheduler, so there it is the callers that tell waits apart.
    let order = |it: &Tally| {
        if unit == Unit::WaitTime {
            (it.total, it.own)
        } else {
            (it.own, it.total)
        }
    };
    rows.sort_by_key(|&(tally, cells)| (Reverse(order(tally)), cells.last()));
    let mut sheet = Sheet::new(&["self", "total", amount_heading(unit)], headings);
    for (tally, cells) in rows {
        let figures = [
            share(tally.own, whole),
            share(tally.total, whole),
            amount(unit, order(tally).0),
        ];
        sheet.push(figures.into_iter().chain(cells.iter().cloned()));
    }
    sheet
}

pub fn table(profile: &Profile, by: By) -> Sheet {
    let rows = Rows::new(profile, by, |function| profile.binary_of(function));
    sheet(
        profile,
        rows.headings,
        &rows.cells,
        &rows.tally(profile, Side::Main),
    )
}

/// For each function, whether it is the one meant: by its name, else by its name without its
/// arguments, else by a part of its name.
fn select(profile: &Profile, wanted: &str) -> Result<Vec<bool>> {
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
                found[..found.len().min(OFFERED)].join("\n  ")
            ),
        }
    }
    bail!("no sample has a function named {shown}")
}

/// Who calls `function`. Under recursion, a stack counts once for each distinct caller.
pub fn callers(profile: &Profile, function: &str) -> Result<Sheet> {
    let is_meant = select(profile, function)?;
    let is_meant = |line: &&Line| is_meant[line.function as usize];
    let none = profile.functions.len() as u32;
    let tallies = tally(profile, Side::Main, profile.functions.len() + 1, |stack| {
        let outer = profile
            .lines_of(stack)
            .skip(1)
            .map(|it| it.function)
            .chain([none]);
        profile
            .lines_of(stack)
            .zip(outer)
            .filter(|(line, _)| is_meant(line))
            .map(|(_, caller)| caller)
    });
    let stacks = profile
        .stacks
        .iter()
        .filter(|it| profile.lines_of(it).any(|line| is_meant(&line)));
    let within: u64 = stacks.map(|it| profile.weight(it)).sum();

    let mut rows: Vec<_> = (0..)
        .zip(tallies)
        .filter(|(_, it)| it.counted_in > 0)
        .collect();
    rows.sort_by_key(|&(_, it)| Reverse(it.total));
    let (unit, whole) = (profile.unit, profile.total_weight(Side::Main));
    let mut sheet = Sheet::new(
        &["share", "total", amount_heading(unit)],
        &["binary", "caller"],
    );
    for (caller, Tally { total, .. }) in rows {
        let (binary, name) = match profile.functions.get(caller as usize) {
            Some(function) => (profile.binary_of(caller), function.name.clone()),
            None => ("-".to_owned(), "[the stack ends]".to_owned()),
        };
        sheet.push([
            share(total, within),
            share(total, whole),
            amount(unit, total),
            binary,
            name,
        ]);
    }
    Ok(sheet)
}

/// The source lines of `function`: in themselves, and with what they call.
pub fn lines(profile: &Profile, function: &str) -> Result<Sheet> {
    let is_meant = select(profile, function)?;
    let rows = Rows::new(profile, By::Line, |_| String::new());
    let mut is_kept = vec![false; rows.cells.len()];
    let mut has_source = false;
    for (location, rows) in profile.locations.iter().zip(&rows.rows) {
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
    for (tally, _) in tallies
        .iter_mut()
        .zip(is_kept)
        .filter(|(_, is_kept)| !is_kept)
    {
        *tally = Tally::default();
    }
    Ok(sheet(profile, rows.headings, &rows.cells, &tallies))
}
