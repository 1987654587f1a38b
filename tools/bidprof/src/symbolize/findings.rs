// SPDX-License-Identifier: GPL-2.0

//! One file's symbols at some addresses, and their encoding for the pipe from the sandbox.

use std::ops::Range;

use bidprof_format::wire::{Fields, put_bytes, put_number};

/// A function, and a place in its source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Symbol {
    pub name: String,
    pub file: String,
    pub line: u32,
}

impl Symbol {
    pub fn named(name: String) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }
}

/// What a file has for one address.
#[derive(Clone, Default)]
pub struct Finding {
    /// The inlined functions, innermost first, then the real one. Empty if there is no name.
    pub symbols: Vec<Symbol>,
    /// A hash of each name that the file has for the real function.
    pub aliases: Vec<u32>,
    /// The function's bounds by the symbol table, or an empty range.
    pub symbol_bounds: Range<u64>,
    /// The function's bounds by `.eh_frame`, or an empty range.
    pub unwind_bounds: Range<u64>,
}

impl Finding {
    pub fn is_named(&self) -> bool {
        !self.symbols.is_empty()
    }

    pub fn has_source(&self) -> bool {
        self.symbols.iter().any(|symbol| !symbol.file.is_empty())
    }

    /// Without inlined functions and lines.
    pub fn name_only(&self) -> Self {
        let name = self.symbols.last().map(|it| Symbol::named(it.name.clone()));
        Self {
            symbols: Vec::from_iter(name),
            ..self.clone()
        }
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        self.aliases.iter().any(|it| other.aliases.contains(it))
    }

    /// Whether the two cannot be about the same program.
    pub fn contradicts(&self, other: &Self) -> bool {
        let straddles =
            |a: &Range<u64>, b: &Range<u64>| a.start < b.start && b.start < a.end && a.end < b.end;
        let cross = |a, b| straddles(a, b) || straddles(b, a);
        let both_in_tables = !self.symbol_bounds.is_empty() && !other.symbol_bounds.is_empty();
        both_in_tables && !self.agrees_with(other)
            || cross(&self.unwind_bounds, &other.symbol_bounds)
                && !cross(&other.unwind_bounds, &other.symbol_bounds)
    }
}

#[derive(Default)]
pub struct Findings {
    /// In the order of the addresses that were looked up.
    pub by_address: Vec<Finding>,
    /// Debug data that is there, or is referred to, but cannot be used.
    pub problems: Vec<String>,
    /// It has DWARF that was compressed or went through dwz, either of which changes its CRC.
    pub is_repacked: bool,
}

fn put_list<T>(out: &mut Vec<u8>, list: &[T], mut put: impl FnMut(&mut Vec<u8>, &T)) {
    put_number(out, list.len() as u64);
    list.iter().for_each(|item| put(out, item));
}

fn list<T>(fields: &mut Fields<'_>, get: impl Fn(&mut Fields<'_>) -> Option<T>) -> Option<Vec<T>> {
    (0..fields.number()?).map(|_| get(fields)).collect()
}

fn string(fields: &mut Fields<'_>) -> Option<String> {
    String::from_utf8(fields.bytes()?.to_vec()).ok()
}

impl Findings {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put_list(&mut out, &self.by_address, |out, finding| {
            put_list(out, &finding.symbols, |out, symbol| {
                put_bytes(out, symbol.name.as_bytes());
                put_bytes(out, symbol.file.as_bytes());
                put_number(out, symbol.line.into());
            });
            put_list(out, &finding.aliases, |out, &it| put_number(out, it.into()));
            for bounds in [&finding.symbol_bounds, &finding.unwind_bounds] {
                put_number(out, bounds.start);
                put_number(out, bounds.end);
            }
        });
        put_list(&mut out, &self.problems, |out, it| {
            put_bytes(out, it.as_bytes());
        });
        put_number(&mut out, self.is_repacked.into());
        out
    }

    pub fn decode(message: &[u8]) -> Option<Self> {
        let symbol = |fields: &mut Fields<'_>| {
            Some(Symbol {
                name: string(fields)?,
                file: string(fields)?,
                line: fields.number()? as u32,
            })
        };
        let finding = |fields: &mut Fields<'_>| {
            Some(Finding {
                symbols: list(fields, symbol)?,
                aliases: list(fields, |fields| Some(fields.number()? as u32))?,
                symbol_bounds: fields.number()?..fields.number()?,
                unwind_bounds: fields.number()?..fields.number()?,
            })
        };
        let fields = &mut Fields(message);
        Some(Self {
            by_address: list(fields, finding)?,
            problems: list(fields, string)?,
            is_repacked: fields.number()? != 0,
        })
    }
}
