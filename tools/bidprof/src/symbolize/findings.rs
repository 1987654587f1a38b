// SPDX-License-Identifier: GPL-2.0

//! What the sandbox found in one file, for a list of addresses.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A function, and a place in its source.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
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

    pub fn has_source(&self) -> bool {
        !self.file.is_empty()
    }
}

/// What a file has for one address.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AddressLookup {
    /// The inlined functions, innermost first, then the real one. Empty if there is no name.
    pub symbols: Vec<Symbol>,
    /// A hash of each name that the file has for the real function.
    pub aliases: Vec<u32>,
    /// The function's bounds by the symbol table, or an empty range.
    pub symbol_bounds: Range<u64>,
    /// The function's bounds by `.eh_frame`, or an empty range.
    pub unwind_bounds: Range<u64>,
}

impl AddressLookup {
    pub fn is_named(&self) -> bool {
        !self.symbols.is_empty()
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        self.aliases.iter().any(|it| other.aliases.contains(it))
    }

    /// Whether the two findings must come from different programs: their symbols have different
    /// names, or a function of one overlaps only a part of a function of the other.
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

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    /// In the order of the addresses that were looked up.
    pub by_address: Vec<AddressLookup>,
    /// Debug data that is there, or is referred to, but cannot be used.
    pub problems: Vec<String>,
    /// The file's DWARF was compressed or went through dwz, either of which changes its CRC.
    pub is_repacked: bool,
}
