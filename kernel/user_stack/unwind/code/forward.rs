// SPDX-License-Identifier: GPL-2.0

//! Follows the code from an instruction to a return.
//!
//! All paths from an instruction agree on where the return address is, so any path will do. But a
//! call may never return, and what follows it is then another function. On x86, such a path seems
//! to have made that call with no frame at all. With a link register, it saves one that is lost.

use super::{
    super::arch::WORD,
    instruction::{
        Effect,
        INSTRUCTION_COST, //
    },
    path::{
        Origin,
        Path,
        Tracked, //
    },
    Base, Check, Exit, Instruction, InstructionSet, Read, ReturnAddress, Saved, Text,
};

/// For all paths together: about 1,000 instructions.
pub(super) const COST_MAX: u32 = 6000;
/// For a first try, which is enough for most functions.
pub(super) const SHORT_COST_MAX: u32 = 1000;
/// The extra cost of an instruction that searches the pending paths.
const BRANCH_COST: u32 = 5;

/// An epilogue returns within this many instructions of taking sp from the frame pointer.
const EPILOGUE_MAX: u8 = 16;

const PENDING_MAX: usize = 10;

/// In bytes from the first instruction.
const NEAR: u32 = 2048;

const PROBE_INTERVAL: i32 = 4096;

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Returns(Exit),
    /// The code finds its frame through the frame pointer.
    FramePointer,
    /// The best of some exits that are in doubt.
    Likely(Rank, Exit),
    Unknown,
}

pub(super) struct ForwardResult {
    pub(super) outcome: Outcome,
    /// Some path gives sp a value that is not tracked, and then returns.
    pub(super) restores_sp: bool,
    /// Some path suggests that the function has no frame.
    pub(super) may_be_frameless: bool,
    /// No path makes a call, changes sp or uses the top of the stack.
    pub(super) may_be_leaf: bool,
    /// Some path uses the frame pointer as it is now, so its value is no outer function's.
    pub(super) uses_fp: bool,
    /// What is added to sp before the first call.
    pub(super) body_sp: Option<i32>,
}

/// How far an exit that is in doubt can be trusted, least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// A return after a call that was made with no frame.
    NoFrame,
    /// An indirect jump, taken for a tail call.
    Jump,
    /// A return in the code after an indirect jump, which may be a case of a `switch`.
    AfterJump,
    /// An indirect jump that follows an epilogue.
    JumpAfterEpilogue,
    /// The rest of a prologue.
    Prologue,
}

/// What to do after an instruction, unless the path is at a dead end.
enum Next {
    Continue,
    Done(Outcome),
}

struct Search {
    /// The branches that were not taken.
    pending: [Option<Path>; PENDING_MAX],
    /// A hash set of the branches and jumps that were passed. A collision is a dead end.
    visited: [u64; 16],
    likely: Outcome,
    restores_sp: bool,
    may_be_frameless: bool,
    may_be_leaf: bool,
    uses_fp: bool,
    body_sp: Option<i32>,
    /// How many more instructions an epilogue by the frame pointer may have.
    epilogue_left: Option<u8>,
    /// Where the path has come to by its last jump.
    block_start: i32,
    after: After,
}

/// What the last instructions on a path were.
#[derive(Clone, Copy, PartialEq, Eq)]
enum After {
    Other,
    /// A call or an indirect jump.
    Call,
    CallAndPadding,
    /// Some that have raised sp, and no branch or call.
    Epilogue,
}

#[inline(never)]
pub(super) fn search<A: InstructionSet>(
    pc: u64,
    is_return_address: bool,
    cost_max: u32,
    text: &mut Text<'_, impl Read>,
) -> ForwardResult {
    let mut search = Search {
        pending: [None; PENDING_MAX],
        visited: [0; 16],
        likely: Outcome::Unknown,
        restores_sp: false,
        may_be_frameless: false,
        may_be_leaf: !is_return_address,
        uses_fp: false,
        body_sp: is_return_address.then_some(0),
        epilogue_left: None,
        block_start: 0,
        after: After::Other,
    };
    if is_return_address {
        search.after = After::Call;
    }
    let outcome = search.run::<A>(pc, Path::new(is_return_address), cost_max, text);
    ForwardResult {
        outcome: outcome.unwrap_or(search.likely),
        restores_sp: search.restores_sp,
        may_be_frameless: search.may_be_frameless,
        may_be_leaf: search.may_be_leaf,
        uses_fp: search.uses_fp,
        body_sp: search.body_sp,
    }
}

