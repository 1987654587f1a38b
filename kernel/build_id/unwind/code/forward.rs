// SPDX-License-Identifier: GPL-2.0

//! Follows the code from an instruction to a return, and tracks sp and the saved registers.
//!
//! All paths from an instruction agree on where the return address is, so any path will do. But a
//! call may never return, and what follows it is then another function. Such a path seems to make
//! that call with no frame at all, and so it is recognized at its end.

use super::{
    super::dwarf::{
        arch::WORD,
        Arch, //
    },
    instruction::{
        Effect,
        INSTRUCTION_COST, //
    },
    rule::in_words,
    Base,
    Exit,
    Instruction,
    Read,
    Saved,
    Text, //
};

/// The most instructions that are decoded, on all paths together.
const INSTRUCTIONS_MAX: u32 = 1000;
pub(super) const COST_MAX: u32 = INSTRUCTIONS_MAX * INSTRUCTION_COST;

/// An epilogue returns within this many instructions of taking sp from the frame pointer.
const EPILOGUE_MAX: u32 = 16;

const PENDING_MAX: usize = 10;
const VISITED_WORDS: usize = 16;

const PROBE_INTERVAL: i32 = 4096;

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Returns(Exit),
    /// The code finds its frame through the frame pointer.
    FramePointer,
    /// The best of some exits that may belong to another function.
    Likely(Exit),
    Unknown,
}

pub(super) struct Ahead {
    pub(super) outcome: Outcome,
    /// Some path gives sp a value that is not tracked, and then returns.
    pub(super) restores_sp: bool,
}

/// How far a result that is not conclusive can be trusted, least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    None,
    /// An indirect jump, taken for a tail call.
    Jump,
    /// A return after a call that was made with no frame.
    NoFrame,
    /// An indirect jump that follows an epilogue.
    JumpAfterEpilogue,
    /// A return in the code after an indirect jump, which may be a case of a `switch`.
    AfterJump,
    /// The rest of a prologue.
    Prologue,
}

/// What sp is counted from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Sp,
    Fp,
    Lost,
}

/// Where a path has found the caller's value of the frame pointer or the link register.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tracked {
    Unchanged,
    /// The path has stored it here, so loading it from there changes nothing.
    Stored(i16),
    Loaded(i16),
    Lost,
}

impl Tracked {
    fn saved(self) -> Saved<i16> {
        match self {
            Self::Unchanged => Saved::InRegister,
            Self::Loaded(slot) => Saved::At(slot),
            Self::Stored(_) | Self::Lost => Saved::Lost,
        }
    }

    fn overwrite(&mut self) {
        if !matches!(self, Self::Stored(_)) {
            *self = Self::Lost;
        }
    }
}

/// The state after some instructions. Slots are in words from the origin.
#[derive(Clone, Copy)]
struct Path {
    /// From the first instruction.
    pc: i32,
    sp: i32,
    origin: Origin,
    fp: Tracked,
    link: Tracked,
    /// The highest sp at a call or an indirect jump, in words, or [`NO_CALL`].
    call_sp: i16,
    /// What followed that call looked like the start of a function.
    may_have_left: bool,
    has_jumped: bool,
    /// The calls that it has passed. The one that the first instruction returns from is not one.
    calls: u8,
}

const NO_CALL: i16 = i16::MIN;

/// What to do after an instruction.
enum Next {
    Continue,
    DeadEnd,
    Done(Outcome),
}

struct Search {
    /// The branches that were not taken. The last is the next to try.
    pending: [Path; PENDING_MAX],
    pending_count: usize,
    /// A hash set of the branches and jumps that were passed. A collision is a dead end.
    visited: [u64; VISITED_WORDS],
    likely: Outcome,
    rank: Rank,
    restores_sp: bool,
    /// On this path, how many more instructions an epilogue by the frame pointer may have.
    epilogue_left: Option<u32>,
    /// The effect of the last instruction on this path that was not padding, and whether any was.
    previous: Effect,
    is_padded: bool,
}

