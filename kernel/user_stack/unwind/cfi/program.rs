// SPDX-License-Identifier: GPL-2.0

//! Runs the call frame instructions of a CIE or an FDE, to get the row for one address.

use super::{
    super::{
        arch::Arch,
        budget::RARE_COST, //
    },
    cursor::{
        narrow,
        Cursor, //
    },
    row::{
        Cfa,
        Column,
        Expression,
        Row, //
    },
    Flaw,
};
use crate::content::elf::Source;

// `DW_CFA_*`. The first three have an operand in their low six bits.
const ADVANCE_LOC: u8 = 0x40;
const OFFSET: u8 = 0x80;
const RESTORE: u8 = 0xc0;
const OPERAND: u8 = 0x3f;
const NOP: u8 = 0x00;
const ADVANCE_LOC1: u8 = 0x02;
const ADVANCE_LOC2: u8 = 0x03;
const ADVANCE_LOC4: u8 = 0x04;
const OFFSET_EXTENDED: u8 = 0x05;
const RESTORE_EXTENDED: u8 = 0x06;
const UNDEFINED: u8 = 0x07;
const SAME_VALUE: u8 = 0x08;
const REGISTER: u8 = 0x09;
const REMEMBER_STATE: u8 = 0x0a;
const RESTORE_STATE: u8 = 0x0b;
const DEF_CFA: u8 = 0x0c;
const DEF_CFA_REGISTER: u8 = 0x0d;
const DEF_CFA_OFFSET: u8 = 0x0e;
const DEF_CFA_EXPRESSION: u8 = 0x0f;
const EXPRESSION: u8 = 0x10;
const OFFSET_EXTENDED_SF: u8 = 0x11;
const DEF_CFA_SF: u8 = 0x12;
const DEF_CFA_OFFSET_SF: u8 = 0x13;
const VAL_OFFSET: u8 = 0x14;
const VAL_OFFSET_SF: u8 = 0x15;
const VAL_EXPRESSION: u8 = 0x16;
const AARCH64_NEGATE_RA_STATE_WITH_PC: u8 = 0x2c;
const AARCH64_NEGATE_RA_STATE: u8 = 0x2d;
const GNU_ARGS_SIZE: u8 = 0x2e;
const GNU_NEGATIVE_OFFSET_EXTENDED: u8 = 0x2f;

/// The factors that a CIE gives for the operands of instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Alignments {
    pub(super) code: u8,
    pub(super) data: i8,
}

/// What an instruction does, with its operands scaled.
enum CfaInstruction {
    Nothing,
    /// The rest is about later addresses, or there is no more.
    Finish,
    Set(u8, Column),
    Restore(u8),
    Cfa(Cfa),
    CfaOffset(i32),
    CfaRegisterAndOffset(u8, i32),
    RememberState,
    RestoreState,
}

/// The instructions from the cursor to the end of its entry.
pub(super) struct Program<'a, 'r, S: Source> {
    cursor: &'a mut Cursor<'r, S>,
    code_alignment: u64,
    data_alignment: i64,
    /// The file offset that expressions are relative to.
    origin: u64,
    /// How far the wanted address is past the current one.
    distance: u64,
    /// How far the next row is past the wanted address, once that is known.
    after: u64,
}

/// The addresses that a row is for, as distances from the wanted one.
#[derive(Clone, Copy)]
pub(crate) struct RowRange {
    pub(super) before: u64,
    /// To the first address that it is not for.
    pub(super) after: u64,
}

impl<'a, 'r, S: Source> Program<'a, 'r, S> {
    pub(super) fn new(
        cursor: &'a mut Cursor<'r, S>,
        alignments: Alignments,
        origin: u64,
        distance: u64,
    ) -> Self {
        Self {
            cursor,
            code_alignment: alignments.code.into(),
            data_alignment: alignments.data.into(),
            origin,
            distance,
            after: u64::MAX,
        }
    }

    /// Turns the initial row into that of the wanted address.
    #[inline(never)]
    pub(super) fn run<A: Arch>(mut self, row: &mut Row<A>) -> Result<RowRange, Flaw> {
        let initial = *row;
        loop {
            match self.next::<A>()? {
                CfaInstruction::Nothing => {}
                CfaInstruction::Finish => {
                    return Ok(RowRange {
                        before: self.distance,
                        after: self.after,
                    })
                }
                CfaInstruction::Set(register, column) => row.set(register, column)?,
                CfaInstruction::Restore(register) => row.restore(register, &initial),
                CfaInstruction::Cfa(cfa) => row.cfa = cfa,
                CfaInstruction::CfaOffset(offset) => row.cfa_offset = offset,
                CfaInstruction::CfaRegisterAndOffset(register, offset) => {
                    row.cfa = Cfa::Register(register);
                    row.cfa_offset = offset;
                }
                CfaInstruction::RememberState => self.skip_if_restored::<A>()?,
                CfaInstruction::RestoreState => return Err(Flaw::Malformed),
            }
        }
    }

    /// Handles `DW_CFA_remember_state` without a stack of rows, which would need memory.
    ///
    /// If the state is restored before the wanted address, the instructions in between have no
    /// effect and are skipped. If it is not, nothing needed remembering.
    #[inline(always)]
    fn skip_if_restored<A: Arch>(&mut self) -> Result<(), Flaw> {
        let (position, distance) = (self.cursor.position(), self.distance);
        let mut depth = 0u32;
        loop {
            match self.next::<A>()? {
                CfaInstruction::RememberState => depth = depth.wrapping_add(1),
                CfaInstruction::RestoreState => match depth.checked_sub(1) {
                    Some(outer) => depth = outer,
                    None => return Ok(()),
                },
                CfaInstruction::Finish => break,
                _ => {}
            }
        }
        self.cursor.seek(position, self.cursor.end());
        self.distance = distance;
        Ok(())
    }