impl Search {
    fn run<A: InstructionSet>(
        &mut self,
        start: u64,
        mut path: Path,
        mut cost_left: u32,
        text: &mut Text<'_, impl Read>,
    ) -> Option<Outcome> {
        loop {
            let instruction = A::decode(start.wrapping_add_signed(path.pc.into()), text);
            let cost = match instruction {
                Some(one) if !one.effect.changes_flow() => INSTRUCTION_COST,
                _ => INSTRUCTION_COST + BRANCH_COST,
            };
            cost_left = cost_left.checked_sub(cost)?;
            text.charge(cost)?;
            self.may_be_leaf &= instruction.is_some_and(|one| one.suits_leaf());
            let next = instruction.and_then(|one| self.follow::<A>(&mut path, &one));
            match (next, &mut self.epilogue_left) {
                (Some(Next::Done(outcome)), _) => return Some(outcome),
                (None, Some(_)) | (_, Some(0)) => return Some(Outcome::FramePointer),
                (Some(Next::Continue), Some(left)) => *left = left.wrapping_sub(1),
                (Some(Next::Continue), None) => {}
                (None, None) => path = self.resume()?,
            }
        }
    }

    /// `None` is a dead end.
    fn follow<A: InstructionSet>(
        &mut self,
        path: &mut Path,
        instruction: &Instruction,
    ) -> Option<Next> {
        let Instruction {
            length,
            effect,
            sp_change,
            uses_local,
        } = *instruction;
        let at = path.pc;
        path.pc = at.wrapping_add(length.into());
        self.uses_fp |= uses_local && path.fp == Tracked::Unchanged && !path.has_jumped;
        let after = self.after;
        self.after = match after {
            After::Call | After::CallAndPadding if effect == Effect::Padding => {
                After::CallAndPadding
            }
            After::CallAndPadding if sp_change < 0 => return None,
            _ if sp_change > 0 => After::Epilogue,
            After::Epilogue if sp_change == 0 => After::Epilogue,
            _ => After::Other,
        };
        match effect {
            Effect::None | Effect::Padding => {}
            Effect::Writes(register) => path.write::<A>(register),
            Effect::ClearsFp => path.fp.overwrite(),
            Effect::DereferencesFp if path.fp == Tracked::Unchanged => {
                path.fp = Tracked::Dereferenced
            }
            Effect::DereferencesFp => path.fp.overwrite(),
            Effect::Loads(first, second, offset) => {
                path.load::<A>(first, offset);
                if let Some(second) = second {
                    path.load::<A>(second, offset.wrapping_add(WORD));
                }
                if !A::HAS_LINK_REGISTER && sp_change > 0 {
                    if path.origin == Origin::Fp && path.fp == Tracked::Loaded(0) {
                        return Some(Next::Done(Outcome::FramePointer));
                    }
                    path.note_pop::<A>(first);
                }
            }
            Effect::Stores(first, second, offset) => {
                let is_link = first == A::RETURN_COLUMN || second == Some(A::RETURN_COLUMN);
                // V8 has a subroutine that pops its return address, and builds its caller's frame.
                if first == A::FP && sp_change < 0 && after == After::Epilogue {
                    return None;
                }
                if is_link && path.link == Tracked::Lost && path.sp.wrapping_add(offset) < 0 {
                    return None;
                }
                // HotSpot's prologue starts like this.
                let is_first = path.sp == 0 && path.is_direct() && sp_change < 0;
                self.may_be_frameless |= is_first && first == A::FP && !A::HAS_LINK_REGISTER;
                path.store::<A>(first, offset);
                if let Some(second) = second {
                    path.store::<A>(second, offset.wrapping_add(WORD));
                }
            }
            Effect::PushesSlot(offset) => path.push_slot(offset),
            Effect::SetsFp(offset) => return self.set_up_frame::<A>(path, offset),
            Effect::SpFromFp(offset) => self.take_sp_from_fp(path, offset)?,
            Effect::Leave => {
                if path.has_jumped {
                    return None;
                }
                if !path.has_set_fp {
                    return Some(Next::Done(Outcome::FramePointer));
                }
                path.origin = Origin::Lost;
            }
            Effect::SpFromFrame => {
                self.take_sp_from_fp(path, 0)?;
                if path.origin == Origin::Fp {
                    return Some(Next::Done(Outcome::FramePointer));
                }
            }
            Effect::AdjustsSp | Effect::ReplacesSp | Effect::LoadsSp => path.origin = Origin::Lost,
            Effect::Call => {
                if path.origin == Origin::Sp && !path.has_jumped {
                    self.body_sp.get_or_insert(path.sp);
                }
                path.note_call();
                path.note_push(None);
                path.has_called = true;
                path.link.overwrite();
                self.after = After::Call;
            }
            Effect::Branch(distance) => {
                self.visit(at)?;
                // A loop that touches each page of a large frame moves sp more than one pass shows.
                if distance < 0 && path.sp <= -PROBE_INTERVAL {
                    path.origin = Origin::Lost;
                }
                self.defer(path, at.wrapping_add(distance));
                self.after = After::Other;
            }
            Effect::Jump(distance) => {
                self.visit(at)?;
                // A tail call, unless it has only popped some arguments.
                if after == After::Epilogue && !path.has_jumped && !path.has_no_frame::<A>() {
                    if let Some(exit) = path.exit::<A>(0) {
                        self.suggest::<A>(Rank::Jump, exit);
                    }
                }
                path.pc = at.wrapping_add(distance);
                self.block_start = path.pc;
                self.after = After::Other;
            }
            Effect::IndirectJump => return self.jump_indirectly::<A>(path, after),
            Effect::TailCall(popped) => {
                path.sp = path.sp.checked_add(popped)?;
                // JIT code also jumps like this within a function.
                path.has_called = true;
                return self.leave::<A>(path, 0);
            }
            Effect::Return(popped) => return self.leave::<A>(path, popped),
            Effect::Trap => return None,
        }
        if sp_change != 0 && !A::HAS_LINK_REGISTER {
            match effect {
                // The start of a frame record, which belongs with the return address above it.
                Effect::Stores(register, ..) if register == A::FP => {}
                Effect::Stores(register, ..) => path.note_push(Some(register)),
                Effect::PushesSlot(_) => {}
                _ => path.note_push(None),
            }
        }
        path.sp = path.sp.checked_add(sp_change)?;
        Some(Next::Continue)
    }

