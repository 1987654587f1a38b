// SPDX-License-Identifier: GPL-2.0

//! The registers of one frame, and the step to its caller by a [`Rule`].

use super::{
    super::code::CodeRule,
    arch::{
        bit,
        displaced,
        slot_address, //
    },
    no_fde::{
        follows_call,
        CodeStep,
        SCANS_MAX, //
    },
    rule::{
        Compact,
        INDIRECT,
        LOSES_SCRATCH,
        RETURN_IN_REGISTER,
        SLOTS_FROM_FP, //
    },
    Arch,
    Memory,
    Method,
    Rule,
    Step,
    Stop, //
};

/// The most signal frames and changes of stack in one walk. No other step can lead to a loop.
const DETOURS_MAX: u8 = 32;

/// A frame that is less than this below sp is not on another stack: it has returned.
const DEAD_ZONE: u64 = 256;

/// How the walk got to a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    /// The frame was interrupted, so its pc is the next instruction, not a return address.
    Interrupted,
    Returned,
    /// By quick steps, which [`Registers::step`] has yet to forget the other registers for.
    ReturnedQuickly,
    /// By a step that `code_step` describes.
    WithoutFde,
}

/// What is known of the registers in one frame. After a step has failed, they mean nothing.
#[derive(Clone)]
pub(crate) struct Registers<A: Arch> {
    /// The value of each register, or its address if it is in `saved`. Few are ever read.
    pub(super) values: A::Values,
    /// Never includes sp.
    pub(super) saved: u32,
    /// The registers that are unknown, unless they are in `saved`.
    pub(super) lost: u32,
    pub(super) pc: u64,
    pub(super) arrival: Arrival,
    pub(super) code_step: CodeStep,
    detours_left: u8,
    /// How many more words of the stack may be searched for return addresses.
    pub(super) scans_left: u16,
}

impl<A: Arch> Registers<A> {
    /// Starts at an interrupted frame. `values` is in DWARF's order: see the [`Arch`].
    #[inline(always)]
    pub(crate) fn new(values: A::Values, pc: u64) -> Self {
        Self {
            values,
            saved: 0,
            lost: 0,
            pc,
            arrival: Arrival::Interrupted,
            code_step: CodeStep::AT_ENTRY,
            detours_left: DETOURS_MAX,
            scans_left: SCANS_MAX,
        }
    }

    /// The frame's address as a stack trace shows it. After a step, it may still be signed.
    #[inline(always)]
    pub(crate) fn pc(&self) -> u64 {
        self.pc
    }

    #[inline(always)]
    pub(crate) fn set_pc(&mut self, pc: u64) {
        self.pc = pc;
    }

    /// The stack pointer. On arm64, after a step by the frame pointer, it is a lower bound.
    #[inline(always)]
    pub(crate) fn sp(&self) -> u64 {
        let sp = self.values.as_ref().get(usize::from(A::SP));
        sp.copied().unwrap_or(0)
    }

    /// Whether [`Registers::pc`] is the next instruction to run, and not a return address.
    #[inline(always)]
    pub(crate) fn is_interrupted(&self) -> bool {
        self.arrival == Arrival::Interrupted
    }

    /// How the last step was found.
    #[inline(always)]
    pub(crate) fn method(&self) -> Method {
        match self.arrival {
            Arrival::WithoutFde => self.code_step.method,
            _ => Method::Tables,
        }
    }

    /// The address whose rule applies. A call can be the last instruction of its function, so
    /// for a return address it is the one before.
    #[inline(always)]
    pub(crate) fn lookup_address(&self) -> u64 {
        self.pc
            .wrapping_sub((self.arrival != Arrival::Interrupted).into())
    }

    /// Steps to the caller if the rule is of the most common kind, and otherwise does nothing.
    ///
    /// This keeps track of sp and the frame pointer alone, since a later frame rarely needs another
    /// register. If one does, the walk stops with [`Stop::UnknownRegister`], and can be repeated
    /// with [`Registers::step`] alone.
    #[inline(always)]
    pub(crate) fn step_quickly(&mut self, rule: &Rule<A>, memory: &mut impl Memory) -> Option<()> {
        let Rule::Compact(rule @ Compact { is_plain: true, .. }) = rule else {
            return None;
        };
        let base = match rule.cfa_register {
            register if register == A::SP && self.knows_sp() => self.sp(),
            register if register == A::FP => self.value(A::FP, memory).ok()?,
            _ => return None,
        };
        let cfa = displaced(base, rule.cfa_offset);
        if cfa <= self.sp() {
            return None;
        }
        let anchor = slot_address(cfa, rule.plain_anchor());
        let pc = memory.read(anchor).filter(|&pc| pc != 0)?;
        if rule.fp_slot() != 0 {
            self.note_saved(A::FP, slot_address(anchor, rule.fp_slot()));
        }
        self.arrive(Arrival::ReturnedQuickly, pc, cfa);
        Some(())
    }