#[inline(never)]
pub(super) fn search<A: Arch>(
    pc: u64,
    is_return_address: bool,
    text: &mut Text<'_, impl Read>,
) -> Ahead {
    let mut path = Path {
        pc: 0,
        sp: 0,
        origin: Origin::Sp,
        fp: Tracked::Unchanged,
        link: Tracked::Unchanged,
        call_sp: NO_CALL,
        may_have_left: false,
        has_jumped: false,
        calls: 0,
    };
    let mut search = Search {
        pending: [path; PENDING_MAX],
        pending_count: 0,
        visited: [0; VISITED_WORDS],
        likely: Outcome::Unknown,
        rank: Rank::None,
        restores_sp: false,
        epilogue_left: None,
        previous: Effect::None,
        is_padded: false,
    };
    if is_return_address {
        path.note_call();
        path.link = Tracked::Lost;
        search.previous = Effect::Call;
    }
    let outcome = search.run::<A>(pc, &mut path, text);
    Ahead {
        outcome: outcome.unwrap_or(search.likely),
        restores_sp: search.restores_sp,
    }
}

impl Search {
    fn run<A: Arch>(
        &mut self,
        start: u64,
        path: &mut Path,
        text: &mut Text<'_, impl Read>,
    ) -> Option<Outcome> {
        for _ in 0..INSTRUCTIONS_MAX {
            text.charge(INSTRUCTION_COST)?;
            let instruction = A::decode(start.wrapping_add_signed(path.pc.into()), text);
            let next = instruction.and_then(|instruction| self.follow::<A>(path, &instruction));
            match (next.unwrap_or(Next::DeadEnd), &mut self.epilogue_left) {
                (Next::Done(outcome), _) => return Some(outcome),
                (Next::DeadEnd, Some(_)) | (_, Some(0)) => return Some(Outcome::FramePointer),
                (Next::Continue, Some(left)) => *left = left.wrapping_sub(1),
                (Next::Continue, None) => {}
                (Next::DeadEnd, None) => {
                    self.pending_count = self.pending_count.checked_sub(1)?;
                    *path = *self.pending.get(self.pending_count)?;
                    self.previous = Effect::None;
                }
            }
        }
        None
    }

    /// `None` is a dead end.
    #[inline(always)]
    fn follow<A: Arch>(&mut self, path: &mut Path, instruction: &Instruction) -> Option<Next> {
        let at = path.pc;
        path.pc = at.wrapping_add(instruction.length.into());
        let follows_call = matches!(self.previous, Effect::Call | Effect::IndirectJump);
        match instruction.effect {
            Effect::None => {}
            Effect::Padding => {
                self.is_padded = true;
                path.may_have_left |= follows_call;
                return Some(Next::Continue);
            }
            Effect::Writes(register) => path.write::<A>(register),
            Effect::ClearsFp => path.fp.overwrite(),
            Effect::Loads(first, second, offset) => {
                path.load::<A>(first, offset);
                if let Some(second) = second {
                    path.load::<A>(second, offset.wrapping_add(WORD));
                }
            }
            Effect::Stores(first, second, offset) => {
                path.store::<A>(first, offset)?;
                if let Some(second) = second {
                    path.store::<A>(second, offset.wrapping_add(WORD))?;
                }
            }
            Effect::SetsFp(offset) => {
                if let Some(outcome) = self.set_up_frame::<A>(path, offset)? {
                    return Some(Next::Done(outcome));
                }
            }
            Effect::SpFromFp(offset) => self.take_sp_from_fp(path, offset)?,
            Effect::Leave => {
                self.take_sp_from_fp(path, 0)?;
                path.load::<A>(A::FP, 0);
            }
            Effect::SpFromFrame => {
                self.take_sp_from_fp(path, 0)?;
                if path.origin == Origin::Fp {
                    return Some(Next::Done(Outcome::FramePointer));
                }
            }
            Effect::AdjustsSp | Effect::ReplacesSp => path.origin = Origin::Lost,
            Effect::Call => {
                path.note_call();
                path.calls = path.calls.saturating_add(1);
                path.link.overwrite();
            }
            Effect::Branch(distance) => {
                self.visit(at, path.sp)?;
                // A loop that touches each page of a large frame moves sp more than one pass shows.
                if distance < 0 && is_probing(path.sp) {
                    path.origin = Origin::Lost;
                }
                self.defer(path, at.wrapping_add(distance));
            }
            Effect::Jump(distance) => {
                self.visit(at, path.sp)?;
                path.pc = at.wrapping_add(distance);
            }
            Effect::IndirectJump => return self.jump_indirectly::<A>(path),
            Effect::TailCall(popped) => {
                path.sp = path.sp.checked_add(popped)?;
                // JIT code also jumps like this within a function.
                path.calls = path.calls.saturating_add(1);
                return self.leave::<A>(path, 0);
            }
            Effect::Return(popped) => return self.leave::<A>(path, popped),
            Effect::Trap => return None,
        }
        if instruction.sp_change < 0 {
            if follows_call && self.is_padded {
                return None;
            }
            path.may_have_left = true;
        }
        path.sp = path.sp.checked_add(instruction.sp_change)?;
        self.previous = instruction.effect;
        self.is_padded = false;
        Some(Next::Continue)
    }

