// SPDX-License-Identifier: GPL-2.0

//! Decodes x86-64 instructions: the length of nearly all, and what the few that matter do.

use super::{
    super::arch::{
        WORD,
        X86_64, //
    },
    instruction::Effect,
    scan, Instruction, InstructionSet, Read, Text,
};

/// Registers as instructions number them.
const RSP: u8 = 4;
const RBP: u8 = 5;
const DWARF_RBP: u8 = 6;

const LENGTH_MAX: u8 = 15;
const REX_W: u8 = 8;
const REX_R: u8 = 4;
const REX_X: u8 = 2;
const REX_B: u8 = 1;
/// The ModRM bytes that make `ff` a push or a jump through a pointer at a distance from rip.
const PUSH_FROM_RIP: u8 = 0x35;
const JUMP_FROM_RIP: u8 = 0x25;

impl InstructionSet for X86_64 {
    fn follows_call(address: u64, text: &mut Text<'_, impl Read>) -> Option<bool> {
        let mut before = |distance| text.byte(address.wrapping_sub(distance));
        if before(5)? == 0xe8 {
            return Some(true);
        }
        // `ff /2`, whose ModRM byte gives its length.
        for length in [2, 3, 4, 6, 7] {
            if before(length)? != 0xff {
                continue;
            }
            let fits = match before(length.wrapping_sub(1))? {
                0x14 => matches!(length, 3 | 7),
                0x15 | 0x90..=0x93 | 0x95..=0x97 => length == 6,
                0x10..=0x17 | 0xd0..=0xd7 => length == 2,
                0x54 => length == 4,
                0x50..=0x57 => length == 3,
                0x94 => length == 7,
                _ => false,
            };
            if fits {
                return Some(true);
            }
        }
        Some(false)
    }

    fn call_target(address: u64, text: &mut Text<'_, impl Read>) -> Option<u64> {
        let mut bytes = [0; 5];
        for (byte, distance) in bytes.iter_mut().zip([5, 4, 3, 2, 1]) {
            *byte = text.byte(address.wrapping_sub(distance))?;
        }
        let [0xe8, distance @ ..] = bytes else {
            return None;
        };
        Some(address.wrapping_add_signed(i32::from_le_bytes(distance).into()))
    }

    /// `nop; call; nop; int3`, with the address at the call.
    fn is_goexit(address: u64, text: &mut Text<'_, impl Read>) -> bool {
        text.matches(address, b"\xe8")
            && text.matches(address.wrapping_sub(2), b"\xcc\x90")
            && text.matches(address.wrapping_add(5), b"\x90\xcc")
    }

    /// `mov -16(%rbp), %rsp`, or from JDK 22 on `mov -16(%rbp), %rcx; lea (%rbp,%rcx,8), %rsp`.
    fn resumes_interpreter(address: u64, text: &mut Text<'_, impl Read>) -> bool {
        text.matches(address, b"\x48\x8b\x65\xf0")
            || text.matches(address, b"\x48\x8b\x4d\xf0\x48\x8d\x64\xcd\0")
    }

    #[inline(never)]
    fn decode(address: u64, text: &mut Text<'_, impl Read>) -> Option<Instruction> {
        let mut decoder = Decoder {
            text,
            address,
            length: 0,
            rex: 0,
            immediate_size: 4,
            sp_change: 0,
            uses_local: false,
        };
        let effect = decoder.instruction()?;
        Some(Instruction {
            length: decoder.length,
            effect,
            sp_change: decoder.sp_change,
            uses_local: decoder.uses_local,
        })
    }

    fn scan_back(pc: u64, _: bool, text: &mut Text<'_, impl Read>) -> Option<scan::PrologueStart> {
        scan::x86_64(pc, text)
    }
}

/// The operand that the low bits of a ModRM byte name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Operand {
    Register(u8),
    /// Memory at an offset from rsp or rbp.
    Stack(i32),
    Frame(i32),
    /// Memory at rbp and an index.
    IndexedFrame,
    Memory,
}

struct ModRm {
    byte: u8,
    /// The middle field as part of the opcode, and as a register.
    extension: u8,
    register: u8,
    operand: Operand,
}

struct Decoder<'a, 't, R> {
    text: &'a mut Text<'t, R>,
    address: u64,
    length: u8,
    rex: u8,
    immediate_size: u8,
    sp_change: i32,
    uses_local: bool,
}

