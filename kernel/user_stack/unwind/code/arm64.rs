// SPDX-License-Identifier: GPL-2.0

//! Decodes arm64 instructions.

use super::{
    super::arch::Arm64,
    instruction::Effect,
    scan,
    Instruction,
    InstructionSet,
    Read,
    Text, //
};

const FP: u8 = 29;
const LR: u8 = 30;
const SP: u8 = 31;

impl InstructionSet for Arm64 {
    fn follows_call(address: u64, text: &mut Text<'_, impl Read>) -> Option<bool> {
        Some(address % 4 == 0 && fetch(address.wrapping_sub(4), text)?.is_call())
    }

    fn call_target(address: u64, text: &mut Text<'_, impl Read>) -> Option<u64> {
        let call = address.wrapping_sub(4);
        let code = fetch(call, text).filter(|code| code.is(0xfc00_0000, 0x9400_0000))?;
        Some(call.wrapping_add_signed(code.signed(0, 26).wrapping_mul(4).into()))
    }

    /// `nop; bl; nop`, with the address at the `bl`.
    fn is_goexit(address: u64, text: &mut Text<'_, impl Read>) -> bool {
        let mut at = |offset| fetch(address.wrapping_add_signed(offset), text);
        at(0).is_some_and(Opcode::is_call)
            && at(-4).is_some_and(|code| code.0 == GO_NOP)
            && at(4).is_some_and(|code| code.0 == GO_NOP)
    }

    /// `ldur x20, [x29, #-16]`, or the same with x8 from JDK 22 on.
    fn resumes_interpreter(address: u64, text: &mut Text<'_, impl Read>) -> bool {
        fetch(address, text).is_some_and(|code| matches!(code.0, 0xf85f_03b4 | 0xf85f_03a8))
    }

    #[inline(never)]
    fn decode(address: u64, text: &mut Text<'_, impl Read>) -> Option<Instruction> {
        let code = fetch(address, text)?;
        let (effect, sp_change) = match code.field(25, 4) {
            0b1000 | 0b1001 => code.with_immediate(),
            0b1010 | 0b1011 if code.0 == BR_X17 => (plt_jump(address, text)?, 0),
            0b1010 | 0b1011 => (code.branch()?, 0),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => code.load_or_store()?,
            // Of the operations on registers, only an extended `add` or `sub` can write sp.
            0b0101 | 0b1101 if code.is(0x3fe0_001f, 0x0b20_001f) => (Effect::AdjustsSp, 0),
            0b0101 | 0b1101 => (written(code.register(0)), 0),
            // SVE's `addvl sp` and `addpl sp`.
            0b0010 if code.is(0xffa0_f81f, 0x0420_501f) => (Effect::AdjustsSp, 0),
            // SVE, floating point and SIMD.
            0b0010 | 0b0111 | 0b1111 => (Effect::None, 0),
            // `udf`, which also fills the space between functions.
            _ if code.field(16, 16) == 0 => (Effect::Trap, 0),
            _ => return None,
        };
        Some(Instruction {
            length: 4,
            effect,
            sp_change,
            // `ldur` or `stur`, at a negative offset from x29.
            uses_local: code.is(0x3b30_0fe0, 0x3810_03a0),
        })
    }

    fn scan_back(
        pc: u64,
        may_be_leaf: bool,
        text: &mut Text<'_, impl Read>,
    ) -> Option<scan::PrologueStart> {
        scan::arm64(pc, may_be_leaf, text)
    }
}

const BR_X17: u32 = 0xd61f_0220;
const AUTIA1716: u32 = 0xd503_219f;
const NOP: u32 = 0xd503_201f;
/// `mov x0, x0`, which is Go's `nop`.
const GO_NOP: u32 = 0xaa00_03e0;
/// `stp x16, x30, [sp, #-16]!`
const PLT_PUSH: u32 = 0xa9bf_7bf0;

fn fetch(address: u64, text: &mut Text<'_, impl Read>) -> Option<Opcode> {
    Some(Opcode(text.rest_of_word(address & !3)? as u32))
}

/// A PLT entry ends in `add x16, x16, #offset; br x17`. The first entry also pushes two words,
/// which the resolver pops.
fn plt_jump(address: u64, text: &mut Text<'_, impl Read>) -> Option<Effect> {
    let before = fetch(address.wrapping_sub(4), text)?;
    if !before.is(0xffc0_03ff, 0x9100_0210) && before.0 != AUTIA1716 {
        return Some(Effect::IndirectJump);
    }
    let is_first = fetch(address.wrapping_sub(16), text)?.0 == PLT_PUSH;
    Some(Effect::TailCall(if is_first { 16 } else { 0 }))
}

/// For an instruction in which register 31 is the zero register.
fn written(register: u8) -> Effect {
    match register {
        SP => Effect::None,
        _ => Effect::Writes(register),
    }
}

#[derive(Clone, Copy)]
struct Opcode(u32);

impl Opcode {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn field(self, low: u32, width: u32) -> u32 {
        self.0.wrapping_shr(low) & !u32::MAX.wrapping_shl(width)
    }

