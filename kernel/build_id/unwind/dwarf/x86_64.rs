// SPDX-License-Identifier: GPL-2.0

//! x86-64: its registers, its signal frame, and what its instructions do to the stack.

use super::{
    arch::WORD,
    lookahead::{
        Effect,
        Instruction, //
    },
    Arch,
    Memory, //
};

/// The registers are rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, and r8 to r15.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct X86_64;

const RBP: u8 = 6;
const RSP: u8 = 7;

impl Arch for X86_64 {
    type Values = [u64; 16];
    type Columns = [i32; 17];
    type Slots = [i8; 6];

    const MACHINE: u16 = 62;
    const SP: u8 = RSP;
    const FP: u8 = RBP;
    const RETURN_COLUMN: u8 = 16;
    const HAS_LINK_REGISTER: bool = false;
    const PRESERVED: &'static [u8] = &[3, RBP, 12, 13, 14, 15];

    // mov $__NR_rt_sigreturn, %rax; syscall
    const SIGRETURN_CODE: &'static [(u64, u64)] = &[
        (0, u64::from_le_bytes(*b"\x48\xc7\xc0\x0f\0\0\0\x0f")),
        (1, u64::from_le_bytes(*b"\xc7\xc0\x0f\0\0\0\x0f\x05")),
    ];
    const SIGRETURN_STOPS: &'static [u64] = &[7, 9];
    // sp points at a `struct ucontext`, whose `struct sigcontext` starts at word 5.
    const SIGNAL_SLOTS: &'static [u8] =
        &[18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12];
    const SIGNAL_PC_SLOT: u8 = 21;

    fn follows_call(address: u64, memory: &mut impl Memory) -> bool {
        let Some(before) = memory.read(address.wrapping_sub(8)) else {
            return false;
        };
        let start = |length: u32| before.wrapping_shr(64u32.wrapping_sub(length.wrapping_mul(8)));
        // `e8` and a displacement, or `ff /2` and an operand of any length.
        let is_indirect = |&length: &u32| start(length) & 0x38ff == 0x10ff;
        start(5) as u8 == 0xe8 || [2, 3, 4, 6, 7].iter().any(is_indirect)
    }

    fn decode(address: u64, memory: &mut impl Memory) -> Option<Instruction> {
        let mut decoder = Decoder {
            word: memory.read(address)?,
            memory,
            address,
            length: 0,
            rex: 0,
            immediate_size: 4,
            sp_change: 0,
        };
        let effect = decoder.instruction()?;
        Some(Instruction {
            length: decoder.length,
            effect,
            sp_change: decoder.sp_change,
        })
    }
}

const LENGTH_MAX: u8 = 15;
const REX_W: u8 = 8;
const REX_R: u8 = 4;
const REX_B: u8 = 1;
/// The ModRM bytes that make `ff` a push or a jump through a pointer at a distance from rip.
const PUSH_FROM_RIP: u8 = 0x35;
const JUMP_FROM_RIP: u8 = 0x25;

/// What a ModRM byte names.
struct Operands {
    byte: u8,
    /// The middle field as part of the opcode, and as a register.
    extension: u8,
    register: u8,
    /// The other operand, if it is a register.
    direct: Option<u8>,
}

/// Knows the length of the usual integer and vector instructions.
struct Decoder<'a, M> {
    memory: &'a mut M,
    address: u64,
    /// The next bytes, up to a multiple of 8 from `address`.
    word: u64,
    length: u8,
    rex: u8,
    immediate_size: u8,
    sp_change: i32,
}

