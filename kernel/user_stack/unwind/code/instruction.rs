// SPDX-License-Identifier: GPL-2.0

//! What an instruction does to the stack and to the flow, on any architecture.

use super::{
    super::arch::Arch,
    scan::PrologueStart,
    text::{
        Read,
        Text, //
    },
};

/// How an architecture's code is read.
pub(crate) trait InstructionSet: Arch {
    /// Whether the instruction before `address` can be a call, if it can be read.
    fn follows_call(address: u64, text: &mut Text<'_, impl Read>) -> Option<bool>;

    /// Where the instruction before `address` leads, if it is a direct call.
    fn call_target(address: u64, text: &mut Text<'_, impl Read>) -> Option<u64>;

    /// Whether `address` is the return address that Go gives to a goroutine's first function.
    fn is_goexit(address: u64, text: &mut Text<'_, impl Read>) -> bool;

    /// Whether `address` is where HotSpot's interpreter, which calls by a jump, is returned to.
    fn resumes_interpreter(address: u64, text: &mut Text<'_, impl Read>) -> bool;

    /// Searches a long way back from `pc` for a prologue, or for the start of its function.
    fn scan_back(
        pc: u64,
        may_be_leaf: bool,
        text: &mut Text<'_, impl Read>,
    ) -> Option<PrologueStart>;

    /// Decodes an instruction, unless its effect on the stack or on the flow is not known.
    fn decode(address: u64, text: &mut Text<'_, impl Read>) -> Option<Instruction>;
}

/// The charge for decoding and following one instruction.
pub(super) const INSTRUCTION_COST: u32 = 5;

#[derive(Clone, Copy)]
pub(crate) struct Instruction {
    pub(crate) length: u8,
    pub(crate) effect: Effect,
    /// What is added to sp after the effect.
    pub(super) sp_change: i32,
    /// An operand is below where the frame pointer points, as local variables are.
    pub(super) uses_local: bool,
}

/// Registers go by their DWARF numbers. Offsets are from sp, and jumps from the instruction's
/// start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    /// A `nop`, such as those between functions, or the `endbr64` that starts one.
    Padding,
    /// Writes a register other than sp.
    Writes(u8),
    /// One or two registers, from or to consecutive stack slots.
    Loads(u8, Option<u8>, i32),
    Stores(u8, Option<u8>, i32),
    #[cfg_attr(CONFIG_ARM64, expect(dead_code))]
    PushesSlot(i32),
    /// Points the frame pointer at the stack.
    SetsFp(i32),
    ClearsFp,
    /// Loads the frame pointer from where it points.
    #[cfg_attr(CONFIG_ARM64, expect(dead_code))]
    DereferencesFp,
    /// Sets sp to the frame pointer and an offset.
    SpFromFp(i32),
    /// x86's `leave`: sets sp to the frame pointer, and loads the frame pointer from there.
    #[cfg_attr(CONFIG_ARM64, expect(dead_code))]
    Leave,
    /// Sets sp to something that is found through the frame pointer.
    #[cfg_attr(CONFIG_ARM64, expect(dead_code))]
    SpFromFrame,
    /// Moves sp by an amount that is not known.
    AdjustsSp,
    /// Gives sp a value that may be on another stack.
    ReplacesSp,
    /// The same, from memory that is not on this stack.
    #[cfg_attr(CONFIG_ARM64, expect(dead_code))]
    LoadsSp,
    Call,
    Branch(i32),
    Jump(i32),
    /// A tail call, or a jump within the function.
    IndirectJump,
    /// A PLT's jump to another function, which pops this many bytes before it starts.
    TailCall(i32),
    /// Also pops this many bytes of arguments.
    Return(u16),
    /// Nothing runs after it.
    Trap,
}

impl Instruction {
    /// Whether a function without a frame would have this instruction, and go on.
    pub(super) fn suits_leaf(&self) -> bool {
        use Effect::*;
        match self.effect {
            _ if self.sp_change != 0 => false,
            // Go passes arguments above the first word.
            Loads(.., offset) | Stores(.., offset) => offset != 0,
            None | Padding | Writes(_) | Branch(_) | Jump(_) => true,
            _ => false,
        }
    }
}

impl Effect {
    pub(super) fn changes_flow(self) -> bool {
        matches!(
            self,
            Self::Call
                | Self::Branch(_)
                | Self::Jump(_)
                | Self::IndirectJump
                | Self::TailCall(_)
                | Self::Return(_)
                | Self::Trap
        )
    }
}
