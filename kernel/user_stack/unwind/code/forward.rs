// SPDX-License-Identifier: GPL-2.0

//! Follows the code from an instruction to a return, to find the layout of the frame.
//!
//! All paths from an instruction agree on where the return address is, so any path will do. But a
//! call may never return, and what follows it is then another function. On x86, such a path seems
//! to have made that call without a frame. On arm64, it saves a link register that the call has
//! overwritten.

use super::{
    super::arch::{
        Arch,
        WORD, //
    },
    instruction::{
        Effect,
        Instruction,
        InstructionSet,
        INSTRUCTION_COST, //
    },
    path::{
        Path,
        RegisterState,
        SpOrigin, //
    },
    reader::CodeReader,
    rule::{
        BaseRegister,
        FrameLayout,
        Location,
        ReturnCheck, //
    },
};

/// The most that a search charges, for all its paths: about 1,000 instructions.
pub(super) const COST_MAX: u32 = 6000;
/// The same for a first try, which is enough for most functions.
pub(super) const SHORT_COST_MAX: u32 = 1000;
/// The extra cost of an instruction that searches the pending paths.
const BRANCH_COST: u32 = 5;

/// An epilogue returns within this many instructions of setting sp from the frame pointer.
const EPILOGUE_MAX: u8 = 16;

const PENDING_PATHS_MAX: usize = 10;

/// A branch target more bytes than this from the start probably handles an error.
const NEAR_TARGET_MAX: u32 = 2048;

/// A prologue that probes a large frame touches one word in this many bytes.
const STACK_PROBE_INTERVAL: i32 = 4096;

#[derive(Default)]
pub(super) struct ForwardResult {
    /// The layout that a return proves, or else the most likely one.
    pub(super) layout: Option<(Confidence, FrameLayout)>,
    /// The epilogue finds the frame through the frame pointer. This overrides `layout`.
    pub(super) leaves_by_fp: bool,
    /// Some path gives sp a value that is not tracked, and then returns.
    pub(super) restores_sp: bool,
    /// Some path suggests that the function has no frame.
    pub(super) may_be_frameless: bool,
    /// No path makes a call, changes sp or uses the top of the stack.
    pub(super) may_be_leaf: bool,
    /// Some path reaches a local variable through the present frame pointer.
    pub(super) uses_fp: bool,
    /// The bytes that are added to sp before the first call.
    pub(super) sp_at_first_call: Option<i32>,
}

impl ForwardResult {
    pub(super) fn confidence(&self) -> Option<Confidence> {
        self.layout.map(|(confidence, _)| confidence)
    }

    pub(super) fn is_certain(&self) -> bool {
        self.leaves_by_fp || self.confidence() == Some(Confidence::Return)
    }
}

/// The evidence for a layout, weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Confidence {
    /// A return after a call that was made without a frame.
    FramelessCall,
    /// A jump, taken for a tail call.
    Jump,
    /// A return in the code after an indirect jump, which may be a case of a `switch`.
    ReturnAfterJump,
    /// An indirect jump that follows an epilogue.
    JumpAfterEpilogue,
    /// The rest of a prologue.
    Prologue,
    /// A return that is surely this function's. It ends the search.
    Return,
}

/// What the last instructions on a path were.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Preceding {
    #[default]
    Other,
    /// A call or an indirect jump.
    Call,
    CallAndPadding,
    /// Instructions that have raised sp, with no branch or call since.
    Epilogue,
}

#[derive(Default)]
struct PathSearch {
    result: ForwardResult,
    /// The branches that were not taken.
    pending: [Option<Path>; PENDING_PATHS_MAX],
    /// A bit for the hash of each branch and jump that was passed. A collision ends a path early.
    visited: [u64; 16],
    /// How many more instructions an epilogue may have, once it has set sp from the frame pointer.
    epilogue_left: Option<u8>,
    /// The target of the path's last jump.
    block_start: i32,
    preceding: Preceding,
}

