// SPDX-License-Identifier: GPL-2.0

//! Works out how to step from code that has no FDE, by reading its instructions.
//!
//! Context: any in which the code can be read.
//!
//! [`forward`] follows the code to its return, and [`backward`] looks for its prologue. Machine
//! code does not say where a function ends, so either can be misled: the step, in
//! `step/by_code.rs`, checks each result against the stack.
//!
//! The code is untrusted. Nothing here allocates, recurses or is specific to the kernel: host tests
//! include this folder.

#[cfg(not(CONFIG_X86_64))]
mod arm64;
mod backward;
mod forward;
pub(crate) mod instruction;
mod path;
mod rule;
mod scan;
mod text;
#[cfg(not(CONFIG_ARM64))]
mod x86_64;

use super::budget::Budget;
use backward::Prologue;
use core::num::NonZeroI16;
use forward::{
    ForwardResult,
    Outcome,
    Rank, //
};
use instruction::Effect;
pub(crate) use {
    instruction::{
        Instruction,
        InstructionSet, //
    },
    rule::{
        Base,
        Check,
        CodeRule,
        Exit,
        Fallback,
        FrameLayout,
        ReturnAddress,
        Saved, //
    },
    text::{
        Read,
        Text, //
    },
};

/// The most that one analysis takes from the [`Budget`].
pub(crate) const COST_MAX: u32 =
    FIXED_COST + forward::SHORT_COST_MAX + forward::COST_MAX + backward::COST_MAX;

const FIXED_COST: u32 = 16;

/// For [`may_have_called`].
const FUNCTION_SIZE_MAX: u64 = 12 << 10;

