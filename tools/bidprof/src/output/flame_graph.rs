// SPDX-License-Identifier: GPL-2.0

//! A flame graph in one SVG or HTML file. Names appear only as escaped text, never in script.
//!
//! The root is at the top, where a browser opens the page. Boxes that are too narrow to see are
//! only listed, and the script draws them when they are zoomed into.

use std::cmp::Reverse;
use std::fmt::Write as _;
use std::io::{self, Write};

use bidprof_format::ObjectKind;
use foldhash::HashMap;

use super::paths::{Paths, Role, Weights};
use super::summary::Summary;
use crate::profile::interner::Interner;
use crate::profile::{Profile, Side};
use crate::text::percent;

const ROW: usize = 17;
const HEADER: usize = 72;
const NOTE_ROW: usize = 16;
/// A box with less than this part of the whole is left out.
const MIN_SHARE_DIVISOR: u64 = 20_000;
/// A narrower box is listed, not drawn.
const NARROWEST_BOX_PERCENT: f64 = 0.2;
/// A narrower box shows no name until it is zoomed into.
const NARROWEST_LABEL_PERCENT: f64 = 1.5;
/// The widest boxes are drawn up to the first size, and the next listed up to the second.
const MAX_DRAWN_BYTES: usize = 600_000;
const MAX_BYTES: usize = 940_000;
/// In characters.
const LONGEST_NAME: usize = 400;
const NOTE_WIDTH: usize = 170;
const MAX_NOTE_ROWS: usize = 6;

const LEGEND: &str = "Orange is user code, blue is the kernel, grey has no symbol.";
const DIFF_LEGEND: &str = "Red has a larger share than in the base, blue a smaller one.";

struct Block {
    name: u32,
    depth: usize,
    start: u64,
    weights: Weights,
}

fn escape(text: &str, longest: usize) -> String {
    let cut = text
        .char_indices()
        .nth(longest)
        .map_or(text.len(), |(at, _)| at);
    let kept = text[..cut]
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    if cut < text.len() { kept + "…" } else { kept }
}

struct GraphLayout {
    /// The widest first, and each after its caller.
    blocks: Vec<Block>,
    /// What the base has in paths that the profile lacks, and that so have no box of their own.
    gone: u64,
}

/// Merges the neighbouring paths' common starts into boxes.
fn lay_out(paths: &Paths<'_>, total: u64) -> io::Result<GraphLayout> {
    let (mut blocks, mut gone) = (Vec::new(), 0);
    // The name and start of each box of the last path.
    let mut open: Vec<(u32, Weights)> = Vec::new();
    let mut position = Weights::default();
    let mut advance = |path: &[u32], weights: Weights| {
        let pairs = open.iter().zip(path);
        let shared = pairs.take_while(|((a, _), b)| a == *b).count();
        for (depth, (name, start)) in (shared + 1..).zip(open.drain(shared..)) {
            let weights = Weights {
                main: position.main - start.main,
                base: position.base - start.base,
            };
            if weights.main >= total.div_ceil(MIN_SHARE_DIVISOR).max(1) {
                blocks.push(Block {
                    name,
                    depth,
                    start: start.main,
                    weights,
                });
            }
        }
        open.extend(path[shared..].iter().map(|&name| (name, position)));
        position.main += weights.main;
        position.base += weights.base;
        gone += if weights.main == 0 { weights.base } else { 0 };
        Ok(())
    };
    paths.for_each(&mut advance)?;
    advance(&[], Weights::default())?;
    blocks.sort_unstable_by_key(|it| (Reverse(it.weights.main), it.depth, it.start));
    Ok(GraphLayout { blocks, gone })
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

struct Painter<'a> {
    profile: &'a Profile,
    totals: Weights,
    /// The change in share that gets the strongest colour.
    greatest_change: f64,
    /// A build ID would fill its box, so code with no name shows its binary's name instead.
    shown_names: HashMap<&'a str, String>,
    /// What a box shows of a name whose start says little.
    labels: HashMap<&'a str, &'a str>,
}

