// SPDX-License-Identifier: GPL-2.0

//! The step by a whole row, for those that no cached rule can hold.

use super::{
    super::{
        arch::{
            add_offset,
            bit, //
        },
        budget::{
            Budget,
            OPERATION_COST, //
        },
        cfi::{
            cursor::Cursor,
            entry::Fde,
            index::Index,
            row::{
                Cfa,
                Column,
                Row, //
            },
            Error, Flaw, Tables,
        },
        code::InstructionSet,
        stop::Stop,
    },
    evaluate::evaluate,
    registers::{
        LastStep,
        Registers, //
    },
    Memory, Step,
};
use crate::content::elf::Source;

/// Where the caller's value of a register turned out to be.
enum RegisterValue {
    Value(u64),
    Address(u64),
}

impl RegisterValue {
    fn read(self, memory: &mut impl Memory) -> Result<u64, Stop> {
        match self {
            Self::Value(value) => Ok(value),
            Self::Address(address) => memory.read(address).ok_or(Stop::Unreadable),
        }
    }
}

impl<A: InstructionSet> Registers<A> {
    /// Steps to the caller after [`Step::NeedsTables`]. `offset` is the one that was looked up.
    #[inline(never)]
    pub(crate) fn step_by_tables<S: Source>(
        &mut self,
        tables: &mut Tables,
        source: &mut S,
        index: Index<'_>,
        offset: u64,
        budget: &mut Budget,
        memory: &mut impl Memory,
    ) -> Result<Step, Error<S::Error>> {
        let Tables::Present(layout) = tables else {
            return Err(Error::Stop(Stop::BadTables));
        };
        let step = Cursor::with(source, budget, |cursor| {
            let mut row = Row::at_entry();
            let fde = layout.row(cursor, index, offset, &mut row)?;
            Ok(self.step_by_row(cursor, &fde.ok_or(Flaw::Malformed)?, &row, memory))
        })?;
        step.unwrap_or_else(|flaw| Err(flaw.into()))
            .map_err(Error::Stop)
    }

    #[inline(never)]
    fn step_by_row<S: Source>(
        &mut self,
        cursor: &mut Cursor<'_, S>,
        fde: &Fde,
        row: &Row<A>,
        memory: &mut impl Memory,
    ) -> Result<Step, Stop> {
        let return_column = fde.cie.return_column;
        let return_register = match row.get(return_column) {
            Column::Undefined => return Ok(Step::Outermost),
            Column::Same => Some(return_column),
            Column::InRegister(register) => Some(register),
            _ => None,
        };
        let cfa = match row.cfa {
            Cfa::Undefined => return Err(Stop::BadTables),
            Cfa::Register(register) => add_offset(self.value(register, memory)?, row.cfa_offset),
            Cfa::Expression(at) => evaluate(cursor, fde, at, None, self, memory)?,
        };

        // Every column refers to this frame's registers, so none may change until all are done.
        let mut values = self.values;
        let (mut saved, mut lost) = (0, 0);
        let mut sp = cfa;
        let mut pc = match return_register {
            Some(register) => self.return_address_in(register, memory)?,
            None => 0,
        };
        for (register, column) in row.columns(row.changed()) {
            cursor.charge(OPERATION_COST)?;
            let location = self.locate(cursor, fde, column, cfa, memory);
            if register == return_column {
                pc = location?.read(memory)?;
                lost |= bit(register);
            } else if register == A::SP {
                if column != Column::Undefined {
                    sp = location?.read(memory)?;
                }
            } else if let Some(stored) = values.as_mut().get_mut(usize::from(register)) {
                match location {
                    Ok(RegisterValue::Value(value)) => *stored = value,
                    Ok(RegisterValue::Address(address)) => {
                        *stored = address;
                        saved |= bit(register);
                    }
                    Err(Stop::UnknownRegister | Stop::Unreadable) => lost |= bit(register),
                    Err(stop) => return Err(stop),
                }
            }
        }

        let last_step = if fde.cie.is_signal_frame {
            self.count_stack_switch()?;
            LastStep::Interrupted
        } else {
            self.check_progress(sp, pc, return_register.is_some(), memory)?;
            LastStep::Returned
        };
        self.forget(return_register.map_or(0, bit));
        self.values = values;
        self.saved = self.saved & !row.changed() | saved;
        self.lost = self.lost & !row.changed() | lost;
        Ok(self.finish_step(last_step, pc, sp))
    }

    fn locate<S: Source>(
        &self,
        cursor: &mut Cursor<'_, S>,
        fde: &Fde,
        column: Column,
        cfa: u64,
        memory: &mut impl Memory,
    ) -> Result<RegisterValue, Stop> {
        match column {
            Column::Same | Column::Undefined => Err(Stop::UnknownRegister),
            Column::AtOffset(offset) => Ok(RegisterValue::Address(add_offset(cfa, offset))),
            Column::IsOffset(offset) => Ok(RegisterValue::Value(add_offset(cfa, offset))),
            Column::InRegister(register) => self.value(register, memory).map(RegisterValue::Value),
            Column::AtExpression(at) => {
                evaluate(cursor, fde, at, Some(cfa), self, memory).map(RegisterValue::Address)
            }
            Column::IsExpression(at) => {
                evaluate(cursor, fde, at, Some(cfa), self, memory).map(RegisterValue::Value)
            }
        }
    }
}
