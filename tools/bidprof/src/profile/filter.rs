// SPDX-License-Identifier: GPL-2.0

//! Which samples go into a profile.

use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use bidprof_format::{Recording, Sample};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use super::interner::Interner;
use crate::text;

/// The kernel keeps this much of a thread's name.
const COMM_LENGTH: usize = 15;
/// How many values an error lists when a flag matches no sample.
const MAX_SUGGESTIONS: usize = 8;

/// The value of `--from` or `--to`, in nanoseconds.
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
        let relative = || {
            let duration = Duration::try_from_secs_f64(text.parse().ok()?).ok()?;
            duration.as_nanos().try_into().ok().map(Self::SinceStart)
        };
        relative().or_else(|| parse_time(text).map(Self::Since1970)).ok_or(
            "expected seconds from the start, such as 2.5, or a time, such as 2026-01-31T09:30:00",
        )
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

// A sample must match every flag that is given, and one of each flag's values.
#[derive(Args, Default)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only these processes
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',')]
    pid: Vec<u32>,

    /// Only these threads
    #[arg(short, long, value_name = "TID,...", value_delimiter = ',')]
    tid: Vec<u32>,

    /// Only threads with this name; may be repeated
    #[arg(short, long, value_name = "NAME")]
    comm: Vec<String>,

    /// Only this cgroup and those below it; may be repeated
    #[arg(long, value_name = "PATH", value_parser = NonEmptyStringValueParser::new())]
    cgroup: Vec<String>,

    /// Only from this time on: seconds from the start, or such as 2026-01-31T09:30:00
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    from: Option<Moment>,

    /// Only before this time
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    to: Option<Moment>,
}

/// How the samples fared with one flag.
#[derive(Default)]
struct FlagMatches {
    has_match: bool,
    /// The values that the samples had instead.
    others: Interner<String>,
}

/// How the samples fared with each flag, so that an error can say why none passed.
#[derive(Default)]
pub struct FilterMatches {
    pid: FlagMatches,
    tid: FlagMatches,
    comm: FlagMatches,
    cgroup: FlagMatches,
    pub has_sample_in_window: bool,
}

impl FlagMatches {
    /// Returns whether the sample passes this flag. `value` describes the sample.
    fn check<T>(
        &mut self,
        wanted: &[T],
        is_match: impl Fn(&T) -> bool,
        value: impl FnOnce() -> String,
    ) -> bool {
        let passes = wanted.is_empty() || wanted.iter().any(is_match);
        self.has_match |= passes;
        if !self.has_match && self.others.len() <= MAX_SUGGESTIONS {
            self.others.add(value());
        }
        passes
    }

    fn explain(&self, flag: &str, kind: &str, wanted: &[impl ToString]) -> Option<String> {
        if self.has_match || wanted.is_empty() {
            return None;
        }
        let wanted: Vec<_> = wanted.iter().map(ToString::to_string).collect();
        Some(format!(
            "no sample matches {flag} {}; the {kind} are {}",
            text::printable(wanted.join(",").as_bytes()),
            text::first_few(self.others.iter().cloned(), MAX_SUGGESTIONS)
        ))
    }
}

fn parts(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|it| !it.is_empty())
}

/// Whether `cgroup` is `wanted` or lies below it. `wanted` may start with /sys/fs/cgroup.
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
        !(self.pid.is_empty() && self.tid.is_empty() && self.cgroup.is_empty())
    }

    pub fn needs_times(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// From `--from` to `--to`, in nanoseconds since 1970. The recordings begin at `start`.
    pub fn window(&self, start: u64) -> Result<Range<u64>> {
        let from = self.from.map_or(0, |it| it.since_1970(start));
        let to = self.to.map_or(u64::MAX, |it| it.since_1970(start));
        ensure!(from < to, "--to must be later than --from");
        Ok(from..to)
    }

    /// Whether the sample passes the flags other than `--from` and `--to`.
    pub fn accepts(
        &self,
        recording: &Recording,
        sample: &Sample,
        seen: &mut FilterMatches,
    ) -> bool {
        if !self.needs_tasks() && self.comm.is_empty() {
            return true;
        }
        let task = sample.task.map(|it| recording.tasks[it as usize]);
        let (pid, tid) = task.map_or((0, 0), |it| (it.pid, it.tid));
        let cgroup = task.and_then(|it| Some(recording.string(it.cgroup?)));
        let comm = recording.string(recording.stacks[sample.stack as usize].thread);
        let is_comm = |wanted: &String| {
            let wanted = wanted.as_bytes();
            comm == wanted || wanted.get(..COMM_LENGTH) == Some(comm)
        };
        let is_cgroup = |wanted: &String| cgroup.is_some_and(|it| is_within(it, wanted));
        let cgroup_name = || text::printable(cgroup.unwrap_or(b"none"));
        // Not `&&`: each flag must see every sample.
        seen.pid
            .check(&self.pid, |&it| it == pid, || pid.to_string())
            & seen
                .tid
                .check(&self.tid, |&it| it == tid, || tid.to_string())
            & seen
                .comm
                .check(&self.comm, is_comm, || text::printable(comm))
            & seen.cgroup.check(&self.cgroup, is_cgroup, cgroup_name)
    }

    /// Says why no sample passed. The recordings cover `span`.
    pub fn explain(&self, seen: &FilterMatches, span: &Range<u64>) -> String {
        let unmatched = [
            seen.pid.explain("--pid", "processes", &self.pid),
            seen.tid.explain("--tid", "threads", &self.tid),
            seen.comm.explain("--comm", "names", &self.comm),
            seen.cgroup.explain("--cgroup", "cgroups", &self.cgroup),
        ];
        if let Some(explanation) = unmatched.into_iter().flatten().next() {
            return explanation;
        }
        if seen.has_sample_in_window {
            return "each filter matches some samples, but no sample matches them all".to_owned();
        }
        format!(
            "no sample lies between --from and --to; the recording starts at {} and lasts {:.1} s",
            Timestamp::from_second((span.start / 1_000_000_000) as i64).unwrap_or_default(),
            (span.end - span.start) as f64 / 1e9
        )
    }
}
