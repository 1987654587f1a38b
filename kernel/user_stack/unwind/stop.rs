// SPDX-License-Identifier: GPL-2.0

//! Why a step fails.

/// Why a walk ends before the outermost frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The tables are damaged, or use something that no compiler writes.
    BadTables,
    /// The budget of the frame or of the stack is spent.
    OverBudget,
    /// The stack cannot be read where the rule points.
    Unreadable,
    /// The rule needs a register whose value an inner frame lost.
    UnknownRegister,
    /// The rule does not lead up the stack.
    NoProgress,
    /// The code has no FDE, and the frame pointer does not point at a frame.
    NoFramePointer,
}
