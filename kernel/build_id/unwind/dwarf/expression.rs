// SPDX-License-Identifier: GPL-2.0

//! Evaluates DWARF expressions, and recognizes the few that compilers and linkers write.
//!
//! Branches are not supported, so an expression takes no more steps than it has bytes.

use super::{
    arch::displaced,
    budget::OPERATION_COST,
    entry::Fde,
    reader::Reader,
    row::Expression,
    Arch,
    Flaw,
    Memory,
    Registers,
    Stop, //
};
use crate::elf::Source;

// `DW_OP_*`.
const DEREF: u8 = 0x06;
const CONST1U: u8 = 0x08;
const CONST1S: u8 = 0x09;
const CONST2U: u8 = 0x0a;
const CONST2S: u8 = 0x0b;
const CONST4U: u8 = 0x0c;
const CONST4S: u8 = 0x0d;
const CONST8U: u8 = 0x0e;
const CONST8S: u8 = 0x0f;
const CONSTU: u8 = 0x10;
const CONSTS: u8 = 0x11;
const DUP: u8 = 0x12;
const DROP: u8 = 0x13;
const OVER: u8 = 0x14;
const SWAP: u8 = 0x16;
const AND: u8 = 0x1a;
const MINUS: u8 = 0x1c;
const MUL: u8 = 0x1e;
const NEG: u8 = 0x1f;
const NOT: u8 = 0x20;
const OR: u8 = 0x21;
const PLUS: u8 = 0x22;
const PLUS_UCONST: u8 = 0x23;
const SHL: u8 = 0x24;
const SHR: u8 = 0x25;
const SHRA: u8 = 0x26;
const XOR: u8 = 0x27;
const EQ: u8 = 0x29;
const GE: u8 = 0x2a;
const GT: u8 = 0x2b;
const LE: u8 = 0x2c;
const LT: u8 = 0x2d;
const NE: u8 = 0x2e;
const LIT0: u8 = 0x30;
const LIT3: u8 = LIT0 + 3;
const LIT15: u8 = LIT0 + 15;
const LIT31: u8 = LIT0 + 31;
const BREG0: u8 = 0x70;
const BREG_RIP: u8 = BREG0 + 16;
const BREG31: u8 = BREG0 + 31;
const BREGX: u8 = 0x92;
const NOP: u8 = 0x96;

/// Real expressions hold three values at most.
const STACK_DEPTH: usize = 8;

/// `register + offset`, or with an addend, `*(register + offset) + addend`.
pub(super) struct Simple {
    pub(super) register: u8,
    pub(super) offset: i64,
    pub(super) addend: Option<u64>,
}

/// Confines the cursor to an expression's operations.
fn enter<S: Source>(reader: &mut Reader<'_, S>, fde: &Fde, at: Expression) -> Result<(), Flaw> {
    reader.charge(OPERATION_COST)?;
    // Reading the length alone first avoids paying for the rest of the block.
    let start = displaced(fde.origin, at);
    reader.seek(start, start.saturating_add(2));
    let length = reader.uleb128()?;
    let end = reader.position().saturating_add(length);
    reader.seek(reader.position(), end);
    Ok(())
}

/// Returns what an expression comes to at the FDE's address, if that is [`Simple`].
#[inline(never)]
pub(super) fn simplify<A: Arch, S: Source>(
    reader: &mut Reader<'_, S>,
    fde: &Fde,
    at: Expression,
) -> Result<Option<Simple>, Flaw> {
    enter(reader, fde, at)?;
    let opcode @ BREG0..=BREG31 = reader.u8()? else {
        return Ok(None);
    };
    let mut simple = Simple {
        register: opcode.wrapping_sub(BREG0),
        offset: reader.sleb128()?,
        addend: None,
    };
    if reader.at_end() {
        return Ok(Some(simple));
    }
    let left = reader.end().wrapping_sub(reader.position());
    match reader.u8()? {
        DEREF if reader.at_end() => simple.addend = Some(0),
        DEREF if reader.u8()? == PLUS_UCONST => simple.addend = Some(reader.uleb128()?),
        // An x86-64 PLT entry has 16 bytes, and has pushed a word from some byte on.
        BREG_RIP if !A::HAS_LINK_REGISTER && left == 9 => {
            let [0, LIT15, AND, from @ LIT0..=LIT31, GE, LIT3, SHL, PLUS] =
                reader.u64()?.to_le_bytes()
            else {
                return Ok(None);
            };
            if fde.address & 15 >= from.wrapping_sub(LIT0).into() {
                simple.offset = simple.offset.wrapping_add(8);
            }
        }
        _ => return Ok(None),
    }
    Ok(reader.at_end().then_some(simple))
}

