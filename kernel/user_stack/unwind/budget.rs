// SPDX-License-Identifier: GPL-2.0

//! Bounds the work that a file can cause.
//!
//! One unit is the work of decoding one byte of the tables: under 30 machine instructions.

/// The cost of copying one block from the file, which may mean finding another page.
pub(super) const BLOCK_READ_COST: u32 = 10;

/// The cost of starting to read the tables for a frame.
pub(super) const CURSOR_SETUP_COST: u32 = 24;

/// The extra cost of a DWARF expression, of each of its operations, and of each register that a
/// whole row restores.
pub(super) const DWARF_OPERATION_COST: u32 = 3;

/// The extra cost of a call frame instruction that compilers rarely write.
pub(super) const RARE_INSTRUCTION_COST: u32 = 5;

/// The units of work that are left for a stack. A step by a cached rule costs nothing.
pub(crate) struct Budget(pub(crate) u32);

impl Budget {
    /// The most that one frame may use. An ordinary frame takes about 200, and the largest function
    /// in gcc itself 24,500.
    pub(crate) const PER_FRAME: u32 = 28_000;
    pub(crate) const PER_STACK: u32 = 30_000;

    pub(crate) const fn for_stack() -> Self {
        Self(Self::PER_STACK)
    }
}
