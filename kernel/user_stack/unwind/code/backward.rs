// SPDX-License-Identifier: GPL-2.0

//! Finds the prologue of a function whose return cannot be found, such as one that has none.
//!
//! A linear sweep decodes from some way before the instruction, without following jumps. On x86 it
//! may start inside an instruction, and is back on instruction boundaries after a few. A function
//! starts where the code before it cannot fall through, unless an earlier branch leads further.

use super::{
    super::arch::{
        to_words,
        Arch,
        WORD, //
    },
    instruction::{
        Effect,
        Instruction,
        InstructionSet,
        PrologueStart,
        INSTRUCTION_COST,
        SCAN_COST_MAX, //
    },
    reader::CodeReader,
    rule::{
        FrameLayout,
        Location, //
    },
};
use core::num::NonZeroI16;

/// How many bytes back a sweep starts: to find a prologue, to try that again, and to find a switch
/// of stacks.
pub(super) const WINDOW: u64 = 384;
pub(super) const WIDE_WINDOW: u64 = 4096;
const STACK_SWITCH_WINDOW: u64 = 32;

/// The most instructions that [`read_prologue`] decodes.
const PROLOGUE_LENGTH_MAX: u32 = 16;
pub(super) const PROLOGUE_COST_MAX: u32 = PROLOGUE_LENGTH_MAX * INSTRUCTION_COST;

/// The most instructions that one sweep decodes.
const SWEEP_LENGTH_MAX: u32 = 1400;

pub(super) const COST_MAX: u32 =
    (WINDOW as u32 + SWEEP_LENGTH_MAX) * INSTRUCTION_COST + PROLOGUE_COST_MAX + SCAN_COST_MAX;

/// A branch over more bytes than this probably leads to a function's cold part.
const DISPLACEMENT_MAX: i32 = 8192;

/// What a function has done since its start. Offsets are in bytes from sp at that start.
#[derive(Clone, Copy, Default)]
pub(super) struct Prologue {
    pub(super) sp: i32,
    pub(super) is_sp_unknown: bool,
    /// Where the caller's frame pointer and the link register are saved.
    pub(super) saved_fp: Option<i32>,
    saved_link: Option<i32>,
    /// The frame pointer points at `saved_fp`.
    pub(super) has_record: bool,
    /// The frame pointer was set to 0 without being saved.
    pub(super) clears_fp: bool,
    pub(super) may_have_switched_stack: bool,
    has_loaded_sp: bool,
    /// A JIT compiler wrote the prologue, and it has set up a frame record.
    pub(super) has_jit_record: bool,
    has_called: bool,
    /// One of [`Arch::CALLEE_SAVED`] was saved.
    has_saved_register: bool,
}

#[derive(Default)]
struct LinearSweep {
    now: Prologue,
    /// The state at the last branch or call. A block that follows an epilogue starts with it.
    body: Prologue,
    /// The last `body` that had a frame, from before the last start of a function.
    previous: Prologue,
    has_seen_start: bool,
    /// The furthest branch target so far, in bytes from the next instruction. The function goes on
    /// at least to there.
    furthest_target: i32,
    /// The last instruction, apart from padding, was a call.
    follows_call: bool,
    /// The last instruction, apart from padding, does not fall through.
    follows_block_end: bool,
    /// The last instruction was padding after one of those two.
    follows_gap: bool,
    /// The frame pointer was set to 0 in this block.
    block_clears_fp: bool,
    /// The last instruction left the frame pointer on top of the stack.
    follows_fp_push: bool,
    /// The offset that the frame pointer was last popped from.
    fp_popped_at: Option<i32>,
}

/// Returns the state at `pc`, if a function seems to start within `window` before it.
#[inline(never)]
pub(super) fn find_prologue<A: InstructionSet>(
    pc: u64,
    window: u64,
    code: &mut CodeReader<'_>,
) -> Option<Prologue> {
    // Fixed-length instructions are longer, so the same number of them takes a larger window.
    let sweep = sweep::<A>(pc, window.wrapping_mul(A::INSTRUCTION_ALIGN), code)?;
    sweep.has_seen_start.then_some(sweep.now)
}

/// Returns the state after the nearest prologue of the kind that Go and JIT compilers write.
#[inline(never)]
pub(super) fn find_far_prologue<A: InstructionSet>(
    pc: u64,
    may_be_leaf: bool,
    code: &mut CodeReader<'_>,
) -> Option<Prologue> {
    let start = A::scan_back(pc, may_be_leaf, code)?;
    let (PrologueStart::Ordinary(address) | PrologueStart::Jit(address)) = start;
    let mut prologue = read_prologue::<A>(address, pc, code)?;
    prologue.has_jit_record = prologue.has_record && matches!(start, PrologueStart::Jit(_));
    Some(prologue)
}

