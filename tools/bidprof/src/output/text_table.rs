// SPDX-License-Identifier: GPL-2.0

//! Aligns a table's columns, and formats its figures.

use std::io::{self, Write};

use crate::profile::Unit;

/// A column of text is no wider than this. A longer cell pushes the rest of its row to the right.
const WIDEST_TEXT: usize = 24;

/// Columns of figures, aligned to the right, and then columns of text.
#[derive(Default)]
pub struct TextTable {
    figure_columns: usize,
    /// The first row has the headings.
    rows: Vec<Vec<String>>,
}

impl TextTable {
    pub fn new(figures: &[&str], texts: &[&str]) -> Self {
        let headings = figures.iter().chain(texts).map(|&it| it.to_owned());
        Self {
            figure_columns: figures.len(),
            rows: vec![headings.collect()],
        }
    }

    pub fn push(&mut self, figures: &[String], texts: &[String]) {
        self.rows.push([figures, texts].concat());
    }

    /// Keeps the headings and `limit` rows. Returns how many rows were dropped.
    pub fn truncate(&mut self, limit: usize) -> usize {
        let before = self.rows.len();
        self.rows.truncate(limit.saturating_add(1));
        before - self.rows.len()
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let width = |column: usize| self.rows.iter().map(|it| it[column].chars().count()).max();
        let widths: Vec<_> = (0..self.rows[0].len()).filter_map(width).collect();
        for row in &self.rows {
            for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
                if column + 1 == row.len() {
                    writeln!(out, "{cell}")?;
                } else if column < self.figure_columns {
                    write!(out, "{cell:>0$}  ", width.max("100.00%".len()))?;
                } else {
                    write!(out, "{cell:0$}  ", width.min(WIDEST_TEXT))?;
                }
            }
        }
        Ok(())
    }
}

pub fn share(part: u64, whole: u64) -> String {
    format!("{:.2}%", crate::text::percent(part, whole))
}

pub fn amount_heading(unit: Unit) -> &'static str {
    match unit {
        Unit::Threads => "threads",
        _ if unit.is_time() => "seconds",
        _ => "samples",
    }
}

/// The headings of `amounts`.
pub fn amount_headings(unit: Unit) -> Vec<&'static str> {
    let mut headings = vec![amount_heading(unit)];
    if unit == Unit::WallTime {
        headings.extend(["running", "waiting"]);
    }
    headings
}

/// A weight, and for wall time also its two parts.
pub fn amounts(unit: Unit, weight: u64, waiting: u64) -> Vec<String> {
    let mut weights = vec![weight];
    if unit == Unit::WallTime {
        weights.extend([weight - waiting, waiting]);
    }
    weights.into_iter().map(|it| amount(unit, it)).collect()
}

pub fn amount(unit: Unit, weight: u64) -> String {
    if unit.is_time() {
        return format!("{:.6}", weight as f64 / 1e9);
    }
    weight.to_string()
}
