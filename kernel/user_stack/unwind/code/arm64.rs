// SPDX-License-Identifier: GPL-2.0

//! Decodes arm64 instructions.

use super::{
    super::arch::arm64::{
        Arm64,
        FP,
        LR,
        SP, //
    },
    instruction::{
        Effect,
        Instruction,
        InstructionSet,
        PrologueStart,
        SCAN_COST_MAX, //
    },
    reader::CodeReader,
};

const AUTIA1716: u32 = 0xd503_219f;
const BR_X17: u32 = 0xd61f_0220;
const MOV_FP_ZERO: u32 = 0xd280_001d;
const NOP: u32 = 0xd503_201f;
const RET: u32 = 0xd65f_03c0;
/// `mov x0, x0`, which is Go's `nop`.
const GO_NOP: u32 = 0xaa00_03e0;
/// `stp x16, x30, [sp, #-16]!`
const PLT_PUSH: u32 = 0xa9bf_7bf0;

impl InstructionSet for Arm64 {
    #[inline(never)]
    fn decode(address: u64, code: &mut CodeReader<'_>) -> Option<Instruction> {
        let word = fetch(address, code)?;
        // The top-level groups of the Arm manual's encoding index.
        let (effect, sp_change) = match word.field(25, 4) {
            0b1000 | 0b1001 => word.decode_immediate_operation(),
            0b1010 | 0b1011 if word.0 == BR_X17 => (effect_of_br_x17(address, code)?, 0),
            0b1010 | 0b1011 => (word.decode_branch_or_system()?, 0),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => word.decode_load_or_store()?,
            // Of the operations on registers, only an extended `add` or `sub` can write sp.
            0b0101 | 0b1101 if word.is(0x3fe0_001f, 0x0b20_001f) => (Effect::MovesSpByUnknown, 0),
            0b0101 | 0b1101 => (effect_of_write(word.register(0)), 0),
            // SVE's `addvl sp` and `addpl sp`.
            0b0010 if word.is(0xffa0_f81f, 0x0420_501f) => (Effect::MovesSpByUnknown, 0),
            // SVE, floating point and SIMD.
            0b0010 | 0b0111 | 0b1111 => (Effect::None, 0),
            // `udf`, which also fills the space between functions.
            _ if word.field(16, 16) == 0 => (Effect::Trap, 0),
            _ => return None,
        };
        Some(Instruction {
            length: 4,
            effect,
            sp_change,
            // `ldur` or `stur`, at a negative offset from x29.
            uses_local: word.is(0x3b30_0fe0, 0x3810_03a0),
        })
    }

    fn follows_call(address: u64, code: &mut CodeReader<'_>) -> Option<bool> {
        Some(address % 4 == 0 && fetch(address.wrapping_sub(4), code)?.is_call())
    }

    fn call_target(address: u64, code: &mut CodeReader<'_>) -> Option<u64> {
        let call = address.wrapping_sub(4);
        let word = fetch(call, code).filter(|word| word.is_bl())?;
        Some(call.wrapping_add_signed(word.displacement(0, 26).into()))
    }

    /// `nop; bl; nop`, with the address at the `bl`.
    fn is_goexit(address: u64, code: &mut CodeReader<'_>) -> bool {
        let mut at = |offset| fetch(address.wrapping_add_signed(offset), code);
        at(0).is_some_and(InstructionWord::is_call)
            && at(-4).is_some_and(|word| word.0 == GO_NOP)
            && at(4).is_some_and(|word| word.0 == GO_NOP)
    }

    /// `ldur x20, [x29, #-16]`, or the same with x8 from JDK 22 on.
    fn resumes_interpreter(address: u64, code: &mut CodeReader<'_>) -> bool {
        fetch(address, code).is_some_and(|word| matches!(word.0, 0xf85f_03b4 | 0xf85f_03a8))
    }

