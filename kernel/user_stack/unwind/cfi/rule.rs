// SPDX-License-Identifier: GPL-2.0

//! A row, reduced to a few bytes that can be cached and applied without the file.

use super::{
    super::{
        arch::{
            bit,
            Arch,
            Array,
            WORD, //
        },
        code::CodeRule,
    },
    cursor::Cursor,
    entry::Fde,
    expression::{
        simplify,
        SimpleExpression, //
    },
    row::{
        Cfa,
        Column,
        Row, //
    },
    Flaw,
};
use crate::content::elf::Source;

/// How to step from one address: 16 bytes on x86-64, and 24 on arm64.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rule<A: Arch> {
    Compact(CompactRule<A>),
    /// The return address is undefined, which marks the outermost frame.
    Outermost,
    /// See [`Tables::starts_fiber`](super::Tables::starts_fiber).
    FiberStart,
    /// A signal frame or another rare row, for which each step reads the file.
    Slow,
    /// No FDE covers the address.
    NoFde,
    /// No FDE either, and close after the file's entry point, as in the dynamic loader. A call
    /// from here, with a frame pointer of 0, is the outermost one.
    Startup,
    /// No FDE, but what the instructions show.
    Code(CodeRule),
    Flawed(Flaw),
}

/// A row of a common shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CompactRule<A: Arch> {
    pub(crate) form: Form,
    pub(crate) cfa_register: u8,
    pub(crate) cfa_offset: i32,
    /// Where the return address is, in words from the CFA.
    pub(crate) return_slot: i16,
    /// Where each of [`Arch::PRESERVED`] is saved, in words from the return address, or else 0.
    pub(crate) slots: A::Slots,
    /// The slots count from `fp + 8` instead, as in a frame that gcc has realigned.
    pub(crate) slots_from_fp: bool,
}

/// The formulas of a [`CompactRule`]. All but the first lose the registers that have no slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    /// As `Direct`, in an ordinary frame. Only this form has a fast path.
    Plain,
    /// `cfa = cfa_register + cfa_offset`, and `pc = *(cfa + 8 * return_slot)`.
    Direct,
    /// `cfa = *(cfa_register + cfa_offset) + addend`, and `pc` as above.
    Indirect { addend: u8 },
    /// `cfa = cfa_register + cfa_offset`, and `pc` is in this register.
    ReturnIn(u8),
}

/// Why a row is not [`CompactRule`].
enum NotCompact {
    Shape,
    Flaw(Flaw),
}

impl From<Flaw> for NotCompact {
    fn from(flaw: Flaw) -> Self {
        Self::Flaw(flaw)
    }
}

fn narrowed<T: TryFrom<U>, U>(number: U) -> Result<T, NotCompact> {
    T::try_from(number).map_err(|_| NotCompact::Shape)
}

fn in_words(bytes: i32) -> Result<i32, NotCompact> {
    (bytes % WORD == 0)
        .then_some(bytes / WORD)
        .ok_or(NotCompact::Shape)
}

impl<A: Arch> Rule<A> {
    pub(crate) fn of<S: Source>(
        cursor: &mut Cursor<'_, S>,
        fde: &Fde,
        row: &Row<A>,
    ) -> Result<Self, Flaw> {
        if row.get(fde.cie.return_column) == Column::Undefined {
            return Ok(Self::Outermost);
        }
        match CompactRule::of(cursor, fde, row) {
            Ok(compact) => Ok(Self::Compact(compact)),
            Err(NotCompact::Shape) => Ok(Self::Slow),
            Err(NotCompact::Flaw(flaw)) => Err(flaw),
        }
    }

    /// Whether the rule can be a PLT's expression, worked out for one address of the row.
    pub(crate) fn is_for_one_address(&self, row: &Row<A>) -> bool {
        matches!(row.cfa, Cfa::Expression(_))
            && matches!(self, Self::Compact(rule) if !matches!(rule.form, Form::Indirect { .. }))
    }
}

impl<A: Arch> CompactRule<A> {
    /// [`Arch::PRESERVED`] as a set.
    pub(crate) fn preserved() -> u32 {
        A::PRESERVED.iter().fold(0, |set, &one| set | bit(one))
    }