/// Follows paths from `pc` until one gives a certain result, or they have cost `cost_left`.
#[inline(never)]
pub(super) fn search<A: InstructionSet>(
    pc: u64,
    is_return_address: bool,
    mut cost_left: u32,
    code: &mut CodeReader<'_>,
) -> ForwardResult {
    let (mut search, mut path) = (PathSearch::default(), Path::default());
    search.result.may_be_leaf = !is_return_address;
    if is_return_address {
        search.note_call(&mut path);
    }
    while !search.result.is_certain() {
        let instruction = A::decode(pc.wrapping_add_signed(path.pc.into()), code);
        let cost = match instruction {
            Some(known) if !known.effect.changes_flow() => INSTRUCTION_COST,
            _ => INSTRUCTION_COST + BRANCH_COST,
        };
        if cost > cost_left || code.charge(cost).is_none() {
            break;
        }
        cost_left = cost_left.wrapping_sub(cost);
        search.result.may_be_leaf &= instruction.is_some_and(|known| known.can_be_in_leaf());
        let goes_on = instruction.and_then(|known| search.follow::<A>(&mut path, &known));
        match (goes_on, search.epilogue_left) {
            _ if search.result.is_certain() => {}
            (None, Some(_)) | (_, Some(0)) => search.result.leaves_by_fp = true,
            (Some(()), left) => search.epilogue_left = left.map(|left| left.wrapping_sub(1)),
            (None, None) => match search.take_pending() {
                Some(next) => path = next,
                None => break,
            },
        }
    }
    search.result
}

/// The methods that return `Option<()>` return `None` where the path ends.
impl PathSearch {
    fn follow<A: Arch>(&mut self, path: &mut Path, instruction: &Instruction) -> Option<()> {
        let (at, effect, sp_change) = (path.pc, instruction.effect, instruction.sp_change);
        path.pc = at.wrapping_add(instruction.length.into());
        let has_first_fp = path.fp == RegisterState::Unchanged;
        self.result.uses_fp |=
            instruction.uses_local && has_first_fp && !path.has_jumped_indirectly;
        let follows_epilogue = self.preceding == Preceding::Epilogue;
        self.preceding = match self.preceding {
            Preceding::Call | Preceding::CallAndPadding if effect == Effect::Padding => {
                Preceding::CallAndPadding
            }
            // The call does not return, and this is the next function's prologue.
            Preceding::CallAndPadding if sp_change < 0 => return None,
            _ if sp_change > 0 || (follows_epilogue && sp_change == 0) => Preceding::Epilogue,
            _ => Preceding::Other,
        };
        match effect {
            Effect::None | Effect::Padding | Effect::FunctionStart => {}
            Effect::Writes(register) => {
                if let Some(state) = path.state_of::<A>(register) {
                    state.overwrite();
                }
            }
            Effect::DereferencesFp if has_first_fp => path.fp = RegisterState::Dereferenced,
            Effect::DereferencesFp | Effect::ClearsFp => path.fp.overwrite(),
            Effect::Loads(first, second, offset) => {
                path.load::<A>(first, offset);
                if let Some(second) = second {
                    path.load::<A>(second, offset.wrapping_add(WORD));
                }
                if !A::HAS_LINK_REGISTER && sp_change > 0 {
                    self.result.leaves_by_fp =
                        path.origin == SpOrigin::Fp && path.fp == RegisterState::Loaded(0);
                    path.note_pop::<A>(first);
                }
            }
            Effect::Stores(first, second, offset) => {
                let pushes_fp = first == A::FP && sp_change < 0;
                // V8 has a subroutine that pops its return address, and builds its caller's frame.
                if pushes_fp && follows_epilogue {
                    return None;
                }
                // Only the next function would save a link register that a call has overwritten.
                let is_link = first == A::RETURN_COLUMN || second == Some(A::RETURN_COLUMN);
                if is_link && path.link == RegisterState::Lost && path.sp.wrapping_add(offset) < 0 {
                    return None;
                }
                // HotSpot's prologue starts like this.
                let is_first = path.sp == 0 && path.is_in_same_function();
                self.result.may_be_frameless |= pushes_fp && is_first && !A::HAS_LINK_REGISTER;
                path.store::<A>(first, offset);
                if let Some(second) = second {
                    path.store::<A>(second, offset.wrapping_add(WORD));
                }
            }
            Effect::PushesSlot(offset) => path.push_slot(offset),
            Effect::SetsFp(offset) => return self.set_fp::<A>(path, offset),
            // After an indirect jump, such an epilogue may be another function's.
            Effect::SetsSpFromFp(_) | Effect::Leave | Effect::RestoresSpFromFrame
                if path.has_jumped_indirectly =>
            {
                return None
            }
            Effect::SetsSpFromFp(offset) => {
                path.set_sp_from_fp(offset);
                if path.origin == SpOrigin::Fp {
                    self.epilogue_left.get_or_insert(EPILOGUE_MAX);
                }
            }
            Effect::Leave if !path.has_set_fp => self.result.leaves_by_fp = true,
            Effect::RestoresSpFromFrame if has_first_fp => self.result.leaves_by_fp = true,
            Effect::Leave
            | Effect::RestoresSpFromFrame
            | Effect::MovesSpByUnknown
            | Effect::MaySwitchStack
            | Effect::LoadsSpFromMemory => path.origin = SpOrigin::Unknown,
            Effect::Call => {
                self.note_call(path);
                path.has_called = true;
            }
            Effect::Branch(displacement) => {
                self.visit(at)?;
                // A loop that probes a large frame moves sp further than one pass shows.
                if displacement < 0 && path.sp <= -STACK_PROBE_INTERVAL {
                    path.origin = SpOrigin::Unknown;
                }
                self.add_pending(path, at.wrapping_add(displacement));
            }
            Effect::Jump(displacement) => {
                self.visit(at)?;
                // A tail call, unless the epilogue has only popped some arguments.
                if follows_epilogue && !path.has_jumped_indirectly {
                    self.suggest_tail_call::<A>(Confidence::Jump, path);
                }
                path.pc = at.wrapping_add(displacement);
                self.block_start = path.pc;
            }
            Effect::IndirectJump => return self.jump_indirectly::<A>(path, follows_epilogue),
            Effect::TailCall(popped) => {
                // arm64's first PLT entry pushes the link register, and the resolver pops it.
                if A::HAS_LINK_REGISTER && matches!(path.link, RegisterState::Stored(_)) {
                    path.load::<A>(A::RETURN_COLUMN, WORD);
                }
                path.sp = path.sp.checked_add(popped)?;
                // JIT code also jumps like this within a function, so the result needs a check.
                path.has_called = true;
                return self.return_from::<A>(path, 0);
            }
            Effect::Return(arguments) => return self.return_from::<A>(path, arguments),
            Effect::Trap => return None,
        }
        if sp_change != 0 && !A::HAS_LINK_REGISTER {
            match effect {
                // The start of a frame record, which belongs with the return address above it.
                Effect::Stores(register, ..) if register == A::FP => {}
                Effect::Stores(register, ..) => path.pushed = Some(register),
                Effect::PushesSlot(_) => {}
                _ => path.pushed = None,
            }
        }
        path.sp = path.sp.checked_add(sp_change)?;
        Some(())
    }

