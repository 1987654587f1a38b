// SPDX-License-Identifier: GPL-2.0

//! What the reader must know to trust a report. It goes to standard error.

use std::cmp::Reverse;

use bidprof_format::{Ending, Object, ObjectKind, Stack};

use crate::profile::{Profile, short_name};
use crate::symbolize::Gap;
use crate::text::{self, percent, say};

/// The most user frames that the kernel gives.
const DEPTH_LIMIT: usize = 127;
/// Some stacks are always cut short: those caught in a prologue, for one.
const TOLERATED_PERCENT: f64 = 10.0;

/// Functions that programs and threads start in.
const ROOTS: [&str; 12] = [
    "main",
    "_start",
    "_dl_start",
    "_dl_start_user",
    "__libc_start_main",
    "__libc_start_call_main",
    "start_thread",
    "clone",
    "clone3",
    "runtime.goexit",
    "runtime.mstart",
    "runtime.mcall",
];

#[derive(Default)]
struct Tally {
    named: u64,
    user_samples: u64,
    user_frames: u64,
    raw_frames: u64,
    too_deep: u64,
    /// By object, the samples whose stack ends in it too soon.
    cut_short: Vec<u64>,
    /// By object, the samples with an unnamed frame in it, and the cause.
    gaps: Vec<(u64, Option<Gap>)>,
}

fn is_libc(object: &Object) -> bool {
    let name = text::file_name(&object.path);
    [&b"libc.so"[..], b"libc-", b"libpthread", b"ld-musl"]
        .iter()
        .any(|it| name.starts_with(it))
}

/// Whether the user frames, innermost first, reach the start of their thread.
fn is_whole(profile: &Profile<'_>, frames: &[u32], is_root: &[bool]) -> bool {
    let in_libc = |&frame: &u32| is_libc(profile.recording.object_of(frame));
    // Without symbols, a call out of libc is taken for the start.
    frames.iter().rev().any(|&frame| is_root[frame as usize])
        || frames.last().is_some_and(in_libc) && !frames.iter().all(in_libc)
}

impl Tally {
    fn new(profile: &Profile<'_>) -> Self {
        let recording = profile.recording;
        let mut tally = Self {
            cut_short: vec![0; recording.objects.len()],
            gaps: vec![(0, None); recording.objects.len()],
            ..Self::default()
        };
        let name = |function: u32| profile.functions[function as usize].name.as_str();
        let is_root: Vec<_> = (profile.locations.iter())
            .map(|it| {
                it.lines
                    .iter()
                    .any(|line| ROOTS.contains(&name(line.function)))
            })
            .collect();
        for stack in recording.sampled_stacks() {
            tally.add_names(profile, stack);
            tally.add_user_frames(profile, stack, &is_root);
        }
        tally
    }

    fn add_names(&mut self, profile: &Profile<'_>, stack: &Stack) {
        let mut counted = Vec::new();
        for (depth, &frame) in profile.recording.frames_of(stack).iter().enumerate() {
            let object = profile.recording.frames[frame as usize].object as usize;
            match profile.locations[frame as usize].gap {
                None if depth == 0 => self.named += stack.samples,
                Some(gap) if !counted.contains(&object) => {
                    counted.push(object);
                    self.gaps[object] = (self.gaps[object].0 + stack.samples, Some(gap));
                }
                _ => {}
            }
        }
    }

    fn add_user_frames(&mut self, profile: &Profile<'_>, stack: &Stack, is_root: &[bool]) {
        let recording = profile.recording;
        let frames = recording.frames_of(stack);
        let in_kernel = |&&frame: &&u32| recording.object_of(frame).kind == ObjectKind::Kernel;
        let frames = &frames[frames.iter().take_while(in_kernel).count()..];
        let Some(&outermost) = frames.last() else {
            return;
        };
        let raw = frames
            .iter()
            .filter(|&&it| recording.frames[it as usize].raw);
        self.user_samples += stack.samples;
        self.user_frames += stack.samples * frames.len() as u64;
        self.raw_frames += stack.samples * raw.count() as u64;
        if frames.len() >= DEPTH_LIMIT {
            self.too_deep += stack.samples;
        } else if !is_whole(profile, frames, is_root) {
            self.cut_short[recording.frames[outermost as usize].object as usize] += stack.samples;
        }
    }
}

