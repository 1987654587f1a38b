// SPDX-License-Identifier: GPL-2.0

//! What the reader must know to trust a report. It goes to standard error, and into a flame graph.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bidprof_format::{Object, ObjectKind};

use super::wholeness::{Wholeness, is_jvm};
use crate::profile::interner::Interner;
use crate::profile::{Profile, Side, Stack, Unit, short_name};
use crate::symbolize::MissingCause;
use crate::text::{self, percent, say};

/// The limit for each kind of warning, since a thousand recordings may each have some.
const MAX_WARNINGS: usize = 12;

/// An object with frames that have no name.
struct UnnamedObject<'a> {
    object: &'a Object,
    /// How many samples have such a frame.
    samples: u64,
    /// The most serious cause among those frames.
    cause: MissingCause,
}

pub struct Summary<'a> {
    profile: &'a Profile,
    pub headline: String,
    warnings: Vec<String>,
    /// The object with the most samples comes first.
    unnamed: Vec<UnnamedObject<'a>>,
}

/// Such as "12 samples in 1.0 s, by cycles at 999 Hz".
fn totals(profile: &Profile) -> String {
    let (info, total) = (&profile.info, profile.total(Side::Main));
    let sources = Vec::from_iter(info.sources.iter().map(|&it| &profile.strings[it][..]));
    let time = profile.unit.describe(total.nanoseconds);
    let how = match (profile.unit, &sources[..]) {
        (Unit::Threads, _) => return profile.unit.count(total.samples),
        (_, []) => String::new(),
        (Unit::Hits, [probe]) => format!(", at {probe}"),
        (Unit::Hits, probes) => format!(", at {} probes", probes.len()),
        (Unit::Samples, clocks) => {
            format!(", by {} at {} Hz", clocks.join(" and "), info.frequency)
        }
        (Unit::CpuTime, _) => format!(", at differing rates, for {time} of CPU time"),
        (Unit::WaitTime, _) => format!(", of {time} spent waiting"),
        (Unit::WallTime, _) => {
            let waits = profile
                .stacks_of(Side::Main)
                .filter(|it| profile.is_wait(it));
            let waiting: u64 = waits.map(|it| profile.weight(it)).sum();
            let running = profile.unit.describe(total.nanoseconds - waiting);
            format!(
                ", of {running} running and {} waiting",
                profile.unit.describe(waiting)
            )
        }
    };
    let samples = text::count(total.samples, "sample");
    format!("{samples} in {:.1} s{how}", info.duration as f64 / 1e9)
}

/// Whether the stack's *self* frame has a name. `None` if a gap hides that frame.
fn is_named(profile: &Profile, stack: &Stack) -> Option<bool> {
    if profile.goes_by_user_frame(stack) && profile.innermost_user_frame(stack).is_none() {
        if !profile.user_frames(stack).is_empty() {
            return None;
        }
        // A kernel thread can hit a probe, but only user threads' waits are recorded.
        if profile.is_wait(stack) {
            return Some(false);
        }
    }
    match profile.self_frame(stack) {
        Some(frame) => Some(profile.locations[frame].missing.is_none()),
        None => profile.frames_of(stack).is_empty().then_some(false),
    }
}

/// Such as "0.5% raw frames, 99.0% of samples named".
fn quality(profile: &Profile) -> String {
    let (mut named, mut nameable, mut raw_frames, mut user_frames) = (0, 0, 0.0, 0.0);
    for stack in profile.stacks_of(Side::Main) {
        if let Some(is_named) = is_named(profile, stack) {
            nameable += profile.weight(stack);
            named += if is_named { profile.weight(stack) } else { 0 };
        }
        let (frames, samples) = (profile.user_frames(stack), stack.amount.samples as f64);
        raw_frames += samples
            * frames
                .iter()
                .filter(|&&it| profile.frames[it].is_raw)
                .count() as f64;
        user_frames += samples * frames.iter().filter(|&&it| !profile.is_gap(it)).count() as f64;
    }
    let (raw, named) = (
        100.0 * raw_frames / user_frames.max(1.0),
        percent(named, nameable),
    );
    let basis = if profile.unit.is_time() {
        " (by time)"
    } else {
        ""
    };
    format!("{raw:.1}% raw frames, {named:.1}% of samples named{basis}")
}

fn unnamed_objects(profile: &Profile) -> Vec<UnnamedObject<'_>> {
    let (mut unnamed, mut counted) = (vec![None; profile.objects.len()], Vec::new());
    for stack in &profile.stacks {
        counted.clear();
        for &frame in profile.frames_of(stack) {
            let Some(cause) = profile.locations[frame].missing else {
                continue;
            };
            let index = profile.frames[frame].object;
            let (samples, worst) = unnamed[index].get_or_insert((0, cause));
            *worst = cause.max(*worst);
            if !counted.contains(&index) {
                counted.push(index);
                *samples += stack.amount.samples;
            }
        }
    }
    let mut objects = Vec::new();
    for (object, found) in profile.objects.iter().zip(unnamed) {
        objects.extend(found.map(|(samples, cause)| UnnamedObject {
            object,
            samples,
            cause,
        }));
    }
    objects.sort_by_key(|it| Reverse(it.samples));
    objects
}

