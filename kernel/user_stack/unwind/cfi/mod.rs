// SPDX-License-Identifier: GPL-2.0

//! Finds the rule for an address in a file's call frame information (CFI), `.eh_frame`.
//!
//! Context: any in which the [`Source`](crate::content::elf::Source) can be read.
//!
//! The file is untrusted and may change between two reads. Nothing here allocates, recurses or is
//! specific to the kernel: host tests include this folder.
//!
//! Start at [`tables`]. Whatever it returns in `Ok` is valid until the file's content changes.

pub(crate) mod cursor;
pub(crate) mod entry;
pub(crate) mod expression;
mod headers;
pub(crate) mod index;
mod program;
pub(crate) mod row;
pub(crate) mod rule;
mod search;
pub(crate) mod tables;
