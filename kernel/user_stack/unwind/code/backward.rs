// SPDX-License-Identifier: GPL-2.0

//! Finds the prologue of a function whose return cannot be found, such as one that has none.
//!
//! This decodes in a straight line from some way before the instruction. On x86 it may start inside
//! an instruction, and falls into step after a few. A function starts where the code before it
//! cannot go on, unless an earlier branch leads further.

use super::{
    super::arch::WORD,
    instruction::{
        Effect,
        INSTRUCTION_COST, //
    },
    rule::in_words,
    scan, Base, Exit, Instruction, InstructionSet, Read, ReturnAddress, Saved, Text,
};
use core::num::NonZeroI16;

/// How far back the decoding starts, in bytes: for a prologue, for a second try at it, and for a
/// change of stack.
pub(super) const WINDOW: u64 = 384;
pub(super) const WIDE_WINDOW: u64 = 4096;
const SWITCH_WINDOW: u64 = 32;

/// The most instructions of a prologue that was found by its bytes.
const PROLOGUE_MAX: u32 = 16;
pub(super) const PROLOGUE_COST_MAX: u32 = PROLOGUE_MAX * INSTRUCTION_COST;

/// The most instructions in one window.
const SWEEP_MAX: u32 = 1400;

pub(super) const COST_MAX: u32 =
    (WINDOW as u32 + SWEEP_MAX) * INSTRUCTION_COST + PROLOGUE_COST_MAX + scan::COST_MAX;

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
    has_loaded_sp: bool,
    is_jit: bool,
    has_called: bool,
    /// It has saved one of [`Arch::PRESERVED`].
    has_saved: bool,
}

#[derive(Default)]
struct Sweep {
    now: Prologue,
    /// The state at the last branch or call, which is what an epilogue leaves to the next block.
    body: Prologue,
    /// The last body with a frame, from before the last start of a function.
    previous: Prologue,
    /// Whether the start of a function has been passed.
    has_start: bool,
    /// How far the function is known to go on, in bytes from the next instruction.
    reach: i32,
    /// Nothing but padding has followed a call.
    follows_call: bool,
    /// The same, for the end of a block.
    follows_end: bool,
    /// There was some padding, after either.
    follows_gap: bool,
    /// The frame pointer was set to 0 in this block.
    follows_clear: bool,
    /// The instruction before stored the frame pointer here, in bytes from sp.
    fp_stored_at: Option<i32>,
    /// Where the frame pointer was last popped from.
    fp_popped_at: Option<i32>,
}

/// Returns the state at `pc`, if a function seems to start close before it.
#[inline(never)]
pub(super) fn find_prologue<A: InstructionSet>(
    pc: u64,
    window: u64,
    text: &mut Text<'_, impl Read>,
) -> Option<Prologue> {
    // Fixed-length instructions are fewer to the byte.
    let sweep = sweep::<A>(pc, window.wrapping_mul(A::INSTRUCTION_ALIGN), text)?;
    sweep.has_start.then_some(sweep.now)
}

/// Returns the state after the nearest prologue of the kind that Go and JIT compilers write.
#[inline(never)]
pub(super) fn find_far_prologue<A: InstructionSet>(
    pc: u64,
    may_be_leaf: bool,
    text: &mut Text<'_, impl Read>,
) -> Option<Prologue> {
    let mark = A::scan_back(pc, may_be_leaf, text)?;
    let mut prologue = read_prologue::<A>(mark.address, pc, text)?;
    prologue.is_jit = mark.is_jit;
    Some(prologue)
}

/// Decodes the first few instructions at `address`, but none from `end` on.
#[inline(never)]
pub(super) fn read_prologue<A: InstructionSet>(
    mut address: u64,
    end: u64,
    text: &mut Text<'_, impl Read>,
) -> Option<Prologue> {
    let mut sweep = Sweep::default();
    for index in 0..PROLOGUE_MAX {
        text.charge(INSTRUCTION_COST)?;
        let instruction = A::decode(address, text)?;
        let is_past = match instruction.effect {
            // The scan has skipped the instruction that saves the frame pointer.
            Effect::SetsFp(offset) if index == 0 => {
                sweep.now.fp_slot = Some(offset);
                false
            }
            // Go first checks the size of its stack, and HotSpot the class of the receiver.
            Effect::Branch(_) => !sweep.now.is_empty(),
            effect => effect.changes_flow() || instruction.sp_change > 0,
        };
        if address >= end || is_past {
            break;
        }
        sweep.pass::<A>(&instruction);
        address = address.wrapping_add(instruction.length.into());
    }
    Some(sweep.now)
}