impl UnnamedObject<'_> {
    fn explanation(&self) -> &'static str {
        use MissingCause::*;
        match (self.object.kind, self.cause) {
            (ObjectKind::Anonymous, _) => {
                "generated code that no /tmp/perf-PID.map names, or no known mapping"
            }
            (ObjectKind::Kernel, _) => "not in /proc/kallsyms when it was recorded",
            _ if self.object.id.is_none() => "its ID could not be read",
            (ObjectKind::HashedFile, NoFile) => "no build ID, and no file with this SHA-1",
            (_, NoFile) => "no file has this ID",
            (_, OnlyDebugFile) => "found its debug file, but need the binary too",
            (_, NoSymbol) => "it has symbols, but none at these addresses",
            (_, Stripped) => "stripped; need its debug file",
            (_, OtherFile) => "only another program has this ID",
            (_, Disputed) => "different files have this ID, and which one ran cannot be told",
            (_, Unverified) => {
                "the recording cannot confirm the store's file with this ID, which may be another program"
            }
        }
    }

    fn print(&self, unit: Unit) {
        let Object { id, path, .. } = self.object;
        let id = id.as_ref().map_or("-".to_owned(), ToString::to_string);
        let (path, samples) = (text::printable(path), unit.count(self.samples));
        say!("  {id}  {path} (in {samples}; {})", self.explanation());
    }
}

/// The lines under the headline that are not warnings.
fn print_remarks(profile: &Profile) {
    let (info, unit) = (&profile.info, profile.unit);
    if unit == Unit::Hits && info.sources.len() > 1 {
        let mut hits = BTreeMap::from_iter(info.sources.iter().map(|&it| (it, 0)));
        for stack in profile.stacks_of(Side::Main) {
            *hits.entry(profile.owner(stack).source).or_default() += stack.amount.samples;
        }
        for (probe, hits) in hits {
            say!("{hits:9}  {}", profile.strings[probe]);
        }
    }
    if info.filtered_out > 0 {
        let samples = text::count(info.filtered_out, "sample");
        say!("the filters left out {samples}");
    }
    if profile.has_base {
        let weight = unit.describe(profile.total_weights().base);
        say!("the base has {weight}");
    }
    if profile.stacks.is_empty() && unit == Unit::Samples {
        say!("nothing ran on a CPU; to see where a program waits, record with --off-cpu");
    }
}

fn first_warnings(warnings: &Interner<String>) -> Vec<String> {
    let mut first: Vec<_> = warnings.iter().take(MAX_WARNINGS).cloned().collect();
    if let more @ 1.. = warnings.len() - first.len() {
        first.push(format!("and {more} more of that kind"));
    }
    first
}

impl<'a> Summary<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (info, wholeness) = (&profile.info, Wholeness::new(profile));
        let (totals, lost, quality) = (totals(profile), info.lost_samples, quality(profile));
        let figures = match profile.unit {
            Unit::Threads => totals,
            _ => format!("{totals}; {lost} lost, {quality}"),
        };
        let warnings = [
            first_warnings(&info.warnings),
            wholeness.warnings(profile),
            first_warnings(&info.problems),
        ];
        Self {
            profile,
            headline: figures + &wholeness.headline(),
            warnings: warnings.concat(),
            unnamed: unnamed_objects(profile),
        }
    }

    /// The warnings in brief, for a flame graph.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.warnings.clone();
        if !self.unnamed.is_empty() {
            let names = self.unnamed.iter().map(|it| {
                let samples = text::count(it.samples, "sample");
                format!("{} (in {samples})", short_name(it.object))
            });
            notes.push(format!(
                "symbols are missing for {}",
                text::first_few(names, 4)
            ));
        }
        notes
    }

    pub fn print(&self, name: &str) {
        say!("{name}: {}", self.headline);
        print_remarks(self.profile);
        self.warnings.iter().for_each(|it| say!("warning: {it}"));
        if !self.unnamed.is_empty() {
            say!("symbols are missing for these; give --symbols DIR, or set DEBUGINFOD_URLS:");
            self.unnamed
                .iter()
                .for_each(|it| it.print(self.profile.unit));
        }
        let has_unnamed_jit = self.unnamed.iter().any(|it| it.object.path == b"[jit]");
        if has_unnamed_jit && self.profile.objects.iter().any(is_jvm) {
            say!(
                "to name Java code, run `jcmd PID Compiler.perfmap` just before the recording ends"
            );
        }
    }
}
