// SPDX-License-Identifier: GPL-2.0

//! The text of `bidprof stacks`: each distinct stack, under the threads that have it.

use std::collections::BTreeSet;
use std::io::{self, Write};

use bidprof_format::StackEnd;
use foldhash::HashMap;

use crate::clock::{SECOND, Time};
use crate::profile::{FrameIndex, Profile, SampleContext, StringIndex};
use crate::text;

/// The letters of ps, in the order in which they are printed.
const STATES: [(u8, &str); 8] = [
    (b'D', "in uninterruptible sleep"),
    (b'R', "running"),
    (b'T', "stopped"),
    (b't', "stopped by a tracer"),
    (b'S', "sleeping"),
    (b'Z', "exited"),
    (b'I', "idle"),
    (b'P', "parked"),
];
const MAX_NAMES: usize = 4;
/// A longer name of a binary pushes its function to the right.
const WIDEST_BINARY: usize = 24;

/// Threads with equal keys share an entry.
#[derive(PartialEq, Eq, Hash)]
struct GroupKey<'a> {
    /// An index into `STATES`, or its length for an unknown state.
    state: usize,
    end: StackEnd,
    frames: &'a [FrameIndex],
}

/// Such as "3, 5-9".
fn ranges(numbers: impl Iterator<Item = u32>) -> String {
    let numbers = Vec::from_iter(BTreeSet::from_iter(numbers));
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(", ")
}

fn duration(time: Time) -> String {
    match time / SECOND {
        0..120 => format!("{:.1} s", time as f64 / 1e9),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86400),
    }
}

/// Such as " for 2.0 s to 5 min". Empty if no thread's wait is known.
fn waited(threads: &[&SampleContext]) -> String {
    let times = threads.iter().filter_map(|it| it.status?.waited);
    match (times.clone().min().map(duration), times.max().map(duration)) {
        (Some(least), Some(most)) if least != most => format!(" for {least} to {most}"),
        (Some(time), _) => format!(" for {time}"),
        (None, _) => String::new(),
    }
}

/// Why the user stack is missing, or is not whole.
fn reason(end: StackEnd) -> Option<&'static str> {
    Some(match end {
        StackEnd::Unknown | StackEnd::Whole => return None,
        StackEnd::TooDeep => "not whole: the stack is deeper than the limit",
        StackEnd::TablesUnread => "not whole: unwinding tables could not be read in time",
        StackEnd::Stopped => "not whole: the unwinder stopped",
        StackEnd::Guessed => "not whole: a frame pointer may have skipped callers",
        StackEnd::Busy => "not whole: the mappings were locked or changing",
        StackEnd::NoRule => "not whole: the code has no unwinding tables",
        StackEnd::BadTables => "not whole: the unwinding tables are wrong or unsupported",
        StackEnd::Unreadable => "not whole: the stack could not be read",
        StackEnd::Interpreted => "not whole: interpreted frames are missing",
        StackEnd::NoRegisters => "no user stack: its registers were being replaced",
        StackEnd::Ran => "no user stack: the thread ran during every try",
        StackEnd::KernelThread => "no user stack: a kernel thread",
        StackEnd::Exited => "no user stack: the thread has exited",
        StackEnd::Compat => "no user stack: a 32-bit program",
        StackEnd::InExecve => "no user stack: the thread is in execve()",
        StackEnd::Denied => "no user stack: no permission to trace the thread",
    })
}

fn write_heading(
    profile: &Profile,
    state: usize,
    threads: &[&SampleContext],
    out: &mut impl Write,
) -> io::Result<()> {
    let (letter, state) = *STATES.get(state).unwrap_or(&(b'?', "in an unknown state"));
    let count = text::count(threads.len() as u64, "thread");
    let names = BTreeSet::from_iter(threads.iter().map(|it| &profile.strings[it.thread]));
    let names = text::first_few(names.into_iter().cloned(), MAX_NAMES);
    let (letter, waited) = (char::from(letter), waited(threads));
    writeln!(out, "{count} {state} ({letter}){waited}: {names}")?;
    write!(out, "  pid {}", ranges(threads.iter().map(|it| it.pid)))?;
    if threads.iter().any(|it| it.tid != it.pid) {
        write!(out, "; tid {}", ranges(threads.iter().map(|it| it.tid)))?;
    }
    writeln!(out)
}

fn write_stack(profile: &Profile, key: &GroupKey<'_>, out: &mut impl Write) -> io::Result<()> {
    let mut rows = Vec::new();
    for &frame in key.frames {
        for line in profile.lines(frame) {
            let mut function = profile.shown_name(line.function);
            if line.file != StringIndex::EMPTY {
                function += &format!(" at {}:{}", profile.strings[line.file], line.line);
            }
            let binary = (!profile.is_gap(frame)).then(|| profile.binary_of(line.function));
            rows.push((binary.unwrap_or_default(), function));
        }
    }
    let width = rows.iter().map(|(binary, _)| binary.chars().count()).max();
    let width = width.unwrap_or(0).min(WIDEST_BINARY);
    for (binary, function) in rows {
        writeln!(out, "    {binary:width$}  {function}")?;
    }
    reason(key.end).map_or(Ok(()), |reason| writeln!(out, "    ({reason})"))
}

/// The profile must tell threads apart.
pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let mut groups: HashMap<_, Vec<_>> = HashMap::default();
    for stack in &profile.stacks {
        let thread = profile.owner(stack);
        let is_its_state = |&(letter, _): &_| thread.status.is_some_and(|it| it.state == letter);
        let key = GroupKey {
            state: STATES.iter().position(is_its_state).unwrap_or(STATES.len()),
            end: stack.end,
            frames: profile.frames_of(stack),
        };
        groups.entry(key).or_default().push(thread);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(key, threads)| {
        let first = threads.iter().map(|it| (it.pid, it.tid)).min();
        let is_kernel_thread = key.end == StackEnd::KernelThread;
        (key.state, is_kernel_thread, first, key.frames)
    });
    for (index, (key, threads)) in groups.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        write_heading(profile, key.state, threads, out)?;
        write_stack(profile, key, out)?;
    }
    Ok(())
}