/// Whether the last few instructions have moved to a stack whose address was in memory.
#[inline(never)]
pub(super) fn has_loaded_sp<A: InstructionSet>(pc: u64, text: &mut Text<'_, impl Read>) -> bool {
    !A::HAS_LINK_REGISTER
        && sweep::<A>(pc, SWITCH_WINDOW, text).is_some_and(|sweep| sweep.now.has_loaded_sp)
}

#[inline(never)]
fn sweep<A: InstructionSet>(pc: u64, window: u64, text: &mut Text<'_, impl Read>) -> Option<Sweep> {
    let mut sweep = Sweep::default();
    let mut address = pc.saturating_sub(window);
    // The code may start in the page of the instruction.
    if text.byte(address).is_none() {
        address = address.max(pc & !0xfff);
    }
    for _ in 0..SWEEP_MAX {
        if address >= pc {
            break;
        }
        text.charge(INSTRUCTION_COST)?;
        text.byte(address)?;
        let Some(instruction) = A::decode(address, text) else {
            sweep = Sweep::default();
            address = address.checked_add(A::INSTRUCTION_ALIGN)?;
            continue;
        };
        sweep.pass::<A>(&instruction);
        address = address.checked_add(instruction.length.into())?;
    }
    (address == pc).then_some(sweep)
}

impl Sweep {
    fn start_function(&mut self) {
        // A block that pushes arguments also looks like a function, but it saves no register.
        let previous = if self.body.sp >= 0 || !(self.body.has_saved || self.body.has_called) {
            self.previous
        } else if self.has_start && self.body.has_saved {
            self.body
        } else {
            Prologue::default()
        };
        *self = Self {
            previous,
            has_start: true,
            reach: -1,
            ..Self::default()
        };
    }

    fn pass<A: InstructionSet>(&mut self, instruction: &Instruction) {
        // The call before does not return.
        let is_past_call = self.follows_call && self.reach < 0 && instruction.sp_change < 0;
        // A branch to another function, or a misread one, can make the reach too long.
        let saves =
            matches!(instruction.effect, Effect::Stores(r, ..) if A::PRESERVED.contains(&r));
        if is_past_call || (self.follows_gap && saves && instruction.sp_change < 0) {
            self.start_function();
        }
        let fp_stored_at = self.fp_stored_at.take();
        let mut ends_block = false;
        match instruction.effect {
            Effect::None | Effect::Padding | Effect::PushesSlot(_) => {}
            Effect::Writes(register) => self.now.write::<A>(register),
            Effect::DereferencesFp => self.now.record = None,
            Effect::ClearsFp => {
                self.now.record = None;
                self.now.clears_fp = self.now.fp_slot.is_none();
                self.follows_clear = true;
            }
            Effect::Loads(first, second, offset) => {
                if first == A::FP && instruction.sp_change > 0 {
                    self.fp_popped_at = Some(self.now.sp.wrapping_add(offset));
                }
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
                // On arm64, Go fills the record of a large frame before it moves sp there.
                if self.now.has_left_stack && offset == -WORD {
                    self.now.fp_slot = Some(slot);
                    self.now.has_left_stack = false;
                }
                self.now.record = self.now.fp_slot.filter(|&saved| saved == slot);
            }
            Effect::SpFromFp(offset) => self.now.take_sp_from_fp(offset),
            Effect::Leave => {
                self.now.take_sp_from_fp(0);
                self.now.record = None;
            }
            // Only a program's entry point aligns sp with no frame pointer.
            Effect::AdjustsSp if self.follows_clear => {
                self.start_function();
                (self.now.clears_fp, self.now.is_sp_lost) = (true, true);
            }
            Effect::SpFromFrame | Effect::AdjustsSp => self.now.is_sp_lost = true,
            Effect::ReplacesSp | Effect::LoadsSp => {
                self.now.has_loaded_sp = matches!(instruction.effect, Effect::LoadsSp);
                self.now.is_sp_lost = true;
                self.now.has_left_stack = true;
            }
            Effect::Call => {
                // A call needs a frame, so this is a block of the function before.
                if self.now.is_empty() && !A::HAS_LINK_REGISTER {
                    self.now = self.previous;
                }
                self.now.has_called = true;
                self.note_body();
            }
            Effect::Branch(distance) => {
                self.note_target(distance);
                self.body = self.now;
            }
            Effect::Jump(distance) => {
                // With no frame, it may be a tail call.
                if self.now.sp < 0 || self.now.record.is_some() {
                    self.note_target(distance);
                    self.note_body();
                }
                ends_block = true;
            }
            Effect::IndirectJump => {
                if self.now.sp < 0 || self.now.record.is_some() {
                    self.note_target(instruction.length.into());
                    self.body = self.now;
                }
                ends_block = true;
            }
            Effect::Return(_) => {
                if !A::HAS_LINK_REGISTER {
                    self.note_epilogue();
                }
                ends_block = true;
            }
            Effect::TailCall(_) | Effect::Trap => ends_block = true,
        }
        self.now.sp = self.now.sp.wrapping_add(instruction.sp_change);
        self.reach = self.reach.wrapping_sub(instruction.length.into());
        self.follows_clear &= !instruction.effect.changes_flow();
        let is_padding = instruction.effect == Effect::Padding;
        self.follows_gap = is_padding && (self.follows_call || self.follows_end);
        if !is_padding {
            self.follows_call = instruction.effect == Effect::Call;
            self.follows_end = ends_block;
        }
        if ends_block && self.reach < 0 {
            self.start_function();
        } else if ends_block {
            self.now = self.body;
        }
    }