    fn of<S: Source>(
        cursor: &mut Cursor<'_, S>,
        fde: &Fde,
        row: &Row<A>,
    ) -> Result<Self, NotCompact> {
        if fde.cie.is_signal_frame || row.changed() & bit(A::SP) != 0 {
            return Err(NotCompact::Shape);
        }
        let mut rule = Self {
            cfa_offset: row.cfa_offset,
            cfa_register: 0,
            return_slot: 0,
            slots: Array::filled(0),
            slots_from_fp: false,
            form: Form::Direct,
        };
        match row.cfa {
            Cfa::Undefined => return Err(Flaw::Malformed.into()),
            Cfa::Register(register) => rule.cfa_register = register,
            Cfa::Expression(at) => {
                rule.set_cfa(simplify::<A, S>(cursor, fde, at)?.ok_or(NotCompact::Shape)?)?
            }
        }
        // Past the general registers is x86-64's pc, which only an expression can use.
        if usize::from(rule.cfa_register) >= size_of::<A::Values>() / size_of::<u64>() {
            return Err(NotCompact::Shape);
        }

        let return_column = fde.cie.return_column;
        match row.get(return_column) {
            Column::AtOffset(offset) => rule.return_slot = narrowed(in_words(offset)?)?,
            Column::Same => rule.set_return_register(return_column)?,
            Column::InRegister(register) => rule.set_return_register(register)?,
            _ => return Err(NotCompact::Shape),
        }
        rule.set_slots(cursor, fde, row)?;
        let changes_others = row.changed() & !(Self::preserved() | bit(return_column)) != 0;
        let has_usual_slots = !rule.slots_from_fp && rule.return_slot == rule.plain_return_slot();
        if rule.form == Form::Direct && has_usual_slots && !changes_others {
            rule.form = Form::Plain;
        }
        Ok(rule)
    }

    fn set_cfa(&mut self, cfa: SimpleExpression) -> Result<(), NotCompact> {
        self.cfa_register = cfa.register;
        self.cfa_offset = narrowed(cfa.offset)?;
        if let Some(addend) = cfa.addend {
            self.form = Form::Indirect {
                addend: narrowed(addend)?,
            };
        }
        Ok(())
    }

    fn set_return_register(&mut self, register: u8) -> Result<(), NotCompact> {
        if self.form != Form::Direct {
            return Err(NotCompact::Shape);
        }
        self.form = Form::ReturnIn(register);
        Ok(())
    }

    fn set_slots<S: Source>(
        &mut self,
        cursor: &mut Cursor<'_, S>,
        fde: &Fde,
        row: &Row<A>,
    ) -> Result<(), NotCompact> {
        let mut from_cfa = false;
        for (slot, &register) in self.slots.as_mut().iter_mut().zip(A::PRESERVED) {
            let words = match row.get(register) {
                Column::Same => continue,
                Column::AtOffset(offset) => {
                    from_cfa = true;
                    in_words(offset)?.wrapping_sub(self.return_slot.into())
                }
                Column::AtExpression(at) => {
                    let place = simplify::<A, S>(cursor, fde, at)?
                        .filter(|place| place.register == A::FP && place.addend.is_none())
                        .ok_or(NotCompact::Shape)?;
                    self.slots_from_fp = true;
                    in_words(narrowed(place.offset)?)?.wrapping_sub(1)
                }
                _ => return Err(NotCompact::Shape),
            };
            *slot = narrowed(words)?;
            if *slot == 0 {
                return Err(NotCompact::Shape);
            }
        }
        if from_cfa && self.slots_from_fp {
            return Err(NotCompact::Shape);
        }
        Ok(())
    }

    /// `return_slot` of a plain rule. On x86 it is a constant, which makes a step cheaper.
    pub(crate) fn plain_return_slot(&self) -> i16 {
        if A::HAS_LINK_REGISTER {
            self.return_slot
        } else {
            -1
        }
    }

    /// The frame pointer's entry in `slots`.
    pub(crate) fn fp_slot(&self) -> i8 {
        let mut slots = self.slots.as_ref().iter().zip(A::PRESERVED);
        let slot = slots.find(|(_, &register)| register == A::FP);
        slot.map_or(0, |(&slot, _)| slot)
    }

    /// Where the frame record is, in words from the CFA, if the saved registers include one.
    pub(crate) fn frame_record(&self) -> Option<i32> {
        let has_record = matches!(self.form, Form::Plain | Form::Direct)
            && !self.slots_from_fp
            && self.fp_slot() == -1;
        has_record.then_some(i32::from(self.return_slot).wrapping_sub(1))
    }
}
