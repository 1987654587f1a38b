// SPDX-License-Identifier: GPL-2.0

//! Runs the call frame instructions of a CIE or an FDE, to get the row for one address.

use super::{
    budget::RARE_COST,
    entry::{
        narrow,
        Cie, //
    },
    reader::Reader,
    row::{
        Cfa,
        Column,
        Expression,
        Row, //
    },
    Arch,
    Flaw, //
};
use crate::elf::Source;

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

/// What an instruction does, with its operands scaled.
enum Action {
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
    reader: &'a mut Reader<'r, S>,
    code_alignment: u64,
    data_alignment: i64,
    /// The file offset that expressions are relative to.
    origin: u64,
    /// How far the wanted address is past the current one.
    distance: u64,
    /// How far the next row is past the wanted address, once that is known.
    ahead: u64,
}

/// The addresses that a row is for, as distances from the wanted one.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    pub(super) behind: u64,
    /// To the first address that it is not for.
    pub(super) ahead: u64,
}

impl<'a, 'r, S: Source> Program<'a, 'r, S> {
    pub(super) fn new(
        reader: &'a mut Reader<'r, S>,
        cie: &Cie,
        origin: u64,
        distance: u64,
    ) -> Self {
        Self {
            reader,
            code_alignment: cie.code_alignment.into(),
            data_alignment: cie.data_alignment.into(),
            origin,
            distance,
            ahead: u64::MAX,
        }
    }

    /// Turns the initial row into that of the wanted address.
    #[inline(never)]
    pub(super) fn run<A: Arch>(mut self, row: &mut Row<A>) -> Result<Reach, Flaw> {
        let initial = *row;
        loop {
            match self.next::<A>()? {
                Action::Nothing => {}
                Action::Finish => {
                    return Ok(Reach {
                        behind: self.distance,
                        ahead: self.ahead,
                    })
                }
                Action::Set(register, column) => row.set(register, column)?,
                Action::Restore(register) => row.restore(register, &initial),
                Action::Cfa(cfa) => row.cfa = cfa,
                Action::CfaOffset(offset) => row.cfa_offset = offset,
                Action::CfaRegisterAndOffset(register, offset) => {
                    row.cfa = Cfa::Register(register);
                    row.cfa_offset = offset;
                }
                Action::RememberState => self.skip_if_restored::<A>()?,
                Action::RestoreState => return Err(Flaw::Malformed),
            }
        }
    }

    /// Stands in for a stack of remembered rows, which would need memory.
    ///
    /// If the state is restored before the wanted address, the instructions in between have no
    /// effect and are skipped. If it is not, nothing needed remembering.
    #[inline(always)]
    fn skip_if_restored<A: Arch>(&mut self) -> Result<(), Flaw> {
        let (position, distance) = (self.reader.position(), self.distance);
        let mut depth = 0u32;
        loop {
            match self.next::<A>()? {
                Action::RememberState => depth = depth.wrapping_add(1),
                Action::RestoreState => match depth.checked_sub(1) {
                    Some(outer) => depth = outer,
                    None => return Ok(()),
                },
                Action::Finish => break,
                _ => {}
            }
        }
        self.reader.seek(position, self.reader.end());
        self.distance = distance;
        Ok(())
    }

    /// Decodes an instruction. Those that compilers write most are tried first.
    #[inline(always)]
    fn next<A: Arch>(&mut self) -> Result<Action, Flaw> {
        if self.reader.at_end() {
            return Ok(Action::Finish);
        }
        let opcode = self.reader.u8()?;
        Ok(match opcode {
            ADVANCE_LOC..OFFSET => self.advance((opcode & OPERAND).into()),
            OFFSET..RESTORE => {
                Action::Set(opcode & OPERAND, Column::AtOffset(self.unsigned_offset()?))
            }
            RESTORE.. => Action::Restore(opcode & OPERAND),
            DEF_CFA_OFFSET => Action::CfaOffset(narrow(self.reader.uleb128()?)?),
            NOP => Action::Nothing,
            REMEMBER_STATE => Action::RememberState,
            RESTORE_STATE => Action::RestoreState,
            ADVANCE_LOC1 => {
                let delta = self.reader.u8()?;
                self.advance(delta.into())
            }
            ADVANCE_LOC2 => {
                let delta = self.reader.u16()?;
                self.advance(delta.into())
            }
            ADVANCE_LOC4 => {
                let delta = self.reader.u32()?;
                self.advance(delta)
            }
            DEF_CFA => {
                Action::CfaRegisterAndOffset(self.register()?, narrow(self.reader.uleb128()?)?)
            }
            DEF_CFA_REGISTER => Action::Cfa(Cfa::Register(self.register()?)),
            // Every return address is stripped, signed or not.
            AARCH64_NEGATE_RA_STATE | AARCH64_NEGATE_RA_STATE_WITH_PC if A::HAS_LINK_REGISTER => {
                Action::Nothing
            }
            GNU_ARGS_SIZE => self.reader.uleb128().map(|_| Action::Nothing)?,
            // On a copy, so that the fields of `self` can stay in registers.
            _ => Program {
                reader: &mut *self.reader,
                ..*self
            }
            .rare(opcode)?,
        })
    }

    #[inline(never)]
    fn rare(&mut self, opcode: u8) -> Result<Action, Flaw> {
        self.reader.charge(RARE_COST)?;
        match opcode {
            DEF_CFA_EXPRESSION => return Ok(Action::Cfa(Cfa::Expression(self.expression()?))),
            DEF_CFA_OFFSET_SF => return Ok(Action::CfaOffset(self.signed_offset()?)),
            _ => {}
        }
        let register = self.register()?;
        let column = match opcode {
            DEF_CFA_SF => {
                let offset = self.signed_offset()?;
                return Ok(Action::CfaRegisterAndOffset(register, offset));
            }
            RESTORE_EXTENDED => return Ok(Action::Restore(register)),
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
        Ok(Action::Set(register, column))
    }

    #[inline(always)]
    fn advance(&mut self, delta: u32) -> Action {
        let bytes = u64::from(delta).wrapping_mul(self.code_alignment);
        match self.distance.checked_sub(bytes) {
            Some(distance) => {
                self.distance = distance;
                Action::Nothing
            }
            None => {
                self.ahead = bytes.wrapping_sub(self.distance);
                Action::Finish
            }
        }
    }

    /// Numbers that are too large all become one that no register has.
    #[inline(always)]
    fn register(&mut self) -> Result<u8, Flaw> {
        Ok(self.reader.uleb128()?.try_into().unwrap_or(u8::MAX))
    }

    #[inline(always)]
    fn unsigned_offset(&mut self) -> Result<i32, Flaw> {
        let factored: u32 = narrow(self.reader.uleb128()?)?;
        narrow(i64::from(factored).wrapping_mul(self.data_alignment))
    }

    fn signed_offset(&mut self) -> Result<i32, Flaw> {
        narrow(self.reader.sleb128()?.saturating_mul(self.data_alignment))
    }

    fn expression(&mut self) -> Result<Expression, Flaw> {
        let expression = narrow(self.reader.position().wrapping_sub(self.origin) as i64)?;
        let length = self.reader.uleb128()?;
        self.reader.skip(length)?;
        Ok(expression)
    }
}
