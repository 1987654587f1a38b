// SPDX-License-Identifier: GPL-2.0

//! Recognizes the few DWARF expressions that compilers and linkers write.

use super::{
    super::{
        arch::{
            add_offset,
            Arch, //
        },
        budget::DWARF_OPERATION_COST,
        error::CfiError,
    },
    cursor::Cursor,
    entry::Fde,
    row::ExpressionOffset,
};
use crate::content::elf::Source;
use op::*;

/// `DW_OP_*`.
pub(crate) mod op {
    pub(crate) const DEREF: u8 = 0x06;
    pub(crate) const CONST1U: u8 = 0x08;
    pub(crate) const CONST1S: u8 = 0x09;
    pub(crate) const CONST2U: u8 = 0x0a;
    pub(crate) const CONST2S: u8 = 0x0b;
    pub(crate) const CONST4U: u8 = 0x0c;
    pub(crate) const CONST4S: u8 = 0x0d;
    pub(crate) const CONST8U: u8 = 0x0e;
    pub(crate) const CONST8S: u8 = 0x0f;
    pub(crate) const CONSTU: u8 = 0x10;
    pub(crate) const CONSTS: u8 = 0x11;
    pub(crate) const DUP: u8 = 0x12;
    pub(crate) const DROP: u8 = 0x13;
    pub(crate) const OVER: u8 = 0x14;
    pub(crate) const SWAP: u8 = 0x16;
    pub(crate) const AND: u8 = 0x1a;
    pub(crate) const MINUS: u8 = 0x1c;
    pub(crate) const MUL: u8 = 0x1e;
    pub(crate) const NEG: u8 = 0x1f;
    pub(crate) const NOT: u8 = 0x20;
    pub(crate) const OR: u8 = 0x21;
    pub(crate) const PLUS: u8 = 0x22;
    pub(crate) const PLUS_UCONST: u8 = 0x23;
    pub(crate) const SHL: u8 = 0x24;
    pub(crate) const SHR: u8 = 0x25;
    pub(crate) const SHRA: u8 = 0x26;
    pub(crate) const XOR: u8 = 0x27;
    pub(crate) const EQ: u8 = 0x29;
    pub(crate) const GE: u8 = 0x2a;
    pub(crate) const GT: u8 = 0x2b;
    pub(crate) const LE: u8 = 0x2c;
    pub(crate) const LT: u8 = 0x2d;
    pub(crate) const NE: u8 = 0x2e;
    pub(crate) const LIT0: u8 = 0x30;
    pub(crate) const LIT3: u8 = LIT0 + 3;
    pub(crate) const LIT15: u8 = LIT0 + 15;
    pub(crate) const LIT31: u8 = LIT0 + 31;
    pub(crate) const BREG0: u8 = 0x70;
    pub(crate) const BREG_RIP: u8 = BREG0 + 16;
    pub(crate) const BREG31: u8 = BREG0 + 31;
    pub(crate) const BREGX: u8 = 0x92;
    pub(crate) const NOP: u8 = 0x96;
}

/// `register + offset`, or with an addend, `*(register + offset) + addend`.
#[derive(PartialEq)]
pub(crate) struct SimpleExpression {
    pub(crate) register: u8,
    pub(crate) offset: i64,
    pub(crate) addend: Option<u64>,
}

/// Confines the cursor to an expression's operations.
pub(crate) fn seek_expression<S: Source>(
    cursor: &mut Cursor<'_, S>,
    fde: &Fde,
    at: ExpressionOffset,
) -> Result<(), CfiError> {
    cursor.charge(DWARF_OPERATION_COST)?;
    // Reading the length alone first avoids a charge for the rest of the block.
    let start = add_offset(fde.offset, at);
    cursor.seek(start, start.saturating_add(2));
    let length = cursor.uleb128()?;
    let end = cursor.position().saturating_add(length);
    cursor.seek(cursor.position(), end);
    Ok(())
}

/// Reduces an expression to a [`SimpleExpression`] that is valid at `fde.pc`, if it can.
#[inline(never)]
pub(crate) fn simplify<A: Arch, S: Source>(
    cursor: &mut Cursor<'_, S>,
    fde: &Fde,
    at: ExpressionOffset,
) -> Result<Option<SimpleExpression>, CfiError> {
    seek_expression(cursor, fde, at)?;
    let opcode @ BREG0..=BREG31 = cursor.u8()? else {
        return Ok(None);
    };
    let mut simple = SimpleExpression {
        register: opcode.wrapping_sub(BREG0),
        offset: cursor.sleb128()?,
        addend: None,
    };
    if cursor.at_end() {
        return Ok(Some(simple));
    }
    let left = cursor.end().wrapping_sub(cursor.position());
    match cursor.u8()? {
        DEREF if cursor.at_end() => simple.addend = Some(0),
        DEREF if cursor.u8()? == PLUS_UCONST => simple.addend = Some(cursor.uleb128()?),
        // An x86-64 PLT entry has 16 bytes. From byte `from` on, it has pushed a word.
        BREG_RIP if !A::HAS_LINK_REGISTER && left == 9 => {
            let [0, LIT15, AND, from @ LIT0..=LIT31, GE, LIT3, SHL, PLUS] =
                cursor.u64()?.to_le_bytes()
            else {
                return Ok(None);
            };
            if fde.pc & 15 >= from.wrapping_sub(LIT0).into() {
                simple.offset = simple.offset.wrapping_add(8);
            }
        }
        _ => return Ok(None),
    }
    Ok(cursor.at_end().then_some(simple))
}
