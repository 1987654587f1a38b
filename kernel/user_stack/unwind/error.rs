// SPDX-License-Identifier: GPL-2.0

//! Why a step, or the lookup of its rule, fails.

/// Why a step to the caller fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StepError {
    /// The tables are damaged, or use something that no compiler writes.
    BadTables,
    /// The budget of the frame or of the stack is spent.
    OverBudget,
    /// The stack cannot be read where the rule points.
    Unreadable,
    /// The rule needs a register whose value an inner frame did not keep.
    UnknownRegister,
    /// The rule does not lead up the stack.
    NoProgress,
    /// The code has no FDE, and the frame pointer does not point at a frame record.
    NoFramePointer,
}

/// What is wrong with a file's tables. It depends only on the file's content, so it can be cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CfiError {
    Malformed,
    /// Valid, perhaps, but not what compilers and linkers write.
    Unsupported,
    /// One frame needs more than the whole budget for a frame.
    OverBudget,
}

impl From<CfiError> for StepError {
    fn from(error: CfiError) -> Self {
        match error {
            CfiError::Malformed | CfiError::Unsupported => Self::BadTables,
            CfiError::OverBudget => Self::OverBudget,
        }
    }
}

/// Why one attempt to use a file's tables failed. The next may succeed, so it must not be cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableError<E> {
    Step(StepError),
    /// The file could not be read.
    Read(E),
}