    fn scan_back(pc: u64, may_be_leaf: bool, code: &mut CodeReader<'_>) -> Option<PrologueStart> {
        let mut address = pc & !3;
        for _ in 0..SCAN_COST_MAX {
            code.charge(1)?;
            let end = address;
            address = address.checked_sub(4)?;
            let word = fetch(address, code)?;
            // A `ret` or a `b` back ends the previous function only if this one is a leaf. Others
            // have several of them.
            let is_last = matches!(word.0, RET | 0x1600_0000..=0x17ff_ffff) && end % 16 == 0;
            if word.0 == 0 || (is_last && may_be_leaf) {
                return Some(PrologueStart::Ordinary(end));
            }
            // `add x29, sp, #offset` or `sub x29, sp, #offset`
            if word.is(0xbfc0_03ff, 0x9100_03fd) || word.starts_function() {
                return Some(PrologueStart::Ordinary(address));
            }
        }
        None
    }
}

fn fetch(address: u64, code: &mut CodeReader<'_>) -> Option<InstructionWord> {
    Some(InstructionWord(code.rest_of_word(address & !3)? as u32))
}

/// A PLT entry ends in `add x16, x16, #offset; br x17`. The first entry also pushes two words,
/// which the resolver pops.
fn effect_of_br_x17(address: u64, code: &mut CodeReader<'_>) -> Option<Effect> {
    let previous = fetch(address.wrapping_sub(4), code)?;
    if !previous.is(0xffc0_03ff, 0x9100_0210) && previous.0 != AUTIA1716 {
        return Some(Effect::IndirectJump);
    }
    let is_first_entry = fetch(address.wrapping_sub(16), code)?.0 == PLT_PUSH;
    Some(Effect::TailCall(if is_first_entry { 16 } else { 0 }))
}

/// The effect of writing a register, in an instruction where number 31 is the zero register.
fn effect_of_write(register: u8) -> Effect {
    match register {
        SP => Effect::None,
        _ => Effect::Writes(register),
    }
}

/// The 32 bits of one instruction.
#[derive(Clone, Copy)]
struct InstructionWord(u32);

impl InstructionWord {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn field(self, low: u32, width: u32) -> u32 {
        self.0.wrapping_shr(low) & !u32::MAX.wrapping_shl(width)
    }

    fn signed_field(self, low: u32, width: u32) -> i32 {
        let unused = u32::BITS.wrapping_sub(width);
        (self.field(low, width).wrapping_shl(unused) as i32).wrapping_shr(unused)
    }

    fn register(self, low: u32) -> u8 {
        self.field(low, 5) as u8
    }

    /// The displacement of a branch, in bytes.
    fn displacement(self, low: u32, width: u32) -> i32 {
        self.signed_field(low, width).wrapping_mul(4)
    }

    fn is_bl(self) -> bool {
        self.is(0xfc00_0000, 0x9400_0000)
    }

    /// `bti c`, `paciasp` or `pacibsp`.
    fn starts_function(self) -> bool {
        matches!(self.0, 0xd503_245f | 0xd503_233f | 0xd503_237f)
    }

    /// `bl`, or `blr` with or without authentication.
    fn is_call(self) -> bool {
        self.is_bl() || self.is(0xfeff_f000, 0xd63f_0000)
    }

    /// Returns the effect, and the change of sp.
    fn decode_immediate_operation(self) -> (Effect, i32) {
        let (to, from) = (self.register(0), self.register(5));
        // A 64-bit `add` or `sub` that sets no flags, and the amount that it adds.
        let is_add = self.is(0xbf80_0000, 0x9100_0000);
        let shift = if self.field(22, 1) == 0 { 0 } else { 12 };
        let sign = if self.field(30, 1) == 0 { 1 } else { -1 };
        let amount = (self.field(10, 12).wrapping_shl(shift) as i32).wrapping_mul(sign);
        // `cmp`, `cmn` and `tst` write the zero register. The others would write sp.
        let compares = self.is(0x3f80_0000, 0x3100_0000) || self.is(0x7f80_0000, 0x7200_0000);
        match (to, from) {
            (SP, SP) if is_add => (Effect::None, amount),
            (FP, SP) if is_add => (Effect::SetsFp(amount), 0),
            (SP, FP) if is_add => (Effect::SetsSpFromFp(amount), 0),
            (SP, _) if is_add => (Effect::MaySwitchStack, 0),
            (SP, _) if !compares => (Effect::MovesSpByUnknown, 0),
            _ if self.0 == MOV_FP_ZERO => (Effect::ClearsFp, 0),
            _ => (effect_of_write(to), 0),
        }
    }