    /// Steps to the caller, by the rule for [`Registers::lookup_address`].
    #[inline(never)]
    pub(crate) fn step(&mut self, rule: &Rule<A>, memory: &mut impl Memory) -> Result<Step, Stop> {
        if self.arrival == Arrival::ReturnedQuickly {
            self.forget(Compact::<A>::preserved() & !bit(A::FP));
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
        rule: &Compact<A>,
        memory: &mut impl Memory,
    ) -> Result<Step, Stop> {
        let has = |variation| rule.variations & variation != 0;
        let mut cfa = if rule.cfa_register == A::SP && !self.knows_sp() {
            // A function that saves a frame record points the frame pointer at it.
            let record = rule.frame_record().ok_or(Stop::UnknownRegister)?;
            slot_address(self.value(A::FP, memory)?, record.wrapping_neg())
        } else {
            displaced(self.value(rule.cfa_register, memory)?, rule.cfa_offset)
        };
        if has(INDIRECT) {
            let stored = memory.read(cfa).ok_or(Stop::Unreadable)?;
            cfa = stored.wrapping_add(rule.operand.into());
        }
        let mut anchor = slot_address(cfa, rule.anchor);
        // clang's rows still name the slots of a frame that has just been popped.
        let is_popped = cfa == self.sp() && anchor < cfa && !has(RETURN_IN_REGISTER);
        if A::HAS_LINK_REGISTER && self.arrival == Arrival::Interrupted && is_popped {
            return self.step_at_entry(memory);
        }
        let pc = match has(RETURN_IN_REGISTER) {
            true => self.return_address_in(rule.operand, memory)?,
            false => memory.read(anchor).ok_or(Stop::Unreadable)?,
        };
        self.check_progress(cfa, pc, has(RETURN_IN_REGISTER), memory)?;
        let mut is_restored = false;
        if has(SLOTS_FROM_FP) {
            let fp = self.value(A::FP, memory)?;
            anchor = slot_address(fp, 1);
            // gcc leaves these columns in force after the epilogue has popped the frame pointer.
            is_restored = !has(INDIRECT) && !(self.sp()..cfa).contains(&fp);
        }
        if has(RETURN_IN_REGISTER) {
            self.forget(bit(rule.operand));
        }
        if has(LOSES_SCRATCH) {
            self.forget(!Compact::<A>::preserved());
        }
        if !is_restored {
            self.note_slots(&rule.slots, anchor);
        }
        Ok(self.arrive(Arrival::Returned, pc, cfa))
    }

    #[inline(always)]
    pub(crate) fn knows_sp(&self) -> bool {
        !A::HAS_LINK_REGISTER || self.arrival != Arrival::WithoutFde || self.code_step.is_sp_exact
    }

    /// The value that a register has in this frame. After a quick step, only sp and fp have one.
    #[inline(always)]
    pub(crate) fn value(&self, register: u8, memory: &mut impl Memory) -> Result<u64, Stop> {
        if register == A::SP && self.knows_sp() {
            return Ok(self.sp());
        }
        let value = self.values.as_ref().get(usize::from(register));
        let value = *value.ok_or(Stop::UnknownRegister)?;
        if self.saved & bit(register) != 0 {
            memory.read(value).ok_or(Stop::Unreadable)
        } else if self.lost & bit(register) != 0 || register == A::SP {
            Err(Stop::UnknownRegister)
        } else {
            Ok(value)
        }
    }

    pub(super) fn return_address_in(
        &self,
        register: u8,
        memory: &mut impl Memory,
    ) -> Result<u64, Stop> {
        // A frame that made a call has overwritten its link register.
        if register == A::RETURN_COLUMN && self.arrival != Arrival::Interrupted {
            return Err(Stop::UnknownRegister);
        }
        self.value(register, memory)
    }

    #[inline(always)]
    pub(super) fn store(&mut self, register: u8, value: u64) {
        if let Some(stored) = self.values.as_mut().get_mut(usize::from(register)) {
            *stored = value;
        }
    }

    #[inline(always)]
    pub(super) fn note_saved(&mut self, register: u8, address: u64) {
        self.store(register, address);
        self.saved |= bit(register);
    }

    #[inline(always)]
    fn note_slots(&mut self, slots: &A::Slots, anchor: u64) {
        for (&slot, &register) in slots.as_ref().iter().zip(A::PRESERVED) {
            if slot != 0 {
                self.note_saved(register, slot_address(anchor, slot));
            }
        }
    }

    pub(super) fn forget(&mut self, set: u32) {
        self.saved &= !set;
        self.lost |= set;
    }

    #[inline(always)]
    pub(super) fn arrive(&mut self, arrival: Arrival, pc: u64, sp: u64) -> Step {
        self.store(A::SP, sp);
        self.pc = pc;
        self.arrival = arrival;
        match pc {
            0 => Step::Outermost,
            _ => Step::Caller,
        }
    }

    /// A frame can be empty only if its return address is in a register, which the step then
    /// forgets. So that cannot go on for ever.
    pub(super) fn check_progress(
        &mut self,
        sp: u64,
        pc: u64,
        may_be_empty: bool,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        match sp > self.sp() || (may_be_empty && sp == self.sp()) {
            true => Ok(()),
            false => self.change_stack(sp, pc, memory),
        }
    }

    /// Allows a step to a lower address, if it is a return from a call on another stack. Go and
    /// libraries that grow the stack make such calls.
    #[cold]
    #[inline(never)]
    pub(super) fn change_stack(
        &mut self,
        sp: u64,
        pc: u64,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        if self.sp().saturating_sub(sp) < DEAD_ZONE || follows_call::<A>(pc, memory) != Some(true) {
            return Err(Stop::NoProgress);
        }
        self.take_detour()
    }

    pub(super) fn take_detour(&mut self) -> Result<(), Stop> {
        self.detours_left = self.detours_left.checked_sub(1).ok_or(Stop::OverBudget)?;
        Ok(())
    }
}
