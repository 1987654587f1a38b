// SPDX-License-Identifier: GPL-2.0

//! Finds the prologue of a function whose return cannot be found, such as one that has none.
//!
//! This decodes in a straight line from some way before the instruction. On x86 it may start inside
//! an instruction, and falls into step after a few. A function starts where the code before it
//! cannot go on, unless an earlier branch leads further.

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
use core::num::NonZeroI16;

/// How far back a function may start, in bytes. The second is tried if the first has no start.
const WINDOWS: [u64; 2] = [256, 1536];
const SWITCH_WINDOW: u64 = 48;
/// On average, as a bound on the work.
const INSTRUCTION_SIZE_MIN: u64 = 3;

pub(super) const COST_MAX: u32 =
    ((WINDOWS[0] + WINDOWS[1] + SWITCH_WINDOW) / INSTRUCTION_SIZE_MIN) as u32 * INSTRUCTION_COST;

/// A branch that goes further than this probably leads to a function's cold part.
const BRANCH_MAX: i32 = 8192;

/// What the code from the start of a function has done. Offsets are from sp at that start.
#[derive(Clone, Copy, Default)]
pub(super) struct Prologue {
    sp: i32,
    is_sp_lost: bool,
    fp_slot: Option<i32>,
    link_slot: Option<i32>,
    /// Where the frame pointer points, if it is at the slot of its old value.
    pub(super) record: Option<i32>,
    /// The frame pointer was set to 0 without being saved.
    pub(super) clears_fp: bool,
    pub(super) has_left_stack: bool,
    has_called: bool,
}

#[derive(Default)]
struct Sweep {
    now: Prologue,
    /// The state at the last branch or call, which is what an epilogue leaves to the next block.
    body: Prologue,
    /// Whether the start of a function has been passed.
    has_start: bool,
    /// How far the function is known to go on, in bytes from the next instruction.
    reach: i32,
    /// Nothing but padding has followed a call.
    follows_call: bool,
    /// The instruction before stored the frame pointer here, in bytes from sp.
    fp_stored_at: Option<i32>,
}

#[inline(never)]
pub(super) fn find_prologue<A: Arch>(pc: u64, text: &mut Text<'_, impl Read>) -> Option<Prologue> {
    let mut sweeps = WINDOWS.iter().map(|&window| sweep::<A>(pc, window, text));
    sweeps.find_map(|sweep| sweep.filter(|sweep| sweep.has_start).map(|sweep| sweep.now))
}

/// Whether the last few instructions have moved to another stack.
#[inline(never)]
pub(super) fn has_left_stack<A: Arch>(pc: u64, text: &mut Text<'_, impl Read>) -> bool {
    sweep::<A>(pc, SWITCH_WINDOW, text).is_some_and(|sweep| sweep.now.has_left_stack)
}

#[inline(never)]
fn sweep<A: Arch>(pc: u64, window: u64, text: &mut Text<'_, impl Read>) -> Option<Sweep> {
    let mut sweep = Sweep::default();
    let mut address = pc.saturating_sub(window);
    // The code may start in the page of the instruction.
    if text.byte(address).is_none() {
        address = address.max(pc & !0xfff);
    }
    for _ in 0..window / INSTRUCTION_SIZE_MIN {
        if address >= pc {
            break;
        }
        text.charge(INSTRUCTION_COST)?;
        text.byte(address)?;
        let Some(instruction) = A::decode(address, text) else {
            sweep = Sweep::default();
            address = address.wrapping_add(A::INSTRUCTION_ALIGN);
            continue;
        };
        sweep.pass::<A>(&instruction);
        address = address.wrapping_add(instruction.length.into());
    }
    (address == pc).then_some(sweep)
}

impl Sweep {
    fn start_function(&mut self) {
        *self = Self {
            has_start: true,
            reach: -1,
            ..Self::default()
        };
    }

