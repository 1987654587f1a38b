// SPDX-License-Identifier: GPL-2.0

//! One row of DWARF's table: how to get the caller's registers at one address.

use super::{
    super::arch::{
        bit,
        members,
        Arch,
        Array,
        WORD, //
    },
    Flaw,
};

/// An expression, as the distance in the file from its FDE to its length.
pub(crate) type Expression = i32;

/// How to get the canonical frame address, which is the caller's sp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cfa {
    Undefined,
    /// That register plus [`Row::cfa_offset`].
    Register(u8),
    Expression(Expression),
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    Same,
    Undefined,
    /// In memory, at this offset from the CFA.
    AtOffset(i32),
    /// It is the CFA plus this.
    IsOffset(i32),
    InRegister(u8),
    AtExpression(Expression),
    IsExpression(Expression),
}

impl Column {
    /// A column is kept in 32 bits, to spare the kernel's stack: its kind in these low bits, and
    /// its operand in the rest.
    const KIND_BITS: u32 = 3;

    fn pack(self) -> Option<i32> {
        let (kind, operand) = match self {
            Self::Same => (0, 0),
            Self::Undefined => (1, 0),
            Self::AtOffset(offset) => (2, offset),
            Self::IsOffset(offset) => (3, offset),
            Self::InRegister(register) => (4, register.into()),
            Self::AtExpression(expression) => (5, expression),
            Self::IsExpression(expression) => (6, expression),
        };
        Some(operand.checked_mul(1 << Self::KIND_BITS)? | kind)
    }

    fn unpack(packed: i32) -> Self {
        let operand = packed >> Self::KIND_BITS;
        match packed & ((1 << Self::KIND_BITS) - 1) {
            0 => Self::Same,
            2 => Self::AtOffset(operand),
            3 => Self::IsOffset(operand),
            4 => Self::InRegister(operand as u8),
            5 => Self::AtExpression(operand),
            6 => Self::IsExpression(operand),
            _ => Self::Undefined,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Row<A: Arch> {
    pub(crate) cfa: Cfa,
    /// It outlasts an expression, as in libgcc: assembly code goes back to a register alone.
    pub(crate) cfa_offset: i32,
    columns: A::Columns,
    /// The columns that are not [`Column::Same`].
    changed: u32,
}

impl<A: Arch> Row<A> {
    /// The row at the first instruction of a function.
    pub(crate) fn at_entry() -> Self {
        let mut row = Self {
            cfa: Cfa::Register(A::SP),
            cfa_offset: 0,
            columns: Array::filled(0),
            changed: 0,
        };
        if !A::HAS_LINK_REGISTER {
            row.cfa_offset = WORD;
            // The offset is small enough.
            let _ = row.set(A::RETURN_COLUMN, Column::AtOffset(-WORD));
        }
        row
    }

    pub(crate) fn is_at_entry(&self) -> bool {
        let fields = |row: &Self| {
            let return_address = row.get(A::RETURN_COLUMN);
            (row.cfa, row.cfa_offset, row.changed, return_address)
        };
        fields(self) == fields(&Self::at_entry())
    }

    pub(crate) fn clear(&mut self) {
        self.cfa = Cfa::Undefined;
        self.cfa_offset = 0;
        self.columns = Array::filled(0);
        self.changed = 0;
    }

    #[inline(always)]
    pub(crate) fn get(&self, register: u8) -> Column {
        let packed = self.columns.as_ref().get(usize::from(register));
        packed.map_or(Column::Undefined, |&packed| Column::unpack(packed))
    }

    /// Vector and status registers have no column, since no caller's frame depends on them.
    #[inline(always)]
    pub(crate) fn set(&mut self, register: u8, column: Column) -> Result<(), Flaw> {
        if let Some(packed) = self.columns.as_mut().get_mut(usize::from(register)) {
            *packed = column.pack().ok_or(Flaw::Unsupported)?;
            match column {
                Column::Same => self.changed &= !bit(register),
                _ => self.changed |= bit(register),
            }
        }
        Ok(())
    }

    /// Takes a register's column from another row.
    pub(crate) fn restore(&mut self, register: u8, from: &Self) {
        let index = usize::from(register);
        let source = from.columns.as_ref().get(index);
        if let (Some(packed), Some(source)) = (self.columns.as_mut().get_mut(index), source) {
            *packed = *source;
            self.changed = self.changed & !bit(register) | from.changed & bit(register);
        }
    }

    /// The set of registers whose column is not [`Column::Same`].
    pub(crate) fn changed(&self) -> u32 {
        self.changed
    }

    /// The columns of a set of registers.
    pub(crate) fn columns(&self, set: u32) -> impl Iterator<Item = (u8, Column)> + '_ {
        members(set).map(|register| (register, self.get(register)))
    }
}
