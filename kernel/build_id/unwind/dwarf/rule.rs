// SPDX-License-Identifier: GPL-2.0

//! A row, reduced to a few bytes that can be remembered and applied without the file.

use super::{
    super::code::CodeRule,
    arch::{
        bit,
        Array,
        WORD, //
    },
    entry::Fde,
    expression::{
        simplify,
        Simple, //
    },
    reader::Reader,
    row::{
        Cfa,
        Column,
        Row, //
    },
    Arch,
    Flaw, //
};
use crate::elf::Source;

/// How to step from one address: 16 bytes on x86-64, and 24 on arm64.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rule<A: Arch> {
    Compact(Compact<A>),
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
///
/// Unless a variation says otherwise, the CFA is `cfa_register + cfa_offset`, and the return
/// address is at the anchor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Compact<A: Arch> {
    pub(super) cfa_offset: i32,
    pub(super) cfa_register: u8,
    /// In words from the CFA. On arm64, registers are saved at the far end of large frames.
    pub(super) anchor: i16,
    /// Where each of [`Arch::PRESERVED`] is saved, in words from the anchor, or 0 if it is not.
    pub(super) slots: A::Slots,
    /// No variations, and the usual anchor. Its spare values tell the kinds of [`Rule`] apart.
    pub(super) is_plain: bool,
    pub(super) variations: u8,
    /// For [`INDIRECT`] or for [`RETURN_IN_REGISTER`], which exclude each other.
    pub(super) operand: u8,
}

/// The CFA is `*(cfa_register + cfa_offset) + operand`.
pub(super) const INDIRECT: u8 = 1 << 0;
/// The return address is in register `operand`.
pub(super) const RETURN_IN_REGISTER: u8 = 1 << 1;
/// The slots count from the word above the frame pointer, as in a frame that gcc has realigned.
pub(super) const SLOTS_FROM_FP: u8 = 1 << 2;
/// The row changes a register that has no slot, so all of those become unknown.
pub(super) const LOSES_SCRATCH: u8 = 1 << 3;

/// Why a row is not [`Compact`].
enum Misfit {
    Shape,
    Flaw(Flaw),
}

impl From<Flaw> for Misfit {
    fn from(flaw: Flaw) -> Self {
        Self::Flaw(flaw)
    }
}

fn fit<T: TryFrom<U>, U>(number: U) -> Result<T, Misfit> {
    T::try_from(number).map_err(|_| Misfit::Shape)
}

fn in_words(bytes: i32) -> Result<i32, Misfit> {
    match bytes % WORD {
        0 => Ok(bytes / WORD),
        _ => Err(Misfit::Shape),
    }
}

impl<A: Arch> Rule<A> {
    #[inline(always)]
    pub(super) fn of<S: Source>(
        reader: &mut Reader<'_, S>,
        fde: &Fde,
        row: &Row<A>,
    ) -> Result<Self, Flaw> {
        if row.get(fde.cie.return_column) == Column::Undefined {
            return Ok(Self::Outermost);
        }
        match Compact::of(reader, fde, row) {
            Ok(compact) => Ok(Self::Compact(compact)),
            Err(Misfit::Shape) => Ok(Self::Slow),
            Err(Misfit::Flaw(flaw)) => Err(flaw),
        }
    }

    /// Whether the rule can be a PLT's expression, worked out for one address of the row.
    pub(super) fn may_be_folded(&self, row: &Row<A>) -> bool {
        matches!(row.cfa, Cfa::Expression(_))
            && matches!(self, Self::Compact(rule) if rule.variations & INDIRECT == 0)
    }
}

impl<A: Arch> Compact<A> {
    /// [`Arch::PRESERVED`] as a set.
    pub(super) fn preserved() -> u32 {
        A::PRESERVED.iter().fold(0, |set, &one| set | bit(one))
    }

