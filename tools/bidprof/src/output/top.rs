// SPDX-License-Identifier: GPL-2.0

//! A table of functions, the busiest first.

use std::cmp::Reverse;
use std::io::{self, Write};

use crate::profile::{Profile, short_name};
use crate::text::percent;

const WIDEST_BINARY: usize = 24;

#[derive(Clone, Copy, Default)]
struct Tally {
    own: u64,
    total: u64,
    /// The last stack counted, from 1, so that recursion counts once.
    counted_in: usize,
}

pub fn write(profile: &Profile<'_>, out: &mut impl Write) -> io::Result<()> {
    let recording = profile.recording;
    let mut tallies = vec![Tally::default(); profile.functions.len()];
    for (number, stack) in (1..).zip(recording.sampled_stacks()) {
        let lines = recording
            .frames_of(stack)
            .iter()
            .flat_map(|&it| profile.lines(it));
        for (depth, line) in lines.enumerate() {
            let tally = &mut tallies[line.function as usize];
            if depth == 0 {
                tally.own += stack.samples;
            }
            if std::mem::replace(&mut tally.counted_in, number) != number {
                tally.total += stack.samples;
            }
        }
    }

    let rows = tallies.iter().zip(&profile.functions);
    let mut rows: Vec<_> = rows.filter(|(tally, _)| tally.total > 0).collect();
    rows.sort_by_key(|&(tally, function)| (Reverse((tally.own, tally.total)), &function.name));
    let binaries: Vec<_> = recording.objects.iter().map(short_name).collect();
    let widths = rows
        .iter()
        .map(|(_, it)| binaries[it.object as usize].chars().count());
    let width = widths
        .max()
        .unwrap_or(0)
        .clamp("binary".len(), WIDEST_BINARY);

    writeln!(
        out,
        "   self    total    samples  {:width$}  function",
        "binary"
    )?;
    for (tally, function) in rows {
        writeln!(
            out,
            "{:6.2}%  {:6.2}%  {:9}  {:width$}  {}",
            percent(tally.own, recording.samples),
            percent(tally.total, recording.samples),
            tally.own,
            binaries[function.object as usize],
            function.name,
        )?;
    }
    Ok(())
}