/// `Cart.total(int)` of `long com.shop.Cart.total(int)`, as Java and .NET name methods.
fn method_label(name: &str) -> Option<&str> {
    let (head, _) = name.split_once('(')?;
    let (result, method) = head.rsplit_once(' ')?;
    if result.contains(':') {
        return None;
    }
    // A lambda's class ends in a dot and an address.
    let (class, _) = method.split_once("$$").or(method.rsplit_once('.'))?;
    let package = class.rfind('.').map_or(0, |dot| dot + 1);
    Some(&name[result.len() + 1 + package..])
}

impl<'a> Painter<'a> {
    fn new(profile: &'a Profile, totals: Weights) -> Self {
        let (mut shown_names, mut labels) = (HashMap::default(), HashMap::default());
        for (index, function) in (0..).zip(profile.functions.iter()) {
            let name = &function.name[..];
            if function.is_placeholder {
                shown_names.insert(name, profile.shown_name(index));
            } else if profile.objects[function.object as usize].kind == ObjectKind::Anonymous {
                labels.extend(method_label(name).map(|label| (name, label)));
            }
        }
        Self {
            profile,
            totals,
            greatest_change: 0.0,
            shown_names,
            labels,
        }
    }

    /// In percent of the whole.
    fn change(&self, weights: Weights) -> f64 {
        percent(weights.main, self.totals.main) - percent(weights.base, self.totals.base)
    }

    fn fill(&self, name: &str, role: Role, weights: Weights) -> String {
        if !self.profile.has_base {
            return colour(name, role);
        }
        let strength = self.change(weights) / self.greatest_change;
        let hue = if strength > 0.0 { 4 } else { 215 };
        let saturation = if strength.abs() < 0.01 { 0 } else { 85 };
        format!(
            "hsl({hue},{saturation}%,{:.0}%)",
            91.0 - 28.0 * strength.abs().sqrt()
        )
    }

    /// What a tooltip starts with, and a search looks in.
    fn title(&self, name: &str) -> String {
        escape(
            self.shown_names.get(name).map_or(name, String::as_str),
            LONGEST_NAME,
        )
    }

    /// What a box shows, if that is not its title.
    fn label(&self, name: &str) -> Option<String> {
        self.labels.get(name).map(|it| escape(it, LONGEST_NAME))
    }

    /// What a tooltip has after the title.
    fn details(&self, name: &str, weights: Weights) -> String {
        match self.shown_names.get(name).filter(|&short| short != name) {
            Some(_) => format!("{} {}", self.figures(weights), escape(name, LONGEST_NAME)),
            None => self.figures(weights),
        }
    }

    fn figures(&self, weights: Weights) -> String {
        let amount = self.profile.unit.describe(weights.main);
        let share = percent(weights.main, self.totals.main);
        if !self.profile.has_base {
            return format!("({amount}, {share:.2}%)");
        }
        let before = percent(weights.base, self.totals.base);
        format!(
            "({amount}, {share:.2}%; base {before:.2}%, {:+.2})",
            self.change(weights)
        )
    }

    fn draw(&self, name: &str, role: Role, block: &Block) -> String {
        let width = match block.depth {
            0 => 100.0,
            _ => percent(block.weights.main, self.totals.main),
        };
        let title = self.title(name);
        let (label, description) = match self.label(name) {
            Some(label) => (label, format!("<desc>{title}</desc>")),
            None => (title.clone(), String::new()),
        };
        format!(
            r#"<svg class="frame{}" x="{:.3}%" y="{}" width="{width:.3}%" height="{}" data-start="{}" data-samples="{}"><title>{title} {}</title>{description}<rect width="100%" height="100%" fill="{}"/><text x="3" y="12">{label}</text></svg>"#,
            if width < NARROWEST_LABEL_PERCENT {
                " narrow"
            } else {
                ""
            },
            percent(block.start, self.totals.main),
            block.depth * ROW,
            ROW - 1,
            block.start,
            block.weights.main,
            self.details(name, block.weights),
            self.fill(name, role, block.weights),
        ) + "\n"
    }
}

/// Breaks the notes at spaces.
fn note_rows(notes: &[String]) -> Vec<String> {
    let mut rows: Vec<String> = Vec::new();
    for note in notes {
        rows.push("⚠".to_owned());
        for word in note.split(' ') {
            match rows.last_mut() {
                Some(row) if row.len() + word.len() < NOTE_WIDTH => *row += &format!(" {word}"),
                _ => rows.push(format!("    {word}")),
            }
        }
    }
    if rows.len() > MAX_NOTE_ROWS {
        rows.truncate(MAX_NOTE_ROWS - 1);
        rows.push("⚠ and more, which bidprof report printed".to_owned());
    }
    rows
}

