// SPDX-License-Identifier: GPL-2.0

//! The step by a [`Rule`].

use super::{
    super::{
        arch::{
            add_offset,
            bit,
            slot_address, //
        },
        cfi::rule::{
            CompactRule,
            Form,
            Rule, //
        },
        code::{
            CodeRule,
            InstructionSet, //
        },
        stop::Stop,
    },
    registers::{
        LastStep,
        Registers, //
    },
    Memory, Step,
};

impl<A: InstructionSet> Registers<A> {
    /// Steps to the caller if the rule is of the most common kind, and otherwise does nothing.
    ///
    /// This keeps track of sp and the frame pointer alone, since a later frame rarely needs another
    /// register. If one does, the walk stops with [`Stop::UnknownRegister`], and can be repeated
    /// with [`Registers::step`] alone.
    #[inline(always)]
    pub(crate) fn step_fast(&mut self, rule: &Rule<A>, memory: &mut impl Memory) -> Option<()> {
        let Rule::Compact(
            rule @ CompactRule {
                form: Form::Plain, ..
            },
        ) = rule
        else {
            return None;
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
        let return_slot = slot_address(cfa, rule.plain_return_slot());
        let pc = memory.read(return_slot).filter(|&pc| pc != 0)?;
        if rule.fp_slot() != 0 {
            self.note_saved(A::FP, slot_address(return_slot, rule.fp_slot()));
        }
        self.finish_step(LastStep::ReturnedFast, pc, cfa);
        Some(())
    }

    /// Steps to the caller, by the rule for [`Registers::lookup_address`].
    #[inline(never)]
    pub(crate) fn step(&mut self, rule: &Rule<A>, memory: &mut impl Memory) -> Result<Step, Stop> {
        if self.last_step == LastStep::ReturnedFast {
            self.forget(CompactRule::<A>::preserved() & !bit(A::FP));
        }
        match rule {
            Rule::Compact(rule) => self.step_by_compact(rule, memory),
            Rule::Outermost | Rule::FiberStart => Ok(Step::Outermost),
            Rule::Slow => Ok(Step::NeedsTables),
            Rule::NoFde => self.step_by_code(&CodeRule::UNKNOWN, memory),
            Rule::Startup => self.step_by_code(&CodeRule::UNKNOWN.at_startup(), memory),
            Rule::Code(rule) => self.step_by_code(rule, memory),
            Rule::Flawed(flaw) => Err((*flaw).into()),
        }
    }

    fn step_by_compact(
        &mut self,
        rule: &CompactRule<A>,
        memory: &mut impl Memory,
    ) -> Result<Step, Stop> {
        let mut cfa = if rule.cfa_register == A::SP && !self.knows_sp() {
            // A function that saves a frame record points the frame pointer at it.
            let record = rule.frame_record().ok_or(Stop::UnknownRegister)?;
            slot_address(self.value(A::FP, memory)?, record.wrapping_neg())
        } else {
            add_offset(self.value(rule.cfa_register, memory)?, rule.cfa_offset)
        };
        if let Form::Indirect { addend } = rule.form {
            cfa = memory
                .read(cfa)
                .ok_or(Stop::Unreadable)?
                .wrapping_add(addend.into());
        }
        let return_slot = slot_address(cfa, rule.return_slot);
        // clang's rows still name the slots of a frame that has just been popped.
        let is_popped = cfa == self.sp() && return_slot < cfa;
        let pc = match rule.form {
            Form::ReturnIn(register) => self.return_address_in(register, memory)?,
            _ if A::HAS_LINK_REGISTER && self.is_interrupted() && is_popped => {
                return self.step_at_entry(memory)
            }
            _ => memory.read(return_slot).ok_or(Stop::Unreadable)?,
        };
        self.check_progress(cfa, pc, matches!(rule.form, Form::ReturnIn(_)), memory)?;
        let mut slots_base = Some(return_slot);
        if rule.slots_from_fp {
            let fp = self.value(A::FP, memory)?;
            // gcc leaves these columns in force after the epilogue has popped the frame pointer.
            let is_saved =
                matches!(rule.form, Form::Indirect { .. }) || (self.sp()..cfa).contains(&fp);
            slots_base = is_saved.then_some(slot_address(fp, 1));
        }
        if let Form::ReturnIn(register) = rule.form {
            self.forget(bit(register));
        }
        if rule.form != Form::Plain {
            self.forget(!CompactRule::<A>::preserved());
        }
        for (&slot, &register) in rule.slots.as_ref().iter().zip(A::PRESERVED) {
            if let (Some(base), true) = (slots_base, slot != 0) {
                self.note_saved(register, slot_address(base, slot));
            }
        }
        Ok(self.finish_step(LastStep::Returned, pc, cfa))
    }
}
