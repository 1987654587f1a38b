// SPDX-License-Identifier: GPL-2.0

//! A row, reduced to a few bytes that can be cached and applied without the file.

use super::{
    super::{
        arch::{
            bit,
            to_words,
            Arch,
            WORD, //
        },
        error::CfiError,
    },
    cursor::Cursor,
    entry::Fde,
    expression::{
        simplify,
        SimpleExpression, //
    },
    row::{
        CfaRule,
        Column,
        ExpressionOffset,
        Row, //
    },
};
use crate::content::elf::Source;

/// What the tables say about one address: 16 bytes on x86-64, and 24 on arm64.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Rule<A: Arch> {
    Compact(CompactRule<A>),
    /// The return address is undefined, which marks the outermost frame.
    Outermost,
    /// See [`starts_fiber`](super::tables::TableReader::starts_fiber).
    FiberStart,
    /// The row describes the kernel's own signal frame, as in [`Arch::SIGNAL_SLOTS`].
    Signal,
    /// Any other row that is not compact. Each step reads it from the file.
    Complex,
    /// No FDE covers the address.
    #[default]
    NoFde,
    /// No FDE either, and close after the file's entry point, as in the dynamic loader. A call
    /// from here, with a frame pointer of 0, is the outermost one.
    Startup,
    Invalid(CfiError),
}

/// A row of a common shape.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CompactRule<A: Arch> {
    pub(crate) formula: Formula,
    pub(crate) cfa_register: u8,
    pub(crate) cfa_offset: i32,
    /// Where the return address is, in words from the CFA.
    pub(crate) return_slot: i16,
    /// Where each of [`Arch::CALLEE_SAVED`] is, in words from the return address. 0 means that it
    /// is still in its register.
    pub(crate) slots: A::Slots,
    /// The slots count from `fp + 8` instead, as in a frame that gcc has realigned.
    pub(crate) slots_from_fp: bool,
}

/// How a [`CompactRule`] gives the CFA and the caller's pc. All but the first lose the registers
/// that are not callee-saved.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Formula {
    /// As `Direct`, in a frame that saves only callee-saved registers. Only this has a fast path.
    Ordinary,
    /// `cfa = cfa_register + cfa_offset`, and `pc = *(cfa + 8 * return_slot)`.
    #[default]
    Direct,
    /// `cfa = *(cfa_register + cfa_offset) + addend`, and `pc` as above.
    Indirect { addend: u8 },
    /// `cfa = cfa_register + cfa_offset`, and `pc` is in this register.
    PcInRegister(u8),
}

impl<A: Arch> Rule<A> {
    pub(super) fn from_row<S: Source>(
        cursor: &mut Cursor<'_, S>,
        fde: &Fde,
        row: &Row<A>,
    ) -> Result<Self, CfiError> {
        if row.get(fde.cie.return_column) == Column::Undefined {
            return Ok(Self::Outermost);
        }
        if fde.cie.is_signal_frame && is_kernel_signal_frame(cursor, fde, row)? {
            return Ok(Self::Signal);
        }
        if fde.cie.is_signal_frame || row.changed & bit(A::SP) != 0 {
            return Ok(Self::Complex);
        }
        let mut error = (row.cfa == CfaRule::Undefined).then_some(CfiError::Malformed);
        let compact = CompactRule::from_row(row, fde.cie.return_column, |at| {
            let result = simplify::<A, S>(cursor, fde, at);
            result.inspect_err(|&cause| error = Some(cause)).ok()?
        });
        error.map_or(Ok(compact.map_or(Self::Complex, Self::Compact)), Err)
    }

    /// Whether the rule may come from a PLT's expression, whose result depends on the address.
    pub(super) fn is_for_one_address(&self, row: &Row<A>) -> bool {
        let is_direct = |formula| !matches!(formula, Formula::Indirect { .. });
        matches!(row.cfa, CfaRule::Expression(_))
            && matches!(self, Self::Compact(rule) if is_direct(rule.formula))
    }
}

/// Whether the row puts each register, and the pc, just where the kernel saves it. glibc's does.
#[inline(never)]
fn is_kernel_signal_frame<A: Arch, S: Source>(
    cursor: &mut Cursor<'_, S>,
    fde: &Fde,
    row: &Row<A>,
) -> Result<bool, CfiError> {
    // With a link register, no column is left for the pc.
    if A::HAS_LINK_REGISTER || fde.cie.return_column != A::RETURN_COLUMN {
        return Ok(false);
    }
    for (register, &slot) in (0..u8::MAX).zip(A::SIGNAL_SLOTS.iter().chain([&A::SIGNAL_PC_SLOT])) {
        let Column::Expression(at) = row.get(register) else {
            return Ok(false);
        };
        let expected = SimpleExpression {
            register: A::SP,
            offset: i64::from(slot).wrapping_mul(WORD.into()),
            addend: None,
        };
        if simplify::<A, S>(cursor, fde, at)? != Some(expected) {
            return Ok(false);
        }
    }
    Ok(true)
}