    /// Decodes an instruction. Those that compilers write most are tried first.
    #[inline(always)]
    fn next<A: Arch>(&mut self) -> Result<CfaInstruction, Flaw> {
        if self.cursor.at_end() {
            return Ok(CfaInstruction::Finish);
        }
        let opcode = self.cursor.u8()?;
        Ok(match opcode {
            ADVANCE_LOC..OFFSET => self.advance((opcode & OPERAND).into()),
            OFFSET..RESTORE => {
                CfaInstruction::Set(opcode & OPERAND, Column::AtOffset(self.unsigned_offset()?))
            }
            RESTORE.. => CfaInstruction::Restore(opcode & OPERAND),
            DEF_CFA_OFFSET => CfaInstruction::CfaOffset(narrow(self.cursor.uleb128()?)?),
            NOP => CfaInstruction::Nothing,
            REMEMBER_STATE => CfaInstruction::RememberState,
            RESTORE_STATE => CfaInstruction::RestoreState,
            ADVANCE_LOC1 => {
                let delta = self.cursor.u8()?;
                self.advance(delta.into())
            }
            ADVANCE_LOC2 => {
                let delta = self.cursor.u16()?;
                self.advance(delta.into())
            }
            ADVANCE_LOC4 => {
                let delta = self.cursor.u32()?;
                self.advance(delta)
            }
            DEF_CFA => CfaInstruction::CfaRegisterAndOffset(
                self.register()?,
                narrow(self.cursor.uleb128()?)?,
            ),
            DEF_CFA_REGISTER => CfaInstruction::Cfa(Cfa::Register(self.register()?)),
            // Every return address is stripped, signed or not.
            AARCH64_NEGATE_RA_STATE | AARCH64_NEGATE_RA_STATE_WITH_PC if A::HAS_LINK_REGISTER => {
                CfaInstruction::Nothing
            }
            GNU_ARGS_SIZE => self.cursor.uleb128().map(|_| CfaInstruction::Nothing)?,
            // On a copy, so that the fields of `self` can stay in registers.
            _ => Program {
                cursor: &mut *self.cursor,
                ..*self
            }
            .rare(opcode)?,
        })
    }

    #[inline(never)]
    fn rare(&mut self, opcode: u8) -> Result<CfaInstruction, Flaw> {
        self.cursor.charge(RARE_COST)?;
        match opcode {
            DEF_CFA_EXPRESSION => {
                return Ok(CfaInstruction::Cfa(Cfa::Expression(self.expression()?)))
            }
            DEF_CFA_OFFSET_SF => return Ok(CfaInstruction::CfaOffset(self.signed_offset()?)),
            _ => {}
        }
        let register = self.register()?;
        let column = match opcode {
            DEF_CFA_SF => {
                let offset = self.signed_offset()?;
                return Ok(CfaInstruction::CfaRegisterAndOffset(register, offset));
            }
            RESTORE_EXTENDED => return Ok(CfaInstruction::Restore(register)),
            UNDEFINED => Column::Undefined,
            SAME_VALUE => Column::Same,
            REGISTER => Column::InRegister(self.register()?),
            OFFSET_EXTENDED => Column::AtOffset(self.unsigned_offset()?),
            OFFSET_EXTENDED_SF => Column::AtOffset(self.signed_offset()?),
            GNU_NEGATIVE_OFFSET_EXTENDED => {
                Column::AtOffset(self.unsigned_offset()?.saturating_neg())
            }
            VAL_OFFSET => Column::IsOffset(self.unsigned_offset()?),
            VAL_OFFSET_SF => Column::IsOffset(self.signed_offset()?),
            EXPRESSION => Column::AtExpression(self.expression()?),
            VAL_EXPRESSION => Column::IsExpression(self.expression()?),
            _ => return Err(Flaw::Unsupported),
        };
        Ok(CfaInstruction::Set(register, column))
    }

    fn advance(&mut self, delta: u32) -> CfaInstruction {
        let bytes = u64::from(delta).wrapping_mul(self.code_alignment);
        match self.distance.checked_sub(bytes) {
            Some(distance) => {
                self.distance = distance;
                CfaInstruction::Nothing
            }
            None => {
                self.after = bytes.wrapping_sub(self.distance);
                CfaInstruction::Finish
            }
        }
    }

    /// Numbers that are too large all become one that no register has.
    fn register(&mut self) -> Result<u8, Flaw> {
        Ok(self.cursor.uleb128()?.try_into().unwrap_or(u8::MAX))
    }

    #[inline(always)]
    fn unsigned_offset(&mut self) -> Result<i32, Flaw> {
        let factored: u32 = narrow(self.cursor.uleb128()?)?;
        narrow(i64::from(factored).wrapping_mul(self.data_alignment))
    }

    fn signed_offset(&mut self) -> Result<i32, Flaw> {
        narrow(self.cursor.sleb128()?.saturating_mul(self.data_alignment))
    }

    fn expression(&mut self) -> Result<Expression, Flaw> {
        let expression = narrow(self.cursor.position().wrapping_sub(self.origin) as i64)?;
        let length = self.cursor.uleb128()?;
        self.cursor.skip(length)?;
        Ok(expression)
    }
}