struct Stack {
    values: [u64; STACK_DEPTH],
    depth: usize,
}

impl Stack {
    fn push(&mut self, value: u64) -> Result<(), Flaw> {
        *self.values.get_mut(self.depth).ok_or(Flaw::Unsupported)? = value;
        self.depth = self.depth.wrapping_add(1);
        Ok(())
    }

    fn peek(&self, down: usize) -> Result<u64, Flaw> {
        let index = self.depth.wrapping_sub(down).wrapping_sub(1);
        self.values.get(index).copied().ok_or(Flaw::Malformed)
    }

    fn pop(&mut self) -> Result<u64, Flaw> {
        let value = self.peek(0)?;
        self.depth = self.depth.wrapping_sub(1);
        Ok(value)
    }
}

/// Evaluates an expression in a frame. That of a register starts with the CFA on its stack.
#[inline(never)]
pub(super) fn evaluate<A: Arch, S: Source>(
    reader: &mut Reader<'_, S>,
    fde: &Fde,
    at: Expression,
    cfa: Option<u64>,
    registers: &Registers<A>,
    memory: &mut impl Memory,
) -> Result<u64, Stop> {
    let mut stack = Stack {
        values: [0; STACK_DEPTH],
        depth: 0,
    };
    if let Some(cfa) = cfa {
        stack.push(cfa)?;
    }
    enter(reader, fde, at)?;
    while !reader.at_end() {
        reader.charge(OPERATION_COST)?;
        let value = match reader.u8()? {
            opcode @ LIT0..=LIT31 => opcode.wrapping_sub(LIT0).into(),
            BREG_RIP if !A::HAS_LINK_REGISTER => displaced(registers.pc(), reader.sleb128()?),
            opcode @ (BREG0..=BREG31 | BREGX) => {
                let register = match opcode {
                    BREGX => reader.uleb128()?.try_into().unwrap_or(u8::MAX),
                    _ => opcode.wrapping_sub(BREG0),
                };
                displaced(registers.value(register, memory)?, reader.sleb128()?)
            }
            DEREF => memory.read(stack.pop()?).ok_or(Stop::Unreadable)?,
            CONST1U => reader.u8()?.into(),
            CONST1S => displaced(0, reader.u8()? as i8),
            CONST2U => reader.u16()?.into(),
            CONST2S => displaced(0, reader.u16()? as i16),
            CONST4U => reader.u32()?.into(),
            CONST4S => displaced(0, reader.u32()? as i32),
            CONST8U | CONST8S => reader.u64()?,
            CONSTU => reader.uleb128()?,
            CONSTS => reader.sleb128()? as u64,
            PLUS_UCONST => stack.pop()?.wrapping_add(reader.uleb128()?),
            NEG => stack.pop()?.wrapping_neg(),
            NOT => !stack.pop()?,
            DUP => stack.peek(0)?,
            OVER => stack.peek(1)?,
            SWAP => {
                let (top, second) = (stack.pop()?, stack.pop()?);
                stack.push(top)?;
                second
            }
            DROP => {
                stack.pop()?;
                continue;
            }
            NOP => continue,
            opcode => {
                let right = stack.pop()?;
                binary(opcode, stack.pop()?, right)?
            }
        };
        stack.push(value)?;
    }
    Ok(stack.pop()?)
}

fn binary(opcode: u8, left: u64, right: u64) -> Result<u64, Flaw> {
    let shift = right.try_into().unwrap_or(u32::MAX);
    let order = (left as i64).cmp(&(right as i64));
    Ok(match opcode {
        AND => left & right,
        OR => left | right,
        XOR => left ^ right,
        PLUS => left.wrapping_add(right),
        MINUS => left.wrapping_sub(right),
        MUL => left.wrapping_mul(right),
        SHL => left.checked_shl(shift).unwrap_or(0),
        SHR => left.checked_shr(shift).unwrap_or(0),
        SHRA => (left as i64).wrapping_shr(shift.min(u64::BITS - 1)) as u64,
        EQ => order.is_eq().into(),
        NE => order.is_ne().into(),
        GE => order.is_ge().into(),
        GT => order.is_gt().into(),
        LE => order.is_le().into(),
        LT => order.is_lt().into(),
        _ => return Err(Flaw::Unsupported),
    })
}
