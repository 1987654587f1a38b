// SPDX-License-Identifier: GPL-2.0

//! Groups samples into the rows of a table, and adds up each row's weights.

use clap::ValueEnum;
use foldhash::HashMap;

use crate::profile::indices::indices;
use crate::profile::interner::Interner;
use crate::profile::{FunctionIndex, Line, Profile, SampleContext, Side, Stack, StringIndex};

indices! { RowIndex }

/// What a row stands for.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum GroupBy {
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

#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// The column *self*: without what the row's code calls.
    pub own: u64,
    pub total: u64,
    /// The parts of those two that are waits.
    pub own_waiting: u64,
    pub total_waiting: u64,
    /// The number of the last stack that had this row, so that recursion counts once.
    last_stack: Option<usize>,
}

impl Tally {
    pub fn has_samples(&self) -> bool {
        self.last_stack.is_some()
    }
}

fn weight_and_waiting(profile: &Profile, stack: &Stack) -> (u64, u64) {
    let weight = profile.weight(stack);
    (weight, if profile.is_wait(stack) { weight } else { 0 })
}

/// Adds up the totals of `count` rows. `rows_of` gives the rows that a stack counts in.
pub fn totals<'a, R: IntoIterator<Item: Into<u32>>>(
    profile: &'a Profile,
    side: Side,
    count: usize,
    rows_of: impl Fn(&'a Stack) -> R,
) -> Vec<Tally> {
    let mut tallies = vec![Tally::default(); count];
    for (number, stack) in profile.stacks_of(side).enumerate() {
        let (weight, waiting) = weight_and_waiting(profile, stack);
        for row in rows_of(stack) {
            let tally = &mut tallies[row.into() as usize];
            if tally.last_stack.replace(number) != Some(number) {
                tally.total += weight;
                tally.total_waiting += waiting;
            }
        }
    }
    tallies
}

#[derive(PartialEq, Eq, Hash)]
pub struct Row {
    pub cells: Vec<String>,
    /// Keeps the unnamed code of two builds apart, which can show the same binary and offset.
    placeholder: Option<FunctionIndex>,
}

#[derive(Default)]
pub struct Rows {
    pub headings: &'static [&'static str],
    pub rows: Interner<Row, RowIndex>,
    /// For each frame, the row of each of its lines. Empty if rows stand for owners.
    pub of_frame: Vec<Vec<RowIndex>>,
    /// For each owner, its row. Empty if rows stand for code.
    of_owner: Vec<RowIndex>,
}

fn or_unknown(profile: &Profile, string: StringIndex) -> String {
    match &profile.strings[string][..] {
        "" => "?".to_owned(),
        text => text.to_owned(),
    }
}

impl Rows {
    /// `binary` gives the name of a function's binary. Equal rows are merged.
    pub fn new(profile: &Profile, by: GroupBy, binary: impl Fn(FunctionIndex) -> String) -> Self {
        let (name, string) = (|it| profile.shown_name(it), |it| or_unknown(profile, it));
        // The last name that a thread had counts. A process has the name of its main thread, or
        // of another thread if the main one has no samples.
        let owners = profile.owners.iter();
        let threads = HashMap::from_iter(owners.clone().map(|it| ((it.pid, it.tid), it.thread)));
        let main_threads_last = owners.clone().chain(owners.filter(|it| it.tid == it.pid));
        let processes = HashMap::from_iter(main_threads_last.map(|it| (it.pid, it.thread)));
        match by {
            GroupBy::Function => Self::of_code(profile, &["binary", "function"], true, |it| {
                vec![binary(it.function), name(it.function)]
            }),
            GroupBy::Binary => {
                Self::of_code(profile, &["binary"], false, |it| vec![binary(it.function)])
            }
            GroupBy::Line => Self::of_code(profile, &["function", "line"], true, |it| {
                let place = match it.file {
                    StringIndex::EMPTY => string(it.file),
                    file => format!("{}:{}", string(file), it.line),
                };
                vec![name(it.function), place]
            }),
            GroupBy::Comm => Self::of_contexts(profile, &["comm"], |it| vec![string(it.thread)]),
            GroupBy::Thread => Self::of_contexts(profile, &["pid", "tid", "comm"], |it| {
                let comm = string(threads[&(it.pid, it.tid)]);
                vec![it.pid.to_string(), it.tid.to_string(), comm]
            }),
            GroupBy::Process => Self::of_contexts(profile, &["pid", "comm"], |it| {
                vec![it.pid.to_string(), string(processes[&it.pid])]
            }),
            GroupBy::Cgroup => {
                Self::of_contexts(profile, &["cgroup"], |it| vec![string(it.cgroup)])
            }
        }
    }

    fn of_code(
        profile: &Profile,
        headings: &'static [&'static str],
        shows_functions: bool,
        cells: impl Fn(&Line) -> Vec<String>,
    ) -> Self {
        let mut table = Self::default();
        for location in &profile.locations {
            let is_placeholder = shows_functions && location.missing.is_some();
            let rows = location.lines.iter().map(|line| {
                let (cells, placeholder) = (cells(line), is_placeholder.then_some(line.function));
                table.rows.add(Row { cells, placeholder })
            });
            table.of_frame.push(rows.collect());
        }
        Self { headings, ..table }
    }

    fn of_contexts(
        profile: &Profile,
        headings: &'static [&'static str],
        cells: impl Fn(&SampleContext) -> Vec<String>,
    ) -> Self {
        let mut table = Self::default();
        for owner in profile.owners.iter() {
            let (cells, placeholder) = (cells(owner), None);
            table
                .of_owner
                .push(table.rows.add(Row { cells, placeholder }));
        }
        Self { headings, ..table }
    }

    /// One tally for each row.
    pub fn tally(&self, profile: &Profile, side: Side) -> Vec<Tally> {
        let count = self.rows.len();
        if !self.of_owner.is_empty() {
            let mut tallies = totals(profile, side, count, |it| [self.of_owner[it.owner]]);
            for tally in &mut tallies {
                (tally.own, tally.own_waiting) = (tally.total, tally.total_waiting);
            }
            return tallies;
        }
        let mut tallies = totals(profile, side, count, |stack| {
            let frames = profile.frames_of(stack).iter();
            frames.flat_map(|&it| &self.of_frame[it]).copied()
        });
        for stack in profile.stacks_of(side) {
            if let Some(frame) = profile.self_frame(stack) {
                let (weight, waiting) = weight_and_waiting(profile, stack);
                let tally = &mut tallies[self.of_frame[frame][0]];
                tally.own += weight;
                tally.own_waiting += waiting;
            }
        }
        tallies
    }
}