fn dwarf_number(register: u8) -> u8 {
    match register {
        1 => 2,
        2 => 1,
        RSP => 7,
        RBP => DWARF_RBP,
        6 => 4,
        7 => 5,
        _ => register,
    }
}

fn writes(register: u8) -> Effect {
    match register {
        RSP => Effect::AdjustsSp,
        RBP => Effect::Writes(DWARF_RBP),
        _ => Effect::None,
    }
}

impl<R: Read> Decoder<'_, '_, R> {
    fn byte(&mut self) -> Option<u8> {
        let address = self.address.wrapping_add(self.length.into());
        self.length = self.length.wrapping_add(1);
        self.text.byte(address)
    }

    /// Reads a signed number of up to 4 bytes.
    fn number(&mut self, size: u8) -> Option<i32> {
        let mut number = 0u32;
        for _ in 0..size {
            number = (number >> 8) | (u32::from(self.byte()?) << 24);
        }
        let unused = 32u32.wrapping_sub(u32::from(size).wrapping_mul(8));
        Some((number as i32).wrapping_shr(unused))
    }

    /// Skips the last bytes of an instruction.
    fn finish(&mut self, size: u8, effect: Effect) -> Option<Effect> {
        self.length = self.length.wrapping_add(size);
        Some(effect)
    }

    fn distance(&mut self, size: u8) -> Option<i32> {
        self.number(size)?.checked_add(self.length.into())
    }

    /// The register in the low three bits of `field`.
    fn register(&self, field: u8, rex_bit: u8) -> u8 {
        (field & 7) | if self.rex & rex_bit != 0 { 8 } else { 0 }
    }

    fn modrm(&mut self) -> Option<ModRm> {
        let byte = self.byte()?;
        Some(ModRm {
            byte,
            extension: (byte >> 3) & 7,
            register: self.register(byte >> 3, REX_R),
            operand: match byte >> 6 {
                3 => Operand::Register(self.register(byte, REX_B)),
                _ => self.memory_operand(byte)?,
            },
        })
    }

    fn memory_operand(&mut self, modrm: u8) -> Option<Operand> {
        let (mut base, mut has_index) = (modrm, false);
        if modrm & 7 == RSP {
            base = self.byte()?;
            has_index = self.register(base >> 3, REX_X) != RSP;
        }
        let size = match modrm >> 6 {
            0 if base & 7 == RBP => return self.finish(4, Effect::None).map(|_| Operand::Memory),
            0 => 0,
            1 => 1,
            _ => 4,
        };
        let operand = match (self.register(base, REX_B), has_index) {
            (RSP, false) => return self.number(size).map(Operand::Stack),
            (RBP, false) => {
                let offset = self.number(size)?;
                self.uses_local = offset < 0;
                return Some(Operand::Frame(offset));
            }
            (RBP, true) => Operand::IndexedFrame,
            _ => Operand::Memory,
        };
        self.length = self.length.wrapping_add(size);
        Some(operand)
    }

