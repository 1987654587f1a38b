// SPDX-License-Identifier: GPL-2.0

//! Evaluates a DWARF expression in a frame.
//!
//! Branches are not supported, so an expression takes no more steps than it has bytes.

use super::{
    super::{
        arch::add_offset,
        budget::DWARF_OPERATION_COST,
        cfi::{
            cursor::Cursor,
            entry::Fde,
            expression::{
                op::*,
                seek_expression, //
            },
            row::ExpressionOffset,
        },
        code::instruction::InstructionSet,
        error::{
            CfiError,
            StepError, //
        },
    },
    registers::Registers,
    Memory,
};
use crate::content::elf::Source;

/// Real expressions hold three values at most.
const STACK_DEPTH: usize = 8;

#[derive(Default)]
struct ValueStack {
    values: [u64; STACK_DEPTH],
    depth: usize,
}

impl ValueStack {
    fn push(&mut self, value: u64) -> Result<(), CfiError> {
        *self
            .values
            .get_mut(self.depth)
            .ok_or(CfiError::Unsupported)? = value;
        self.depth = self.depth.wrapping_add(1);
        Ok(())
    }

    fn peek(&self, down: usize) -> Result<u64, CfiError> {
        let index = self.depth.wrapping_sub(down).wrapping_sub(1);
        self.values.get(index).copied().ok_or(CfiError::Malformed)
    }

    fn pop(&mut self) -> Result<u64, CfiError> {
        let value = self.peek(0)?;
        self.depth = self.depth.wrapping_sub(1);
        Ok(value)
    }
}

/// Evaluates an expression in a frame. For a register's expression, `cfa` is pushed first.
#[inline(never)]
pub(super) fn evaluate<A: InstructionSet, S: Source>(
    cursor: &mut Cursor<'_, S>,
    fde: &Fde,
    at: ExpressionOffset,
    cfa: Option<u64>,
    registers: &Registers<A>,
    memory: &mut impl Memory,
) -> Result<u64, StepError> {
    let mut stack = ValueStack::default();
    if let Some(cfa) = cfa {
        stack.push(cfa)?;
    }
    seek_expression(cursor, fde, at)?;
    while !cursor.at_end() {
        cursor.charge(DWARF_OPERATION_COST)?;
        let value = match cursor.u8()? {
            opcode @ LIT0..=LIT31 => opcode.wrapping_sub(LIT0).into(),
            BREG_RIP if !A::HAS_LINK_REGISTER => add_offset(registers.pc, cursor.sleb128()?),
            opcode @ (BREG0..=BREG31 | BREGX) => {
                let register = match opcode {
                    BREGX => cursor.uleb128()?.try_into().unwrap_or(u8::MAX),
                    _ => opcode.wrapping_sub(BREG0),
                };
                add_offset(registers.value(register, memory)?, cursor.sleb128()?)
            }
            DEREF => memory.read_needed(stack.pop()?)?,
            CONST1U => cursor.u8()?.into(),
            CONST1S => add_offset(0, cursor.u8()? as i8),
            CONST2U => cursor.u16()?.into(),
            CONST2S => add_offset(0, cursor.u16()? as i16),
            CONST4U => cursor.u32()?.into(),
            CONST4S => add_offset(0, cursor.u32()? as i32),
            CONST8U | CONST8S => cursor.u64()?,
            CONSTU => cursor.uleb128()?,
            CONSTS => cursor.sleb128()? as u64,
            PLUS_UCONST => stack.pop()?.wrapping_add(cursor.uleb128()?),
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
                apply_binary(opcode, stack.pop()?, right)?
            }
        };
        stack.push(value)?;
    }
    Ok(stack.pop()?)
}

fn apply_binary(opcode: u8, left: u64, right: u64) -> Result<u64, CfiError> {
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
        _ => return Err(CfiError::Unsupported),
    })
}
