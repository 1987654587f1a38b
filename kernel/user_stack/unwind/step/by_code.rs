// SPDX-License-Identifier: GPL-2.0

//! The steps from code that has no FDE: JIT code, Go, musl, assembly and some signal trampolines.
//!
//! A [`CodeRule`] can be wrong, so the return address that it gives is checked. If there is none,
//! or the check fails, the step follows the frame pointer. That may be an outer function's, so the
//! step is a [`Method::Guess`] unless the code or the stack shows otherwise.

use super::{
    super::{
        arch::{
            add_offset,
            bit,
            slot_address,
            WORD, //
        },
        budget::Budget,
        code::{
            self,
            instruction::InstructionSet,
            reader::CodeReader,
            rule::{
                BaseRegister,
                CodeRule,
                Fallback,
                FrameKind,
                FrameLayout,
                Location,
                ReturnCheck, //
            },
        },
        error::StepError,
    },
    registers::{
        LastStep,
        Registers, //
    },
    Memory, Method, Step, StepResult,
};

/// An unproven frame record counts only if the next one is at most this many bytes above it.
const NEXT_RECORD_DISTANCE_MAX: u64 = 1 << 20;

/// The most words of one frame that are searched for return addresses.
const FRAME_SCAN_WORDS_MAX: u64 = 256;
/// Decoding a prologue is charged as a search of this many words.
const PROLOGUE_SCAN_WORDS: u16 = 16;

/// The most bytes that a function is taken to have pushed since its prologue.
const PUSHED_SIZE_MAX: u64 = 32;

/// No code is mapped below this address, or this close to sp.
const CODE_DISTANCE_MIN: u64 = 1 << 16;

impl<A: InstructionSet> Registers<A> {
    /// Steps from a pc that is known to be the first instruction of a function.
    pub(crate) fn step_at_entry(&mut self, memory: &mut impl Memory) -> StepResult {
        let (pc, sp) = if A::HAS_LINK_REGISTER {
            (self.pc_in(A::RETURN_COLUMN, memory)?, self.sp())
        } else {
            (memory.read_needed(self.sp())?, slot_address(self.sp(), 1))
        };
        if pc == 0 {
            return Err(StepError::NoFramePointer);
        }
        Ok(self.finish_step(LastStep::Returned, pc, sp))
    }

    /// Steps from a signal trampoline to the interrupted frame.
    ///
    /// [`Registers::step_by_code`] does so if it can read the trampoline's code. But a page of the
    /// vDSO is not mapped until it has run, so a caller that knows the address calls this.
    pub(crate) fn step_through_signal(&mut self, memory: &mut impl Memory) -> StepResult {
        if !self.knows_sp() {
            // The kernel also leaves a frame record, which skips the interrupted function.
            return self.step_by_fp(Method::Guess, memory);
        }
        self.count_stack_switch()?;
        let frame = self.sp();
        for (register, &slot) in (0..u8::MAX).zip(A::SIGNAL_SLOTS) {
            self.set_saved_at(register, slot_address(frame, slot));
        }
        self.saved &= !bit(A::SP);
        let sp = memory.read_needed(self.sp())?;
        let pc = memory.read_needed(slot_address(frame, A::SIGNAL_PC_SLOT))?;
        Ok(self.finish_step(LastStep::Interrupted, pc, sp))
    }

    /// The link register of an interrupted frame, on an architecture that has one.
    pub(crate) fn link(&self, memory: &mut impl Memory) -> Option<u64> {
        A::HAS_LINK_REGISTER.then(|| self.pc_in(A::RETURN_COLUMN, memory).ok())?
    }

    /// Steps from an interrupted function without an FDE that is known to have made no call yet,
    /// so that `link` is its return address.
    pub(crate) fn step_by_link(&mut self, link: u64, memory: &mut impl Memory) -> StepResult {
        let read = &mut |address| memory.read(address);
        let rule = code::analyze::<A>(self.pc, false, read, &mut Budget(code::COST_MAX));
        if let Some(FrameKind::Layout(layout)) = rule.map(|rule| rule.frame) {
            if let Some(step) = self.step_by_layout(&layout, false, memory) {
                return step;
            }
        }
        match self.read_record(memory) {
            Ok(record) if record.pc == link => {
                self.step_by_record(&record, Method::FramePointer, memory)
            }
            // The function has no frame record, so the frame pointer is still its caller's.
            _ => {
                self.forget(!bit(A::FP));
                let last_step = LastStep::WithoutFde {
                    method: Method::Code,
                    is_sp_exact: false,
                    used_record: false,
                };
                Ok(self.finish_step(last_step, link, self.sp()))
            }
        }
    }

