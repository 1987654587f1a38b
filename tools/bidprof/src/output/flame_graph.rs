// SPDX-License-Identifier: GPL-2.0

//! A flame graph in one SVG or HTML file. Names appear only as escaped text, never in script.
//!
//! The root is at the top, where a browser opens the page. Boxes that are too narrow to see are
//! only stored as data, and the script draws them when they are zoomed into.

use std::cmp::Reverse;
use std::io::{self, Write};

use bidprof_format::ObjectKind;
use foldhash::HashMap;

use super::paths::{NameIndex, PathName, Paths, Role};
use super::summary::Summary;
use crate::profile::interner::Interner;
use crate::profile::{Profile, Unit, Weights};
use crate::text::percent;

/// In pixels.
const ROW_HEIGHT: usize = 17;
const HEADER_HEIGHT: usize = 72;
const NOTE_HEIGHT: usize = 16;
/// A box is left out if its weight is less than the total divided by this.
const MIN_SHARE_DIVISOR: u64 = 20_000;
/// A box narrower than this is stored as data, and drawn only on zooming in.
const NARROWEST_BOX_PERCENT: f64 = 0.2;
/// A box narrower than this shows no name until it is zoomed into.
const NARROWEST_LABEL_PERCENT: f64 = 1.5;
/// Boxes are drawn, the widest first, until the file has this size.
const MAX_DRAWN_BYTES: usize = 600_000;
/// Further boxes are stored as data until the file has this size.
const MAX_BYTES: usize = 940_000;
/// In characters.
const LONGEST_NAME: usize = 400;
const NOTE_WIDTH: usize = 170;
const MAX_NOTE_ROWS: usize = 6;

const LEGEND: &str = "Orange is user code, blue is the kernel, grey has no symbol.";
const PYTHON_LEGEND: &str =
    "Green is Python, orange is native code, blue is the kernel, grey has no symbol.";
const WALL_LEGEND: &str =
    "Orange is user code, blue is the kernel. A violet box and all below it is waiting.";
const DIFF_LEGEND: &str = "Red has a larger share than in the base, blue a smaller one.";

#[derive(Default)]
struct FrameBox {
    name: NameIndex,
    depth: usize,
    /// The weight of all that lies to its left.
    start: u64,
    weights: Weights,
}

