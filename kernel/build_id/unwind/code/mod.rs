// SPDX-License-Identifier: GPL-2.0

//! Works out how to step from code that has no FDE, by reading its instructions.
//!
//! Context: any in which the code can be read.
//!
//! [`forward`] follows the code to its return, and [`backward`] looks for its prologue. Machine
//! code does not say where a function ends, so either can be misled: the step, in
//! `dwarf/no_fde.rs`, checks each result against the stack.
//!
//! The code is untrusted. Nothing here allocates, recurses or is specific to the kernel: host tests
//! include this folder.

#[cfg(not(CONFIG_X86_64))]
pub(super) mod arm64;
mod backward;
mod forward;
pub(crate) mod instruction;
mod rule;
mod text;
#[cfg(not(CONFIG_ARM64))]
pub(super) mod x86_64;

use super::dwarf::{
    Arch,
    Budget, //
};
use forward::Outcome;
pub(crate) use {
    instruction::Instruction,
    rule::{
        Base,
        CodeRule,
        Exit,
        Frame,
        Saved, //
    },
    text::{
        Read,
        Text, //
    },
};

/// The most that one analysis takes from the [`Budget`].
pub(crate) const COST_MAX: u32 = FIXED_COST + forward::COST_MAX + backward::COST_MAX;

const FIXED_COST: u32 = 16;

/// Returns the rule for the frame at `pc`, which can be an address or a file offset.
///
/// The rule depends on nothing but the code. `None` means that `budget` ran out.
#[inline(never)]
pub(crate) fn analyze<A: Arch>(
    pc: u64,
    is_return_address: bool,
    code: &mut impl FnMut(u64) -> Option<u64>,
    budget: &mut Budget,
) -> Option<CodeRule> {
    let mut text = Text::new(code, budget.0);
    let rule = find_rule::<A>(pc, is_return_address, &mut text);
    let left = text.budget_left();
    budget.0 = left.unwrap_or(0);
    left.and(rule)
}

fn find_rule<A: Arch>(
    pc: u64,
    is_return_address: bool,
    text: &mut Text<'_, impl Read>,
) -> Option<CodeRule> {
    text.charge(FIXED_COST)?;
    if is_sigreturn::<A>(pc, is_return_address, text) {
        return Some(CodeRule::of(Frame::Signal));
    }
    if is_return_address && A::is_goexit(pc, text) {
        return Some(CodeRule::of(Frame::Outermost));
    }
    let ahead = forward::search::<A>(pc, is_return_address, text);
    let likely = match ahead.outcome {
        Outcome::FramePointer => return Some(CodeRule::of(Frame::Record)),
        Outcome::Returns(exit) => {
            // Go's `mcall` has an epilogue, after a call that reports that it got there.
            if is_return_address && !exit.is_certain && backward::has_left_stack::<A>(pc, text) {
                return Some(CodeRule::of(Frame::Outermost));
            }
            return Some(CodeRule::of(Frame::Exit(exit)));
        }
        Outcome::Likely(exit) => Some(exit),
        Outcome::Unknown => None,
    };
    let mut rule = CodeRule::of(likely.map_or(Frame::Unknown, Frame::Exit));
    let Some(prologue) = backward::find_prologue::<A>(pc, text) else {
        return Some(rule);
    };
    if prologue.record.is_some() {
        if ahead.restores_sp || prologue.is_sp_lost() {
            rule.frame = Frame::Record;
        }
        rule.record_end = prologue.record_end();
    } else if prologue.has_left_stack && is_return_address && !ahead.restores_sp {
        rule.frame = Frame::Outermost;
    } else {
        rule.ends_at_zero_fp = prologue.clears_fp;
        rule.frame = prologue.exit::<A>().map_or(rule.frame, Frame::Exit);
    }
    Some(rule)
}

/// Whether `pc` is in a signal trampoline.
pub(crate) fn is_sigreturn<A: Arch>(
    pc: u64,
    is_return_address: bool,
    text: &mut Text<'_, impl Read>,
) -> bool {
    let mut starts_at = |offset: u64| text.matches(pc.wrapping_sub(offset), A::SIGRETURN_CODE);
    starts_at(0) || (!is_return_address && A::SIGRETURN_STOPS.iter().copied().any(starts_at))
}
