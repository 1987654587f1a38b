// SPDX-License-Identifier: GPL-2.0

//! Finds the [`Rule`] for an address in a file's call frame information (CFI), `.eh_frame`.
//!
//! Context: any in which the [`Source`](crate::content::elf::Source) can be read.
//!
//! The file is untrusted and may change between two reads. Nothing here allocates, recurses or is
//! specific to the kernel: host tests include this folder.
//!
//! Start at [`Tables::find`] and [`Tables::lookup`]. Whatever they return in `Ok` holds until the
//! file's content changes.

pub(crate) mod cursor;
pub(crate) mod entry;
pub(crate) mod expression;
mod headers;
pub(crate) mod index;
mod program;
pub(crate) mod row;
pub(crate) mod rule;
mod search;
mod tables;

use super::stop::Stop;
pub(crate) use {
    rule::Rule,
    tables::Tables, //
};

/// What is wrong with a file's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Malformed,
    /// Valid, perhaps, but not what compilers and linkers write.
    Unsupported,
    /// One frame takes more than its share of the budget.
    OverBudget,
}

impl From<Flaw> for Stop {
    fn from(flaw: Flaw) -> Self {
        match flaw {
            Flaw::Malformed | Flaw::Unsupported => Self::BadTables,
            Flaw::OverBudget => Self::OverBudget,
        }
    }
}

/// A failure of this attempt, which must not be cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Error<E> {
    Stop(Stop),
    /// The source failed.
    Read(E),
}
