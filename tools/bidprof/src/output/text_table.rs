// SPDX-License-Identifier: GPL-2.0

//! A table of text.

use std::io::{self, Write};

/// A wider cell pushes the rest of its row aside.
const WIDEST_TEXT: usize = 24;

/// Columns of figures, set to the right, and then columns of text.
pub struct TextTable {
    figures: usize,
    /// The first has the headings.
    rows: Vec<Vec<String>>,
}

impl TextTable {
    pub fn new(figures: &[&str], texts: &[&str]) -> Self {
        Self {
            figures: figures.len(),
            rows: vec![
                figures
                    .iter()
                    .chain(texts)
                    .map(|&it| it.to_owned())
                    .collect(),
            ],
        }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Without the headings.
    pub fn len(&self) -> usize {
        self.rows.len() - 1
    }

    pub fn write(mut self, limit: usize, out: &mut impl Write) -> io::Result<()> {
        self.rows.truncate(limit.saturating_add(1));
        let width = |column: usize| {
            self.rows
                .iter()
                .map(|row| row[column].chars().count())
                .max()
        };
        let widths: Vec<_> = (0..self.rows[0].len()).filter_map(width).collect();
        for row in &self.rows {
            for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
                match column {
                    _ if column + 1 == row.len() => writeln!(out, "{cell}")?,
                    _ if column < self.figures => write!(out, "{cell:>0$}  ", width.max(7))?,
                    _ => write!(out, "{cell:0$}  ", width.min(WIDEST_TEXT))?,
                }
            }
        }
        Ok(())
    }
}

pub fn share(part: u64, whole: u64) -> String {
    format!("{:.2}%", crate::text::percent(part, whole))
}
