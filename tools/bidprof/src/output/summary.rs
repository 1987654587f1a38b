// SPDX-License-Identifier: GPL-2.0

//! What the reader must know to trust a report. It goes to standard error, and into a flame graph.

use std::cmp::Reverse;

use bidprof_format::{Object, ObjectKind};

use super::wholeness::{Wholeness, user_frames};
use crate::profile::interner::Interner;
use crate::profile::{Profile, Side, Stack, Unit, short_name};
use crate::symbolize::MissingCause;
use crate::text::{self, percent, say};

/// Of each kind. A thousand recordings may each have some.
const MAX_WARNINGS: usize = 12;

/// An object with frames that have no name.
struct UnnamedObject {
    samples: u64,
    name: String,
    line: String,
}

pub struct Summary {
    pub headline: String,
    /// Lines under the headline that are no warnings.
    remarks: Vec<String>,
    warnings: Vec<String>,
    unnamed: Vec<UnnamedObject>,
    lacks_java_names: bool,
}

#[derive(Default)]
struct NameCounts {
    /// Weights: of the stacks that are named, and of those that could be.
    named: u64,
    nameable: u64,
    user_frames: f64,
    raw_frames: f64,
    /// By object, the samples with an unnamed frame in it, and the gravest cause.
    unnamed_by_object: Vec<(u64, Option<MissingCause>)>,
}

/// `None` if a gap stands where the frame that decides would be.
fn is_named(profile: &Profile, stack: &Stack) -> Option<bool> {
    let goes_by_user_frame = matches!(profile.unit, Unit::Hits | Unit::WaitTime);
    if goes_by_user_frame && profile.innermost_user_frame(stack).is_none() {
        if !user_frames(profile, stack).is_empty() {
            return None;
        }
        // A kernel thread can hit a probe, but only user threads' waits are recorded.
        if profile.unit == Unit::WaitTime {
            return Some(false);
        }
    }
    match profile.self_frame(stack) {
        Some(frame) => Some(profile.locations[frame as usize].missing.is_none()),
        None => profile.frames_of(stack).is_empty().then_some(false),
    }
}

impl NameCounts {
    fn new(profile: &Profile) -> Self {
        let mut tally = Self {
            unnamed_by_object: vec![(0, None); profile.objects.len()],
            ..Self::default()
        };
        let mut counted = Vec::new();
        for stack in &profile.stacks {
            let samples = stack.amount.samples;
            counted.clear();
            for &frame in profile.frames_of(stack) {
                if let missing @ Some(_) = profile.locations[frame as usize].missing {
                    let object = profile.frames[frame].object as usize;
                    let (sum, cause) = &mut tally.unnamed_by_object[object];
                    *cause = missing.max(*cause);
                    if !counted.contains(&object) {
                        counted.push(object);
                        *sum += samples;
                    }
                }
            }
            if profile.owner(stack).side == Side::Main {
                if let Some(is_named) = is_named(profile, stack) {
                    tally.nameable += profile.weight(stack);
                    tally.named += if is_named { profile.weight(stack) } else { 0 };
                }
                let frames = user_frames(profile, stack);
                let raw = frames.iter().filter(|&&it| profile.frames[it].raw).count();
                tally.user_frames += samples as f64
                    * frames.iter().filter(|&&it| !profile.is_gap(it)).count() as f64;
                tally.raw_frames += samples as f64 * raw as f64;
            }
        }
        tally
    }
}

fn cause(object: &Object, missing: MissingCause) -> &'static str {
    match (object.kind, missing) {
        (ObjectKind::Anonymous, _) => {
            "generated code that no /tmp/perf-PID.map names, or no known mapping"
        }
        (ObjectKind::Kernel, _) => "not in /proc/kallsyms when it was recorded",
        _ if object.id.is_none() => "its ID could not be read",
        (ObjectKind::HashedFile, MissingCause::NoFile) => {
            "no build ID, and no file with this SHA-1"
        }
        (_, MissingCause::NoFile) => "no file has this ID",
        (_, MissingCause::OnlyDebugFile) => "found its debug file, but need the binary too",
        (_, MissingCause::NoSymbol) => "it has symbols, but none at these addresses",
        (_, MissingCause::Stripped) => "stripped; need its debug file",
        (_, MissingCause::OtherFile) => "only another program has this ID",
        (_, MissingCause::Disputed) => {
            "different files have this ID, and which one ran cannot be told"
        }
        (_, MissingCause::Unverified) => {
            "the recording cannot confirm the store's file with this ID, which may be another program"
        }
    }
}

