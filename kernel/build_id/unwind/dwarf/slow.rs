// SPDX-License-Identifier: GPL-2.0

//! The step by a whole row, for those that no [`Rule`](super::Rule) can hold.

use super::{
    arch::{
        bit,
        displaced, //
    },
    budget::OPERATION_COST,
    entry::Fde,
    expression::evaluate,
    index::Index,
    reader::Reader,
    registers::Arrival,
    row::{
        Cfa,
        Column,
        Row, //
    },
    Arch,
    Budget,
    Error,
    Flaw,
    Memory,
    Registers,
    Step,
    Stop,
    Tables, //
};
use crate::elf::Source;

/// Where the caller's value of a register turned out to be.
enum Place {
    Value(u64),
    Address(u64),
}

impl Place {
    fn read(self, memory: &mut impl Memory) -> Result<u64, Stop> {
        match self {
            Self::Value(value) => Ok(value),
            Self::Address(address) => memory.read(address).ok_or(Stop::Unreadable),
        }
    }
}

impl<A: Arch> Registers<A> {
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
        let step = Reader::with(source, budget, |reader| {
            let mut row = Row::at_entry();
            let fde = layout.row(reader, index, offset, &mut row)?;
            Ok(self.step_by_row(reader, &fde.ok_or(Flaw::Malformed)?, &row, memory))
        })?;
        step.unwrap_or_else(|flaw| Err(flaw.into()))
            .map_err(Error::Stop)
    }

    #[inline(never)]
    fn step_by_row<S: Source>(
        &mut self,
        reader: &mut Reader<'_, S>,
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
            Cfa::Register(register) => displaced(self.value(register, memory)?, row.cfa_offset),
            Cfa::Expression(at) => evaluate(reader, fde, at, None, self, memory)?,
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
            reader.charge(OPERATION_COST)?;
            let place = self.place(reader, fde, column, cfa, memory);
            if register == return_column {
                pc = place?.read(memory)?;
                lost |= bit(register);
            } else if register == A::SP {
                if column != Column::Undefined {
                    sp = place?.read(memory)?;
                }
            } else if let Some(stored) = values.as_mut().get_mut(usize::from(register)) {
                match place {
                    Ok(Place::Value(value)) => *stored = value,
                    Ok(Place::Address(address)) => {
                        *stored = address;
                        saved |= bit(register);
                    }
                    Err(Stop::UnknownRegister | Stop::Unreadable) => lost |= bit(register),
                    Err(stop) => return Err(stop),
                }
            }
        }

        let arrival = if fde.cie.is_signal_frame {
            self.take_detour()?;
            Arrival::Interrupted
        } else {
            self.check_progress(sp, pc, return_register.is_some(), memory)?;
            Arrival::Returned
        };
        self.forget(return_register.map_or(0, bit));
        self.values = values;
        self.saved = self.saved & !row.changed() | saved;
        self.lost = self.lost & !row.changed() | lost;
        Ok(self.arrive(arrival, pc, sp))
    }

    fn place<S: Source>(
        &self,
        reader: &mut Reader<'_, S>,
        fde: &Fde,
        column: Column,
        cfa: u64,
        memory: &mut impl Memory,
    ) -> Result<Place, Stop> {
        match column {
            Column::Same | Column::Undefined => Err(Stop::UnknownRegister),
            Column::AtOffset(offset) => Ok(Place::Address(displaced(cfa, offset))),
            Column::IsOffset(offset) => Ok(Place::Value(displaced(cfa, offset))),
            Column::InRegister(register) => self.value(register, memory).map(Place::Value),
            Column::AtExpression(at) => {
                evaluate(reader, fde, at, Some(cfa), self, memory).map(Place::Address)
            }
            Column::IsExpression(at) => {
                evaluate(reader, fde, at, Some(cfa), self, memory).map(Place::Value)
            }
        }
    }
}