/// Escapes text for XML, and shortens it to `LONGEST_NAME`.
fn escape(text: &str) -> String {
    let mut kept: String = text.chars().take(LONGEST_NAME).collect();
    if kept.len() < text.len() {
        kept.push('…');
    }
    kept.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

struct GraphLayout {
    /// The widest first, and each after its caller.
    boxes: Vec<FrameBox>,
    /// The base's weight in paths that only the base has. Those paths get no box.
    base_only: u64,
}

/// Neighbouring paths that start with the same names share the boxes of those names.
fn lay_out(paths: &Paths<'_>, total: u64) -> io::Result<GraphLayout> {
    let (mut boxes, mut base_only) = (Vec::new(), 0);
    // The name and start of each box of the last path.
    let mut open: Vec<(NameIndex, Weights)> = Vec::new();
    let mut position = Weights::default();
    let mut advance = |path: &[NameIndex], weights: Weights| {
        let pairs = open.iter().zip(path);
        let shared = pairs.take_while(|((a, _), b)| a == *b).count();
        for (depth, (name, start)) in (shared + 1..).zip(open.drain(shared..)) {
            let weights = Weights {
                main: position.main - start.main,
                base: position.base - start.base,
            };
            if weights.main >= total.div_ceil(MIN_SHARE_DIVISOR).max(1) {
                boxes.push(FrameBox {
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
        base_only += if weights.main == 0 { weights.base } else { 0 };
        Ok(())
    };
    paths.for_each(&mut advance)?;
    advance(&[], Weights::default())?;
    boxes.sort_unstable_by_key(|it| (Reverse(it.weights.main), it.depth, it.start));
    Ok(GraphLayout { boxes, base_only })
}

/// A name has the same colour in every graph.
fn colour(name: &PathName) -> String {
    let bytes = name.text.bytes();
    let hash = bytes.fold(0u32, |hash, it| {
        hash.wrapping_mul(31).wrapping_add(it.into())
    });
    let (hue, saturation) = match name.role {
        Role::User => (12 + hash % 36, 90),
        Role::Interpreted => (85 + hash % 40, 60),
        Role::Kernel => (190 + hash % 30, 60),
        Role::Synthetic => (60, 15),
        Role::Unnamed => (30, 8),
        Role::Wait => (265, 85),
    };
    format!("hsl({hue},{saturation}%,{}%)", 66 + hash / 64 % 12)
}

struct Painter<'a> {
    profile: &'a Profile,
    totals: Weights,
    /// The change in share that gets the strongest colour.
    greatest_change: f64,
    /// Unnamed code is known by a build ID, which would fill its box. This has the binary's name.
    placeholder_titles: HashMap<&'a str, String>,
    /// A box shows only the start of a name, so a method's return type and package are left out.
    short_names: HashMap<&'a str, &'a str>,
}

/// Shortens a Java or .NET method, such as `long com.shop.Cart.total(int)`, to `Cart.total(int)`.
fn method_label(name: &str) -> Option<&str> {
    let (head, _) = name.split_once('(')?;
    let (return_type, method) = head.rsplit_once(' ')?;
    // V8's names, such as `JS:*total file.js:1`, have no return type.
    if return_type.contains(':') {
        return None;
    }
    // A lambda's class ends in a dot and an address.
    let (class, _) = method.split_once("$$").or(method.rsplit_once('.'))?;
    let package = class.rfind('.').map_or(0, |dot| dot + 1);
    Some(&name[return_type.len() + 1 + package..])
}

impl<'a> Painter<'a> {
    fn new(profile: &'a Profile, totals: Weights, boxes: &[FrameBox]) -> Self {
        let (mut placeholder_titles, mut short_names) = (HashMap::default(), HashMap::default());
        for (index, function) in profile.functions.indices().zip(profile.functions.iter()) {
            let name = &function.name[..];
            if function.is_placeholder {
                placeholder_titles.insert(name, profile.shown_name(index));
            } else if profile.objects[function.object].kind == ObjectKind::Anonymous {
                // It is JIT code.
                short_names.extend(method_label(name).map(|label| (name, label)));
            }
        }
        let changes = boxes.iter().map(|it| it.weights.change(totals).abs());
        Self {
            profile,
            totals,
            greatest_change: changes.fold(1.0, f64::max),
            placeholder_titles,
            short_names,
        }
    }

    fn fill(&self, name: &PathName, weights: Weights) -> String {
        if !self.profile.has_base {
            return colour(name);
        }
        let strength = weights.change(self.totals) / self.greatest_change;
        let hue = if strength > 0.0 { 4 } else { 215 };
        let saturation = if strength.abs() < 0.01 { 0 } else { 85 };
        let lightness = 91.0 - 28.0 * strength.abs().sqrt();
        format!("hsl({hue},{saturation}%,{lightness:.0}%)")
    }

    /// The start of a box's tooltip. A search looks in this.
    fn title(&self, name: &str) -> String {
        escape(
            self.placeholder_titles
                .get(name)
                .map_or(name, String::as_str),
        )
    }

    /// The text in a box, if it differs from the title.
    fn label(&self, name: &str) -> Option<String> {
        self.short_names.get(name).map(|it| escape(it))
    }

    /// The rest of the tooltip: the figures, and the full name if the title is not that.
    fn details(&self, name: &str, weights: Weights) -> String {
        let amount = self.profile.unit.describe(weights.main);
        let mut text = format!("({amount}, {:.2}%", percent(weights.main, self.totals.main));
        if self.profile.has_base {
            let before = percent(weights.base, self.totals.base);
            text += &format!("; base {before:.2}%, {:+.2}", weights.change(self.totals));
        }
        match self.placeholder_titles.get(name) {
            Some(shown) if shown != name => format!("{text}) {}", escape(name)),
            _ => text + ")",
        }
    }

    fn draw(&self, name: &PathName, frame: &FrameBox) -> String {
        let (start, weight) = (frame.start, frame.weights.main);
        let (x, y) = (percent(start, self.totals.main), frame.depth * ROW_HEIGHT);
        let width = match frame.depth {
            0 => 100.0,
            _ => percent(weight, self.totals.main),
        };
        let is_narrow = width < NARROWEST_LABEL_PERCENT;
        let (class, height) = (if is_narrow { " narrow" } else { "" }, ROW_HEIGHT - 1);
        let (title, fill) = (self.title(&name.text), self.fill(name, frame.weights));
        let details = self.details(&name.text, frame.weights);
        let (label, description) = match self.label(&name.text) {
            Some(label) => (label, format!("<desc>{title}</desc>")),
            None => (title.clone(), String::new()),
        };
        format!(
            r#"<svg class="frame{class}" x="{x:.3}%" y="{y}" width="{width:.3}%" height="{height}" data-start="{start}" data-samples="{weight}"><title>{title} {details}</title>{description}<rect width="100%" height="100%" fill="{fill}"/><text x="3" y="12">{label}</text></svg>"#
        ) + "\n"
    }
}

/// Wraps the notes into rows, at spaces.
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
        rows.push("⚠ more warnings: see the output of bidprof report".to_owned());
    }
    rows
}

pub fn write_svg(profile: &Profile, summary: &Summary<'_>, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    write_graph(profile, summary, out)
}

pub fn write_html(
    profile: &Profile,
    summary: &Summary<'_>,
    out: &mut impl Write,
) -> io::Result<()> {
    writeln!(
        out,
        r#"<!DOCTYPE html><html><head><meta charset="utf-8"><title>{}</title></head><body style="margin: 0">"#,
        escape(&profile.info.subject)
    )?;
    write_graph(profile, summary, out)?;
    writeln!(out, "</body></html>")
}

fn write_graph(profile: &Profile, summary: &Summary<'_>, out: &mut impl Write) -> io::Result<()> {
    let totals = profile.total_weights();
    let paths = Paths::new(profile, str::to_owned);
    let GraphLayout { boxes, base_only } = lay_out(&paths, totals.main)?;
    let painter = Painter::new(profile, totals, &boxes);

    let root = FrameBox {
        weights: totals,
        ..FrameBox::default()
    };
    let mut drawn = painter.draw(&PathName::synthetic("all".to_owned()), &root);
    // The script reads one line for each deferred box, and one for each of their distinct names.
    let (mut deferred, mut names) = (String::new(), String::new());
    let (mut numbers, mut deepest) = (Interner::<_>::default(), 0);
    for frame in &boxes {
        if drawn.len() + deferred.len() + names.len() > MAX_BYTES {
            break;
        }
        let (name, weights) = (&paths.names[frame.name], frame.weights);
        deepest = deepest.max(frame.depth);
        let is_visible = percent(weights.main, totals.main) >= NARROWEST_BOX_PERCENT;
        if is_visible && drawn.len() < MAX_DRAWN_BYTES {
            drawn += &painter.draw(name, frame);
            continue;
        }
        if !numbers.contains(&frame.name) {
            let label = painter.label(&name.text).unwrap_or_default();
            names += &format!("{}\t{label}\n", painter.title(&name.text));
        }
        let (number, y) = (numbers.add(frame.name), frame.depth * ROW_HEIGHT);
        let (start, weight, fill) = (frame.start, weights.main, painter.fill(name, weights));
        let details = painter.details(&name.text, weights);
        deferred += &format!("{number}|{y}|{start}|{weight}|{fill}|{details}\n");
    }

    let (mut notes, base_only) = (summary.notes(), percent(base_only, totals.base));
    if base_only >= 1.0 {
        let note = "of the base is in stacks that no longer occur; the text table of --diff lists their functions";
        notes.insert(0, format!("{base_only:.0}% {note}"));
    }
    let rows = note_rows(&notes);
    let top = HEADER_HEIGHT + rows.len() * NOTE_HEIGHT;
    let row = |(index, row): (usize, &String)| {
        let (y, text) = (HEADER_HEIGHT + index * NOTE_HEIGHT + 8, escape(row));
        format!("<text class=\"note\" x=\"1%\" y=\"{y}\">{text}</text>\n")
    };
    write!(
        out,
        include_str!("flame_graph.svg"),
        height = top + (deepest + 2) * ROW_HEIGHT,
        subject = escape(&profile.info.subject),
        totals = escape(&summary.headline),
        legend = if profile.has_base {
            DIFF_LEGEND
        } else if profile.unit == Unit::WallTime {
            WALL_LEGEND
        } else if profile.objects.iter().any(|it| it.kind.is_interpreted()) {
            PYTHON_LEGEND
        } else {
            LEGEND
        },
        notes = rows.iter().enumerate().map(row).collect::<String>(),
        top = top,
        drawn = drawn,
        names = names,
        deferred = deferred,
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