/// Returns the rule for the frame at `pc`, which can be an address or a file offset.
///
/// The rule depends on nothing but the code. `None` means that `budget` ran out.
#[inline(never)]
pub(crate) fn analyze<A: InstructionSet>(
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

fn find_rule<A: InstructionSet>(
    pc: u64,
    is_return_address: bool,
    text: &mut Text<'_, impl Read>,
) -> Option<CodeRule> {
    text.charge(FIXED_COST)?;
    if is_sigreturn::<A>(pc, is_return_address, text) {
        return Some(CodeRule::of(FrameLayout::Signal));
    }
    if is_return_address && A::is_goexit(pc, text) {
        return Some(CodeRule::of(FrameLayout::Outermost));
    }
    // Rules for generated code soon expire, and its stacks are deep. So where a JIT compiler's
    // prologue has set up a frame record, a short search has to do.
    let is_short = is_return_address && !A::HAS_LINK_REGISTER;
    let cost_max = if is_short {
        forward::SHORT_COST_MAX
    } else {
        forward::COST_MAX
    };
    let mut ahead = forward::search::<A>(pc, is_return_address, cost_max, text);
    let mut far = None;
    if let Outcome::Likely(..) | Outcome::Unknown = ahead.outcome {
        far = backward::find_far_prologue::<A>(pc, ahead.may_be_leaf, text);
        if is_short && !far.is_some_and(|prologue| prologue.has_jit_record()) {
            ahead = forward::search::<A>(pc, is_return_address, forward::COST_MAX, text);
        }
    }
    let frame = match ahead.outcome {
        Outcome::FramePointer => FrameLayout::Record,
        // Go's `mcall` goes on after its call, but only to report that it got there.
        Outcome::Returns(_) if is_return_address && backward::has_loaded_sp::<A>(pc, text) => {
            FrameLayout::Outermost
        }
        Outcome::Returns(exit) => FrameLayout::Exit(exit),
        Outcome::Likely(..) | Outcome::Unknown => {
            return Some(rule_by_prologue::<A>(
                pc,
                is_return_address,
                &ahead,
                far,
                text,
            ));
        }
    };
    Some(CodeRule::of(frame))
}

/// Weighs what was found `ahead`, which is in doubt, against the code before `pc`.
fn rule_by_prologue<A: InstructionSet>(
    pc: u64,
    is_return_address: bool,
    ahead: &ForwardResult,
    far: Option<Prologue>,
    text: &mut Text<'_, impl Read>,
) -> CodeRule {
    let (rank, frame) = match ahead.outcome {
        Outcome::Likely(rank, exit) => (Some(rank), FrameLayout::Exit(exit)),
        _ => (None, FrameLayout::Unknown),
    };
    let near = backward::find_prologue::<A>(pc, backward::WINDOW, text);
    // With a link register, nothing on the stack would show that a prologue is another function's.
    let is_doubtful = A::HAS_LINK_REGISTER && (ahead.may_be_leaf || ahead.may_be_frameless);
    let far = match near {
        Some(prologue) if prologue.record.is_some() => None,
        _ if rank > Some(Rank::AfterJump) => None,
        _ => far,
    };
    // HotSpot's intrinsics push a few words in the middle of a method.
    let body_sp = ahead.body_sp.unwrap_or(0);
    let far = far
        .filter(|prologue| !is_doubtful || prologue.is_empty())
        .map(|prologue| prologue.after_pushing(body_sp.max(0)));

    let mut rule = CodeRule::of(frame);
    rule.record_end = far.or(near).and_then(|prologue| prologue.record_end());
    // HotSpot's interpreter has subroutines that use their caller's frame.
    if ahead.uses_fp && !(is_return_address && ahead.may_be_frameless) {
        rule.fallback = Fallback::Record;
    } else if ahead.may_be_frameless || (ahead.may_be_leaf && near.or(far).is_some()) {
        rule.fallback = Fallback::Frameless;
    }
    let is_weak = rank <= Some(Rank::NoFrame);
    let is_plausible = |prologue: &Prologue| {
        !prologue.is_empty()
            && (prologue.saves_fp() || !ahead.uses_fp)
            && (!prologue.only_clears_fp() || ahead.may_be_frameless || A::HAS_LINK_REGISTER)
    };
    let mut near = near.filter(is_plausible);
    // Such pushes look like a prologue, and the pops like an epilogue.
    let prefers_far = match body_sp {
        ..0 => false,
        0 => is_weak && near.is_none(),
        1.. => rank <= Some(Rank::Jump),
    };
    let preferred = far.filter(|prologue| prefers_far && prologue.record.is_none());
    if let Some(exit) = preferred.and_then(|prologue| prologue.exit::<A>()) {
        rule.frame = FrameLayout::Exit(exit);
        return rule;
    }
    let mut check = Check::AfterCall;
    let has_record = |prologue: Prologue| prologue.record.is_some();
    let is_settled = near.is_some_and(has_record) || far.is_some_and(|far| far.has_jit_record());
    if rank <= Some(Rank::Jump) && !is_settled && !A::HAS_LINK_REGISTER {
        let wide = backward::find_prologue::<A>(pc, backward::WIDE_WINDOW, text);
        if let Some(wide) = wide.filter(|&wide| is_plausible(&wide) && !has_record(wide)) {
            if near.and_then(|near| near.exit::<A>()) != wide.exit::<A>() {
                check = Check::AfterOwnCall;
            }
            near = Some(wide);
        }
    }
    let Some(prologue) = near else {
        return rule;
    };
    if prologue.record.is_some() {
        if ahead.restores_sp || prologue.is_sp_lost() {
            rule.frame = FrameLayout::Record;
        } else if is_weak {
            rule.frame = FrameLayout::Unknown;
        }
    } else if prologue.has_left_stack && is_return_address && !ahead.restores_sp {
        rule.frame = FrameLayout::Outermost;
    } else if rank <= Some(Rank::Jump) {
        match prologue.exit::<A>() {
            Some(exit) => rule.frame = FrameLayout::Exit(Exit { check, ..exit }),
            None if prologue.clears_fp => rule.fallback = Fallback::Startup,
            None => {}
        }
    }
    rule
}

/// Returns [`CodeRule::record_end`] for the function that the call before an address leads to.
pub(crate) fn record_end_of_callee<A: InstructionSet>(
    return_address: u64,
    code: &mut impl Read,
) -> Option<NonZeroI16> {
    let text = &mut Text::new(code, backward::PROLOGUE_COST_MAX);
    let start = A::call_target(return_address, text)?;
    backward::read_prologue::<A>(start, u64::MAX, text)?.record_end()
}

/// Whether the call before a return address can be what has led to `pc`. Most return
/// addresses that earlier calls have left on the stack fail this.
pub(crate) fn may_have_called<A: InstructionSet>(
    return_address: u64,
    pc: u64,
    code: &mut impl Read,
) -> bool {
    let text = &mut Text::new(code, 0);
    let Some(target) = A::call_target(return_address, text) else {
        return true;
    };
    // An entry of a PLT may start with `endbr64`.
    let is_jump = |address| {
        A::decode(address, text).is_some_and(|one| matches!(one.effect, Effect::TailCall(_)))
    };
    pc.wrapping_sub(target) <= FUNCTION_SIZE_MAX
        || [target, target.wrapping_add(4)].into_iter().any(is_jump)
}

/// Whether `pc` is in a signal trampoline.
pub(crate) fn is_sigreturn<A: InstructionSet>(
    pc: u64,
    is_return_address: bool,
    text: &mut Text<'_, impl Read>,
) -> bool {
    let mut starts_at = |offset: u64| text.matches(pc.wrapping_sub(offset), A::SIGRETURN_CODE);
    starts_at(0) || (!is_return_address && A::SIGRETURN_STOPS.iter().copied().any(starts_at))
}