    fn pass<A: Arch>(&mut self, instruction: &Instruction) {
        // The call before does not return.
        if self.follows_call && self.reach < 0 && instruction.sp_change < 0 {
            self.start_function();
        }
        let fp_stored_at = self.fp_stored_at.take();
        let mut ends_block = false;
        match instruction.effect {
            Effect::None | Effect::Padding => {}
            Effect::Writes(register) => self.now.write::<A>(register),
            Effect::ClearsFp => {
                self.now.record = None;
                self.now.clears_fp = self.now.fp_slot.is_none();
            }
            Effect::Loads(first, second, _) => {
                self.now.write::<A>(first);
                self.now.write::<A>(second.unwrap_or(first));
            }
            Effect::Stores(first, second, offset) => {
                self.now.store::<A>(first, offset);
                if let Some(second) = second {
                    self.now.store::<A>(second, offset.wrapping_add(WORD));
                }
                if first == A::FP {
                    self.fp_stored_at = Some(offset.wrapping_sub(instruction.sp_change));
                }
            }
            Effect::SetsFp(offset) => {
                // Only a prologue does this, even if its start was missed.
                if !A::HAS_LINK_REGISTER && offset == 0 && fp_stored_at == Some(0) {
                    self.start_function();
                    self.now.sp = -WORD;
                    self.now.fp_slot = Some(-WORD);
                }
                let slot = self.now.sp.wrapping_add(offset);
                self.now.record = self.now.fp_slot.filter(|&saved| saved == slot);
            }
            Effect::SpFromFp(offset) => self.now.take_sp_from_fp(offset),
            Effect::Leave => {
                self.now.take_sp_from_fp(0);
                self.now.record = None;
            }
            Effect::SpFromFrame | Effect::AdjustsSp => self.now.is_sp_lost = true,
            Effect::ReplacesSp => {
                self.now.is_sp_lost = true;
                self.now.has_left_stack = true;
            }
            Effect::Call => {
                self.now.has_called = true;
                self.body = self.now;
            }
            Effect::Branch(distance) => {
                self.note_target(distance);
                self.body = self.now;
            }
            Effect::Jump(distance) => {
                // With no frame, it may be a tail call.
                if self.now.sp < 0 {
                    self.note_target(distance);
                    self.body = self.now;
                }
                ends_block = true;
            }
            Effect::IndirectJump => {
                if self.now.sp < 0 {
                    self.note_target(instruction.length.into());
                    self.body = self.now;
                }
                ends_block = true;
            }
            Effect::TailCall(_) | Effect::Return(_) | Effect::Trap => ends_block = true,
        }
        self.now.sp = self.now.sp.wrapping_add(instruction.sp_change);
        self.reach = self.reach.wrapping_sub(instruction.length.into());
        if instruction.effect != Effect::Padding {
            self.follows_call = instruction.effect == Effect::Call;
        }
        if ends_block && self.reach < 0 {
            self.start_function();
        } else if ends_block {
            self.now = self.body;
        }
    }

    fn note_target(&mut self, distance: i32) {
        if distance < BRANCH_MAX {
            self.reach = self.reach.max(distance);
        }
    }
}

impl Prologue {
    fn write<A: Arch>(&mut self, register: u8) {
        if register == A::FP {
            self.record = None;
        }
    }

    fn store<A: Arch>(&mut self, register: u8, offset: i32) {
        let slot = self.sp.wrapping_add(offset);
        if register == A::FP && !self.has_called {
            self.fp_slot.get_or_insert(slot);
        } else if register == A::RETURN_COLUMN {
            self.link_slot.get_or_insert(slot);
        }
    }

    fn take_sp_from_fp(&mut self, offset: i32) {
        self.is_sp_lost = self.record.is_none();
        self.sp = self.record.unwrap_or(0).wrapping_add(offset);
    }

    pub(super) fn is_sp_lost(&self) -> bool {
        self.is_sp_lost
    }

    fn slot(&self, offset: i32) -> Option<i16> {
        in_words(offset.wrapping_sub(self.sp))
    }

    /// In words from the present sp.
    pub(super) fn record_end(&self) -> Option<NonZeroI16> {
        NonZeroI16::new(self.slot(self.record?)?.checked_add(2)?)
    }

    /// A block that was taken for a function seems to have no frame, so that gives no result.
    pub(super) fn exit<A: Arch>(&self) -> Option<Exit> {
        if self.is_sp_lost || self.sp >= 0 {
            return None;
        }
        let fp = match self.fp_slot {
            Some(offset) => Saved::At(self.slot(offset)?),
            None => Saved::InRegister,
        };
        let (cfa, return_address) = if A::HAS_LINK_REGISTER {
            (0, self.link_slot?)
        } else {
            (WORD, 0)
        };
        let return_address = Saved::At(self.slot(return_address)?);
        Exit::new(Base::Sp, self.slot(cfa)?, return_address, fp)
    }
}
