// SPDX-License-Identifier: GPL-2.0

//! arm64: its registers, its signal frame, and what its instructions do to the stack.

use super::{
    lookahead::{
        Effect,
        Instruction, //
    },
    Arch,
    Memory, //
};

/// The registers are x0 to x30, and sp.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Arm64;

const FP: u8 = 29;
const LR: u8 = 30;
const SP: u8 = 31;

/// The bits of an address that a signature leaves alone, in the usual address space.
const ADDRESS_MASK: u64 = (1 << 48) - 1;

impl Arch for Arm64 {
    type Values = [u64; 32];
    type Columns = [i32; 32];
    type Slots = [i8; 11];

    const MACHINE: u16 = 183;
    const SP: u8 = SP;
    const FP: u8 = FP;
    const RETURN_COLUMN: u8 = LR;
    const HAS_LINK_REGISTER: bool = true;
    const PRESERVED: &'static [u8] = &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, FP];

    // mov x8, #__NR_rt_sigreturn; svc #0
    const SIGRETURN_CODE: &'static [(u64, u64)] = &[(0, 0xd400_0001_d280_1168)];
    const SIGRETURN_STOPS: &'static [u64] = &[4, 8];
    // sp points at a `siginfo_t` and a `struct ucontext`, whose registers start at word 39.
    const SIGNAL_SLOTS: &'static [u8] = &[
        39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61,
        62, 63, 64, 65, 66, 67, 68, 69, 70,
    ];
    const SIGNAL_PC_SLOT: u8 = 71;

    fn follows_call(address: u64, memory: &mut impl Memory) -> bool {
        // `bl`, or `blr` with or without authentication.
        fetch((address & ADDRESS_MASK).wrapping_sub(4), memory).is_some_and(|code| {
            code.is(0xfc00_0000, 0x9400_0000) || code.is(0xfeff_f000, 0xd63f_0000)
        })
    }

    fn decode(address: u64, memory: &mut impl Memory) -> Option<Instruction> {
        let code = fetch(address, memory)?;
        let (effect, sp_change) = match code.field(25, 4) {
            0b1000 | 0b1001 => code.with_immediate()?,
            0b1010 | 0b1011 if code.0 == BR_X17 => (plt_jump(address, memory)?, 0),
            0b1010 | 0b1011 => (code.branch()?, 0),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => code.load_or_store()?,
            // Of the operations on registers, only an extended `add` or `sub` can write sp.
            0b0101 | 0b1101 if code.is(0x3fe0_001f, 0x0b20_001f) => return None,
            0b0101 | 0b1101 => (written(code.register(0)), 0),
            // Floating point and SIMD.
            0b0111 | 0b1111 => (Effect::None, 0),
            _ => return None,
        };
        Some(Instruction {
            length: 4,
            effect,
            sp_change,
        })
    }
}

const BR_X17: u32 = 0xd61f_0220;
const AUTIA1716: u32 = 0xd503_219f;
/// `stp x16, x30, [sp, #-16]!`
const PLT_PUSH: u32 = 0xa9bf_7bf0;

/// Reads an aligned word, since the next page may not be there.
fn fetch(address: u64, memory: &mut impl Memory) -> Option<Code> {
    let pair = memory.read(address & !7)?;
    Some(Code(if address & 4 == 0 { pair } else { pair >> 32 } as u32))
}

/// A PLT entry ends in `add x16, x16, #offset; br x17`. The first entry also pushes two words,
/// which the resolver pops.
fn plt_jump(address: u64, memory: &mut impl Memory) -> Option<Effect> {
    let before = fetch(address.wrapping_sub(4), memory)?;
    if !before.is(0xffc0_03ff, 0x9100_0210) && before.0 != AUTIA1716 {
        return None;
    }
    let is_first = fetch(address.wrapping_sub(16), memory)?.0 == PLT_PUSH;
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
struct Code(u32);

impl Code {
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

    fn with_immediate(self) -> Option<(Effect, i32)> {
        let (to, from) = (self.register(0), self.register(5));
        // A 64-bit `add` or `sub` that sets no flags.
        if self.is(0xbf80_0000, 0x9100_0000) && from == SP {
            let shift = if self.field(22, 1) == 0 { 0 } else { 12 };
            let size = self.field(10, 12).wrapping_shl(shift) as i32;
            let amount = match self.field(30, 1) {
                0 => size,
                _ => size.wrapping_neg(),
            };
            match to {
                SP => return Some((Effect::None, amount)),
                FP => return Some((Effect::SetsFp(amount), 0)),
                _ => {}
            }
        }
        // `cmp`, `cmn` and `tst` write the zero register. The others would write sp.
        let compares = self.is(0x3f80_0000, 0x3100_0000) || self.is(0x7f80_0000, 0x7200_0000);
        (to != SP || compares).then(|| (written(to), 0))
    }

    fn branch(self) -> Option<Effect> {
        let distance = |low, width| self.signed(low, width).wrapping_mul(4);
        if self.is(0xfc00_0000, 0x1400_0000) {
            Some(Effect::Jump(distance(0, 26)))
        } else if self.is(0xff00_0000, 0x5400_0000) || self.is(0x7e00_0000, 0x3400_0000) {
            // `b.cond`, `cbz` and `cbnz`.
            Some(Effect::Branch(distance(5, 19)))
        } else if self.is(0x7e00_0000, 0x3600_0000) {
            // `tbz` and `tbnz`.
            Some(Effect::Branch(distance(5, 14)))
        } else if self.0 == 0xd65f_03c0 || self.is(0xffff_fbff, 0xd65f_0bff) {
            // `ret`, `retaa` and `retab`.
            Some(Effect::Return)
        } else {
            // Hints, which include signing, barriers and system registers.
            self.is(0xffc0_0000, 0xd500_0000).then_some(Effect::None)
        }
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
            return (base != SP).then_some((effect, 0));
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