    fn instruction(&mut self) -> Option<Effect> {
        let mut opcode = self.byte()?;
        while let 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3 = opcode {
            if opcode == 0x66 {
                self.immediate_size = 2;
            }
            if self.length >= LENGTH_MAX {
                return None;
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
            0x0f => self.escaped(),
            // VEX and EVEX.
            0xc5 => self.vector(1, 1),
            0xc4 => self.byte().and_then(|byte| self.vector(byte & 0x1f, 1)),
            0x62 => self.byte().and_then(|byte| self.vector(byte & 7, 2)),
            // Arithmetic, `test` and `mov` with an immediate operand and no ModRM byte.
            ..0x40 if opcode & 6 == 4 => self.finish(immediate, Effect::None),
            0xa8 | 0xa9 => self.finish(immediate, Effect::None),
            0xa0..=0xa3 => self.finish(8, Effect::None),
            0xb0..=0xb7 | 0xcd => self.finish(1, Effect::None),
            0xb8..=0xbf if self.rex & REX_W != 0 => self.finish(8, writes(named)),
            0xb8..=0xbf => self.finish(self.immediate_size, writes(named)),
            0x90 if named == 0 => Some(Effect::Padding),
            // `xchg` with rax.
            0x90..=0x97 => Some(writes(named)),
            // Sign extensions, `fwait`, flags and string instructions.
            0x98 | 0x99 | 0x9b | 0x9e | 0x9f | 0xf5 | 0xf8 | 0xf9 | 0xfc | 0xfd => {
                Some(Effect::None)
            }
            0xa4..=0xa7 | 0xaa..=0xaf => Some(Effect::None),
            0x50..=0x57 => self.push(0, Effect::Stores(dwarf_number(named), None, -WORD)),
            0x68 => self.push(4, Effect::None),
            0x6a => self.push(1, Effect::None),
            0x9c => self.push(0, Effect::None),
            0x58..=0x5f if named == RSP => Some(Effect::ReplacesSp),
            0x58..=0x5f => self.pop(Effect::Loads(dwarf_number(named), None, 0)),
            0x9d => self.pop(Effect::None),
            0xc9 => self.pop(Effect::Leave),
            0x70..=0x7f | 0xe0..=0xe3 => self.distance(1).map(Effect::Branch),
            0xeb => self.distance(1).map(Effect::Jump),
            0xe9 => self.distance(4).map(Effect::Jump),
            0xe8 => self.finish(4, Effect::Call),
            0xc2 => Some(Effect::Return(self.number(2)? as u16)),
            0xc3 => Some(Effect::Return(0)),
            // `int3` and `hlt`.
            0xcc | 0xf4 => Some(Effect::Trap),
            _ => self.with_modrm(opcode, immediate),
        }
    }

    fn push(&mut self, immediate: u8, effect: Effect) -> Option<Effect> {
        self.sp_change = -WORD;
        self.finish(immediate, effect)
    }

    fn pop(&mut self, effect: Effect) -> Option<Effect> {
        self.sp_change = WORD;
        Some(effect)
    }

    fn with_modrm(&mut self, opcode: u8, immediate: u8) -> Option<Effect> {
        let modrm = self.modrm()?;
        let wide = self.rex & REX_W != 0;
        // Without a REX prefix, the numbers of rsp and rbp are those of ah and ch.
        let is_high_byte = opcode & 1 == 0 && self.rex == 0;
        let writes = |register| {
            if is_high_byte {
                Effect::None
            } else {
                writes(register)
            }
        };
        let to_register = writes(modrm.register);
        let to_operand = match modrm.operand {
            Operand::Register(register) => writes(register),
            _ => Effect::None,
        };
        let (effect, immediate) = match (opcode, modrm.extension) {
            (0x89, _) if wide => match modrm.operand {
                Operand::Register(to) => (moved(to, Operand::Register(modrm.register)), 0),
                Operand::Stack(at) => (Effect::Stores(dwarf_number(modrm.register), None, at), 0),
                _ => (Effect::None, 0),
            },
            (0x8b, _) if wide => (moved(modrm.register, modrm.operand), 0),
            (0x8d, _) if wide => (self.load_address(modrm.register, modrm.operand), 0),
            // `add` to rsp and `sub` from it.
            (0x81 | 0x83, extension @ (0 | 5))
                if modrm.operand == Operand::Register(RSP) && wide =>
            {
                let amount = self.number(if opcode == 0x81 { 4 } else { 1 })?;
                self.sp_change = amount.checked_mul(if extension == 0 { 1 } else { -1 })?;
                (Effect::None, 0)
            }
            // `xor %ebp, %ebp`
            (0x31 | 0x33, _)
                if modrm.register == RBP && modrm.operand == Operand::Register(RBP) =>
            {
                (Effect::ClearsFp, 0)
            }
            // `cmp`, `test`, multiplication, division and x87.
            (0x38..=0x3b | 0x84 | 0x85 | 0xd8..=0xdf, _) | (0xf6 | 0xf7, 4..) => (Effect::None, 0),
            (0x80 | 0x81, 7) | (0xf6 | 0xf7, 0) => (Effect::None, immediate),
            (0x83, 7) => (Effect::None, 1),
            // Arithmetic, shifts and the other moves.
            (..0x38, _) if opcode & 6 == 0 => (to_operand, 0),
            (..0x38, _) if opcode & 6 == 2 => (to_register, 0),
            (0x63 | 0x8a | 0x8b | 0x8d, _) => (to_register, 0),
            (0x69, _) => (to_register, immediate),
            (0x6b, _) => (to_register, 1),
            (0x80 | 0x81, _) | (0xc6 | 0xc7, 0) => (to_operand, immediate),
            (0x83 | 0xc0 | 0xc1, _) => (to_operand, 1),
            (0x88 | 0x89 | 0xd0..=0xd3, _) | (0xf6 | 0xf7, 2 | 3) => (to_operand, 0),
            (0xfe | 0xff, 0 | 1) => (to_operand, 0),
            // `xchg`
            (0x86 | 0x87, _) if to_operand == Effect::None => (to_register, 0),
            (0x86 | 0x87, _) => (to_operand, 0),
            // `xabort` and `xbegin`.
            (0xc6 | 0xc7, 7) => (Effect::None, immediate),
            (0x8f, 0) => return self.pop(to_operand),
            (0xff, 2) => (Effect::Call, 0),
            (0xff, 4) if modrm.byte == JUMP_FROM_RIP => (self.plt_jump(), 0),
            (0xff, 4) => (Effect::IndirectJump, 0),
            (0xff, 6) => match modrm.operand {
                Operand::Stack(offset) => return self.push(0, Effect::PushesSlot(offset)),
                _ => return self.push(0, Effect::None),
            },
            _ => return None,
        };
        self.finish(immediate, effect)
    }

    /// A 64-bit `lea`.
    fn load_address(&mut self, to: u8, from: Operand) -> Effect {
        match (to, from) {
            (RSP, Operand::Stack(offset)) => {
                self.sp_change = offset;
                Effect::None
            }
            (RSP, Operand::Frame(offset)) => Effect::SpFromFp(offset),
            (RSP, Operand::IndexedFrame) => Effect::SpFromFrame,
            (RBP, Operand::Stack(offset)) => Effect::SetsFp(offset),
            _ => writes(to),
        }
    }

    /// The first entry of a PLT pushes a second word and jumps to the resolver, which pops both.
    fn plt_jump(&mut self) -> Effect {
        let before = self.address.wrapping_sub(6);
        let is_first = self.text.matches(before, &[0xff, PUSH_FROM_RIP]);
        Effect::TailCall(if is_first { 2 * WORD } else { 0 })
    }

    /// An opcode after `0f`.
    fn escaped(&mut self) -> Option<Effect> {
        let opcode = self.byte()?;
        match opcode {
            0x38 => self.vector(2, 0),
            0x3a => self.vector(3, 0),
            0x80..=0x8f => self.distance(4).map(Effect::Branch),
            // `syscall`, `rdtsc`, `rdpmc`, `emms`, `cpuid` and `bswap`.
            0x05 | 0x31 | 0x33 | 0x77 | 0xa2 | 0xc8..=0xcf => Some(Effect::None),
            // `ud2`, `ud1` and `ud0`.
            0x0b => Some(Effect::Trap),
            0xb9 | 0xff => self.modrm().map(|_| Effect::Trap),
            // System instructions, and pushes and pops of segment registers.
            0x00 | 0x02..=0x0c | 0x0e | 0x0f | 0x20..=0x27 | 0x30..=0x3f => None,
            0xa0 | 0xa1 | 0xa8..=0xaa => None,
            0x1e | 0x1f => self.modrm().map(|_| Effect::Padding),
            // `cmov`, `imul`, extensions and bit scans.
            0x40..=0x4f | 0xaf | 0xb6..=0xb8 | 0xbc..=0xbf => Some(writes(self.modrm()?.register)),
            _ => self.vector_operands(1, opcode),
        }
    }

    /// Skips the rest of a prefix. Maps 1 to 3 are the opcodes after `0f`, `0f 38` and `0f 3a`.
    fn vector(&mut self, map: u8, prefix_left: u8) -> Option<Effect> {
        self.length = self.length.wrapping_add(prefix_left);
        let opcode = self.byte()?;
        self.vector_operands(map, opcode)
    }

    fn vector_operands(&mut self, map: u8, opcode: u8) -> Option<Effect> {
        let immediate = match (map, opcode) {
            // `vzeroupper`
            (1, 0x77) => return Some(Effect::None),
            (1, 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6) | (3, _) => 1,
            (1 | 2 | 5 | 6, _) => 0,
            _ => return None,
        };
        self.modrm()?;
        self.finish(immediate, Effect::None)
    }
}

/// A 64-bit `mov` to a register.
fn moved(to: u8, from: Operand) -> Effect {
    match (to, from) {
        (RSP, Operand::Register(RBP)) => Effect::SpFromFp(0),
        (RSP, Operand::Frame(..0)) => Effect::SpFromFrame,
        (RSP, Operand::Memory) => Effect::LoadsSp,
        (RSP, _) => Effect::ReplacesSp,
        (RBP, Operand::Frame(0)) => Effect::DereferencesFp,
        (RBP, Operand::Register(RSP)) => Effect::SetsFp(0),
        (RBP, Operand::Stack(offset)) => Effect::Loads(DWARF_RBP, None, offset),
        _ => writes(to),
    }
}
