// SPDX-License-Identifier: GPL-2.0

//! What an instruction does to the stack and to the flow, on any architecture.

/// The charge for decoding and following one instruction.
pub(super) const INSTRUCTION_COST: u32 = 5;

#[derive(Clone, Copy)]
pub(crate) struct Instruction {
    pub(crate) length: u8,
    pub(crate) effect: Effect,
    /// What is added to sp after the effect.
    pub(super) sp_change: i32,
}

/// Registers go by their DWARF numbers. Offsets are from sp, and jumps from the instruction's
/// start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    /// A `nop`, such as those between functions.
    Padding,
    /// Writes a register other than sp.
    Writes(u8),
    /// One or two registers, from or to consecutive stack slots.
    Loads(u8, Option<u8>, i32),
    Stores(u8, Option<u8>, i32),
    /// Points the frame pointer at the stack.
    SetsFp(i32),
    ClearsFp,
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
