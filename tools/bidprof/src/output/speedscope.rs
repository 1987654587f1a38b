// SPDX-License-Identifier: GPL-2.0

//! A timeline for each thread, in the JSON that speedscope opens.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde::Serialize;

use crate::profile::{Owner, Profile, Stack, TimelineSample, Unit};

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
    stack: Option<u32>,
    length: u64,
}

/// speedscope lays samples end to end, so the time between them is filled in. Samples come a little
/// early or late, and a gap that is shorter than a period is only that. A probe's hits have no
/// length, and keep only their order.
fn intervals(profile: &Profile, events: &[&TimelineSample], start: u64) -> Vec<Interval> {
    let (mut intervals, mut position) = (Vec::<Interval>::new(), start);
    for event in events {
        let gap = event.time.saturating_sub(position);
        let (slack, length) = match profile.unit {
            Unit::Hits => (u64::MAX, 1),
            Unit::WaitTime => (1, event.nanoseconds),
            Unit::Samples | Unit::CpuTime => (event.nanoseconds, event.nanoseconds),
        };
        if gap >= slack {
            intervals.push(Interval {
                stack: None,
                length: gap,
            });
            position = event.time;
        }
        match intervals.last_mut() {
            Some(last) if last.stack == Some(event.stack) => last.length += length,
            _ => intervals.push(Interval {
                stack: Some(event.stack),
                length,
            }),
        }
        position = position.saturating_add(length);
    }
    intervals
}

fn thread_name(profile: &Profile, owner: &Owner) -> String {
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

/// `functions` has those of each stack.
fn timeline<'a>(
    profile: &Profile,
    events: &[&TimelineSample],
    functions: &'a [Vec<u32>],
) -> SampledProfile<'a> {
    // A thread that calls exec is known by its last name.
    let owner = profile.owner(&profile.stacks[events[events.len() - 1].stack as usize]);
    let intervals = intervals(profile, events, profile.about.span.start);
    let weights: Vec<_> = intervals.iter().map(|it| it.length).collect();
    let sample = |it: &Interval| it.stack.map_or(&[][..], |stack| &functions[stack as usize]);
    SampledProfile {
        name: thread_name(profile, owner),
        unit: if profile.unit == Unit::Hits {
            "none"
        } else {
            "nanoseconds"
        },
        start_value: 0,
        end_value: weights.iter().copied().fold(0, u64::saturating_add),
        weights,
        samples: intervals.iter().map(sample).collect(),
    }
}

pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let thread = |event: &TimelineSample| {
        let owner = profile.owner(&profile.stacks[event.stack as usize]);
        (owner.origin, owner.pid, owner.tid)
    };
    let mut events: Vec<_> = profile.events.iter().collect();
    events.sort_by_key(|it| (thread(it), it.time));
    // speedscope opens on the first, so that is the busiest.
    let mut threads: Vec<_> = events.chunk_by(|a, b| thread(a) == thread(b)).collect();
    threads.sort_by_cached_key(|it| {
        Reverse((
            it.iter().map(|it| u128::from(it.nanoseconds)).sum::<u128>(),
            it.len(),
        ))
    });

    let functions_of = |stack: &Stack| {
        profile
            .lines_of(stack)
            .rev()
            .map(|it| it.function)
            .collect()
    };
    let functions: Vec<_> = profile.stacks.iter().map(functions_of).collect();
    let frame = |function| SpeedscopeFrame {
        name: &profile.functions[function].name,
        file: profile.binary_of(function),
    };
    let file = SpeedscopeFile {
        schema: "https://www.speedscope.app/file-format-schema.json",
        exporter: concat!("bidprof@", env!("CARGO_PKG_VERSION")),
        name: &profile.about.subject,
        active_profile_index: 0,
        shared: SharedFrames {
            frames: (0..profile.functions.len() as u32).map(frame).collect(),
        },
        profiles: threads
            .iter()
            .map(|it| timeline(profile, it, &functions))
            .collect(),
    };
    serde_json::to_writer(&mut *out, &file)?;
    writeln!(out)
}