    fn note_call(&mut self, path: &mut Path) {
        if path.origin == SpOrigin::Sp && !path.has_jumped_indirectly {
            self.result.sp_at_first_call.get_or_insert(path.sp);
        }
        path.note_call();
        path.pushed = None;
        path.link.overwrite();
        self.preceding = Preceding::Call;
    }

    /// Notes the branch or jump at `pc`. Ends the path if a path has been there before.
    fn visit(&mut self, pc: i32) -> Option<()> {
        self.preceding = Preceding::Other;
        let block = self.block_start..=pc;
        for pending in &mut self.pending {
            pending.take_if(|other| block.contains(&other.pc));
        }
        let hash = (pc as u32).wrapping_mul(0x9e37_79b9);
        let word = self.visited.get_mut((hash >> 28) as usize)?;
        let bit = 1u64.wrapping_shl(hash >> 22);
        if *word & bit != 0 {
            return None;
        }
        *word |= bit;
        Some(())
    }

    /// Keeps a copy of `path` that goes on at `pc`, if it is among the most promising.
    fn add_pending(&mut self, path: &Path, pc: i32) {
        let is_pending = self.pending.iter().flatten().any(|other| other.pc == pc);
        if is_pending || (self.block_start..path.pc).contains(&pc) {
            return;
        }
        let mut branch = *path;
        branch.pc = pc;
        let worst = self.pending.iter_mut().max_by_key(|other| order(other));
        if let Some(worst) = worst.filter(|worst| order(worst) > order(&Some(branch))) {
            *worst = Some(branch);
        }
    }

    fn take_pending(&mut self) -> Option<Path> {
        let best = self.pending.iter_mut().min_by_key(|path| order(path))?;
        let path = best.take()?;
        self.block_start = path.pc;
        self.preceding = Preceding::Other;
        Some(path)
    }

    /// Keeps an uncertain layout, unless a likelier one is known.
    fn suggest<A: Arch>(&mut self, confidence: Confidence, layout: FrameLayout) {
        // A function that uses the frame pointer's register saves it, below its return address.
        let is_fp_above = matches!(layout.fp, Location::Slot(fp) if fp >= layout.return_slot());
        if layout.fp == Location::Lost || (is_fp_above && !A::HAS_LINK_REGISTER) {
            return;
        }
        if confidence <= Confidence::Jump && layout == FrameLayout::frameless::<A>() {
            self.result.may_be_frameless = true;
        } else if self.result.confidence() < Some(confidence) {
            self.result.layout = Some((confidence, layout));
        }
    }

