// SPDX-License-Identifier: GPL-2.0

//! A timeline for each thread, in the JSON that speedscope opens.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde::Serialize;

use crate::profile::{Profile, SampleContext, Stack, StackIndex, TimelineSample, Unit};
use crate::text;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SpeedscopeFile<'a> {
    #[serde(rename = "$schema")]
    schema: &'a str,
    exporter: &'a str,
    name: &'a str,
    active_profile_index: u32,
    shared: SharedFrames<'a>,
    profiles: Vec<SampledProfile<'a>>,
}

#[derive(Serialize)]
struct SharedFrames<'a> {
    frames: Vec<SpeedscopeFrame<'a>>,
}

#[derive(Serialize)]
struct SpeedscopeFrame<'a> {
    name: &'a str,
    file: String,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "sampled", rename_all = "camelCase")]
struct SampledProfile<'a> {
    name: String,
    unit: &'a str,
    start_value: u64,
    end_value: u64,
    weights: Vec<u64>,
    /// Indices of frames, the outermost first.
    samples: Vec<&'a [u32]>,
}

/// A part of a timeline. With no stack, the thread was not sampled.
struct Interval {
    stack: Option<StackIndex>,
    length: u64,
}

/// speedscope lays samples end to end, so the time between them is filled with empty intervals.
fn intervals(profile: &Profile, samples: &[&TimelineSample]) -> Vec<Interval> {
    let (mut intervals, mut position) = (Vec::<Interval>::new(), profile.info.span.start);
    let mut push = |stack, length| match intervals.last_mut() {
        Some(last) if last.stack == stack => last.length += length,
        _ => intervals.push(Interval { stack, length }),
    };
    for sample in samples {
        let (shortest_pause, length) = match profile.unit {
            // These have no length, and keep only their order.
            Unit::Hits | Unit::Threads => (u64::MAX, 1),
            Unit::WaitTime => (1, sample.nanoseconds),
            // The running between two waits counts only at the thread's next sample.
            Unit::WallTime => (profile.info.period().max(1), sample.nanoseconds),
            // Samples come a little early or late, so less than one period is no pause.
            Unit::Samples | Unit::CpuTime => (sample.nanoseconds, sample.nanoseconds),
        };
        let pause = sample.time.saturating_sub(position);
        if pause >= shortest_pause {
            push(None, pause);
            position = sample.time;
        }
        push(Some(sample.stack), length);
        position = position.saturating_add(length);
    }
    intervals
}

fn thread_name(profile: &Profile, owner: &SampleContext) -> String {
    let (thread, host) = (
        &profile.strings[owner.thread],
        &profile.origins[owner.origin].host,
    );
    let name = format!("{thread} (pid {}, tid {})", owner.pid, owner.tid);
    let mut hosts = profile.origins.iter().map(|it| &it.host);
    if hosts.any(|other| !other.is_empty() && other != host) {
        return format!("{name} on {host}");
    }
    name
}

/// One thread's timeline. `functions` has the functions of each stack, the outermost first.
fn timeline<'a>(
    profile: &Profile,
    samples: &[&TimelineSample],
    functions: &'a [Vec<u32>],
) -> SampledProfile<'a> {
    // A thread that calls exec is known by its last name.
    let owner = profile.owner(&profile.stacks[samples[samples.len() - 1].stack]);
    let intervals = intervals(profile, samples);
    let weights: Vec<_> = intervals.iter().map(|it| it.length).collect();
    let frames = |it: &Interval| {
        it.stack
            .map_or(&[][..], |stack| &functions[stack.0 as usize])
    };
    SampledProfile {
        name: thread_name(profile, owner),
        unit: if matches!(profile.unit, Unit::Hits | Unit::Threads) {
            "none"
        } else {
            "nanoseconds"
        },
        start_value: 0,
        end_value: weights.iter().copied().fold(0, u64::saturating_add),
        weights,
        samples: intervals.iter().map(frames).collect(),
    }
}

pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let thread = |sample: &TimelineSample| {
        let owner = profile.owner(&profile.stacks[sample.stack]);
        (owner.origin, owner.pid, owner.tid)
    };
    let mut samples: Vec<_> = profile.timeline.iter().collect();
    samples.sort_by_key(|it| (thread(it), it.time));
    // speedscope opens the first timeline, so the busiest thread goes first.
    let mut threads: Vec<_> = samples.chunk_by(|a, b| thread(a) == thread(b)).collect();
    threads.sort_by_cached_key(|samples| {
        let time: u128 = samples.iter().map(|it| u128::from(it.nanoseconds)).sum();
        Reverse((time, samples.len()))
    });

    let functions_of = |stack: &Stack| {
        let lines = profile.lines_of(stack).rev();
        lines.map(|it| it.function.into()).collect()
    };
    let functions: Vec<_> = profile.stacks.iter().map(functions_of).collect();
    let frame = |function| SpeedscopeFrame {
        name: &profile.functions[function].name,
        file: match &profile.objects[profile.functions[function].object] {
            source if source.kind.is_interpreted() => text::printable(&source.path),
            _ => profile.binary_of(function),
        },
    };
    let timelines = threads.iter().map(|it| timeline(profile, it, &functions));
    let file = SpeedscopeFile {
        schema: "https://www.speedscope.app/file-format-schema.json",
        exporter: concat!("bidprof@", env!("CARGO_PKG_VERSION")),
        name: &profile.info.subject,
        active_profile_index: 0,
        shared: SharedFrames {
            frames: profile.functions.indices().map(frame).collect(),
        },
        profiles: timelines.collect(),
    };
    serde_json::to_writer(&mut *out, &file)?;
    writeln!(out)
}