    /// Fails if a path has been here before.
    fn visit(&mut self, pc: i32) -> Option<()> {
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

    fn defer(&mut self, path: &Path, pc: i32) {
        let is_known = |other: &Path| other.pc == pc;
        if (self.block_start..path.pc).contains(&pc) || self.pending.iter().flatten().any(is_known)
        {
            return;
        }
        let mut path = *path;
        path.pc = pc;
        let path = Some(path);
        let worst = self.pending.iter_mut().max_by_key(|other| order(other));
        if let Some(worst) = worst.filter(|worst| order(worst) > order(&path)) {
            *worst = path;
        }
    }

    fn resume(&mut self) -> Option<Path> {
        let path = self
            .pending
            .iter_mut()
            .min_by_key(|path| order(path))?
            .take()?;
        self.block_start = path.pc;
        self.after = After::Other;
        Some(path)
    }

    fn suggest<A: InstructionSet>(&mut self, rank: Rank, exit: Exit) {
        // A function that uses the frame pointer's register saves it, below its return address.
        if exit.fp == Saved::Lost || matches!(exit.fp, Saved::At(0..)) && !A::HAS_LINK_REGISTER {
            return;
        }
        if rank <= Rank::Jump && exit == Exit::frameless::<A>() {
            self.may_be_frameless = true;
        } else if !matches!(self.likely, Outcome::Likely(best, _) if best >= rank) {
            self.likely = Outcome::Likely(rank, exit);
        }
    }

    fn take_sp_from_fp(&mut self, path: &mut Path, offset: i32) -> Option<()> {
        if path.has_jumped {
            return None;
        }
        path.take_sp_from_fp(offset);
        if path.origin == Origin::Fp {
            self.epilogue_left.get_or_insert(EPILOGUE_MAX);
        }
        Some(())
    }

    /// A function that sets up a frame record has its return address there, or in the register.
    fn set_up_frame<A: InstructionSet>(&mut self, path: &mut Path, offset: i32) -> Option<Next> {
        let is_stored = match path.fp {
            Tracked::Stored(slot) => path.slot(offset) == Some(slot),
            Tracked::Passed(slot) => path.slot(offset) == Some(slot),
            _ => false,
        };
        // The first instruction can be between the two that set it up.
        let was_stored = path.fp == Tracked::Unchanged && path.is_direct();
        let mut entry = *path;
        entry.sp = path.sp.checked_add(offset)?.checked_add(WORD)?;
        if !matches!(entry.fp, Tracked::Passed(_)) {
            entry.fp = Tracked::Unchanged;
        }
        path.fp.overwrite();
        path.has_set_fp = true;
        if A::HAS_LINK_REGISTER {
            if (is_stored || was_stored) && path.is_direct() {
                let link = ReturnAddress::In(A::RETURN_COLUMN);
                let exit = Exit::new(Base::SpInPrologue, 0, link, Saved::InRegister)?;
                self.suggest::<A>(Rank::Prologue, exit);
            }
        } else if is_stored {
            return self.leave::<A>(&entry, 0);
        } else if was_stored && entry.sp == WORD {
            self.suggest::<A>(Rank::Prologue, entry.exit::<A>(0)?);
        }
        Some(Next::Continue)
    }

    /// What follows is a case of the `switch`, or another function, as it is after a call.
    fn jump_indirectly<A: InstructionSet>(
        &mut self,
        path: &mut Path,
        after: After,
    ) -> Option<Next> {
        if path.has_jumped {
            return None;
        }
        // V8's bytecode handlers leave their frames like this.
        if path.fp == Tracked::Dereferenced && after == After::Epilogue {
            return Some(Next::Done(Outcome::FramePointer));
        }
        if let Some(exit) = path.exit_by_push().or(path.exit_by_pop::<A>()) {
            match exit.return_address {
                ReturnAddress::At(slot) if path.has_called_at(slot) => {}
                ReturnAddress::At(_) => self.suggest::<A>(Rank::JumpAfterEpilogue, exit),
                ReturnAddress::In(_) => self.suggest::<A>(Rank::Jump, exit),
            }
        } else if let Some(exit) = path.exit::<A>(0).filter(|_| !path.has_no_frame::<A>()) {
            match after {
                After::Epilogue => self.suggest::<A>(Rank::JumpAfterEpilogue, exit),
                _ => self.suggest::<A>(Rank::Jump, exit),
            }
        }
        if path.origin != Origin::Sp {
            return None;
        }
        path.note_call();
        path.has_jumped = true;
        self.after = After::Call;
        Some(Next::Continue)
    }

    fn leave<A: InstructionSet>(&mut self, path: &Path, popped: u16) -> Option<Next> {
        if let Some(exit) = path.exit_by_push().filter(|_| !path.has_jumped) {
            return Some(Next::Done(Outcome::Returns(exit)));
        }
        if path.origin == Origin::Lost {
            self.restores_sp |= !path.has_jumped;
            return None;
        }
        if path.fp == Tracked::Dereferenced && !path.has_jumped && !path.has_no_frame::<A>() {
            return Some(Next::Done(Outcome::FramePointer));
        }
        let mut exit = path.exit::<A>(popped)?;
        if path.has_no_frame::<A>() {
            self.suggest::<A>(Rank::NoFrame, exit);
            return None;
        }
        if path.has_jumped {
            self.suggest::<A>(Rank::AfterJump, exit);
            return None;
        }
        if !path.has_called {
            exit.check = Check::InCode;
        }
        Some(Next::Done(Outcome::Returns(exit)))
    }
}

/// Orders the branches that were not taken, best first. A longer one is more likely to leave a
/// loop, but a very long one probably handles an error.
fn order(path: &Option<Path>) -> u32 {
    let Some(path) = path else {
        return u32::MAX;
    };
    let distance = path.pc.unsigned_abs().min(1 << 24);
    let order = NEAR.checked_sub(distance).unwrap_or(distance);
    order | (u32::from(path.has_jumped) << 30)
}