    fn signed(self, low: u32, width: u32) -> i32 {
        let unused = u32::BITS.wrapping_sub(width);
        (self.field(low, width).wrapping_shl(unused) as i32).wrapping_shr(unused)
    }

    fn register(self, low: u32) -> u8 {
        self.field(low, 5) as u8
    }

    /// `bl`, or `blr` with or without authentication.
    fn is_call(self) -> bool {
        self.is(0xfc00_0000, 0x9400_0000) || self.is(0xfeff_f000, 0xd63f_0000)
    }

    fn with_immediate(self) -> (Effect, i32) {
        let (to, from) = (self.register(0), self.register(5));
        // A 64-bit `add` or `sub` that sets no flags.
        if self.is(0xbf80_0000, 0x9100_0000) {
            let shift = if self.field(22, 1) == 0 { 0 } else { 12 };
            let size = self.field(10, 12).wrapping_shl(shift) as i32;
            let amount = match self.field(30, 1) {
                0 => size,
                _ => size.wrapping_neg(),
            };
            match (to, from) {
                (SP, SP) => return (Effect::None, amount),
                (FP, SP) => return (Effect::SetsFp(amount), 0),
                (SP, FP) => return (Effect::SpFromFp(amount), 0),
                (SP, _) => return (Effect::ReplacesSp, 0),
                _ => {}
            }
        }
        // `cmp`, `cmn` and `tst` write the zero register. The others would write sp.
        let compares = self.is(0x3f80_0000, 0x3100_0000) || self.is(0x7f80_0000, 0x7200_0000);
        let effect = match to {
            SP if !compares => Effect::AdjustsSp,
            // `mov x29, #0`
            FP if self.0 == 0xd280_001d => Effect::ClearsFp,
            _ => written(to),
        };
        (effect, 0)
    }

    fn branch(self) -> Option<Effect> {
        let distance = |low, width| self.signed(low, width).wrapping_mul(4);
        Some(if self.is(0xfc00_0000, 0x1400_0000) {
            Effect::Jump(distance(0, 26))
        } else if self.is(0xff00_0000, 0x5400_0000) || self.is(0x7e00_0000, 0x3400_0000) {
            // `b.cond`, `cbz` and `cbnz`.
            Effect::Branch(distance(5, 19))
        } else if self.is(0x7e00_0000, 0x3600_0000) {
            // `tbz` and `tbnz`.
            Effect::Branch(distance(5, 14))
        } else if self.is_call() {
            Effect::Call
        } else if self.0 == 0xd65f_03c0 || self.is(0xffff_fbff, 0xd65f_0bff) {
            // `ret`, `retaa` and `retab`.
            Effect::Return(0)
        } else if self.is(0xfeff_f000, 0xd61f_0000) {
            Effect::IndirectJump
        } else if self.0 == NOP {
            Effect::Padding
        } else if self.is(0xffc0_0000, 0xd500_0000) || self.is(0xffe0_001f, 0xd400_0001) {
            // Hints, which include signing, barriers, system registers and `svc`.
            Effect::None
        } else if self.is(0xffe0_001f, 0xd420_0000) {
            // `brk`
            Effect::Trap
        } else {
            return None;
        })
    }

    fn load_or_store(self) -> Option<(Effect, i32)> {
        let (first, base) = (self.register(0), self.register(5));
        let is_vector = self.field(26, 1) != 0;
        let mut second = None;
        // Mode 1 adds the offset to the base afterwards, and mode 3 before.
        let (offset, mode, is_wide) = if self.is(0x3a00_0000, 0x2800_0000) {
            second = Some(self.register(10));
            let size = self.field(30, 2);
            let scale = 4i32.wrapping_shl(if is_vector { size } else { size >> 1 });
            let offset = self.signed(15, 7).wrapping_mul(scale);
            (offset, self.field(23, 2), size == 2)
        } else if self.is(0x3b20_0000, 0x3800_0000) {
            (
                self.signed(12, 9),
                self.field(10, 2),
                self.field(30, 2) == 3,
            )
        } else if self.is(0x3b00_0000, 0x3900_0000) {
            let offset = self.field(10, 12).wrapping_mul(8) as i32;
            (offset, 0, self.field(30, 2) == 3)
        } else {
            // Literals, register offsets, atomics and structures.
            let effect = if is_vector {
                Effect::None
            } else {
                written(first)
            };
            // Of these, only a structure's load or store can add to its base.
            let moves_sp = base == SP && self.is(0xbe80_0000, 0x0c80_0000);
            return (!moves_sp).then_some((effect, 0));
        };
        let is_load = self.field(22, 1) != 0;
        let on_stack = base == SP;
        let slot = if mode == 1 { 0 } else { offset };
        let effect = match (is_load, on_stack && is_wide) {
            _ if is_vector => Effect::None,
            (true, true) => Effect::Loads(first, second, slot),
            (true, false) if matches!(second, Some(FP | LR)) => return None,
            (true, false) => written(first),
            (false, true) => Effect::Stores(first, second, slot),
            (false, false) => Effect::None,
        };
        Some((effect, if on_stack && mode & 1 != 0 { offset } else { 0 }))
    }
}