    /// Steps to the caller, by the rule for [`Registers::pc`].
    #[inline(never)]
    pub(crate) fn step_by_code(&mut self, rule: &CodeRule, memory: &mut impl Memory) -> StepResult {
        let fp = self.value(A::FP, memory).ok();
        // The address at which the prologue has put a frame record.
        let expected = rule
            .record_end
            .map(|end| slot_address(self.sp(), i32::from(end.get()).wrapping_sub(2)));
        // Without sp, that address cannot be checked. But compiled code that sets up a frame record
        // keeps the frame pointer there.
        let trusts_record = !self.knows_sp() && !rule.lacks_tables;
        let mut is_fp_proven = expected.is_some() && (trusts_record || fp == expected);
        match rule.frame {
            FrameKind::Signal => return self.step_through_signal(memory),
            FrameKind::Outermost => return Ok(Step::Outermost),
            FrameKind::FramePointer => is_fp_proven = true,
            FrameKind::Layout(layout) => match self.step_by_layout(&layout, is_fp_proven, memory) {
                Some(step) => return step,
                // A function that saves a frame record points the frame pointer at it.
                None => is_fp_proven |= trusts_record && layout.has_record(),
            },
            // The budget may have been too small for an analysis.
            FrameKind::Unknown => {
                let read = &mut |address| memory.read(address);
                if A::is_sigreturn(self.pc, !self.is_interrupted(), &mut CodeReader::new(read)) {
                    return self.step_through_signal(memory);
                }
            }
        }
        if rule.fallback == Some(Fallback::Frameless) && !is_fp_proven {
            if let Some(step) = self.step_by_layout(&FrameLayout::frameless::<A>(), false, memory) {
                return step;
            }
        }
        // A frame pointer of 0 ends the stack in startup code, and after a chain of frame records.
        let is_startup = rule.fallback == Some(Fallback::Startup) && !self.is_interrupted();
        let ends_chain = match self.last_step {
            LastStep::WithoutFde { used_record, .. } => used_record && !rule.lacks_tables,
            _ => false,
        };
        if fp == Some(0) && (is_startup || ends_chain) {
            return Ok(Step::Outermost);
        }
        if is_fp_proven {
            return self.step_by_fp(Method::FramePointer, memory);
        }
        if let Some(record) = FrameRecord::read_checked::<A>(fp.unwrap_or(0), memory) {
            let method = if self.is_own_record(&record, rule, expected, memory) {
                Method::FramePointer
            } else {
                Method::Guess
            };
            return self.step_by_record(&record, method, memory);
        }
        // Go's assembly sets up a record, and then uses the frame pointer for something else.
        let (Some(address), true) = (expected, self.knows_sp()) else {
            return Err(StepError::NoFramePointer);
        };
        let record = FrameRecord::read_checked::<A>(address, memory)
            .filter(FrameRecord::has_next)
            .filter(|record| FrameRecord::read_checked::<A>(record.next, memory).is_some())
            .ok_or(StepError::NoFramePointer)?;
        self.step_by_record(&record, Method::Code, memory)
    }

    /// Whether the stack shows that `record` is this function's, and not an outer one's.
    #[inline(never)]
    fn is_own_record(
        &mut self,
        record: &FrameRecord,
        rule: &CodeRule,
        expected: Option<u64>,
        memory: &mut impl Memory,
    ) -> bool {
        // Other code may point the register into a buffer that holds an old return address.
        let is_used = rule.fallback == Some(Fallback::UsesFp)
            && record.address >= self.sp()
            && (record.has_next() || interpreter_caller_sp(record.address, memory).is_some());
        // Since its prologue, the function may have pushed a few words.
        let pushed = expected.map(|address| record.address.wrapping_sub(address));
        let is_shifted = !A::HAS_LINK_REGISTER
            && pushed
                .is_some_and(|size| size <= PUSHED_SIZE_MAX && self.has_no_caller_in(size, memory));
        // If the record were an outer function's, this one's return address would be below it, or
        // in the link register.
        let size = slot_address(record.address, 1).wrapping_sub(self.sp());
        let may_be_leaf = self.link(memory).is_some_and(|link| link != record.pc);
        is_used
            || is_shifted
            || (!may_be_leaf
                && (self.has_no_caller_in(size, memory) || self.fits_callee(record, memory)))
    }