/// Decodes the first few instructions at `address`, but none from `end` on.
#[inline(never)]
pub(super) fn read_prologue<A: InstructionSet>(
    mut address: u64,
    end: u64,
    code: &mut CodeReader<'_>,
) -> Option<Prologue> {
    let mut sweep = LinearSweep::default();
    for index in 0..PROLOGUE_LENGTH_MAX {
        code.charge(INSTRUCTION_COST)?;
        let instruction = A::decode(address, code)?;
        let is_past_prologue = match instruction.effect {
            // The scan has skipped the instruction that saves the frame pointer.
            Effect::SetsFp(offset) if index == 0 => {
                sweep.now.saved_fp = Some(offset);
                false
            }
            // Go first checks the size of its stack, and HotSpot the class of the receiver.
            Effect::Branch(_) => !sweep.now.is_empty(),
            effect => effect.changes_flow() || instruction.sp_change > 0,
        };
        if address >= end || is_past_prologue {
            break;
        }
        sweep.apply::<A>(&instruction);
        address = address.wrapping_add(instruction.length.into());
    }
    Some(sweep.now)
}

/// Whether the last few instructions have switched to a stack whose address was in memory.
#[inline(never)]
pub(super) fn has_loaded_sp<A: InstructionSet>(pc: u64, code: &mut CodeReader<'_>) -> bool {
    !A::HAS_LINK_REGISTER
        && sweep::<A>(pc, STACK_SWITCH_WINDOW, code).is_some_and(|sweep| sweep.now.has_loaded_sp)
}

#[inline(never)]
fn sweep<A: InstructionSet>(
    pc: u64,
    window: u64,
    code: &mut CodeReader<'_>,
) -> Option<LinearSweep> {
    let mut sweep = LinearSweep::default();
    let mut address = pc.saturating_sub(window);
    // The page before that of `pc` may not be mapped.
    if code.byte(address).is_none() {
        address = address.max(pc & !0xfff);
    }
    for _ in 0..SWEEP_LENGTH_MAX {
        if address >= pc {
            break;
        }
        code.charge(INSTRUCTION_COST)?;
        code.byte(address)?;
        let Some(instruction) = A::decode(address, code) else {
            sweep = LinearSweep::default();
            address = address.checked_add(A::INSTRUCTION_ALIGN)?;
            continue;
        };
        sweep.apply::<A>(&instruction);
        address = address.checked_add(instruction.length.into())?;
    }
    (address == pc).then_some(sweep)
}

impl LinearSweep {
    fn start_function(&mut self) {
        // A block that pushes arguments also looks like a function, but it saves no register.
        let body = self.body;
        let previous = if body.sp >= 0 || !(body.has_saved_register || body.has_called) {
            self.previous
        } else if self.has_seen_start && body.has_saved_register {
            body
        } else {
            Prologue::default()
        };
        *self = Self {
            previous,
            has_seen_start: true,
            furthest_target: -1,
            ..Self::default()
        };
    }

    fn apply<A: Arch>(&mut self, instruction: &Instruction) {
        let (effect, sp_change) = (instruction.effect, instruction.sp_change);
        // A prologue right after a call means that the call does not return.
        let is_past_call = self.follows_call && self.furthest_target < 0;
        // A branch to another function, or a misread one, can put `furthest_target` too far.
        let saves = matches!(effect, Effect::Stores(r, ..) if A::CALLEE_SAVED.contains(&r));
        let is_prologue = sp_change < 0 && (is_past_call || (self.follows_gap && saves));
        if is_prologue || effect == Effect::FunctionStart {
            self.start_function();
        }
        let follows_fp_push = core::mem::take(&mut self.follows_fp_push);
        let has_frame = self.now.sp < 0 || self.now.has_record;
        match effect {
            Effect::Writes(register) => self.now.has_record &= register != A::FP,
            Effect::DereferencesFp => self.now.has_record = false,
            Effect::ClearsFp => {
                self.now.has_record = false;
                self.now.clears_fp = self.now.saved_fp.is_none();
                self.block_clears_fp = true;
            }
            Effect::Loads(first, second, offset) => {
                if first == A::FP && sp_change > 0 {
                    self.fp_popped_at = Some(self.now.sp.wrapping_add(offset));
                }
                self.now.has_record &= first != A::FP && second != Some(A::FP);
            }
            Effect::Stores(first, second, offset) => {
                self.now.store::<A>(first, offset);
                if let Some(second) = second {
                    self.now.store::<A>(second, offset.wrapping_add(WORD));
                }
                self.follows_fp_push = first == A::FP && offset == sp_change;
            }
            Effect::SetsFp(offset) => {
                // Only a prologue does this, even if the sweep has missed its start.
                if !A::HAS_LINK_REGISTER && offset == 0 && follows_fp_push {
                    self.start_function();
                    self.now.sp = -WORD;
                    self.now.saved_fp = Some(-WORD);
                }
                let target = Some(self.now.sp.wrapping_add(offset));
                // On arm64, Go fills the record of a large frame before it moves sp there.
                if self.now.may_have_switched_stack && offset == -WORD {
                    self.now.saved_fp = target;
                    self.now.may_have_switched_stack = false;
                }
                self.now.has_record = self.now.saved_fp == target;
            }
            Effect::SetsSpFromFp(offset) => self.now.set_sp_from_fp(offset),
            Effect::Leave => {
                self.now.set_sp_from_fp(0);
                self.now.has_record = false;
            }
            // Only a program's entry point aligns sp with no frame pointer.
            Effect::MovesSpByUnknown if self.block_clears_fp => {
                self.start_function();
                (self.now.clears_fp, self.now.is_sp_unknown) = (true, true);
            }
            Effect::RestoresSpFromFrame | Effect::MovesSpByUnknown => self.now.is_sp_unknown = true,
            Effect::MaySwitchStack | Effect::LoadsSpFromMemory => {
                self.now.has_loaded_sp = effect == Effect::LoadsSpFromMemory;
                self.now.is_sp_unknown = true;
                self.now.may_have_switched_stack = true;
            }
            Effect::Call => {
                // A call needs a frame, so this is a block of the function before.
                if self.now.is_empty() && !A::HAS_LINK_REGISTER {
                    self.now = self.previous;
                }
                self.now.has_called = true;
                self.note_body();
            }
            Effect::Branch(displacement) => {
                self.note_target(displacement);
                self.body = self.now;
            }
            // Without a frame, a jump may be a tail call, and says nothing about this function.
            Effect::Jump(displacement) if has_frame => {
                self.note_target(displacement);
                self.note_body();
            }
            Effect::IndirectJump if has_frame => {
                self.note_target(instruction.length.into());
                self.body = self.now;
            }
            Effect::Return(_) if !A::HAS_LINK_REGISTER => self.note_epilogue(),
            _ => {}
        }
        self.now.sp = self.now.sp.wrapping_add(sp_change);
        self.furthest_target = self.furthest_target.wrapping_sub(instruction.length.into());
        self.block_clears_fp &= !effect.changes_flow();
        let ends_block =
            effect.changes_flow() && !matches!(effect, Effect::Call | Effect::Branch(_));
        let is_padding = effect == Effect::Padding;
        self.follows_gap = is_padding && (self.follows_call || self.follows_block_end);
        if !is_padding {
            self.follows_call = effect == Effect::Call;
            self.follows_block_end = ends_block;
        }
        if ends_block && self.furthest_target < 0 {
            self.start_function();
        } else if ends_block {
            self.now = self.body;
        }
    }

