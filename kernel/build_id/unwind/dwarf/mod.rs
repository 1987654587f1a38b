// SPDX-License-Identifier: GPL-2.0

//! Finds the caller of a user frame, from the `.eh_frame` of the file that holds its code.
//!
//! Context: any in which the [`Source`] and the [`Memory`] can be read.
//!
//! The file and the stack are untrusted and may change between two reads. Nothing here allocates,
//! recurses or is specific to the kernel: host tests include this folder.
//!
//! A walk starts with [`Registers::new`] and one [`Budget`], and then for each frame:
//!
//! 1. Finds the file and the file offset of [`Registers::lookup_address`].
//! 2. Gets the [`Rule`] from [`Tables::find`] and [`Tables::lookup`]. Whatever they return in `Ok`
//!    holds until the file's content changes. Where there is no FDE,
//!    [`analyze`](super::code::analyze) gives a [`Rule::Code`].
//! 3. Calls [`Registers::step`], and [`Registers::step_by_tables`] if that asks for it. It may try
//!    [`Registers::step_quickly`] first.
//! 4. Strips the signature from [`Registers::pc`], undoes a uretprobe, and reports the address if
//!    it is in executable memory.
//!
//! [`Source`]: crate::elf::Source

pub(crate) mod arch;
#[cfg(not(CONFIG_X86_64))]
mod arm64;
mod budget;
mod entry;
mod expression;
mod headers;
pub(crate) mod index;
mod no_fde;
mod program;
mod reader;
mod registers;
mod row;
mod rule;
mod search;
mod slow;
mod tables;
#[cfg(not(CONFIG_ARM64))]
mod x86_64;

#[cfg(not(CONFIG_X86_64))]
pub(crate) use arm64::Arm64;
#[cfg(not(CONFIG_ARM64))]
pub(crate) use x86_64::X86_64;
pub(crate) use {
    arch::Arch,
    budget::Budget,
    registers::Registers,
    rule::Rule,
    tables::Tables, //
};

/// The memory of the task whose stack is walked.
pub(crate) trait Memory {
    /// Reads 8 bytes of stack or code. `address` can be anything, and need not be aligned.
    fn read(&mut self, address: u64) -> Option<u64>;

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

/// What is wrong with a file's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Malformed,
    /// Valid, perhaps, but not what compilers and linkers write.
    Unsupported,
    /// One frame takes more than its share of the [`Budget`].
    OverBudget,
}

/// The outcome of a step that did not fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// The registers are now the caller's.
    Caller,
    /// There is no caller: the stack is whole.
    Outermost,
    /// Nothing was done, because the rule is [`Rule::Slow`].
    NeedsTables,
}

/// Why a walk ends before the outermost frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The tables have a [`Flaw`].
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

impl From<Flaw> for Stop {
    fn from(flaw: Flaw) -> Self {
        match flaw {
            Flaw::Malformed | Flaw::Unsupported => Self::BadTables,
            Flaw::OverBudget => Self::OverBudget,
        }
    }
}

/// A failure of this attempt, which must not be remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Error<E> {
    Stop(Stop),
    /// The source failed.
    Read(E),
}
