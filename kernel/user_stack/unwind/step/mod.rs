// SPDX-License-Identifier: GPL-2.0

//! Steps from the registers of one frame to those of its caller.
//!
//! Context: any in which the [`Memory`] can be read. The stack is untrusted. Nothing here
//! allocates, recurses or is specific to the kernel: host tests include this folder.
//!
//! Each file adds one kind of step to [`Registers`](registers::Registers): [`by_rule`] for a cached
//! rule from the tables, [`by_row`] for a row that no such rule can hold, and [`by_code`] for code
//! without an FDE.

mod by_code;
mod by_row;
mod by_rule;
mod evaluate;
pub(crate) mod registers;

use super::error::StepError;

/// The memory of the task whose stack is walked.
pub(crate) trait Memory {
    /// Reads 8 bytes of stack or code. `address` can be anything, and need not be aligned.
    fn read(&mut self, address: u64) -> Option<u64>;

    /// Reads a word without which the step fails.
    fn read_needed(&mut self, address: u64) -> Result<u64, StepError> {
        self.read(address).ok_or(StepError::Unreadable)
    }

    /// Whether `address` is in an executable mapping. Its page need not be readable.
    fn is_code(&mut self, address: u64) -> bool;

    /// Whether `address` is what a uretprobe puts in place of a return address.
    fn is_uretprobe_trampoline(&self, _address: u64) -> bool {
        false
    }
}

/// How the step to a frame was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// By an FDE or a signal frame.
    Tables,
    /// By following the instructions.
    Code,
    /// By a frame pointer that is shown to be the function's own.
    FramePointer,
    /// By a frame pointer that may be an outer function's, so callers may be missing.
    Guess,
}

/// The outcome of a step that did not fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// The registers are now the caller's.
    Caller,
    /// There is no caller.
    Outermost,
}

pub(crate) type StepResult = Result<Step, StepError>;
