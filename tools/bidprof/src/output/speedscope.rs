// SPDX-License-Identifier: GPL-2.0

//! A timeline for each thread, in the JSON that speedscope opens.

use std::cmp::Reverse;
use std::fmt::Display;
use std::io::{self, Write};

use crate::profile::{Profile, TimelineSample, Unit};
use crate::text::quoted;

fn list(out: &mut impl Write, items: impl IntoIterator<Item = impl Display>) -> io::Result<()> {
    out.write_all(b"[")?;
    for (index, item) in items.into_iter().enumerate() {
        write!(out, "{}{item}", if index == 0 { "" } else { "," })?;
    }
    out.write_all(b"]")
}

/// A stretch of a timeline. With no stack, the thread was not sampled.
struct Stretch {
    stack: Option<u32>,
    length: u64,
}

/// speedscope lays samples end to end, so the time between them is filled in. Samples come a little
/// early or late, and a gap that is shorter than a period is only that. A probe's hits have no
/// length, and keep only their order.
fn stretches(profile: &Profile, events: &[&TimelineSample], start: u64) -> Vec<Stretch> {
    let (mut stretches, mut position) = (Vec::<Stretch>::new(), start);
    for event in events {
        let gap = event.time.saturating_sub(position);
        let (slack, length) = match profile.unit {
            Unit::Hits => (u64::MAX, 1),
            Unit::WaitTime => (1, event.nanoseconds),
            Unit::Samples | Unit::CpuTime => (event.nanoseconds, event.nanoseconds),
        };
        if gap >= slack {
            stretches.push(Stretch {
                stack: None,
                length: gap,
            });
            position = event.time;
        }
        match stretches.last_mut() {
            Some(last) if last.stack == Some(event.stack) => last.length += length,
            _ => stretches.push(Stretch {
                stack: Some(event.stack),
                length,
            }),
        }
        position = position.saturating_add(length);
    }
    stretches
}

fn write_thread(
    profile: &Profile,
    events: &[&TimelineSample],
    start: u64,
    out: &mut impl Write,
) -> io::Result<()> {
    // A thread that calls exec is known by its last name.
    let owner = profile.owner(&profile.stacks[events[events.len() - 1].stack as usize]);
    let host = match &profile.origins[owner.origin].host {
        host if profile
            .origins
            .iter()
            .any(|it| !it.host.is_empty() && it.host != *host) =>
        {
            format!(" on {host}")
        }
        _ => String::new(),
    };
    let name = format!(
        "{} (pid {}, tid {}){host}",
        profile.strings[owner.thread], owner.pid, owner.tid
    );
    let stretches = stretches(profile, events, start);
    write!(
        out,
        r#"{{"type":"sampled","name":{},"unit":"{}","startValue":0,"endValue":{},"weights":"#,
        quoted(&name),
        if profile.unit == Unit::Hits {
            "none"
        } else {
            "nanoseconds"
        },
        stretches
            .iter()
            .map(|it| it.length)
            .fold(0, u64::saturating_add),
    )?;
    list(out, stretches.iter().map(|it| it.length))?;
    out.write_all(br#","samples":["#)?;
    for (index, stretch) in stretches.iter().enumerate() {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        let lines = stretch
            .stack
            .iter()
            .flat_map(|&it| profile.lines_of(&profile.stacks[it as usize]));
        list(out, lines.rev().map(|line| line.function))?;
    }
    out.write_all(b"]}")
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

    write!(
        out,
        r#"{{"$schema":"https://www.speedscope.app/file-format-schema.json","exporter":"bidprof@{}","name":{},"activeProfileIndex":0,"shared":{{"frames":"#,
        env!("CARGO_PKG_VERSION"),
        quoted(&profile.about.subject),
    )?;
    let frame = |function| {
        let (name, binary) = (
            &profile.functions[function].name,
            profile.binary_of(function),
        );
        format!(r#"{{"name":{},"file":{}}}"#, quoted(name), quoted(&binary))
    };
    list(out, (0..profile.functions.len() as u32).map(frame))?;
    out.write_all(br#"},"profiles":["#)?;
    for (index, events) in threads.into_iter().enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        write_thread(profile, events, profile.about.span.start, out)?;
    }
    out.write_all(b"]}\n")
}