    fn decode_branch_or_system(self) -> Option<Effect> {
        Some(if self.is(0xfc00_0000, 0x1400_0000) {
            Effect::Jump(self.displacement(0, 26)) // `b`
        } else if self.is(0xff00_0000, 0x5400_0000) || self.is(0x7e00_0000, 0x3400_0000) {
            Effect::Branch(self.displacement(5, 19)) // `b.cond`, `cbz`, `cbnz`
        } else if self.is(0x7e00_0000, 0x3600_0000) {
            Effect::Branch(self.displacement(5, 14)) // `tbz`, `tbnz`
        } else if self.is_call() {
            Effect::Call
        } else if self.0 == RET || self.is(0xffff_fbff, 0xd65f_0bff) {
            Effect::Return(0) // `ret`, `retaa`, `retab`
        } else if self.is(0xfeff_f000, 0xd61f_0000) {
            Effect::IndirectJump // `br`, with or without authentication
        } else if self.starts_function() {
            Effect::FunctionStart
        } else if self.0 == NOP {
            Effect::Padding
        } else if self.is(0xffc0_0000, 0xd500_0000) || self.is(0xffe0_001f, 0xd400_0001) {
            Effect::None // Hints such as `autiasp`, barriers, `mrs`, `msr` and `svc`.
        } else if self.is(0xffe0_001f, 0xd420_0000) {
            Effect::Trap // `brk`
        } else {
            return None;
        })
    }

    /// Returns the effect, and the change of sp.
    fn decode_load_or_store(self) -> Option<(Effect, i32)> {
        /// The addressing modes that add the offset to the base: after the access, and before it.
        const POST_INDEX: u32 = 1;
        const PRE_INDEX: u32 = 3;

        let (first, on_stack) = (self.register(0), self.register(5) == SP);
        let (is_load, is_vector) = (self.field(22, 1) != 0, self.field(26, 1) != 0);
        let size = self.field(30, 2);
        let mut second = None;
        let (offset, mode, is_64_bit) = if self.is(0x3a00_0000, 0x2800_0000) {
            // `ldp` and `stp`
            second = Some(self.register(10));
            let scale = 4i32.wrapping_shl(if is_vector { size } else { size >> 1 });
            let offset = self.signed_field(15, 7).wrapping_mul(scale);
            (offset, self.field(23, 2), size == 2)
        } else if self.is(0x3b20_0000, 0x3800_0000) {
            // `ldur` and `stur`, and `ldr` and `str` that change their base.
            (self.signed_field(12, 9), self.field(10, 2), size == 3)
        } else if self.is(0x3b00_0000, 0x3900_0000) {
            // `ldr` and `str` with an unsigned offset.
            (self.field(10, 12).wrapping_mul(8) as i32, 0, size == 3)
        } else if on_stack && self.is(0xbe80_0000, 0x0c80_0000) {
            // `ld1`, `st1` and their like, which add to sp.
            return None;
        } else if is_vector {
            return Some((Effect::None, 0));
        } else {
            // Literals, register offsets and atomics.
            return Some((effect_of_write(first), 0));
        };
        let slot = if mode == POST_INDEX { 0 } else { offset };
        let effect = match (is_load, on_stack && is_64_bit) {
            _ if is_vector => Effect::None,
            (true, true) => Effect::Loads(first, second, slot),
            (true, false) if matches!(second, Some(FP | LR)) => return None,
            (true, false) => effect_of_write(first),
            (false, true) => Effect::Stores(first, second, slot),
            (false, false) => Effect::None,
        };
        let moves_sp = on_stack && matches!(mode, POST_INDEX | PRE_INDEX);
        Some((effect, if moves_sp { offset } else { 0 }))
    }
}