    #[inline(always)]
    fn of<S: Source>(reader: &mut Reader<'_, S>, fde: &Fde, row: &Row<A>) -> Result<Self, Misfit> {
        if fde.cie.is_signal_frame || row.changed() & bit(A::SP) != 0 {
            return Err(Misfit::Shape);
        }
        let mut rule = Self {
            cfa_offset: row.cfa_offset,
            cfa_register: 0,
            anchor: 0,
            slots: Array::filled(0),
            is_plain: false,
            variations: 0,
            operand: 0,
        };
        match row.cfa {
            Cfa::Undefined => return Err(Flaw::Malformed.into()),
            Cfa::Register(register) => rule.cfa_register = register,
            Cfa::Expression(at) => {
                rule.set_cfa(simplify::<A, S>(reader, fde, at)?.ok_or(Misfit::Shape)?)?
            }
        }
        // Past the general registers is x86-64's pc, which only an expression can use.
        if usize::from(rule.cfa_register) >= size_of::<A::Values>() / size_of::<u64>() {
            return Err(Misfit::Shape);
        }

        let return_column = fde.cie.return_column;
        match row.get(return_column) {
            Column::AtOffset(offset) => rule.anchor = fit(in_words(offset)?)?,
            Column::Same => rule.set_return_register(return_column)?,
            Column::InRegister(register) => rule.set_return_register(register)?,
            _ => return Err(Misfit::Shape),
        }
        if row.changed() & !(Self::preserved() | bit(return_column)) != 0 {
            rule.variations |= LOSES_SCRATCH;
        }
        rule.set_slots(reader, fde, row)?;
        rule.is_plain = rule.variations == 0 && rule.anchor == rule.plain_anchor();
        Ok(rule)
    }

    fn set_cfa(&mut self, cfa: Simple) -> Result<(), Misfit> {
        self.cfa_register = cfa.register;
        self.cfa_offset = fit(cfa.offset)?;
        if let Some(addend) = cfa.addend {
            self.variations |= INDIRECT;
            self.operand = fit(addend)?;
        }
        Ok(())
    }

    fn set_return_register(&mut self, register: u8) -> Result<(), Misfit> {
        if self.variations & INDIRECT != 0 {
            return Err(Misfit::Shape);
        }
        self.variations |= RETURN_IN_REGISTER;
        self.operand = register;
        Ok(())
    }

    #[inline(always)]
    fn set_slots<S: Source>(
        &mut self,
        reader: &mut Reader<'_, S>,
        fde: &Fde,
        row: &Row<A>,
    ) -> Result<(), Misfit> {
        let mut from_cfa = false;
        for (slot, &register) in self.slots.as_mut().iter_mut().zip(A::PRESERVED) {
            let words = match row.get(register) {
                Column::Same => continue,
                Column::AtOffset(offset) => {
                    from_cfa = true;
                    in_words(offset)?.wrapping_sub(self.anchor.into())
                }
                Column::AtExpression(at) => {
                    let place = simplify::<A, S>(reader, fde, at)?
                        .filter(|place| place.register == A::FP && place.addend.is_none())
                        .ok_or(Misfit::Shape)?;
                    self.variations |= SLOTS_FROM_FP;
                    in_words(fit(place.offset)?)?.wrapping_sub(1)
                }
                _ => return Err(Misfit::Shape),
            };
            *slot = fit(words)?;
            if *slot == 0 {
                return Err(Misfit::Shape);
            }
        }
        match from_cfa && self.variations & SLOTS_FROM_FP != 0 {
            true => Err(Misfit::Shape),
            false => Ok(()),
        }
    }

    /// The anchor of a plain rule. A constant makes each slot cheaper.
    #[inline(always)]
    pub(super) fn plain_anchor(&self) -> i16 {
        match A::HAS_LINK_REGISTER {
            true => self.anchor,
            false => -1,
        }
    }

    /// The frame pointer's entry in `slots`.
    #[inline(always)]
    pub(super) fn fp_slot(&self) -> i8 {
        let mut slots = self.slots.as_ref().iter().zip(A::PRESERVED);
        let slot = slots.find(|(_, &register)| register == A::FP);
        slot.map_or(0, |(&slot, _)| slot)
    }

    /// Where the frame record is, in words from the CFA, if the saved registers include one.
    pub(super) fn frame_record(&self) -> Option<i32> {
        let has_record = self.variations & !LOSES_SCRATCH == 0 && self.fp_slot() == -1;
        has_record.then_some(i32::from(self.anchor).wrapping_sub(1))
    }
}
