// SPDX-License-Identifier: GPL-2.0

//! The step by a [`CompactRule`], which needs no access to the file.

use super::{
    super::{
        arch::{
            add_offset,
            bit,
            slot_address, //
        },
        cfi::rule::{
            CompactRule,
            Formula,
            Rule, //
        },
        code::instruction::InstructionSet,
        error::StepError,
    },
    registers::{
        LastStep,
        Registers, //
    },
    Memory, StepResult,
};

impl<A: InstructionSet> Registers<A> {
    /// Steps to the caller if the rule is of the most common kind, and otherwise does nothing.
    ///
    /// This keeps track of sp and the frame pointer alone, since a later frame rarely needs another
    /// register. If one does, the walk stops with [`StepError::UnknownRegister`], and can be
    /// repeated without fast steps.
    #[inline(always)]
    pub(crate) fn step_fast(&mut self, rule: &Rule<A>, memory: &mut impl Memory) -> Option<()> {
        let rule = match rule {
            Rule::Compact(rule) if matches!(rule.formula, Formula::Ordinary) => rule,
            _ => return None,
        };
        let base = match rule.cfa_register {
            register if register == A::SP && self.knows_sp() => self.sp(),
            register if register == A::FP => self.value(A::FP, memory).ok()?,
            _ => return None,
        };
        let cfa = add_offset(base, rule.cfa_offset);
        if cfa <= self.sp() {
            return None;
        }
        let return_slot = slot_address(cfa, rule.ordinary_return_slot());
        let pc = memory.read(return_slot).filter(|&pc| pc != 0)?;
        if rule.fp_slot() != 0 {
            self.set_saved_at(A::FP, slot_address(return_slot, rule.fp_slot()));
        }
        self.finish_step(LastStep::ReturnedFast, pc, cfa);
        Some(())
    }

    /// Forgets the registers that a fast step has left out of date.
    pub(super) fn forget_stale(&mut self) {
        if matches!(self.last_step, LastStep::ReturnedFast) {
            self.forget(CompactRule::<A>::callee_saved() & !bit(A::FP));
        }
    }

    /// Whether this is the first instruction of glibc's lazy resolver on arm64, whose row does not
    /// show the two words that the PLT pushed: the address of a GOT entry, and the link register.
    fn is_at_lazy_resolver(&self, memory: &mut impl Memory) -> bool {
        /// The PLT points the first at the start of the GOT, and jumps by the second.
        const GOT_REGISTER: u8 = 16;
        const JUMP_REGISTER: u8 = 17;
        const GOT_SIZE_MAX: u64 = 1 << 24;

        let mut check = || {
            (self.value(JUMP_REGISTER, memory).ok()? == self.pc).then_some(())?;
            let (got, link) = (self.value(GOT_REGISTER, memory).ok()?, self.link(memory)?);
            let is_got_entry = memory.read(self.sp())?.wrapping_sub(got) < GOT_SIZE_MAX;
            Some(is_got_entry && memory.read(slot_address(self.sp(), 1))? == link)
        };
        self.is_interrupted() && check() == Some(true)
    }

    /// Steps to the caller, by the rule for [`Registers::lookup_address`].
    #[inline(never)]
    pub(crate) fn step_by_rule(
        &mut self,
        rule: &CompactRule<A>,
        memory: &mut impl Memory,
    ) -> StepResult {
        self.forget_stale();
        let mut cfa = if rule.cfa_register == A::SP && !self.knows_sp() {
            // A function that saves a frame record points the frame pointer at it.
            let record = rule.frame_record().ok_or(StepError::UnknownRegister)?;
            slot_address(self.value(A::FP, memory)?, record.wrapping_neg())
        } else {
            add_offset(self.value(rule.cfa_register, memory)?, rule.cfa_offset)
        };
        if let Formula::Indirect { addend } = rule.formula {
            cfa = add_offset(memory.read_needed(cfa)?, addend);
        }
        let return_slot = slot_address(cfa, rule.return_slot);
        // clang's rows still name the slots of a frame that has just been popped.
        let is_popped = cfa == self.sp() && return_slot < cfa;
        let pc = match rule.formula {
            Formula::PcInRegister(register) => self.pc_in(register, memory)?,
            _ if A::HAS_LINK_REGISTER && self.is_interrupted() && is_popped => {
                return self.step_at_entry(memory)
            }
            _ => memory.read_needed(return_slot)?,
        };
        if A::HAS_LINK_REGISTER && cfa == self.sp() && self.is_at_lazy_resolver(memory) {
            cfa = slot_address(cfa, 2);
        }
        if !self.is_progress(cfa, matches!(rule.formula, Formula::PcInRegister(_))) {
            self.switch_stack(cfa, pc, memory)?;
        }
        let mut slots_base = Some(return_slot);
        if rule.slots_from_fp {
            let fp = self.value(A::FP, memory)?;
            // gcc leaves these columns in force after the epilogue has popped the frame pointer.
            let is_saved =
                matches!(rule.formula, Formula::Indirect { .. }) || (self.sp()..cfa).contains(&fp);
            slots_base = is_saved.then_some(slot_address(fp, 1));
        }
        if let Formula::PcInRegister(register) = rule.formula {
            self.forget(bit(register));
        }
        if rule.formula != Formula::Ordinary {
            self.forget(!CompactRule::<A>::callee_saved());
        }
        for (&slot, &register) in rule.slots.as_ref().iter().zip(A::CALLEE_SAVED) {
            if let (Some(base), true) = (slots_base, slot != 0) {
                self.set_saved_at(register, slot_address(base, slot));
            }
        }
        Ok(self.finish_step(LastStep::Returned, pc, cfa))
    }
}