pub fn write_svg(profile: &Profile, summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    write_graph(profile, summary, out)
}

pub fn write_html(profile: &Profile, summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        r#"<!DOCTYPE html><html><head><meta charset="utf-8"><title>{}</title></head><body style="margin: 0">"#,
        escape(&profile.about.subject, LONGEST_NAME)
    )?;
    write_graph(profile, summary, out)?;
    writeln!(out, "</body></html>")
}

fn write_graph(profile: &Profile, summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    let totals = Weights {
        main: profile.total_weight(Side::Main),
        base: profile.total_weight(Side::Base),
    };
    let paths = Paths::new(profile, str::to_owned);
    let GraphLayout { blocks, gone } = lay_out(&paths, totals.main)?;
    let mut painter = Painter::new(profile, totals);
    let changes = blocks.iter().map(|it| painter.change(it.weights).abs());
    painter.greatest_change = changes.fold(1.0, f64::max);

    let root = Block {
        name: 0,
        depth: 0,
        start: 0,
        weights: totals,
    };
    let mut drawn = painter.draw("all", Role::Label, &root);
    let (mut listed, mut names, mut numbers) = (String::new(), String::new(), Interner::default());
    let mut deepest = 0;
    for block in &blocks {
        if drawn.len() + listed.len() + names.len() > MAX_BYTES {
            break;
        }
        let (name, role) = &paths.names[block.name as usize];
        deepest = deepest.max(block.depth);
        if percent(block.weights.main, totals.main) >= NARROWEST_BOX_PERCENT
            && drawn.len() < MAX_DRAWN_BYTES
        {
            drawn += &painter.draw(name, *role, block);
            continue;
        }
        let known = numbers.len();
        let number = numbers.add(block.name);
        if numbers.len() > known {
            let label = painter.label(name).unwrap_or_default();
            let _ = writeln!(names, "{}\t{label}", painter.title(name));
        }
        let Block {
            depth,
            start,
            weights,
            ..
        } = *block;
        let (fill, figures) = (
            painter.fill(name, *role, weights),
            painter.details(name, weights),
        );
        let _ = writeln!(
            listed,
            "{number}|{}|{start}|{}|{fill}|{figures}",
            depth * ROW,
            weights.main
        );
    }

    let gone = percent(gone, totals.base);
    let gone = (gone >= 1.0).then(|| format!("{gone:.0}% of the base is in stacks that no longer occur; the table of --diff has their functions"));
    let notes: Vec<_> = gone.into_iter().chain(summary.notes()).collect();
    let rows = note_rows(&notes);
    let top = HEADER + rows.len() * NOTE_ROW;
    let row = |(index, row): (usize, &String)| {
        let y = HEADER + index * NOTE_ROW + 8;
        format!(
            "<text class=\"note\" x=\"1%\" y=\"{y}\">{}</text>\n",
            escape(row, LONGEST_NAME)
        )
    };
    write!(
        out,
        include_str!("flame_graph.svg"),
        height = top + (deepest + 2) * ROW,
        subject = escape(&profile.about.subject, LONGEST_NAME),
        totals = escape(&summary.headline, LONGEST_NAME),
        legend = if profile.has_base {
            DIFF_LEGEND
        } else {
            LEGEND
        },
        notes = rows.iter().enumerate().map(row).collect::<String>(),
        top = top,
        drawn = drawn,
        names = names,
        listed = listed,
        script = include_str!("flame_graph.js"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_is_labelled_by_its_class() {
        for (name, label) in [
            (
                "long Shop.price(int, java.lang.String)",
                Some("Shop.price(int, java.lang.String)"),
            ),
            (
                "java.util.List a.b.Cart$Item.<init>()",
                Some("Cart$Item.<init>()"),
            ),
            (
                "void a.Cart$$Lambda.0x7f00.run()",
                Some("Cart$$Lambda.0x7f00.run()"),
            ),
            ("StubRoutines (1)", None),
            ("JS:*work /srv/app.v2(old)/main.js:1", None),
        ] {
            assert_eq!(method_label(name), label);
        }
    }
}
