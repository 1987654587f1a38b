// SPDX-License-Identifier: GPL-2.0

//! The step by a whole row of the tables, for the rare rows that no cached rule can hold.

use super::{
    super::{
        arch::{
            add_offset,
            bit, //
        },
        budget::DWARF_OPERATION_COST,
        cfi::{
            cursor::Cursor,
            entry::Fde,
            row::{
                CfaRule,
                Column,
                Row, //
            },
        },
        code::instruction::InstructionSet,
        error::StepError,
    },
    evaluate::evaluate,
    registers::{
        LastStep,
        Registers, //
    },
    Memory, Step, StepResult,
};
use crate::content::elf::Source;

impl<A: InstructionSet> Registers<A> {
    /// Steps to the caller. `cursor` reads the row's expressions.
    #[inline(never)]
    pub(crate) fn step_by_row<S: Source>(
        &mut self,
        cursor: &mut Cursor<'_, S>,
        fde: &Fde,
        row: &Row<A>,
        memory: &mut impl Memory,
    ) -> StepResult {
        self.forget_stale();
        let return_column = fde.cie.return_column;
        let return_register = match row.get(return_column) {
            Column::Undefined => return Ok(Step::Outermost),
            Column::SameValue => Some(return_column),
            Column::Register(register) => Some(register),
            _ => None,
        };
        let cfa = match row.cfa {
            CfaRule::Undefined => return Err(StepError::BadTables),
            CfaRule::Register(register) => {
                add_offset(self.value(register, memory)?, row.cfa_offset)
            }
            CfaRule::Expression(at) => evaluate(cursor, fde, at, None, self, memory)?,
        };

        // Every column refers to this frame's registers, so none may change until all are done.
        let mut values = self.values;
        let (mut saved, mut lost) = (0, 0);
        let mut sp = cfa;
        let mut pc = match return_register {
            Some(register) => self.pc_in(register, memory)?,
            None => 0,
        };
        for (register, column) in row.changed_columns() {
            cursor.charge(DWARF_OPERATION_COST)?;
            // The caller's value of the register, or the address of that value.
            let is_address = matches!(column, Column::Offset(_) | Column::Expression(_));
            let mut result = match column {
                Column::Undefined if register == A::SP && register != return_column => continue,
                Column::SameValue | Column::Undefined => Err(StepError::UnknownRegister),
                Column::Offset(offset) | Column::ValOffset(offset) => Ok(add_offset(cfa, offset)),
                Column::Register(other) => self.value(other, memory),
                Column::Expression(at) | Column::ValExpression(at) => {
                    evaluate(cursor, fde, at, Some(cfa), self, memory)
                }
            };
            if is_address && (register == return_column || register == A::SP) {
                result = memory.read_needed(result?);
            }
            if register == return_column {
                pc = result?;
                lost |= bit(register);
            } else if register == A::SP {
                sp = result?;
            } else if let Some(stored) = values.as_mut().get_mut(usize::from(register)) {
                match result {
                    Ok(value) => {
                        *stored = value;
                        saved |= if is_address { bit(register) } else { 0 };
                    }
                    Err(StepError::UnknownRegister | StepError::Unreadable) => {
                        lost |= bit(register)
                    }
                    Err(error) => return Err(error),
                }
            }
        }

        let mut last_step = LastStep::Returned;
        if fde.cie.is_signal_frame {
            self.count_stack_switch()?;
            last_step = LastStep::Interrupted;
        } else if !self.is_progress(sp, return_register.is_some()) {
            self.switch_stack(sp, pc, memory)?;
        }
        self.forget(return_register.map_or(0, bit));
        self.values = values;
        self.saved = self.saved & !row.changed | saved;
        self.lost = self.lost & !row.changed | lost;
        Ok(self.finish_step(last_step, pc, sp))
    }
}
