// SPDX-License-Identifier: GPL-2.0

//! Runs the call frame instructions of a CIE or an FDE, to get the row for one address.

use super::{
    super::{
        arch::Arch,
        budget::RARE_INSTRUCTION_COST,
        error::CfiError, //
    },
    cursor::{
        narrow,
        Cursor, //
    },
    row::{
        CfaRule,
        Column,
        ExpressionOffset,
        Row, //
    },
};
use crate::content::elf::Source;
use core::ops::Range;

// `DW_CFA_*`. The first three have an operand in their low six bits.
const ADVANCE_LOC: u8 = 0x40;
const OFFSET: u8 = 0x80;
const RESTORE: u8 = 0xc0;
const OPERAND_MASK: u8 = 0x3f;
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
    /// The remaining instructions are about later addresses, or there are none.
    Finish,
    Set(u8, Column),
    Restore(u8),
    SetCfa(CfaRule),
    SetCfaOffset(i32),
    DefineCfa(u8, i32),
    RememberState,
    RestoreState,
}

/// The instructions from the cursor to the end of its entry.
struct Program<'a, 'r, S: Source> {
    cursor: &'a mut Cursor<'r, S>,
    code_alignment: u64,
    data_alignment: i64,
    /// The file offset that expressions are relative to.
    fde_offset: u64,
    /// How far the target, the address whose row is wanted, is past the current location.
    bytes_to_target: u64,
    /// How far the next row is past the target, once that is known.
    bytes_after_target: u64,
}

/// Runs the instructions at the cursor, to turn the initial `row` into that of `target`.
///
/// Returns the range that shares the row. It and `target` are in bytes from the function's start.
#[inline(never)]
pub(super) fn run<A: Arch, S: Source>(
    cursor: &mut Cursor<'_, S>,
    alignments: Alignments,
    fde_offset: u64,
    target: u64,
    row: &mut Row<A>,
) -> Result<Range<u64>, CfiError> {
    let initial = *row;
    let mut program = Program {
        cursor,
        code_alignment: alignments.code.into(),
        data_alignment: alignments.data.into(),
        fde_offset,
        bytes_to_target: target,
        bytes_after_target: u64::MAX,
    };
    loop {
        match program.decode::<A>()? {
            CfaInstruction::Nothing => {}
            CfaInstruction::Finish => break,
            CfaInstruction::Set(register, column) => row.set(register, column)?,
            CfaInstruction::Restore(register) => row.restore(register, &initial),
            CfaInstruction::SetCfa(cfa) => row.cfa = cfa,
            CfaInstruction::SetCfaOffset(offset) => row.cfa_offset = program.follow_sp(offset)?,
            CfaInstruction::DefineCfa(register, offset) => {
                row.cfa = CfaRule::Register(register);
                row.cfa_offset = offset;
            }
            CfaInstruction::RememberState => program.skip_if_restored::<A>()?,
            CfaInstruction::RestoreState => return Err(CfiError::Malformed),
        }
    }
    let start = target.wrapping_sub(program.bytes_to_target);
    Ok(start..target.saturating_add(program.bytes_after_target))
}

impl<S: Source> Program<'_, '_, S> {
    /// Handles `DW_CFA_remember_state` without a stack of rows, which would need memory.
    ///
    /// If the state is restored before the target, the instructions in between have no effect
    /// and are skipped. If it is not, nothing needed remembering.
    #[inline(always)]
    fn skip_if_restored<A: Arch>(&mut self) -> Result<(), CfiError> {
        let (position, bytes_to_target) = (self.cursor.position(), self.bytes_to_target);
        let mut depth = 0u32;
        loop {
            match self.decode::<A>()? {
                CfaInstruction::RememberState => depth = depth.wrapping_add(1),
                CfaInstruction::RestoreState => match depth.checked_sub(1) {
                    Some(outer) => depth = outer,
                    None => return Ok(()),
                },
                CfaInstruction::SetCfaOffset(offset) => drop(self.follow_sp(offset)?),
                CfaInstruction::Finish => break,
                _ => {}
            }
        }
        self.cursor.seek(position, self.cursor.end());
        self.bytes_to_target = bytes_to_target;
        Ok(())
    }

    /// Runs any `DW_CFA_advance_loc; DW_CFA_def_cfa_offset` that come next, and returns the last
    /// offset. Each push and each pop has such a pair, so they are most of a long FDE.
    #[inline(always)]
    fn follow_sp(&mut self, mut offset: i32) -> Result<i32, CfiError> {
        let ready = self.cursor.ready_bytes();
        let mut bytes = ready;
        while let [advance @ ADVANCE_LOC..OFFSET, DEF_CFA_OFFSET, low, high, ..] = *bytes {
            let distance = u64::from(advance & OPERAND_MASK).wrapping_mul(self.code_alignment);
            let Some(left) = self.bytes_to_target.checked_sub(distance) else {
                break;
            };
            // The offset is a ULEB128.
            (offset, bytes) = match (low, high) {
                (..0x80, _) => (low.into(), bytes.get(3..).unwrap_or_default()),
                (_, ..0x80) => (
                    (i32::from(high) << 7) | i32::from(low & 0x7f),
                    bytes.get(4..).unwrap_or_default(),
                ),
                _ => break,
            };
            self.bytes_to_target = left;
        }
        self.cursor
            .skip(ready.len().wrapping_sub(bytes.len()) as u64)?;
        Ok(offset)
    }