    /// Fails if a path has been here before. One that is in another function has another sp.
    fn visit(&mut self, pc: i32, sp: i32) -> Option<()> {
        let hash = (pc.wrapping_add(sp.wrapping_mul(0x1003)) as u32).wrapping_mul(0x9e37_79b9);
        let word = self.visited.get_mut((hash >> 28) as usize)?;
        let bit = 1u64.wrapping_shl(hash >> 22);
        if *word & bit != 0 {
            return None;
        }
        *word |= bit;
        Some(())
    }

    /// When there is no room, the farthest branch goes: it probably handles an error.
    fn defer(&mut self, path: &Path, pc: i32) {
        let path = Path { pc, ..*path };
        if let Some(free) = self.pending.get_mut(self.pending_count) {
            *free = path;
            self.pending_count = self.pending_count.wrapping_add(1);
        } else if let Some(last) = self.pending.last_mut() {
            *last = path;
        }
    }

    fn suggest(&mut self, rank: Rank, exit: Exit) {
        if rank > self.rank {
            self.rank = rank;
            self.likely = Outcome::Likely(exit);
        }
    }

    fn take_sp_from_fp(&mut self, path: &mut Path, offset: i32) -> Option<()> {
        if path.fp != Tracked::Unchanged {
            path.origin = Origin::Lost;
            return Some(());
        }
        if path.has_jumped {
            return None;
        }
        path.origin = Origin::Fp;
        path.sp = offset;
        path.call_sp = NO_CALL;
        if path.link != Tracked::Unchanged {
            path.link = Tracked::Lost;
        }
        self.epilogue_left.get_or_insert(EPILOGUE_MAX);
        Some(())
    }

    /// A function that sets up a frame record has its return address there, or in the register.
    fn set_up_frame<A: Arch>(&mut self, path: &mut Path, offset: i32) -> Option<Option<Outcome>> {
        let record = path.sp.checked_add(offset)?;
        let is_stored = in_words(record).is_some_and(|slot| path.fp == Tracked::Stored(slot));
        // The first instruction can be between the two that set it up.
        let was_stored = path.fp == Tracked::Unchanged && path.call_sp == NO_CALL;
        let mut entry = Path {
            sp: record.checked_add(WORD)?,
            fp: Tracked::Unchanged,
            ..*path
        };
        path.fp.overwrite();
        if A::HAS_LINK_REGISTER {
            if (is_stored || was_stored) && entry.call_sp == NO_CALL && entry.origin == Origin::Sp {
                let exit = Exit::new(Base::SpInPrologue, 0, Saved::InRegister, Saved::InRegister)?;
                self.suggest(Rank::Prologue, exit);
            }
        } else if is_stored {
            entry.may_have_left = true;
            return match self.leave::<A>(&entry, 0)? {
                Next::Done(outcome) => Some(Some(outcome)),
                _ => None,
            };
        } else if was_stored && record == 0 && path.sp == 0 {
            if let Some(exit) = entry.exit::<A>(0) {
                self.suggest(Rank::Prologue, exit);
            }
        }
        Some(None)
    }

    /// What follows is a case of the `switch`, or another function, as it is after a call.
    fn jump_indirectly<A: Arch>(&mut self, path: &mut Path) -> Option<Next> {
        if path.has_jumped || path.origin != Origin::Sp {
            return None;
        }
        if let Some(exit) = path.exit::<A>(0).filter(|_| !path.has_no_frame::<A>()) {
            let is_popped = matches!(self.previous, Effect::Loads(..)) || path.sp > 0;
            let rank = if is_popped {
                Rank::JumpAfterEpilogue
            } else {
                Rank::Jump
            };
            self.suggest(rank, exit);
        }
        path.note_call();
        path.has_jumped = true;
        self.previous = Effect::IndirectJump;
        self.is_padded = false;
        Some(Next::Continue)
    }

