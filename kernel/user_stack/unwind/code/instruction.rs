// SPDX-License-Identifier: GPL-2.0

//! What an instruction does to the stack and to the control flow, on any architecture.

use super::{
    super::arch::Arch,
    reader::CodeReader, //
};

/// The cost of decoding and following one instruction.
pub(super) const INSTRUCTION_COST: u32 = 5;

/// The most that [`InstructionSet::scan_back`] charges. It is enough for 16 KiB of most code.
pub(super) const SCAN_COST_MAX: u32 = 5000;

/// Decodes an architecture's instructions, and recognizes a few fixed sequences of them.
pub(crate) trait InstructionSet: Arch {
    /// Returns `None` if the effect on the stack or on the control flow is not known.
    fn decode(address: u64, code: &mut CodeReader<'_>) -> Option<Instruction>;

    /// Whether the bytes before `address` can be a call. `None` if they cannot be read.
    fn follows_call(address: u64, code: &mut CodeReader<'_>) -> Option<bool>;

    /// The target of the instruction before `address`, if that is a direct call.
    fn call_target(address: u64, code: &mut CodeReader<'_>) -> Option<u64>;

    /// Whether `address` is the return address that Go gives to a goroutine's first function.
    fn is_goexit(address: u64, code: &mut CodeReader<'_>) -> bool;

    /// Whether `address` is a return address in HotSpot's interpreter, which calls by a jump.
    fn resumes_interpreter(address: u64, code: &mut CodeReader<'_>) -> bool;

    /// Searches far back from `pc` for the bytes of a prologue, or of the gap before a function.
    fn scan_back(pc: u64, may_be_leaf: bool, code: &mut CodeReader<'_>) -> Option<PrologueStart>;

    /// Whether `pc` is in a signal trampoline.
    fn is_sigreturn(pc: u64, is_return_address: bool, code: &mut CodeReader<'_>) -> bool {
        let mut is_at = |offset: u64| code.matches(pc.wrapping_sub(offset), Self::SIGRETURN_CODE);
        is_at(0) || (!is_return_address && Self::SIGRETURN_OFFSETS.iter().copied().any(is_at))
    }
}

/// Where a prologue can be decoded from.
pub(crate) enum PrologueStart {
    Ordinary(u64),
    /// A JIT compiler wrote the prologue, so the functions around it are built alike.
    #[cfg_attr(CONFIG_ARM64, expect(dead_code))]
    Jit(u64),
}

#[derive(Clone, Copy)]
pub(crate) struct Instruction {
    pub(crate) length: u8,
    pub(crate) effect: Effect,
    /// The bytes that are added to sp, after the effect.
    pub(super) sp_change: i32,
    /// An operand is at a negative offset from the frame pointer, as local variables are.
    pub(super) uses_local: bool,
}

/// Registers have their DWARF numbers. Offsets are in bytes from sp, and the displacement of a
/// branch or jump is in bytes from the start of the instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
// No architecture has instructions for all of these.
#[allow(dead_code)]
pub(crate) enum Effect {
    None,
    /// A `nop`, such as those between functions, or the `endbr64` that starts one.
    Padding,
    /// Comes only before a function has a frame, as arm64's `bti c` and `paciasp` do.
    FunctionStart,
    /// Writes a register other than sp.
    Writes(u8),
    /// Loads one register from an offset, or two from consecutive slots.
    Loads(u8, Option<u8>, i32),
    Stores(u8, Option<u8>, i32),
    /// Pushes a copy of the word at an offset.
    PushesSlot(i32),
    /// `fp = sp + offset`
    SetsFp(i32),
    /// `fp = 0`
    ClearsFp,
    /// `fp = *fp`
    DereferencesFp,
    /// `sp = fp + offset`
    SetsSpFromFp(i32),
    /// x86's `leave`: `sp = fp; fp = *sp`.
    Leave,
    /// Loads sp from a local variable, or sets it to the frame pointer plus a register.
    RestoresSpFromFrame,
    /// Moves sp within its stack by an unknown amount, as `alloca()` and realignment do.
    MovesSpByUnknown,
    /// Gives sp a new value, which may be on another stack.
    MaySwitchStack,
    /// The same, with a value from memory outside the stack.
    LoadsSpFromMemory,
    Call,
    /// A conditional jump.
    Branch(i32),
    Jump(i32),
    /// A tail call, or a jump within the function.
    IndirectJump,
    /// A PLT's jump to another function. This many bytes are popped before that function starts.
    TailCall(i32),
    /// Also pops this many bytes of arguments.
    Return(u16),
    /// Nothing runs after it.
    Trap,
}

impl Instruction {
    /// Whether this can be in the body of a leaf function, which has no frame.
    pub(super) fn can_be_in_leaf(&self) -> bool {
        use Effect::*;
        match self.effect {
            _ if self.sp_change != 0 => false,
            // Go passes arguments above the first word.
            Loads(.., offset) | Stores(.., offset) => offset != 0,
            None | Padding | FunctionStart | Writes(_) | Branch(_) | Jump(_) => true,
            _ => false,
        }
    }
}

impl Effect {
    pub(super) fn changes_flow(self) -> bool {
        use Effect::*;
        matches!(
            self,
            Call | Branch(_) | Jump(_) | IndirectJump | TailCall(_) | Return(_) | Trap
        )
    }
}