    /// An epilogue shows the frame of a function whose prologue is before the window.
    fn note_epilogue(&mut self) {
        let size = self.now.sp;
        if size > 0 && !self.now.is_sp_unknown {
            self.has_seen_start = true;
            self.body = Prologue {
                sp: size.wrapping_neg(),
                saved_fp: self.fp_popped_at.map(|offset| offset.wrapping_sub(size)),
                has_called: true,
                has_saved_register: true,
                ..Prologue::default()
            };
        }
    }

    /// Updates `body`, unless sp is lower only because arguments were pushed for a call.
    fn note_body(&mut self) {
        if !self.body.has_called || self.now.sp >= self.body.sp {
            self.body = self.now;
        }
    }

    fn note_target(&mut self, displacement: i32) {
        if displacement < DISPLACEMENT_MAX {
            self.furthest_target = self.furthest_target.max(displacement);
        }
    }
}

impl Prologue {
    /// The function has no frame, or this is a block that only an earlier branch leads to.
    pub(super) fn is_empty(&self) -> bool {
        self.sp >= 0 && !self.is_sp_unknown && !self.clears_fp && !self.has_record
    }

    fn store<A: Arch>(&mut self, register: u8, offset: i32) {
        let address = self.sp.wrapping_add(offset);
        self.has_saved_register |= A::CALLEE_SAVED.contains(&register);
        if register == A::FP && !self.has_called {
            self.saved_fp.get_or_insert(address);
        } else if register == A::RETURN_COLUMN {
            self.saved_link.get_or_insert(address);
        }
    }

    /// The offset of the frame record.
    fn record(&self) -> Option<i32> {
        self.has_record.then_some(self.saved_fp?)
    }

    fn set_sp_from_fp(&mut self, offset: i32) {
        self.is_sp_unknown = !self.has_record;
        self.sp = self.record().unwrap_or(0).wrapping_add(offset);
    }

    /// Converts an offset to words from the present sp.
    fn slot(&self, offset: i32) -> Option<i16> {
        to_words(offset.wrapping_sub(self.sp))
    }

    /// The end of the frame record, in words from the present sp.
    pub(super) fn record_end(&self) -> Option<NonZeroI16> {
        NonZeroI16::new(self.slot(self.record()?)?.checked_add(2)?)
    }

    pub(super) fn layout<A: Arch>(&self) -> Option<FrameLayout> {
        if self.is_sp_unknown || self.sp >= 0 {
            return None;
        }
        let fp = match self.saved_fp {
            Some(offset) => Location::Slot(self.slot(offset)?),
            None => Location::Register(A::FP),
        };
        let (cfa, return_address) = if A::HAS_LINK_REGISTER {
            (0, self.saved_link?)
        } else {
            (WORD, 0)
        };
        let return_address = Location::Slot(self.slot(return_address)?);
        Some(FrameLayout::from_sp(self.slot(cfa)?, return_address, fp))
    }
}