    fn suggest_tail_call<A: Arch>(&mut self, confidence: Confidence, path: &Path) {
        if let (Some(layout), false) = (path.layout::<A>(0), path.called_without_frame::<A>()) {
            self.suggest::<A>(confidence, layout);
        }
    }

    /// A prologue that sets up a frame record shows where the return address is: just above the
    /// record on x86, and still in the link register on arm64.
    fn set_fp<A: Arch>(&mut self, path: &mut Path, offset: i32) -> Option<()> {
        use RegisterState::*;
        let is_stored =
            matches!(path.fp, Stored(slot) | StoredAgain(slot) if path.slot(offset) == Some(slot));
        // The path can start between the instruction that stores it and this one.
        let was_stored = path.fp == Unchanged && path.is_in_same_function();
        let mut at_entry = *path;
        at_entry.sp = path.sp.checked_add(offset)?.checked_add(WORD)?;
        if !matches!(at_entry.fp, StoredAgain(_)) {
            at_entry.fp = Unchanged;
        }
        path.fp.overwrite();
        path.has_set_fp = true;
        if A::HAS_LINK_REGISTER {
            if (is_stored || was_stored) && path.is_in_same_function() {
                let mut layout = FrameLayout::frameless::<A>();
                layout.base = BaseRegister::SpInPrologue;
                self.suggest::<A>(Confidence::Prologue, layout);
            }
        } else if is_stored {
            return self.return_from::<A>(&at_entry, 0);
        } else if was_stored && at_entry.sp == WORD {
            self.suggest::<A>(Confidence::Prologue, at_entry.layout::<A>(0)?);
        }
        Some(())
    }

    /// The path goes on after the jump, where there is a case of a `switch` or another function.
    fn jump_indirectly<A: Arch>(&mut self, path: &mut Path, follows_epilogue: bool) -> Option<()> {
        if path.has_jumped_indirectly {
            return None;
        }
        // V8's bytecode handlers leave their frames like this.
        self.result.leaves_by_fp = path.fp == RegisterState::Dereferenced && follows_epilogue;
        let pushed = path.layout_after_push::<A>();
        match pushed.or(path.layout_after_pop::<A>()) {
            Some(layout) => match layout.return_address {
                Location::Slot(slot) if path.call_sp >= Some(slot) => {}
                Location::Slot(_) => self.suggest::<A>(Confidence::JumpAfterEpilogue, layout),
                _ => self.suggest::<A>(Confidence::Jump, layout),
            },
            None if follows_epilogue => {
                self.suggest_tail_call::<A>(Confidence::JumpAfterEpilogue, path)
            }
            None => self.suggest_tail_call::<A>(Confidence::Jump, path),
        }
        path.note_call();
        path.has_jumped_indirectly = true;
        self.preceding = Preceding::Call;
        (path.origin == SpOrigin::Sp).then_some(())
    }

    /// Ends the path at a return that also pops `arguments` bytes.
    fn return_from<A: Arch>(&mut self, path: &Path, arguments: u16) -> Option<()> {
        let has_jumped = path.has_jumped_indirectly;
        if let (Some(layout), false) = (path.layout_after_push::<A>(), has_jumped) {
            self.result.layout = Some((Confidence::Return, layout));
        } else if path.origin == SpOrigin::Unknown {
            self.result.restores_sp |= !has_jumped;
        } else if path.called_without_frame::<A>() {
            self.suggest::<A>(Confidence::FramelessCall, path.layout::<A>(arguments)?);
        } else if has_jumped {
            self.suggest::<A>(Confidence::ReturnAfterJump, path.layout::<A>(arguments)?);
        } else if path.fp == RegisterState::Dereferenced {
            self.result.leaves_by_fp = true;
        } else {
            let mut layout = path.layout::<A>(arguments)?;
            if !path.has_called {
                layout.check = ReturnCheck::InCode;
            }
            self.result.layout = Some((Confidence::Return, layout));
        }
        None
    }
}

/// Orders the pending paths, most promising first. Among near targets, a farther one is more
/// likely to leave a loop.
fn order(path: &Option<Path>) -> u32 {
    let Some(path) = path else {
        return u32::MAX;
    };
    let distance = path.pc.unsigned_abs().min(1 << 24);
    let order = NEAR_TARGET_MAX.checked_sub(distance).unwrap_or(distance);
    order | (u32::from(path.has_jumped_indirectly) << 30)
}
