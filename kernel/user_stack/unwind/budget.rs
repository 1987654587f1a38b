// SPDX-License-Identifier: GPL-2.0

//! Bounds the work that a file can cause.
//!
//! The unit is the work of decoding one byte, under 30 instructions at worst.

/// The cost of a read from the source, which may have to find another page.
pub(super) const READ_COST: u32 = 10;

/// The cost of a lookup or a slow step, apart from what it reads.
pub(super) const FIXED_COST: u32 = 24;

/// The extra cost of an expression, and of each of its operations.
pub(super) const OPERATION_COST: u32 = 3;

/// The extra cost of a call frame instruction that compilers rarely write.
pub(super) const RARE_COST: u32 = 5;

/// The work that is left for a stack. A step by a cached rule costs nothing.
pub(crate) struct Budget(pub(crate) u32);

impl Budget {
    /// The most that one frame gets. An ordinary one takes about 200, and the largest of gcc's own
    /// functions 24,500.
    pub(crate) const PER_FRAME: u32 = 28_000;
    pub(crate) const PER_STACK: u32 = 30_000;

    pub(crate) const fn for_stack() -> Self {
        Self(Self::PER_STACK)
    }
}
