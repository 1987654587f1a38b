// SPDX-License-Identifier: GPL-2.0

//! A flame graph in one SVG file. Names appear only as escaped text, never in script.

use std::io::{self, Write};

use super::paths::{Paths, Role};
use crate::profile::Profile;
use crate::text;

const ROW: usize = 17;
const ABOVE: usize = 58;
const BELOW: usize = 28;
/// A box with less than this part of all samples is left out, which bounds the file's size.
const FINEST: u64 = 10_000;
/// A narrower box shows no name until it is zoomed into.
const NARROWEST_LABEL_PERCENT: f64 = 1.5;

struct Block {
    name: u32,
    depth: usize,
    start: u64,
    samples: u64,
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

/// Merges the neighbouring paths' common starts into boxes.
fn lay_out(paths: &Paths<'_>, total: u64) -> io::Result<Vec<Block>> {
    let mut blocks = Vec::new();
    // The name and start of each box of the last path.
    let mut open: Vec<(u32, u64)> = Vec::new();
    let mut position = 0;
    let mut advance = |path: &[u32], samples| {
        let pairs = open.iter().zip(path);
        let shared = pairs.take_while(|((a, _), b)| a == *b).count();
        for (depth, (name, start)) in (shared + 1..).zip(open.drain(shared..)) {
            let samples = position - start;
            if samples * FINEST >= total {
                blocks.push(Block {
                    name,
                    depth,
                    start,
                    samples,
                });
            }
        }
        open.extend(path[shared..].iter().map(|&name| (name, position)));
        position += samples;
        Ok(())
    };
    paths.for_each(&mut advance)?;
    advance(&[], 0)?;
    blocks.sort_unstable_by_key(|block| (block.start, block.depth));
    Ok(blocks)
}

/// The same for a name in every graph.
fn colour(name: &str, role: Role) -> String {
    let hash = name.bytes().fold(0u32, |hash, byte| {
        hash.wrapping_mul(31).wrapping_add(byte.into())
    });
    let (hue, saturation) = match role {
        Role::User => (12 + hash % 36, 90),
        Role::Kernel => (190 + hash % 30, 60),
        Role::Label => (110, 30),
        Role::Unnamed => (30, 8),
    };
    format!("hsl({hue},{saturation}%,{}%)", 66 + hash / 64 % 12)
}

pub fn write(profile: &Profile<'_>, out: &mut impl Write) -> io::Result<()> {
    let total = profile.recording.samples;
    let paths = Paths::new(profile, str::to_owned);
    let blocks = lay_out(&paths, total)?;
    let deepest = blocks.iter().map(|block| block.depth).max().unwrap_or(0);
    let height = ABOVE + (deepest + 1) * ROW + BELOW;
    let subject = escape(&text::printable(&profile.recording.info.subject));
    write!(
        out,
        include_str!("flame_graph.svg"),
        height = height,
        subject = subject,
        totals = escape(&profile.totals()),
        details_y = height - 9,
    )?;

    let mut draw = |name: &str, role, depth: usize, start, samples| {
        let width = if depth == 0 {
            100.0
        } else {
            text::percent(samples, total)
        };
        writeln!(
            out,
            r#"<svg class="frame{}" x="{:.4}%" y="{}" width="{width:.4}%" height="{}" data-start="{start}" data-samples="{samples}"><title>{name} ({}, {width:.2}%)</title><rect width="100%" height="100%" fill="{}"/><text x="3" y="12">{name}</text></svg>"#,
            if width < NARROWEST_LABEL_PERCENT {
                " narrow"
            } else {
                ""
            },
            text::percent(start, total),
            ABOVE + (deepest - depth) * ROW,
            ROW - 1,
            text::count(samples, "sample"),
            colour(name, role),
            name = escape(name),
        )
    };
    draw("all", Role::Label, 0, 0, total)?;
    for block in blocks {
        let (name, role) = &paths.names[block.name as usize];
        draw(name, *role, block.depth, block.start, block.samples)?;
    }
    let script = include_str!("flame_graph.js");
    writeln!(
        out,
        "</svg>\n<script><![CDATA[\n{script}]]></script>\n</svg>"
    )
}