pub fn print(file: &str, profile: &Profile<'_>) {
    let recording = profile.recording;
    let tally = Tally::new(profile);
    say!(
        "{file}: {}; {} lost, {:.1}% raw frames, {:.1}% of samples named",
        profile.totals(),
        recording.progress.lost_samples,
        percent(tally.raw_frames, tally.user_frames),
        percent(tally.named, recording.samples),
    );
    if recording.sources.len() > 1 {
        let mut hits = vec![0; recording.sources.len()];
        for stack in &recording.stacks {
            hits[stack.source as usize] += stack.samples;
        }
        for (source, hits) in recording.sources.iter().zip(hits) {
            say!("{hits:9}  {}", text::printable(&source.name));
        }
    }
    match recording.ending {
        Ending::Complete => {}
        Ending::CutOff => say!("warning: the recording is cut off; this is what it holds"),
        Ending::Damaged(byte) => {
            say!("warning: the recording is damaged at byte {byte}; this is what comes before");
        }
    }
    if recording.progress.lost_events > 0 {
        say!("warning: records of mappings were lost; some frames may lack names");
    }
    print_short_stacks(profile, &tally);
    print_gaps(profile, &tally);
}

fn print_short_stacks(profile: &Profile<'_>, tally: &Tally) {
    if tally.too_deep > 0 {
        say!(
            "warning: {} reached the limit of {DEPTH_LIMIT} user frames; outer callers are missing",
            text::count(tally.too_deep, "sample")
        );
    }
    let share = percent(tally.cut_short.iter().sum(), tally.user_samples);
    if share > TOLERATED_PERCENT {
        let ends = tally.cut_short.iter().zip(&profile.recording.objects);
        let mut ends: Vec<_> = ends.filter(|&(&samples, _)| samples > 0).collect();
        ends.sort_by_key(|&(samples, _)| Reverse(samples));
        let names: Vec<_> = ends.iter().take(3).map(|(_, it)| short_name(it)).collect();
        say!(
            "warning: {share:.0}% of user stacks look cut short by missing frame pointers, most in \
             {}; build with -fno-omit-frame-pointer (Rust: -C force-frame-pointers=yes)",
            names.join(", ")
        );
    }
}

fn print_gaps(profile: &Profile<'_>, tally: &Tally) {
    let objects = tally.gaps.iter().zip(&profile.recording.objects);
    let mut gaps: Vec<_> = objects
        .filter_map(|(&(samples, gap), object)| Some((samples, gap?, object)))
        .collect();
    if gaps.is_empty() {
        return;
    }
    gaps.sort_by_key(|&(samples, ..)| Reverse(samples));
    say!("symbols are missing for these; give --symbols DIR, or set DEBUGINFOD_URLS:");
    for (samples, gap, object) in gaps {
        let cause = match (object.kind, gap) {
            (ObjectKind::Anonymous, _) => "generated code, or no known mapping",
            (ObjectKind::Kernel, _) => "not in /proc/kallsyms when it was recorded",
            _ if object.id.is_none() => "its ID could not be read",
            (ObjectKind::HashedFile, Gap::NoFile) => "no build ID, and no file with this SHA-1",
            (_, Gap::NoFile) => "no file has this ID",
            (_, Gap::OnlyDebugFile) => "found its debug file, but need the binary too",
            (_, Gap::NoSymbol) => "stripped; need its debug file",
        };
        say!(
            "  {}  {} (in {}; {cause})",
            object
                .id
                .as_ref()
                .map_or("-".to_owned(), ToString::to_string),
            text::printable(&object.path),
            text::count(samples, "sample"),
        );
    }
}