impl<A: Arch> CompactRule<A> {
    /// [`Arch::CALLEE_SAVED`] as a set.
    pub(crate) fn callee_saved() -> u32 {
        A::CALLEE_SAVED.iter().fold(0, |set, &one| set | bit(one))
    }

    /// Returns `None` if the row has no common shape.
    fn from_row(
        row: &Row<A>,
        return_column: u8,
        mut simplify: impl FnMut(ExpressionOffset) -> Option<SimpleExpression>,
    ) -> Option<Self> {
        let mut rule = Self::default();
        (rule.cfa_register, rule.cfa_offset) = match row.cfa {
            CfaRule::Undefined => return None,
            CfaRule::Register(register) => (register, row.cfa_offset),
            CfaRule::Expression(at) => {
                let cfa = simplify(at)?;
                if let Some(addend) = cfa.addend {
                    let addend = addend.try_into().ok()?;
                    rule.formula = Formula::Indirect { addend };
                }
                (cfa.register, cfa.offset.try_into().ok()?)
            }
        };
        // Past the general registers is x86-64's pc, which only an expression can use.
        if usize::from(rule.cfa_register) >= size_of::<A::Values>() / size_of::<u64>() {
            return None;
        }

        match row.get(return_column) {
            Column::Offset(offset) => rule.return_slot = to_words(offset)?,
            _ if rule.formula != Formula::Direct => return None,
            Column::SameValue => rule.formula = Formula::PcInRegister(return_column),
            Column::Register(register) => rule.formula = Formula::PcInRegister(register),
            _ => return None,
        }

        let mut has_slots_from_cfa = false;
        for (slot, &register) in rule.slots.as_mut().iter_mut().zip(A::CALLEE_SAVED) {
            let words = match row.get(register) {
                Column::SameValue => continue,
                Column::Offset(offset) => {
                    has_slots_from_cfa = true;
                    to_words(offset)?.checked_sub(rule.return_slot)?
                }
                Column::Expression(at) => {
                    let place = simplify(at)
                        .filter(|place| place.register == A::FP && place.addend.is_none())?;
                    rule.slots_from_fp = true;
                    to_words(place.offset.try_into().ok()?)?.checked_sub(1)?
                }
                _ => return None,
            };
            *slot = i8::try_from(words).ok().filter(|&slot| slot != 0)?;
        }
        if has_slots_from_cfa && rule.slots_from_fp {
            return None;
        }

        // glibc's lazy resolver on arm64 leaves out of its CFA the two words that the PLT pushed.
        // The return address is the second, and cannot be in the caller's frame.
        if A::HAS_LINK_REGISTER && rule.formula == Formula::Direct && rule.return_slot == 1 {
            (rule.cfa_offset, rule.return_slot) = (rule.cfa_offset.checked_add(2 * WORD)?, -1);
        }

        let changes_others = row.changed & !(Self::callee_saved() | bit(return_column)) != 0;
        let has_usual_slots =
            !rule.slots_from_fp && rule.return_slot == rule.ordinary_return_slot();
        if rule.formula == Formula::Direct && has_usual_slots && !changes_others {
            rule.formula = Formula::Ordinary;
        }
        Some(rule)
    }

    /// `return_slot` of an ordinary frame. On x86 it is a constant, which makes a step cheaper.
    pub(crate) fn ordinary_return_slot(&self) -> i16 {
        if A::HAS_LINK_REGISTER {
            self.return_slot
        } else {
            -1
        }
    }

    /// The frame pointer's entry in `slots`.
    pub(crate) fn fp_slot(&self) -> i8 {
        let mut slots = self.slots.as_ref().iter().zip(A::CALLEE_SAVED);
        let slot = slots.find(|(_, &register)| register == A::FP);
        slot.map_or(0, |(&slot, _)| slot)
    }

    /// Where the frame record is, in words from the CFA, if the saved registers include one.
    pub(crate) fn frame_record(&self) -> Option<i32> {
        let has_record = matches!(self.formula, Formula::Ordinary | Formula::Direct)
            && !self.slots_from_fp
            && self.fp_slot() == -1;
        has_record.then_some(i32::from(self.return_slot).wrapping_sub(1))
    }
}
