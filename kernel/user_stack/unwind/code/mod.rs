// SPDX-License-Identifier: GPL-2.0

//! Works out how to step from code that has no FDE, by reading its instructions.
//!
//! Context: any in which the code can be read.
//!
//! [`forward`] follows the code to its return, and [`backward`] looks for its prologue. Machine
//! code does not say where a function ends, so either can be misled: `step/by_code.rs` checks each
//! result against the stack. See `Documentation/bpf/build_id/unwinding-code.rst`.
//!
//! The code is untrusted. Nothing here allocates, recurses or is specific to the kernel: host tests
//! include this folder. `inline(never)` keeps the large state of each search off the kernel stack
//! while the others run.

#[cfg(not(CONFIG_X86_64))]
mod arm64;
mod backward;
mod forward;
pub(crate) mod instruction;
mod path;
pub(crate) mod reader;
pub(crate) mod rule;
#[cfg(not(CONFIG_ARM64))]
mod x86_64;

use super::budget::Budget;
use backward::Prologue;
use core::num::NonZeroI16;
use forward::{
    Confidence,
    ForwardResult, //
};
use instruction::{
    Effect,
    InstructionSet, //
};
use reader::{
    CodeReader,
    ReadWord, //
};
use rule::{
    CodeRule,
    Fallback,
    FrameKind,
    FrameLayout,
    ReturnCheck, //
};

/// The cost of an analysis, apart from the instructions that it decodes.
const SETUP_COST: u32 = 16;

/// The most that one analysis takes from the [`Budget`].
pub(crate) const COST_MAX: u32 =
    SETUP_COST + forward::SHORT_COST_MAX + forward::COST_MAX + backward::COST_MAX;

/// Returns the rule for the frame at `pc`, which can be an address or a file offset.
///
/// The rule depends on nothing but the code. `None` means that `budget` ran out.
#[inline(never)]
pub(crate) fn analyze<A: InstructionSet>(
    pc: u64,
    is_return_address: bool,
    read: ReadWord<'_>,
    budget: &mut Budget,
) -> Option<CodeRule> {
    let mut code = CodeReader::new(read);
    code.budget = Some(budget.0.checked_sub(SETUP_COST)?);
    let rule = find_rule::<A>(pc, is_return_address, &mut code);
    budget.0 = code.budget.unwrap_or(0);
    code.budget.and(Some(rule))
}

fn find_rule<A: InstructionSet>(
    pc: u64,
    is_return_address: bool,
    code: &mut CodeReader<'_>,
) -> CodeRule {
    let rule_of = |frame| CodeRule {
        frame,
        ..CodeRule::default()
    };
    if A::is_sigreturn(pc, is_return_address, code) {
        return rule_of(FrameKind::Signal);
    }
    if is_return_address && A::is_goexit(pc, code) {
        return rule_of(FrameKind::Outermost);
    }
    // Rules for generated code soon expire, and its stacks are deep. So where a JIT compiler's
    // prologue has set up a frame record, a short search has to do.
    let is_short = is_return_address && !A::HAS_LINK_REGISTER;
    let cost_max = if is_short {
        forward::SHORT_COST_MAX
    } else {
        forward::COST_MAX
    };
    let mut ahead = forward::search::<A>(pc, is_return_address, cost_max, code);
    let mut far = None;
    if !ahead.is_certain() {
        far = backward::find_far_prologue::<A>(pc, ahead.may_be_leaf, code);
        if is_short && !far.is_some_and(|far| far.has_jit_record) {
            ahead = forward::search::<A>(pc, is_return_address, forward::COST_MAX, code);
        }
    }
    if ahead.leaves_by_fp {
        return rule_of(FrameKind::FramePointer);
    }
    let Some((Confidence::Return, layout)) = ahead.layout else {
        return rule_by_prologue::<A>(pc, is_return_address, &ahead, far, code);
    };
    // Go's `mcall` switches stacks. The code after its call only reports that the call returned.
    if is_return_address && backward::has_loaded_sp::<A>(pc, code) {
        return rule_of(FrameKind::Outermost);
    }
    rule_of(FrameKind::Layout(layout))
}