impl<M: Memory> Decoder<'_, M> {
    fn byte(&mut self) -> Option<u8> {
        match self.length {
            8 => self.word = self.memory.read(self.address.wrapping_add(8))?,
            LENGTH_MAX.. => return None,
            _ => {}
        }
        let byte = self.word as u8;
        self.word >>= 8;
        self.length = self.length.wrapping_add(1);
        Some(byte)
    }

    /// Reads a signed number of 1, 2 or 4 bytes.
    fn number(&mut self, size: u8) -> Option<i32> {
        let mut number = 0u32;
        for _ in 0..size {
            number = (number >> 8) | (u32::from(self.byte()?) << 24);
        }
        let unused = 32u32.wrapping_sub(u32::from(size).wrapping_mul(8));
        Some((number as i32).wrapping_shr(unused))
    }

    /// Skips the last bytes of an instruction that has no effect.
    fn skip(&mut self, size: u8) -> Option<Effect> {
        self.length = self.length.checked_add(size)?;
        Some(Effect::None)
    }

    fn distance(&mut self, size: u8) -> Option<i32> {
        self.number(size)?.checked_add(self.length.into())
    }

    /// The DWARF number of the register in the low three bits of `field`.
    fn register(&self, field: u8, rex_bit: u8) -> u8 {
        match (field & 7, self.rex & rex_bit != 0) {
            (low, true) => low | 8,
            (1, _) => 2,
            (2, _) => 1,
            (4, _) => RSP,
            (5, _) => RBP,
            (6, _) => 4,
            (7, _) => 5,
            (low, _) => low,
        }
    }

    fn operands(&mut self) -> Option<Operands> {
        let byte = self.byte()?;
        let mode = byte >> 6;
        let base = match byte & 7 {
            4 if mode != 3 => self.byte()? & 7,
            base => base,
        };
        match (mode, base) {
            (0, 5) | (2, _) => self.number(4)?,
            (1, _) => self.number(1)?,
            _ => 0,
        };
        Some(Operands {
            byte,
            extension: (byte >> 3) & 7,
            register: self.register(byte >> 3, REX_R),
            direct: (mode == 3).then(|| self.register(byte, REX_B)),
        })
    }

    fn instruction(&mut self) -> Option<Effect> {
        let mut opcode = self.byte()?;
        while let 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3 = opcode {
            if opcode == 0x66 {
                self.immediate_size = 2;
            }
            opcode = self.byte()?;
        }
        if let 0x40..=0x4f = opcode {
            self.rex = opcode;
            if opcode & REX_W != 0 {
                self.immediate_size = 4;
            }
            opcode = self.byte()?;
        }
        // In most pairs of opcodes, the even one works on bytes.
        let immediate = match opcode & 1 {
            0 => 1,
            _ => self.immediate_size,
        };
        let named = self.register(opcode, REX_B);
        match opcode {
            0x0f => self.extended(1),
            0xc5 => self.byte().and_then(|_| self.extended(1)),
            0xc4 => {
                let map = self.number(2)? as u8 & 0x1f;
                self.extended(map)
            }
            // Arithmetic, `test` and `mov` with an immediate operand and no ModRM byte.
            ..0x40 if opcode & 6 == 4 => self.skip(immediate),
            0xa8 | 0xa9 => self.skip(immediate),
            0xb0..=0xb7 => self.skip(1),
            0xb8..=0xbf if named == RSP => None,
            0xb8..=0xbf if self.rex & REX_W != 0 => self.skip(8),
            0xb8..=0xbf => self.skip(self.immediate_size),
            // `nop`, sign extensions and string instructions.
            0x90 | 0x98 | 0x99 | 0xa4..=0xa7 | 0xaa..=0xaf | 0xfc | 0xfd => self.skip(0),
            0x50..=0x57 => self.push(0).map(|_| Effect::Stores(named, None, -WORD)),
            0x68 => self.push(4),
            0x6a => self.push(1),
            0x58..=0x5f if named != RSP => {
                self.sp_change = WORD;
                Some(Effect::Loads(named, None, 0))
            }
            0x70..=0x7f | 0xe0..=0xe3 => self.distance(1).map(Effect::Branch),
            0xeb => self.distance(1).map(Effect::Jump),
            0xe9 => self.distance(4).map(Effect::Jump),
            0xc3 => Some(Effect::Return),
            _ => self.with_operands(opcode, immediate),
        }
    }

    fn push(&mut self, immediate: u8) -> Option<Effect> {
        self.sp_change = -WORD;
        self.skip(immediate)
    }

    fn with_operands(&mut self, opcode: u8, immediate: u8) -> Option<Effect> {
        let operands = self.operands()?;
        let (register, direct) = (Some(operands.register), operands.direct);
        let wide = self.rex & REX_W != 0;
        let (written, immediate) = match (opcode, operands.extension) {
            // `mov`, which is how a register is restored if not by `pop`.
            (0x89 | 0x8b, _) => {
                return match if opcode == 0x89 {
                    (direct, register)
                } else {
                    (register, direct)
                } {
                    (Some(RBP), Some(RSP)) if wide => Some(Effect::SetsFp(0)),
                    (Some(RSP), _) => None,
                    (to, _) => Some(to.map_or(Effect::None, Effect::Writes)),
                }
            }
            // `add` to rsp and `sub` from it.
            (0x81 | 0x83, extension @ (0 | 5)) if direct == Some(RSP) && wide => {
                let amount = self.number(if opcode == 0x81 { 4 } else { 1 })?;
                self.sp_change = amount.checked_mul(if extension == 0 { 1 } else { -1 })?;
                (None, 0)
            }
            // `cmp` and `test`.
            (0x38..=0x3b | 0x84 | 0x85, _) => (None, 0),
            (0x80 | 0x81, 7) | (0xf6 | 0xf7, 0) => (None, immediate),
            (0x83, 7) => (None, 1),
            // Arithmetic, shifts, `lea` and the other moves.
            (..0x38, _) if opcode & 6 == 0 => (direct, 0),
            (..0x38, _) if opcode & 6 == 2 => (register, 0),
            (0x63 | 0x8a | 0x8d, _) => (register, 0),
            (0x69, _) => (register, immediate),
            (0x6b, _) => (register, 1),
            (0x80 | 0x81, _) | (0xc6 | 0xc7, 0) => (direct, immediate),
            (0x83 | 0xc0 | 0xc1, _) => (direct, 1),
            (0x88 | 0xd0..=0xd3, _) | (0xf6 | 0xf7, 2..) | (0xfe | 0xff, 0 | 1) => (direct, 0),
            (0x86 | 0x87, _) if direct.is_none() => (register, 0),
            (0xff, 6) => return self.push(0),
            (0xff, 4) if operands.byte == JUMP_FROM_RIP => return self.plt_jump(),
            _ => return None,
        };
        match written {
            Some(RSP) => None,
            _ => self.skip(immediate),
        }
    }

    /// The first entry of a PLT pushes a second word and jumps to the resolver, which pops both.
    fn plt_jump(&mut self) -> Option<Effect> {
        let before = self.memory.read(self.address.wrapping_sub(6));
        let is_first =
            before.is_some_and(|code| (code as u16).to_le_bytes() == [0xff, PUSH_FROM_RIP]);
        Some(Effect::TailCall(if is_first { 2 * WORD } else { 0 }))
    }

    /// An opcode after `0f` (map 1), `0f 38` (2) or `0f 3a` (3), or after a VEX prefix.
    fn extended(&mut self, map: u8) -> Option<Effect> {
        let (map, opcode) = match (map, self.byte()?) {
            (1, 0x38) => (2, self.byte()?),
            (1, 0x3a) => (3, self.byte()?),
            other => other,
        };
        let immediate = match (map, opcode) {
            (1, 0x80..=0x8f) => return self.distance(4).map(Effect::Branch),
            // `rdtsc`, `vzeroupper`, `cpuid` and `bswap`.
            (1, 0x31 | 0x77 | 0xa2 | 0xc8..=0xcf) => return self.skip(0),
            // System instructions, traps, and pushes and pops of segment registers.
            (1, ..=0x0c | 0x0e | 0x0f | 0x20..=0x27 | 0x30..=0x3f) => return None,
            (1, 0xa0 | 0xa1 | 0xa8..=0xaa | 0xb9 | 0xff) => return None,
            (1, 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6) | (3, _) => 1,
            (1 | 2, _) => 0,
            _ => return None,
        };
        self.operands()?;
        self.skip(immediate)
    }
}
