// SPDX-License-Identifier: GPL-2.0

//! Finds the return address of interrupted code that has no FDE, from the instructions ahead.
//!
//! In a prologue, an epilogue, a PLT entry or a leaf without a frame, the frame pointer is still
//! the caller's. Following the code to where it returns or sets up its frame shows that. Any path
//! will do, since all paths from an instruction agree on where the return address is. A path ends
//! without a result at a call, which may never return, and at whatever is not understood.

use super::{
    arch::{
        bit,
        WORD, //
    },
    Arch,
    Memory, //
};

/// The most instructions that are decoded, on all paths together.
const INSTRUCTIONS_MAX: u32 = 48;

const PROBE_INTERVAL: i32 = 4096;

pub(crate) struct Instruction {
    pub(super) length: u8,
    pub(super) effect: Effect,
    /// What is added to sp after the effect.
    pub(super) sp_change: i32,
}

/// Offsets are from sp, and jumps from the instruction's start.
pub(super) enum Effect {
    None,
    /// Writes a register other than sp, in a way that may restore the caller's value.
    Writes(u8),
    /// One or two registers, from or to consecutive stack slots.
    Loads(u8, Option<u8>, i32),
    Stores(u8, Option<u8>, i32),
    /// Points the frame pointer at the stack.
    SetsFp(i32),
    Branch(i32),
    Jump(i32),
    Return,
    /// A PLT's jump to another function, which pops this many bytes before it starts.
    TailCall(i32),
}

/// Where the caller's state is, in bytes from the present sp.
#[derive(Clone, Copy, Default)]
pub(super) struct Exit {
    /// `None` if it is not known.
    pub(super) cfa: Option<i32>,
    /// `None` if it is in the link register.
    pub(super) return_address: Option<i32>,
    /// `None` if it is unchanged.
    pub(super) frame_pointer: Option<i32>,
    pub(super) lost: u32,
    /// The result holds only if the present frame pointer has been stored here.
    pub(super) expects_fp_at: Option<i32>,
    /// The result holds only if the return address follows a call.
    pub(super) expects_call: bool,
}

impl Exit {
    pub(super) fn at_entry<A: Arch>() -> Self {
        Self::default().returning::<A>(0)
    }

    /// Completes the result for a return with sp at that offset.
    fn returning<A: Arch>(mut self, sp: i32) -> Self {
        self.cfa = Some(sp);
        if !A::HAS_LINK_REGISTER {
            self.return_address = Some(sp);
            self.cfa = Some(sp.wrapping_add(WORD));
        }
        self
    }
}

/// The state after some instructions.
#[derive(Clone, Copy, Default)]
struct Path {
    pc: u64,
    /// Relative to the present sp, like every offset here.
    sp: i32,
    fp_stored_at: Option<i32>,
    has_stored_link: bool,
    exit: Exit,
}

enum Progress {
    Continues,
    Exits(Exit),
}

pub(super) fn find_exit<A: Arch>(pc: u64, memory: &mut impl Memory) -> Option<Exit> {
    let mut path = Path {
        pc,
        ..Path::default()
    };
    // The last branch forward that was not taken.
    let mut other = None;
    for _ in 0..INSTRUCTIONS_MAX {
        let instruction = A::decode(path.pc, memory)
            .filter(|instruction| !ends_stack_probe::<A>(path.pc, instruction, memory));
        match instruction.and_then(|instruction| path.follow::<A>(&instruction, &mut other)) {
            Some(Progress::Continues) => {}
            Some(Progress::Exits(exit)) => return Some(exit),
            None => path = other.take()?,
        }
    }
    None
}

/// A loop that touches each page of a large frame moves sp by more than one pass shows.
fn ends_stack_probe<A: Arch>(pc: u64, instruction: &Instruction, memory: &mut impl Memory) -> bool {
    let (Effect::Branch(distance @ ..0) | Effect::Jump(distance @ ..0)) = instruction.effect else {
        return false;
    };
    let first = A::decode(pc.wrapping_add_signed(distance.into()), memory);
    first.is_some_and(|first| first.sp_change <= -PROBE_INTERVAL)
}

impl Path {
    /// Returns `None` at a dead end.
    fn follow<A: Arch>(
        &mut self,
        instruction: &Instruction,
        other: &mut Option<Self>,
    ) -> Option<Progress> {
        let mut advance = instruction.length.into();
        match instruction.effect {
            Effect::None => {}
            Effect::Writes(register) if register == A::RETURN_COLUMN => return None,
            Effect::Writes(register) => self.exit.lost |= bit(register),
            Effect::Loads(first, second, offset) => {
                let slot = self.sp.checked_add(offset)?;
                self.load::<A>(first, slot);
                if let Some(second) = second {
                    self.load::<A>(second, slot.checked_add(WORD)?);
                }
            }
            Effect::Stores(first, second, offset) => {
                if first == A::FP {
                    self.fp_stored_at = Some(self.sp.checked_add(offset)?);
                }
                self.has_stored_link |=
                    first == A::RETURN_COLUMN || second == Some(A::RETURN_COLUMN);
            }
            Effect::SetsFp(offset) => return self.set_up_frame::<A>(self.sp.checked_add(offset)?),
            Effect::Branch(distance) if distance > 0 => {
                *other = Some(Self {
                    pc: self.pc.wrapping_add_signed(distance.into()),
                    ..*self
                });
            }
            Effect::Branch(_) => {}
            // Probably a loop, which the branch leaves.
            Effect::Jump(..=0) if other.is_some() => return None,
            Effect::Jump(distance) => advance = distance,
            Effect::Return => return self.leave::<A>(self.sp),
            Effect::TailCall(popped) => {
                // JIT code also jumps like this within a function.
                self.exit.expects_call = true;
                return self.leave::<A>(self.sp.checked_add(popped)?);
            }
        }
        self.pc = self.pc.wrapping_add_signed(advance.into());
        self.sp = self.sp.checked_add(instruction.sp_change)?;
        Some(Progress::Continues)
    }

    /// Loading what this path has stored gives the register its present value.
    fn load<A: Arch>(&mut self, register: u8, slot: i32) {
        self.exit.lost &= !bit(register);
        if register == A::FP {
            self.exit.frame_pointer = (self.fp_stored_at != Some(slot)).then_some(slot);
        } else if register == A::RETURN_COLUMN {
            self.exit.return_address = (!self.has_stored_link).then_some(slot);
        } else if slot >= 0 {
            self.exit.lost |= bit(register);
        }
    }

    fn leave<A: Arch>(&self, sp: i32) -> Option<Progress> {
        let keeps_fp = self.exit.lost & bit(A::FP) == 0;
        (sp >= 0 && keeps_fp).then(|| Progress::Exits(self.exit.returning::<A>(sp)))
    }

    fn set_up_frame<A: Arch>(&self, record: i32) -> Option<Progress> {
        let mut exit = self.exit;
        if self.fp_stored_at != Some(record) {
            exit.expects_fp_at = Some(record);
        }
        if A::HAS_LINK_REGISTER {
            return Some(Progress::Exits(exit));
        }
        Self { exit, ..*self }.leave::<A>(record.checked_add(WORD)?)
    }
}
