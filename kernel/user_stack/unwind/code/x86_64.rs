// SPDX-License-Identifier: GPL-2.0

//! Decodes x86-64 instructions: the length of nearly all, and the effect of the few that matter.

use super::{
    super::arch::{
        x86_64::X86_64,
        WORD, //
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

/// Registers as instructions number them, which differs from DWARF.
const RSP: u8 = 4;
const RBP: u8 = 5;

const LENGTH_MAX: u8 = 15;
const REX_W: u8 = 8;
const REX_R: u8 = 4;
const REX_X: u8 = 2;
const REX_B: u8 = 1;

const PUSH_RBP: u8 = 0x55;
const NOP: u8 = 0x90;
const RET: u8 = 0xc3;
const INT3: u8 = 0xcc;
const CALL_REL32: u8 = 0xe8;
const JMP_REL32: u8 = 0xe9;
const JMP_REL8: u8 = 0xeb;
/// `push offset(%rip)` and `jmp *offset(%rip)`, without the offset.
const PUSH_FROM_RIP: [u8; 2] = [0xff, 0x35];
const JMP_FROM_RIP: [u8; 2] = [0xff, 0x25];

impl InstructionSet for X86_64 {
    #[inline(never)]
    fn decode(address: u64, code: &mut CodeReader<'_>) -> Option<Instruction> {
        let mut decoder = Decoder {
            code,
            address,
            length: 0,
            rex: 0,
            sp_change: 0,
            uses_local: false,
        };
        Some(Instruction {
            effect: decoder.decode_instruction()?,
            length: decoder.length,
            sp_change: decoder.sp_change,
            uses_local: decoder.uses_local,
        })
    }

    fn follows_call(address: u64, code: &mut CodeReader<'_>) -> Option<bool> {
        let mut byte_before = |distance| code.byte(address.wrapping_sub(distance));
        if byte_before(5)? == CALL_REL32 {
            return Some(true);
        }
        // An indirect call is `ff /2`. Its ModRM byte gives its length.
        for length in [2, 3, 4, 6, 7] {
            if byte_before(length)? != 0xff {
                continue;
            }
            let has_length = match byte_before(length.wrapping_sub(1))? {
                0x14 => matches!(length, 3 | 7), // With SIB, and disp32 if there is no base.
                0x15 | 0x90..=0x93 | 0x95..=0x97 => length == 6, // With disp32.
                0x10..=0x17 | 0xd0..=0xd7 => length == 2, // `*(%reg)` and `*%reg`
                0x54 => length == 4,             // With SIB and disp8.
                0x50..=0x57 => length == 3,      // With disp8.
                0x94 => length == 7,             // With SIB and disp32.
                _ => false,
            };
            if has_length {
                return Some(true);
            }
        }
        Some(false)
    }

    fn call_target(address: u64, code: &mut CodeReader<'_>) -> Option<u64> {
        if code.byte(address.wrapping_sub(5))? != CALL_REL32 {
            return None;
        }
        let displacement = read_signed(code, address.wrapping_sub(4), 4)?;
        Some(address.wrapping_add_signed(displacement.into()))
    }

    /// `int3; nop; call; nop; int3`, with the address at the call.
    fn is_goexit(address: u64, code: &mut CodeReader<'_>) -> bool {
        code.matches(address, &[CALL_REL32])
            && code.matches(address.wrapping_sub(2), &[INT3, NOP])
            && code.matches(address.wrapping_add(5), &[NOP, INT3])
    }

    /// `mov -16(%rbp), %rsp`, or from JDK 22 on `mov -16(%rbp), %rcx; lea (%rbp,%rcx,8), %rsp`.
    fn resumes_interpreter(address: u64, code: &mut CodeReader<'_>) -> bool {
        code.matches(address, b"\x48\x8b\x65\xf0")
            || code.matches(address, b"\x48\x8b\x4d\xf0\x48\x8d\x64\xcd\0")
    }

    fn scan_back(pc: u64, _: bool, code: &mut CodeReader<'_>) -> Option<PrologueStart> {
        const WORD_COST: u32 = 2;
        /// The extra cost of a word whose bytes are looked at one by one.
        const MATCH_COST: u32 = 3;
        const FUNCTION_ALIGN: u64 = 16;

        let mut cost = 0u32;
        let mut address = pc & !7;
        // The bytes from `pc` on read as zero.
        let mut next_word = 0u64;
        let mut mask = !u64::MAX.wrapping_shl((pc as u32 & 7) << 3);
        while cost <= SCAN_COST_MAX - WORD_COST - MATCH_COST {
            code.charge(WORD_COST)?;
            cost = cost.wrapping_add(WORD_COST);
            let word = code.rest_of_word(address)? & mask;
            // Padding between functions. 0xff is the last byte of a long jump back.
            let ends_in_padding = matches!(
                word.to_le_bytes(),
                [.., INT3 | RET | NOP | 0xff, INT3] | [.., JMP_REL8, 0x80..=0xff, INT3]
            );
            let end = address.wrapping_add(8);
            if ends_in_padding && end % FUNCTION_ALIGN == 0 {
                return Some(PrologueStart::Ordinary(end));
            }
            if has_byte(word, PUSH_RBP) {
                code.charge(MATCH_COST)?;
                cost = cost.wrapping_add(MATCH_COST);
                let mut bytes = next_word as u32;
                for index in (0..8u32).rev() {
                    bytes = (bytes << 8) | u32::from(word.wrapping_shr(index << 3) as u8);
                    let sets_fp = match bytes.to_le_bytes() {
                        // `mov %rsp, %rbp`, in both encodings.
                        [PUSH_RBP, 0x48, 0x89, 0xe5] | [PUSH_RBP, 0x48, 0x8b, 0xec] => true,
                        // `sub $size, %rsp`
                        [PUSH_RBP, 0x48, 0x81 | 0x83, 0xec] => false,
                        _ => continue,
                    };
                    // HotSpot starts with `mov %eax, -offset(%rsp)`. V8 goes on with
                    // `push %rsi; push %rdi`.
                    let at = address.wrapping_add(index.into());
                    if code.matches(at.wrapping_sub(7), b"\x89\x84\x24\0")
                        || code.matches(at.wrapping_add(4), b"\x56\x57")
                    {
                        return Some(PrologueStart::Jit(at));
                    }
                    if sets_fp {
                        return Some(PrologueStart::Ordinary(at));
                    }
                }
            }
            (next_word, mask) = (word, u64::MAX);
            address = address.checked_sub(8)?;
        }
        None
    }
}

/// Tests all 8 bytes at once, as `strchr()` does.
fn has_byte(word: u64, byte: u8) -> bool {
    const ONES: u64 = u64::MAX / 0xff;
    let differences = word ^ ONES.wrapping_mul(byte.into());
    differences.wrapping_sub(ONES) & !differences & (ONES << 7) != 0
}

/// Reads a signed number of up to 4 bytes.
fn read_signed(code: &mut CodeReader<'_>, address: u64, size: u8) -> Option<i32> {
    let mut number = 0u32;
    for index in 0..size {
        number = (number >> 8) | (u32::from(code.byte(address.wrapping_add(index.into()))?) << 24);
    }
    let unused_bits = 32u32.wrapping_sub(u32::from(size).wrapping_mul(8));
    Some((number as i32).wrapping_shr(unused_bits))
}

/// The operand that the `mod` and `r/m` fields of a ModRM byte name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Operand {
    Register(u8),
    /// Memory at an offset from rsp.
    Stack(i32),
    /// Memory at an offset from rbp.
    Frame(i32),
    /// Memory at rbp plus an index register.
    IndexedFrame,
    OtherMemory,
}

struct ModRm {
    byte: u8,
    /// The `reg` field, as a register. For some opcodes it selects the operation instead.
    register: u8,
    operand: Operand,
}

struct Decoder<'a, 'r> {
    code: &'a mut CodeReader<'r>,
    address: u64,
    /// The bytes that have been consumed.
    length: u8,
    rex: u8,
    sp_change: i32,
    uses_local: bool,
}

fn dwarf_number(register: u8) -> u8 {
    const OF_FIRST_EIGHT: [u8; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
    let number = OF_FIRST_EIGHT.get(usize::from(register));
    number.copied().unwrap_or(register)
}

/// The effect of an instruction that writes an unknown value to a register.
fn effect_of_write(register: u8) -> Effect {
    match register {
        RSP => Effect::MovesSpByUnknown,
        RBP => Effect::Writes(dwarf_number(RBP)),
        _ => Effect::None,
    }
}

/// The effect of a 64-bit `mov` to a register.
fn effect_of_mov(to: u8, from: Operand) -> Effect {
    match (to, from) {
        (RSP, Operand::Register(RBP)) => Effect::SetsSpFromFp(0),
        (RSP, Operand::Frame(..0)) => Effect::RestoresSpFromFrame,
        (RSP, Operand::OtherMemory) => Effect::LoadsSpFromMemory,
        (RSP, _) => Effect::MaySwitchStack,
        (RBP, Operand::Frame(0)) => Effect::DereferencesFp,
        (RBP, Operand::Register(RSP)) => Effect::SetsFp(0),
        (RBP, Operand::Stack(offset)) => Effect::Loads(dwarf_number(RBP), None, offset),
        _ => effect_of_write(to),
    }
}

impl Decoder<'_, '_> {
    /// Consumes `size` bytes, and returns their address.
    fn advance(&mut self, size: u8) -> u64 {
        let address = self.address.wrapping_add(self.length.into());
        self.length = self.length.wrapping_add(size);
        address
    }

    fn read_byte(&mut self) -> Option<u8> {
        let address = self.advance(1);
        self.code.byte(address)
    }

    fn read_signed(&mut self, size: u8) -> Option<i32> {
        let address = self.advance(size);
        read_signed(self.code, address, size)
    }

    /// Reads the displacement of a jump, and makes it count from the start of the instruction.
    fn read_displacement(&mut self, size: u8) -> Option<i32> {
        self.read_signed(size)?.checked_add(self.length.into())
    }

    /// The register in the low three bits of `field`, extended by a bit of the REX prefix.
    fn register(&self, field: u8, rex_bit: u8) -> u8 {
        (field & 7) | if self.rex & rex_bit != 0 { 8 } else { 0 }
    }

    fn read_modrm(&mut self) -> Option<ModRm> {
        let byte = self.read_byte()?;
        Some(ModRm {
            byte,
            register: self.register(byte >> 3, REX_R),
            operand: match byte >> 6 {
                3 => Operand::Register(self.register(byte, REX_B)),
                _ => self.read_memory_operand(byte)?,
            },
        })
    }

    /// Consumes the SIB byte and the displacement that follow a ModRM byte.
    fn read_memory_operand(&mut self, modrm: u8) -> Option<Operand> {
        let (mut base, mut has_index) = (modrm, false);
        if modrm & 7 == RSP {
            base = self.read_byte()?;
            has_index = self.register(base >> 3, REX_X) != RSP;
        }
        let (size, base) = match modrm >> 6 {
            // Relative to rip, or with no base register.
            0 if base & 7 == RBP => (4, None),
            mode @ (0 | 1) => (mode, Some(self.register(base, REX_B))),
            _ => (4, Some(self.register(base, REX_B))),
        };
        let operand = match (base, has_index) {
            (Some(RSP), false) => return self.read_signed(size).map(Operand::Stack),
            (Some(RBP), false) => {
                let offset = self.read_signed(size)?;
                self.uses_local = offset < 0;
                return Some(Operand::Frame(offset));
            }
            (Some(RBP), true) => Operand::IndexedFrame,
            _ => Operand::OtherMemory,
        };
        self.advance(size);
        Some(operand)
    }

    fn decode_instruction(&mut self) -> Option<Effect> {
        let (mut opcode, mut has_size_prefix) = (self.read_byte()?, false);
        // The prefixes for segments, operand size, address size, `lock` and `rep`.
        while let 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3 = opcode {
            has_size_prefix |= opcode == 0x66;
            if self.length >= LENGTH_MAX {
                return None;
            }
            opcode = self.read_byte()?;
        }
        if let 0x40..=0x4f = opcode {
            (self.rex, opcode) = (opcode, self.read_byte()?);
        }
        let is_64_bit = self.rex & REX_W != 0;
        let full_size = if has_size_prefix && !is_64_bit { 2 } else { 4 };
        // In most pairs of opcodes, the even one works on bytes.
        let size = if opcode & 1 == 0 { 1 } else { full_size };
        let register = self.register(opcode, REX_B);
        let number = dwarf_number(register);
        // `size` is that of the immediate operand, which is skipped.
        let (effect, size) = match opcode {
            0x0f => return self.decode_two_byte_opcode(),
            0x62 | 0xc4 | 0xc5 => return self.decode_vex_or_evex(opcode),
            ..0x40 if opcode & 6 == 4 => (Effect::None, size), // `add` to `cmp`, on rax
            0xa8 | 0xa9 => (Effect::None, size),               // `test`
            0xa0..=0xa3 => (Effect::None, 8),                  // `movabs`
            0xb0..=0xb7 | 0xcd => (Effect::None, 1),           // `movb`, `int`
            0xb8..=0xbf if is_64_bit => (effect_of_write(register), 8), // `movabs`
            0xb8..=0xbf => (effect_of_write(register), full_size), // `mov`
            NOP if register == 0 => (Effect::Padding, 0),
            0x90..=0x97 => (effect_of_write(register), 0), // `xchg` with rax
            0x98 | 0x99 | 0x9b | 0x9e | 0x9f => (Effect::None, 0), // `cltq` to `lahf`
            0xf5 | 0xf8 | 0xf9 | 0xfc | 0xfd => (Effect::None, 0), // `cmc` to `std`
            0xa4..=0xa7 | 0xaa..=0xaf => (Effect::None, 0), // `movs` to `scas`
            0x50..=0x57 => (self.push(Effect::Stores(number, None, -WORD)), 0),
            0x68 => (self.push(Effect::None), 4), // `push $imm32`
            0x6a => (self.push(Effect::None), 1), // `push $imm8`
            0x9c => (self.push(Effect::None), 0), // `pushf`
            0x58..=0x5f if register == RSP => (Effect::MaySwitchStack, 0), // `pop %rsp`
            0x58..=0x5f => (self.pop(Effect::Loads(number, None, 0)), 0),
            0x9d => (self.pop(Effect::None), 0), // `popf`
            0xc9 => (self.pop(Effect::Leave), 0),
            // `jcc`, `loop` and `jrcxz`
            0x70..=0x7f | 0xe0..=0xe3 => (Effect::Branch(self.read_displacement(1)?), 0),
            JMP_REL8 => (Effect::Jump(self.read_displacement(1)?), 0),
            JMP_REL32 => (Effect::Jump(self.read_displacement(4)?), 0),
            CALL_REL32 => (Effect::Call, 4),
            0xc2 => (Effect::Return(self.read_signed(2)? as u16), 0), // `ret $size`
            RET => (Effect::Return(0), 0),
            INT3 | 0xf4 => (Effect::Trap, 0), // 0xf4 is `hlt`.
            _ => self.decode_with_modrm(opcode, size)?,
        };
        self.advance(size);
        Some(effect)
    }

    fn push(&mut self, effect: Effect) -> Effect {
        self.sp_change = -WORD;
        effect
    }

    fn pop(&mut self, effect: Effect) -> Effect {
        self.sp_change = WORD;
        effect
    }

    /// Returns the effect, and the size of the immediate operand. `size` is the opcode's usual one.
    fn decode_with_modrm(&mut self, opcode: u8, size: u8) -> Option<(Effect, u8)> {
        let modrm = self.read_modrm()?;
        let (register, operand) = (modrm.register, modrm.operand);
        let is_64_bit = self.rex & REX_W != 0;
        // Without a REX prefix, the numbers of rsp and rbp are those of ah and ch.
        let is_high_byte = opcode & 1 == 0 && self.rex == 0;
        let writes = |target| match target {
            Operand::Register(register) if !is_high_byte => effect_of_write(register),
            _ => Effect::None,
        };
        let (to_register, to_operand) = (writes(Operand::Register(register)), writes(operand));
        Some(match (opcode, register & 7) {
            // `mov`
            (0x89, _) if is_64_bit => match operand {
                Operand::Register(to) => (effect_of_mov(to, Operand::Register(register)), 0),
                Operand::Stack(offset) => (Effect::Stores(dwarf_number(register), None, offset), 0),
                _ => (Effect::None, 0),
            },
            (0x8b, _) if is_64_bit => (effect_of_mov(register, operand), 0),
            (0x8d, _) if is_64_bit => (self.effect_of_lea(register, operand), 0),
            // `add $amount, %rsp` and `sub $amount, %rsp`
            (0x81 | 0x83, operation @ (0 | 5))
                if operand == Operand::Register(RSP) && is_64_bit =>
            {
                let amount = self.read_signed(if opcode == 0x81 { 4 } else { 1 })?;
                self.sp_change = amount.checked_mul(if operation == 0 { 1 } else { -1 })?;
                (Effect::None, 0)
            }
            // `xor %ebp, %ebp`
            (0x31 | 0x33, _) if register == RBP && operand == Operand::Register(RBP) => {
                (Effect::ClearsFp, 0)
            }
            (0x38..=0x3b | 0x84 | 0x85 | 0xd8..=0xdf, _) => (Effect::None, 0), // `cmp`, `test`, x87
            (0xf6 | 0xf7, 4..) => (Effect::None, 0),                           // `mul`, `div`
            (0x80 | 0x81, 7) | (0xf6 | 0xf7, 0) => (Effect::None, size),       // `cmp`, `test`
            (0x83, 7) => (Effect::None, 1),                                    // `cmp`
            (..0x38, _) if opcode & 6 == 0 => (to_operand, 0),                 // `add` to `xor`
            (..0x38, _) if opcode & 6 == 2 => (to_register, 0),                // `add` to `xor`
            (0x63 | 0x8a | 0x8b | 0x8d, _) => (to_register, 0), // `movslq`, `mov`, `lea`
            (0x69, _) => (to_register, size),                   // `imul`
            (0x6b, _) => (to_register, 1),                      // `imul`
            (0x80 | 0x81, _) | (0xc6 | 0xc7, 0) => (to_operand, size), // `add` to `xor`, `mov`
            (0x83 | 0xc0 | 0xc1, _) => (to_operand, 1),         // `add` to `xor`, shifts
            (0x88 | 0x89 | 0xd0..=0xd3, _) => (to_operand, 0),  // `mov`, shifts
            (0xf6 | 0xf7, 2 | 3) | (0xfe | 0xff, 0 | 1) => (to_operand, 0), // `not` to `dec`
            (0x86 | 0x87, _) if to_operand == Effect::None => (to_register, 0), // `xchg`
            (0x86 | 0x87, _) => (to_operand, 0),                // `xchg`
            (0xc6 | 0xc7, 7) => (Effect::None, size),           // `xabort`, `xbegin`
            (0x8f, 0) => (self.pop(to_operand), 0),
            (0xff, 2) => (Effect::Call, 0),
            (0xff, 4) if [opcode, modrm.byte] == JMP_FROM_RIP => (self.effect_of_plt_jump(), 0),
            (0xff, 4) => (Effect::IndirectJump, 0),
            (0xff, 6) => match operand {
                Operand::Stack(offset) => (self.push(Effect::PushesSlot(offset)), 0),
                _ => (self.push(Effect::None), 0),
            },
            _ => return None,
        })
    }

    fn effect_of_lea(&mut self, to: u8, from: Operand) -> Effect {
        match (to, from) {
            (RSP, Operand::Stack(offset)) => {
                self.sp_change = offset;
                Effect::None
            }
            (RSP, Operand::Frame(offset)) => Effect::SetsSpFromFp(offset),
            (RSP, Operand::IndexedFrame) => Effect::RestoresSpFromFrame,
            (RBP, Operand::Stack(offset)) => Effect::SetsFp(offset),
            _ => effect_of_write(to),
        }
    }

    /// The first entry of a PLT pushes a second word and jumps to the resolver, which pops both.
    fn effect_of_plt_jump(&mut self) -> Effect {
        let previous = self.address.wrapping_sub(6);
        let is_first_entry = self.code.matches(previous, &PUSH_FROM_RIP);
        Effect::TailCall(if is_first_entry { 2 * WORD } else { 0 })
    }

    /// Decodes what follows the escape byte `0f`.
    fn decode_two_byte_opcode(&mut self) -> Option<Effect> {
        let opcode = self.read_byte()?;
        match opcode {
            0x38 | 0x3a => {
                let third = self.read_byte()?;
                self.skip_operands(if opcode == 0x38 { 2 } else { 3 }, third)
            }
            0x80..=0x8f => self.read_displacement(4).map(Effect::Branch), // `jcc`
            // `syscall`, `rdtsc`, `rdpmc`, `emms`, `cpuid` and `bswap`
            0x05 | 0x31 | 0x33 | 0x77 | 0xa2 | 0xc8..=0xcf => Some(Effect::None),
            0x0b => Some(Effect::Trap), // `ud2`
            0xb9 | 0xff => self.read_modrm().map(|_| Effect::Trap), // `ud1`, `ud0`
            // System instructions, and pushes and pops of segment registers.
            0x00 | 0x02..=0x0c | 0x0e | 0x0f | 0x20..=0x27 | 0x30..=0x3f => None,
            0xa0 | 0xa1 | 0xa8..=0xaa => None,
            0x1e | 0x1f => self.read_modrm().map(|_| Effect::Padding), // `endbr64`, `nop`
            // `cmov`, `imul`, `movzx`, `popcnt`, `bsf`, `bsr` and `movsx`
            0x40..=0x4f | 0xaf | 0xb6..=0xb8 | 0xbc..=0xbf => {
                Some(effect_of_write(self.read_modrm()?.register))
            }
            _ => self.skip_operands(1, opcode),
        }
    }

    /// Decodes what follows the first byte of a VEX or EVEX prefix.
    fn decode_vex_or_evex(&mut self, first: u8) -> Option<Effect> {
        let second = self.read_byte()?;
        let (map, bytes_left) = match first {
            0xc5 => (1, 0),             // Two-byte VEX.
            0xc4 => (second & 0x1f, 1), // Three-byte VEX.
            _ => (second & 7, 2),       // EVEX.
        };
        self.advance(bytes_left);
        let opcode = self.read_byte()?;
        self.skip_operands(map, opcode)
    }

    /// Skips an instruction that has no effect on the stack, which is mostly a vector one. Maps 1
    /// to 3 are the opcodes after `0f`, `0f 38` and `0f 3a`.
    fn skip_operands(&mut self, map: u8, opcode: u8) -> Option<Effect> {
        let immediate_size = match (map, opcode) {
            (1, 0x77) => return Some(Effect::None), // `vzeroupper`
            // Shuffles, shifts, `bt`, `cmpps`, `pinsrw` and `pextrw`.
            (1, 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6) | (3, _) => 1,
            (1 | 2 | 5 | 6, _) => 0,
            _ => return None,
        };
        self.read_modrm()?;
        self.advance(immediate_size);
        Some(Effect::None)
    }
}