    /// Returns `None`, and changes nothing, if the stack refutes the layout.
    fn step_by_layout(
        &mut self,
        layout: &FrameLayout,
        is_fp_proven: bool,
        memory: &mut impl Memory,
    ) -> Option<StepResult> {
        let fp = self.value(A::FP, memory).ok();
        let base = match layout.base {
            BaseRegister::Fp => fp?,
            BaseRegister::Sp | BaseRegister::SpInPrologue => self.value(A::SP, memory).ok()?,
        };
        let cfa = slot_address(base, layout.cfa);
        let return_slot = slot_address(base, layout.return_slot());
        let pc = match layout.return_address {
            Location::Slot(_) if cfa > self.sp() => memory.read(return_slot)?,
            Location::Register(register) if cfa >= self.sp() && self.is_interrupted() => {
                self.value(register, memory).ok()?
            }
            _ => return None,
        };
        let is_in_record = fp == Some(slot_address(return_slot, -1));
        // The analysis has missed the instruction that pops this record.
        if is_in_record && matches!(layout.fp, Location::Register(_)) && return_slot > self.sp() {
            return None;
        }
        let is_plausible = match layout.check {
            ReturnCheck::InCode => is_in_code::<A>(pc, memory),
            ReturnCheck::AfterCall => can_be_return_address::<A>(pc, memory),
            ReturnCheck::AfterOwnCall => {
                can_be_return_address::<A>(pc, memory)
                    && code::may_have_called::<A>(pc, self.pc, &mut |address| memory.read(address))
            }
        };
        if !is_plausible {
            return None;
        }
        // The code after the instruction contradicts the prologue before it.
        if is_fp_proven && !is_in_record && !A::HAS_LINK_REGISTER {
            return Some(self.step_by_fp(Method::Guess, memory));
        }
        // Nothing says where the function saved the other registers.
        self.forget(!bit(A::FP));
        match layout.fp {
            Location::Register(_) => {}
            Location::Slot(slot) => self.set_saved_at(A::FP, slot_address(base, slot)),
            Location::Lost => self.forget(bit(A::FP)),
        }
        let last_step = LastStep::WithoutFde {
            method: Method::Code,
            is_sp_exact: layout.base != BaseRegister::SpInPrologue,
            used_record: is_in_record && layout.has_record(),
        };
        Some(Ok(self.finish_step(last_step, pc, cfa)))
    }

    /// Whether the top `size` bytes of the stack were searched, and hold no return address.
    fn has_no_caller_in(&mut self, size: u64, memory: &mut impl Memory) -> bool {
        let (sp, words) = (self.sp(), size / WORD as u64);
        if words > FRAME_SCAN_WORDS_MAX || words > self.scan_words_left.into() {
            return false;
        }
        self.scan_words_left = self.scan_words_left.wrapping_sub(words as u16);
        (0..words as i64).all(|slot| match memory.read(slot_address(sp, slot)) {
            Some(word) if word < CODE_DISTANCE_MIN || word.abs_diff(sp) < CODE_DISTANCE_MIN => true,
            Some(word) => !can_be_return_address::<A>(word, memory),
            None => false,
        })
    }

    /// Whether the function that the record's caller called has a frame of just the size that is
    /// on the stack. That leaves no room for an inner frame.
    fn fits_callee(&mut self, record: &FrameRecord, memory: &mut impl Memory) -> bool {
        let Some(left) = self.scan_words_left.checked_sub(PROLOGUE_SCAN_WORDS) else {
            return false;
        };
        self.scan_words_left = left;
        let read = &mut |address| memory.read(address);
        let end = code::record_end_of_callee::<A>(record.pc & A::ADDRESS_MASK, read);
        let end = end.map(|end| slot_address(self.sp(), end.get()));
        self.knows_sp() && end == Some(slot_address(record.address, 2))
    }

    /// Reads the frame record that the frame pointer points at.
    fn read_record(&self, memory: &mut impl Memory) -> Result<FrameRecord, StepError> {
        FrameRecord::read(self.value(A::FP, memory)?, memory).ok_or(StepError::NoFramePointer)
    }

