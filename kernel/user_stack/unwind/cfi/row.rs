// SPDX-License-Identifier: GPL-2.0

//! One row of DWARF's table: how to get the caller's registers at one address.

use super::super::{
    arch::{
        bit,
        Arch,
        WORD, //
    },
    error::CfiError,
};

/// Where a DWARF expression starts in the file, in bytes from the start of the FDE.
pub(crate) type ExpressionOffset = i32;

/// How to get the canonical frame address (CFA), which is the caller's sp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CfaRule {
    #[default]
    Undefined,
    /// That register plus [`Row::cfa_offset`].
    Register(u8),
    Expression(ExpressionOffset),
}

/// Where the caller's value of a register is. The variants are DWARF's register rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    SameValue,
    Undefined,
    /// In memory, at this offset from the CFA.
    Offset(i32),
    /// The value is the CFA plus this offset.
    ValOffset(i32),
    Register(u8),
    /// In memory, at the address that the expression gives.
    Expression(ExpressionOffset),
    ValExpression(ExpressionOffset),
}

impl Column {
    /// A column is kept in 32 bits, to spare the kernel's stack: its kind in these low bits, and
    /// its operand in the rest.
    const KIND_BITS: u32 = 3;

    fn pack(self) -> Option<i32> {
        let (kind, operand) = match self {
            Self::SameValue => (0, 0),
            Self::Undefined => (1, 0),
            Self::Offset(offset) => (2, offset),
            Self::ValOffset(offset) => (3, offset),
            Self::Register(register) => (4, register.into()),
            Self::Expression(expression) => (5, expression),
            Self::ValExpression(expression) => (6, expression),
        };
        Some(operand.checked_mul(1 << Self::KIND_BITS)? | kind)
    }

    fn unpack(packed: i32) -> Self {
        let operand = packed >> Self::KIND_BITS;
        match packed & ((1 << Self::KIND_BITS) - 1) {
            0 => Self::SameValue,
            2 => Self::Offset(operand),
            3 => Self::ValOffset(operand),
            4 => Self::Register(operand as u8),
            5 => Self::Expression(operand),
            6 => Self::ValExpression(operand),
            _ => Self::Undefined,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Row<A: Arch> {
    pub(crate) cfa: CfaRule,
    /// Kept while `cfa` is an expression, as in libgcc: some assembly then names only a register.
    pub(crate) cfa_offset: i32,
    columns: A::Columns,
    /// The set of registers whose column is not [`Column::SameValue`].
    pub(crate) changed: u32,
}

impl<A: Arch> Row<A> {
    /// The row at the first instruction of a function.
    pub(crate) fn at_entry() -> Self {
        let mut row = Self {
            cfa: CfaRule::Register(A::SP),
            ..Self::default()
        };
        if !A::HAS_LINK_REGISTER {
            row.cfa_offset = WORD;
            // This cannot fail, since the offset is small.
            let _ = row.set(A::RETURN_COLUMN, Column::Offset(-WORD));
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

    #[inline(always)]
    pub(crate) fn get(&self, register: u8) -> Column {
        let packed = self.columns.as_ref().get(usize::from(register));
        packed.map_or(Column::Undefined, |&packed| Column::unpack(packed))
    }

    /// Vector and status registers have no column, since no caller's frame depends on them.
    #[inline(always)]
    pub(crate) fn set(&mut self, register: u8, column: Column) -> Result<(), CfiError> {
        if let Some(packed) = self.columns.as_mut().get_mut(usize::from(register)) {
            *packed = column.pack().ok_or(CfiError::Unsupported)?;
            match column {
                Column::SameValue => self.changed &= !bit(register),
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

    /// The registers in `changed`, lowest first, and their columns.
    pub(crate) fn changed_columns(&self) -> impl Iterator<Item = (u8, Column)> + '_ {
        let count = self.columns.as_ref().len() as u8;
        let changed = (0..count).filter(|&register| self.changed & bit(register) != 0);
        changed.map(|register| (register, self.get(register)))
    }
}