    /// An epilogue shows the frame of a function whose prologue is before the window.
    fn note_epilogue(&mut self) {
        let size = self.now.sp;
        if size > 0 && !self.now.is_sp_lost {
            self.has_start = true;
            self.body = Prologue {
                sp: size.wrapping_neg(),
                fp_slot: self.fp_popped_at.map(|slot| slot.wrapping_sub(size)),
                has_called: true,
                has_saved: true,
                ..Prologue::default()
            };
        }
    }

    /// Leaves out the arguments that were pushed for a call.
    fn note_body(&mut self) {
        if !self.body.has_called || self.now.sp >= self.body.sp {
            self.body = self.now;
        }
    }

    fn note_target(&mut self, distance: i32) {
        if distance < BRANCH_MAX {
            self.reach = self.reach.max(distance);
        }
    }
}

impl Prologue {
    /// The function has no frame, or this is a block that only an earlier branch leads to.
    pub(super) fn is_empty(&self) -> bool {
        self.sp >= 0 && !self.is_sp_lost && !self.clears_fp && self.record.is_none()
    }

    fn write<A: InstructionSet>(&mut self, register: u8) {
        if register == A::FP {
            self.record = None;
        }
    }

    fn store<A: InstructionSet>(&mut self, register: u8, offset: i32) {
        let slot = self.sp.wrapping_add(offset);
        self.has_saved |= A::PRESERVED.contains(&register);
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

    /// The state after this many more bytes have been pushed on the frame, if there is one.
    pub(super) fn after_pushing(mut self, size: i32) -> Self {
        if !self.is_empty() {
            self.sp = self.sp.wrapping_sub(size);
        }
        self
    }

    pub(super) fn has_jit_record(&self) -> bool {
        self.is_jit && self.record.is_some()
    }

    /// With no other sign of a new stack, `xor %ebp, %ebp` may just clear a variable.
    pub(super) fn only_clears_fp(&self) -> bool {
        self.clears_fp && self.sp == 0 && !self.is_sp_lost
    }

    pub(super) fn saves_fp(&self) -> bool {
        self.fp_slot.is_some()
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

    pub(super) fn exit<A: InstructionSet>(&self) -> Option<Exit> {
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
        let return_address = ReturnAddress::At(self.slot(return_address)?);
        Exit::new(Base::Sp, self.slot(cfa)?, return_address, fp)
    }
}