    fn step_by_fp(&mut self, method: Method, memory: &mut impl Memory) -> StepResult {
        self.step_by_record(&self.read_record(memory)?, method, memory)
    }

    fn step_by_record(
        &mut self,
        record: &FrameRecord,
        method: Method,
        memory: &mut impl Memory,
    ) -> StepResult {
        let mut sp = slot_address(record.address, 2);
        // On arm64, Go keeps the first word of the record just below sp.
        let slack = if A::HAS_LINK_REGISTER { WORD } else { 0 };
        if add_offset(record.address, slack) < self.sp() {
            if method == Method::Guess && !record.has_next() {
                return Err(StepError::NoFramePointer);
            }
            self.switch_stack(sp, record.pc, memory)?;
        } else if !A::HAS_LINK_REGISTER {
            sp = interpreter_caller_sp(record.address, memory).unwrap_or(sp);
        }
        // Nothing says where the function saved the other registers.
        self.saved = 0;
        self.lost = !bit(A::FP);
        self.store(A::FP, record.next);
        let last_step = LastStep::WithoutFde {
            method,
            is_sp_exact: false,
            used_record: true,
        };
        Ok(self.finish_step(last_step, record.pc, sp))
    }
}

/// Two words on the stack: the caller's frame pointer, `next`, and the return address.
struct FrameRecord {
    address: u64,
    next: u64,
    pc: u64,
}

impl FrameRecord {
    fn read(mut address: u64, memory: &mut impl Memory) -> Option<Self> {
        if address == 0 || address % WORD as u64 != 0 {
            return None;
        }
        let mut next = memory.read(address)?;
        // Go's entry from C pushes the frame pointer twice. Only the outer copy starts a record.
        if next == slot_address(address, 1) {
            address = next;
            next = memory.read(address)?;
        }
        let pc = memory.read(slot_address(address, 1))?;
        (pc != 0).then_some(Self { address, next, pc })
    }

    /// Also checks the return address.
    fn read_checked<A: InstructionSet>(address: u64, memory: &mut impl Memory) -> Option<Self> {
        Self::read(address, memory).filter(|record| can_be_return_address::<A>(record.pc, memory))
    }

    fn has_next(&self) -> bool {
        self.next.wrapping_sub(slot_address(self.address, 2)) <= NEXT_RECORD_DISTANCE_MAX
    }
}

/// Returns the caller's sp, if `record` is that of a frame of HotSpot's interpreter.
///
/// The interpreter puts arguments and locals between its frame record and its caller's frame, and
/// keeps the caller's sp just below the record. The last fixed slot of such a frame points at
/// itself or at the monitors below it. From JDK 22 on, it does so in words from the record.
fn interpreter_caller_sp(record: u64, memory: &mut impl Memory) -> Option<u64> {
    const LAST_SLOT: i64 = -9;
    const MONITOR_WORDS_MAX: u64 = 32;
    const LOCALS_SIZE_MAX: u64 = 1 << 16;

    let sp = memory.read(slot_address(record, -1))?;
    if sp.wrapping_sub(slot_address(record, 2)) > LOCALS_SIZE_MAX {
        return None;
    }
    let last = slot_address(record, LAST_SLOT);
    let top = memory.read(last)?;
    let is_absolute = last.wrapping_sub(top) / WORD as u64 <= MONITOR_WORDS_MAX;
    let is_relative = (LAST_SLOT as u64).wrapping_sub(top) <= MONITOR_WORDS_MAX;
    (is_absolute || is_relative).then_some(sp)
}

fn is_in_code<A: InstructionSet>(address: u64, memory: &mut impl Memory) -> bool {
    address != 0 && memory.is_code(address & A::ADDRESS_MASK)
}

/// Whether `address` is in code that can be returned to. Code that cannot be read passes.
#[inline(never)]
fn can_be_return_address<A: InstructionSet>(address: u64, memory: &mut impl Memory) -> bool {
    if !is_in_code::<A>(address, memory) {
        return false;
    }
    let address = address & A::ADDRESS_MASK;
    let is_trampoline = memory.is_uretprobe_trampoline(address);
    let read = &mut |address| memory.read(address);
    let code = &mut CodeReader::new(read);
    is_trampoline
        || A::follows_call(address, code) != Some(false)
        || A::resumes_interpreter(address, code)
        || A::is_goexit(address, code)
        || A::is_sigreturn(address, true, code)
}