    fn leave<A: Arch>(&mut self, path: &Path, popped: u16) -> Option<Next> {
        if path.origin == Origin::Lost {
            self.restores_sp |= !path.has_jumped && path.call_sp != NO_CALL || path.calls == 0;
            return None;
        }
        let mut exit = path.exit::<A>(popped)?;
        if path.origin == Origin::Fp && exit.record() == Some(0) && !A::HAS_LINK_REGISTER {
            return Some(Next::Done(Outcome::FramePointer));
        }
        if path.has_no_frame::<A>() {
            if !path.may_have_left {
                self.suggest(Rank::NoFrame, exit);
            }
            return None;
        }
        if path.has_jumped {
            self.suggest(Rank::AfterJump, exit);
            return None;
        }
        exit.is_certain = path.calls == 0;
        Some(Next::Done(Outcome::Returns(exit)))
    }
}

fn is_probing(sp: i32) -> bool {
    sp <= -PROBE_INTERVAL
}

impl Path {
    fn note_call(&mut self) {
        match in_words(self.sp) {
            Some(sp) if self.origin != Origin::Lost && sp >= self.call_sp => {
                self.may_have_left &= sp == self.call_sp;
                self.call_sp = sp;
            }
            _ => {}
        }
    }

    /// Whether a return from here means that a call was made with no frame.
    fn has_no_frame<A: Arch>(&self) -> bool {
        !A::HAS_LINK_REGISTER && i32::from(self.call_sp).wrapping_mul(WORD) >= self.sp
    }

    fn tracked<A: Arch>(&mut self, register: u8) -> Option<&mut Tracked> {
        if register == A::FP {
            Some(&mut self.fp)
        } else if register == A::RETURN_COLUMN {
            Some(&mut self.link)
        } else {
            None
        }
    }

    fn write<A: Arch>(&mut self, register: u8) {
        if let Some(tracked) = self.tracked::<A>(register) {
            tracked.overwrite();
        }
    }

    fn slot(&self, offset: i32) -> Option<i16> {
        if self.origin == Origin::Lost {
            return None;
        }
        in_words(self.sp.checked_add(offset)?)
    }

    fn load<A: Arch>(&mut self, register: u8, offset: i32) {
        let slot = self.slot(offset);
        // The path itself has filled what is below the first sp.
        let is_new = self.origin == Origin::Sp && self.sp < 0 && slot < Some(0);
        let Some(tracked) = self.tracked::<A>(register) else {
            return;
        };
        match (*tracked, slot) {
            (Tracked::Stored(stored), Some(slot)) if stored == slot => {
                *tracked = Tracked::Unchanged
            }
            (Tracked::Stored(_), _) if is_new => {}
            (_, Some(slot)) if !is_new => *tracked = Tracked::Loaded(slot),
            _ => *tracked = Tracked::Lost,
        }
    }

    /// Fails at the prologue of the function after a call, which saves a link register that is lost.
    fn store<A: Arch>(&mut self, register: u8, offset: i32) -> Option<()> {
        let slot = self.slot(offset);
        let is_new = self.sp.wrapping_add(offset) < 0;
        let may_have_left = self.may_have_left || offset < 0;
        let Some(tracked) = self.tracked::<A>(register) else {
            return Some(());
        };
        match (*tracked, slot) {
            (Tracked::Unchanged, Some(slot)) => *tracked = Tracked::Stored(slot),
            (Tracked::Lost, _) if register == A::RETURN_COLUMN && is_new && may_have_left => {
                return None
            }
            _ => {}
        }
        Some(())
    }

    /// The result of a return from here.
    fn exit<A: Arch>(&self, popped: u16) -> Option<Exit> {
        let base = match self.origin {
            Origin::Sp if self.sp >= 0 || A::HAS_LINK_REGISTER && self.sp == 0 => Base::Sp,
            Origin::Fp => Base::Fp,
            _ => return None,
        };
        let sp = in_words(self.sp)?;
        if A::HAS_LINK_REGISTER {
            return Exit::new(base, sp, self.link.saved(), self.fp.saved());
        }
        let cfa = sp.checked_add(in_words(WORD.wrapping_add(popped.into()))?)?;
        Exit::new(base, cfa, Saved::At(sp), self.fp.saved())
    }
}