    /// Decodes an instruction. The ones that compilers write most are tried first.
    #[inline(always)]
    fn decode<A: Arch>(&mut self) -> Result<CfaInstruction, CfiError> {
        if self.cursor.at_end() {
            return Ok(CfaInstruction::Finish);
        }
        let opcode = self.cursor.u8()?;
        Ok(match opcode {
            ADVANCE_LOC..OFFSET => self.advance((opcode & OPERAND_MASK).into()),
            OFFSET..RESTORE => CfaInstruction::Set(
                opcode & OPERAND_MASK,
                Column::Offset(self.unsigned_offset()?),
            ),
            RESTORE.. => CfaInstruction::Restore(opcode & OPERAND_MASK),
            DEF_CFA_OFFSET => CfaInstruction::SetCfaOffset(narrow(self.cursor.uleb128()?)?),
            NOP => CfaInstruction::Nothing,
            REMEMBER_STATE => CfaInstruction::RememberState,
            RESTORE_STATE => CfaInstruction::RestoreState,
            ADVANCE_LOC1 => self.cursor.u8().map(|delta| self.advance(delta.into()))?,
            ADVANCE_LOC2 => self.cursor.u16().map(|delta| self.advance(delta.into()))?,
            ADVANCE_LOC4 => self.cursor.u32().map(|delta| self.advance(delta))?,
            DEF_CFA => CfaInstruction::DefineCfa(self.register()?, narrow(self.cursor.uleb128()?)?),
            DEF_CFA_REGISTER => CfaInstruction::SetCfa(CfaRule::Register(self.register()?)),
            // The walk strips the signature from every return address, so this state is not needed.
            AARCH64_NEGATE_RA_STATE | AARCH64_NEGATE_RA_STATE_WITH_PC if A::HAS_LINK_REGISTER => {
                CfaInstruction::Nothing
            }
            GNU_ARGS_SIZE => self.cursor.uleb128().map(|_| CfaInstruction::Nothing)?,
            // On a copy, so that the fields of `self` can stay in registers.
            _ => Program {
                cursor: &mut *self.cursor,
                ..*self
            }
            .decode_rare(opcode)?,
        })
    }

    #[inline(never)]
    fn decode_rare(&mut self, opcode: u8) -> Result<CfaInstruction, CfiError> {
        self.cursor.charge(RARE_INSTRUCTION_COST)?;
        if opcode == DEF_CFA_EXPRESSION {
            let cfa = CfaRule::Expression(self.expression()?);
            return Ok(CfaInstruction::SetCfa(cfa));
        }
        if opcode == DEF_CFA_OFFSET_SF {
            return self.signed_offset().map(CfaInstruction::SetCfaOffset);
        }
        let register = self.register()?;
        let column = match opcode {
            DEF_CFA_SF => return Ok(CfaInstruction::DefineCfa(register, self.signed_offset()?)),
            RESTORE_EXTENDED => return Ok(CfaInstruction::Restore(register)),
            UNDEFINED => Column::Undefined,
            SAME_VALUE => Column::SameValue,
            REGISTER => Column::Register(self.register()?),
            OFFSET_EXTENDED => Column::Offset(self.unsigned_offset()?),
            OFFSET_EXTENDED_SF => Column::Offset(self.signed_offset()?),
            GNU_NEGATIVE_OFFSET_EXTENDED => {
                Column::Offset(self.unsigned_offset()?.saturating_neg())
            }
            VAL_OFFSET => Column::ValOffset(self.unsigned_offset()?),
            VAL_OFFSET_SF => Column::ValOffset(self.signed_offset()?),
            EXPRESSION => Column::Expression(self.expression()?),
            VAL_EXPRESSION => Column::ValExpression(self.expression()?),
            _ => return Err(CfiError::Unsupported),
        };
        Ok(CfaInstruction::Set(register, column))
    }

    fn advance(&mut self, delta: u32) -> CfaInstruction {
        let bytes = u64::from(delta).wrapping_mul(self.code_alignment);
        let Some(left) = self.bytes_to_target.checked_sub(bytes) else {
            self.bytes_after_target = bytes.wrapping_sub(self.bytes_to_target);
            return CfaInstruction::Finish;
        };
        self.bytes_to_target = left;
        CfaInstruction::Nothing
    }

    /// A number that is too large becomes 255, which no register has.
    fn register(&mut self) -> Result<u8, CfiError> {
        Ok(self.cursor.uleb128()?.try_into().unwrap_or(u8::MAX))
    }

    #[inline(always)]
    fn unsigned_offset(&mut self) -> Result<i32, CfiError> {
        let factored: u32 = narrow(self.cursor.uleb128()?)?;
        narrow(i64::from(factored).wrapping_mul(self.data_alignment))
    }

    fn signed_offset(&mut self) -> Result<i32, CfiError> {
        narrow(self.cursor.sleb128()?.saturating_mul(self.data_alignment))
    }

    fn expression(&mut self) -> Result<ExpressionOffset, CfiError> {
        let expression = narrow(self.cursor.position().wrapping_sub(self.fde_offset) as i64)?;
        let length = self.cursor.uleb128()?;
        self.cursor.skip(length)?;
        Ok(expression)
    }
}