fn remarks(profile: &Profile) -> Vec<String> {
    let (about, mut remarks) = (&profile.about, Vec::new());
    if profile.unit == Unit::Hits && about.sources.len() > 1 {
        let mut hits = vec![0; profile.strings.len()];
        for stack in profile.stacks_of(Side::Main) {
            hits[profile.owner(stack).source as usize] += stack.amount.samples;
        }
        let line = |&probe: &u32| format!("{:9}  {}", hits[probe as usize], profile.strings[probe]);
        remarks.extend(about.sources.iter().map(line));
    }
    if about.left_out > 0 {
        remarks.push(format!(
            "the filters left out {}",
            text::count(about.left_out, "sample")
        ));
    }
    if profile.has_base {
        remarks.push(format!(
            "the base has {}",
            profile.unit.describe(profile.total_weight(Side::Base))
        ));
    }
    if profile.stacks.is_empty() && profile.unit == Unit::Samples {
        remarks.push(
            "nothing ran on a CPU; to see where a program waits, record with --off-cpu".into(),
        );
    }
    remarks
}

fn at_most(warnings: &Interner<String>) -> impl Iterator<Item = String> {
    let more = warnings
        .len()
        .checked_sub(MAX_WARNINGS)
        .filter(|&more| more > 0);
    warnings
        .iter()
        .take(MAX_WARNINGS)
        .cloned()
        .chain(more.map(|it| format!("and {it} more of that kind")))
}

impl Summary {
    pub fn new(profile: &Profile) -> Self {
        let (tally, wholeness, about) = (
            NameCounts::new(profile),
            Wholeness::new(profile),
            &profile.about,
        );
        let headline = format!(
            "{}; {} lost, {:.1}% raw frames, {:.1}% of samples named{}{}",
            profile.totals(),
            about.lost_samples,
            100.0 * tally.raw_frames / tally.user_frames.max(1.0),
            percent(tally.named, tally.nameable),
            if profile.unit.is_time() {
                " (by time)"
            } else {
                ""
            },
            wholeness
                .headline()
                .map_or(String::new(), |it| format!(", {it}")),
        );
        let unnamed_object =
            |(&(samples, missing), object): (&(u64, Option<MissingCause>), &Object)| {
                let line = format!(
                    "{}  {} (in {}; {})",
                    object
                        .id
                        .as_ref()
                        .map_or("-".to_owned(), ToString::to_string),
                    text::printable(&object.path),
                    text::count(samples, "sample"),
                    cause(object, missing?),
                );
                Some(UnnamedObject {
                    samples,
                    name: short_name(object),
                    line,
                })
            };
        let mut unnamed: Vec<_> = tally
            .unnamed_by_object
            .iter()
            .zip(&profile.objects)
            .filter_map(unnamed_object)
            .collect();
        unnamed.sort_by_key(|it| Reverse(it.samples));
        let warnings = at_most(&about.warnings).chain(wholeness.warnings(profile));
        let is_jvm = |it: &Object| text::file_name(&it.path).starts_with(b"libjvm.so");
        let mut objects = profile.objects.iter().zip(&tally.unnamed_by_object);
        let lacks_java_names = profile.objects.iter().any(is_jvm)
            && objects.any(|(it, (samples, _))| it.path == b"[jit]" && *samples > 0);
        Self {
            headline,
            lacks_java_names,
            remarks: remarks(profile),
            warnings: warnings.chain(at_most(&about.problems)).collect(),
            unnamed,
        }
    }

    /// The warnings in brief, for a page.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let named =
            |it: &UnnamedObject| format!("{} (in {})", it.name, text::count(it.samples, "sample"));
        let names: Vec<_> = self.unnamed.iter().take(4).map(named).collect();
        let more = if self.unnamed.len() > names.len() {
            " and more"
        } else {
            ""
        };
        let unnamed = format!("symbols are missing for {}{more}", names.join(", "));
        self.warnings
            .iter()
            .cloned()
            .chain((!names.is_empty()).then_some(unnamed))
    }

    pub fn print(&self, name: &str) {
        say!("{name}: {}", self.headline);
        self.remarks.iter().for_each(|it| say!("{it}"));
        self.warnings.iter().for_each(|it| say!("warning: {it}"));
        if !self.unnamed.is_empty() {
            say!("symbols are missing for these; give --symbols DIR, or set DEBUGINFOD_URLS:");
            self.unnamed.iter().for_each(|it| say!("  {}", it.line));
        }
        if self.lacks_java_names {
            say!(
                "to name Java code, run `jcmd PID Compiler.perfmap` just before the recording ends"
            );
        }
    }
}
