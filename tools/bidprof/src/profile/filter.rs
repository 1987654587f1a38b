// SPDX-License-Identifier: GPL-2.0

//! Which samples go into a profile.

use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use bidprof_format::{Recording, Sample};
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use crate::text;

/// The kernel keeps this much of a thread's name.
const COMM_LENGTH: usize = 15;
/// The values that a message offers for a filter that matches nothing.
const MAX_SUGGESTIONS: usize = 8;

/// In nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    SinceStart(u64),
    Since1970(u64),
}

/// Such as `2026-01-31 09:30` or `2026-01-31T09:30:00.5+01:00`. With no offset it is local time.
fn parse_time(text: &str) -> Option<u64> {
    // git prints a space before the offset.
    let text = text.replace(" +", "+").replace(" -", "-");
    let local = || {
        let time = text.parse::<civil::DateTime>().ok()?;
        TimeZone::system().to_timestamp(time).ok()
    };
    let time = text.parse::<Timestamp>().ok().or_else(local)?;
    // A zone's name, in brackets, would be ignored.
    if text.contains('[') {
        return None;
    }
    time.as_nanosecond().try_into().ok()
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let seconds = text
            .parse()
            .ok()
            .and_then(|it| Duration::try_from_secs_f64(it).ok());
        let relative = seconds.and_then(|it| it.as_nanos().try_into().ok());
        relative
            .map(Self::SinceStart)
            .or_else(|| parse_time(text).map(Self::Since1970))
            .ok_or("expected seconds from the start, such as 2.5, or a time, such as 2026-01-31T09:30:00")
    }
}

impl Moment {
    fn since_1970(self, start: u64) -> u64 {
        match self {
            Self::SinceStart(time) => start.saturating_add(time),
            Self::Since1970(time) => time,
        }
    }
}

/// A sample must match every field that is not empty, and one value of each list.
#[derive(Default)]
pub struct Filter {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    pub comms: Vec<String>,
    pub cgroups: Vec<String>,
    pub from: Option<Moment>,
    pub to: Option<Moment>,
}

/// What the samples offered to a filter, to explain why none passed.
#[derive(Default)]
pub struct Misses {
    /// For each test of [`Filter::tests`]: whether any sample passed it, and values that did not.
    tests: [(bool, Vec<String>); 4],
    was_in_time: bool,
}

fn parts(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|it| !it.is_empty())
}

/// `wanted` may be spelled as under /sys/fs/cgroup, and includes the cgroups below it.
fn is_within(cgroup: &[u8], wanted: &str) -> bool {
    let mounted = wanted.strip_prefix("/sys/fs/cgroup");
    let wanted = mounted
        .filter(|it| it.is_empty() || it.starts_with('/'))
        .unwrap_or(wanted);
    let mut own = parts(cgroup);
    parts(wanted.as_bytes()).all(|part| own.next() == Some(part))
}

impl Filter {
    pub fn needs_tasks(&self) -> bool {
        !(self.pids.is_empty() && self.tids.is_empty() && self.cgroups.is_empty())
    }

    pub fn needs_times(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// In nanoseconds since 1970, where the recordings begin at `start`.
    pub fn window(&self, start: u64) -> Result<Range<u64>> {
        let from = self.from.map_or(0, |it| it.since_1970(start));
        let to = self.to.map_or(u64::MAX, |it| it.since_1970(start));
        ensure!(from < to, "--to must be later than --from");
        Ok(from..to)
    }

    /// Each flag, what it asks for, and its values.
    fn tests(&self) -> [(&str, &str, Vec<String>); 4] {
        let numbers = |list: &[u32]| list.iter().map(u32::to_string).collect();
        [
            ("--pid", "processes", numbers(&self.pids)),
            ("--tid", "threads", numbers(&self.tids)),
            ("--comm", "names", self.comms.clone()),
            ("--cgroup", "cgroups", self.cgroups.clone()),
        ]
    }

    pub fn takes_owner(&self, recording: &Recording, sample: &Sample, misses: &mut Misses) -> bool {
        if !self.needs_tasks() && self.comms.is_empty() {
            return true;
        }
        let string = |index: u32| &recording.strings[index as usize][..];
        let task = sample.task.map(|it| recording.tasks[it as usize]);
        let (pid, tid) = task.map_or((0, 0), |it| (it.pid, it.tid));
        let cgroup = task.and_then(|it| it.cgroup).map(string);
        let comm = string(recording.stacks[sample.stack as usize].thread);
        let is_comm = |wanted: &String| {
            let wanted = wanted.as_bytes();
            comm == wanted || wanted.get(..COMM_LENGTH) == Some(comm)
        };
        let is_cgroup = |wanted: &String| cgroup.is_some_and(|it| is_within(it, wanted));
        let passed = [
            self.pids.is_empty() || self.pids.contains(&pid),
            self.tids.is_empty() || self.tids.contains(&tid),
            self.comms.is_empty() || self.comms.iter().any(is_comm),
            self.cgroups.is_empty() || self.cgroups.iter().any(is_cgroup),
        ];
        for (test, (any_passed, offered)) in misses.tests.iter_mut().enumerate() {
            *any_passed |= passed[test];
            if !*any_passed && offered.len() <= MAX_SUGGESTIONS {
                let value = match test {
                    0 => pid.to_string(),
                    1 => tid.to_string(),
                    2 => text::printable(comm),
                    _ => text::printable(cgroup.unwrap_or(b"none")),
                };
                offered.extend((!offered.contains(&value)).then_some(value));
            }
        }
        passed == [true; 4]
    }

    /// Why no sample passed. The recordings cover `span`.
    pub fn explain(&self, misses: &Misses, span: &Range<u64>) -> String {
        for ((flag, kind, wanted), (any_passed, offered)) in
            self.tests().into_iter().zip(&misses.tests)
        {
            if !any_passed && !wanted.is_empty() {
                let more = if offered.len() > MAX_SUGGESTIONS {
                    " and more"
                } else {
                    ""
                };
                return format!(
                    "no sample matches {flag} {}; the {kind} are {}{more}",
                    text::printable(wanted.join(",").as_bytes()),
                    offered[..offered.len().min(MAX_SUGGESTIONS)].join(", "),
                );
            }
        }
        if misses.was_in_time {
            return "each filter matches some samples, but no sample matches them all".to_owned();
        }
        format!(
            "no sample lies between --from and --to; the recording starts at {} and lasts {:.1} s",
            Timestamp::from_second((span.start / 1_000_000_000) as i64).unwrap_or_default(),
            (span.end - span.start) as f64 / 1e9
        )
    }
}

impl Misses {
    pub fn note_in_time(&mut self) {
        self.was_in_time = true;
    }
}