/// Weighs the uncertain result from the code `ahead` of `pc` against the prologues before `pc`.
///
/// `far` was found by its bytes, and `near` below is found by a linear sweep.
fn rule_by_prologue<A: InstructionSet>(
    pc: u64,
    is_return_address: bool,
    ahead: &ForwardResult,
    mut far: Option<Prologue>,
    code: &mut CodeReader<'_>,
) -> CodeRule {
    let confidence = ahead.confidence();
    let is_weak = confidence <= Some(Confidence::Jump);
    let is_very_weak = confidence <= Some(Confidence::FramelessCall);
    let has_record = |prologue: Prologue| prologue.has_record;
    let near = backward::find_prologue::<A>(pc, backward::WINDOW, code);
    if near.is_some_and(has_record) || confidence > Some(Confidence::ReturnAfterJump) {
        far = None;
    }
    // HotSpot's intrinsics push a few words in the middle of a method, and pop them before a call.
    let pushed = ahead.sp_at_first_call.unwrap_or(0);
    if let Some(prologue) = far.as_mut().filter(|far| !far.is_empty()) {
        prologue.sp = prologue.sp.wrapping_sub(pushed.max(0));
        // With a link register, the stack would not show that the prologue is another function's.
        if A::HAS_LINK_REGISTER && (ahead.may_be_leaf || ahead.may_be_frameless) {
            far = None;
        }
    }

    let mut rule = CodeRule::default();
    if let Some((_, layout)) = ahead.layout {
        rule.frame = FrameKind::Layout(layout);
    }
    rule.record_end = far.or(near).and_then(|prologue| prologue.record_end());
    // HotSpot's interpreter has subroutines that use their caller's frame.
    if ahead.uses_fp && !(is_return_address && ahead.may_be_frameless) {
        rule.fallback = Some(Fallback::UsesFp);
    } else if ahead.may_be_frameless || (ahead.may_be_leaf && near.or(far).is_some()) {
        rule.fallback = Some(Fallback::Frameless);
    }
    let is_plausible = |prologue: &Prologue| {
        // With no other sign of a new stack, `xor %ebp, %ebp` may just clear a variable.
        let only_clears_fp = prologue.clears_fp && prologue.sp == 0 && !prologue.is_sp_unknown;
        !prologue.is_empty()
            && (prologue.saved_fp.is_some() || !ahead.uses_fp)
            && (!only_clears_fp || ahead.may_be_frameless || A::HAS_LINK_REGISTER)
    };
    let mut near = near.filter(is_plausible);
    // The pushes of an intrinsic look like a near prologue, and its pops like an epilogue.
    let prefers_far = (pushed > 0 && is_weak) || (pushed == 0 && is_very_weak && near.is_none());
    if prefers_far && !far.is_some_and(has_record) {
        if let Some(layout) = far.and_then(|far| far.layout::<A>()) {
            rule.frame = FrameKind::Layout(layout);
            return rule;
        }
    }
    let mut check = ReturnCheck::AfterCall;
    let knows_record = near.is_some_and(has_record) || far.is_some_and(|far| far.has_jit_record);
    if is_weak && !knows_record && !A::HAS_LINK_REGISTER {
        let wide = backward::find_prologue::<A>(pc, backward::WIDE_WINDOW, code);
        if let Some(wide) = wide.filter(|wide| is_plausible(wide) && !wide.has_record) {
            if near.and_then(|near| near.layout::<A>()) != wide.layout::<A>() {
                check = ReturnCheck::AfterOwnCall;
            }
            near = Some(wide);
        }
    }
    let Some(prologue) = near else {
        return rule;
    };
    if prologue.has_record {
        if ahead.restores_sp || prologue.is_sp_unknown {
            rule.frame = FrameKind::FramePointer;
        } else if is_very_weak {
            rule.frame = FrameKind::Unknown;
        }
    } else if prologue.may_have_switched_stack && is_return_address && !ahead.restores_sp {
        rule.frame = FrameKind::Outermost;
    } else if is_weak {
        match prologue.layout::<A>() {
            Some(layout) => rule.frame = FrameKind::Layout(FrameLayout { check, ..layout }),
            None if prologue.clears_fp => rule.fallback = Some(Fallback::Startup),
            None => {}
        }
    }
    rule
}

/// Returns [`CodeRule::record_end`] for the target of the call before `return_address`.
pub(crate) fn record_end_of_callee<A: InstructionSet>(
    return_address: u64,
    read: ReadWord<'_>,
) -> Option<NonZeroI16> {
    let code = &mut CodeReader::new(read);
    code.budget = Some(backward::PROLOGUE_COST_MAX);
    let start = A::call_target(return_address, code)?;
    backward::read_prologue::<A>(start, u64::MAX, code)?.record_end()
}

/// Whether the call before `return_address` can have led to `pc`. Most stale return addresses,
/// which earlier calls have left on the stack, fail this test.
pub(crate) fn may_have_called<A: InstructionSet>(
    return_address: u64,
    pc: u64,
    read: ReadWord<'_>,
) -> bool {
    const FUNCTION_SIZE_MAX: u64 = 12 << 10;
    const ENDBR64_SIZE: u64 = 4;

    let code = &mut CodeReader::new(read);
    let Some(target) = A::call_target(return_address, code) else {
        return true;
    };
    // A PLT entry can lead anywhere.
    let mut is_plt_jump = |offset| {
        let instruction = A::decode(target.wrapping_add(offset), code);
        instruction.is_some_and(|known| matches!(known.effect, Effect::TailCall(_)))
    };
    pc.wrapping_sub(target) <= FUNCTION_SIZE_MAX || is_plt_jump(0) || is_plt_jump(ENDBR64_SIZE)
}
