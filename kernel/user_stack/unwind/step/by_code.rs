// SPDX-License-Identifier: GPL-2.0

//! The steps from code that has no FDE: JIT code, Go, musl, assembly and some signal trampolines.
//!
//! A [`CodeRule`] can be wrong, so its return address is checked. If there is none or it fails, the
//! frame pointer is left. That may be an outer function's, so the step is a [`Method::Guess`]
//! unless the code or the stack shows otherwise.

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
            analyze,
            is_sigreturn,
            may_have_called,
            record_end_of_callee,
            Base,
            Check,
            CodeRule,
            Exit,
            Fallback,
            FrameLayout,
            InstructionSet,
            ReturnAddress,
            Saved,
            Text,
            COST_MAX, //
        },
        stop::Stop,
    },
    registers::{
        CodeStep,
        LastStep,
        Registers, //
    },
    Memory, Method, Step,
};

/// A frame record that is in doubt counts only if the next one is at most this far above it.
const NEXT_RECORD_MAX: u64 = 1 << 20;

/// The most words that are searched for return addresses, in one frame.
const FRAME_SCANS_MAX: u64 = 256;
/// Decoding a prologue counts as this many.
const PROLOGUE_SCANS: u16 = 16;

/// The most bytes that a function is taken to have pushed below its frame.
const PUSHED_MAX: u64 = 32;

/// No code is mapped below this address, or this close to sp.
const CODE_DISTANCE_MIN: u64 = 1 << 16;

impl<A: InstructionSet> Registers<A> {
    /// Steps from the first instruction of a function, where the caller knows that to be the pc.
    pub(crate) fn step_at_entry(&mut self, memory: &mut impl Memory) -> Result<Step, Stop> {
        let (pc, sp) = if A::HAS_LINK_REGISTER {
            (self.return_address_in(A::RETURN_COLUMN, memory)?, self.sp())
        } else {
            let pc = memory.read(self.sp()).ok_or(Stop::Unreadable)?;
            (pc, slot_address(self.sp(), 1))
        };
        if pc == 0 {
            return Err(Stop::NoFramePointer);
        }
        Ok(self.finish_step(LastStep::Returned, pc, sp))
    }

    /// Steps from a signal trampoline to the interrupted frame.
    ///
    /// [`Registers::step`] does so by itself if it can read the trampoline's code. But a page of
    /// the vDSO is not mapped until it has run, so a caller that knows the address calls this.
    pub(crate) fn step_through_signal(&mut self, memory: &mut impl Memory) -> Result<Step, Stop> {
        if !self.knows_sp() {
            // The kernel also leaves a frame record, which skips the interrupted function.
            let record = self.record(memory)?;
            return self.step_by_record(&record, Method::Guess, memory);
        }
        self.count_stack_switch()?;
        let frame = self.sp();
        for (register, &slot) in (0..u8::MAX).zip(A::SIGNAL_SLOTS) {
            self.note_saved(register, slot_address(frame, slot));
        }
        self.saved &= !bit(A::SP);
        let mut read = |address| memory.read(address).ok_or(Stop::Unreadable);
        let sp = read(self.sp())?;
        let pc = read(slot_address(frame, A::SIGNAL_PC_SLOT))?;
        Ok(self.finish_step(LastStep::Interrupted, pc, sp))
    }

    /// The link register of an interrupted frame, on an architecture that has one.
    pub(crate) fn link(&self, memory: &mut impl Memory) -> Option<u64> {
        let link = A::HAS_LINK_REGISTER.then(|| self.return_address_in(A::RETURN_COLUMN, memory));
        link?.ok()
    }

    /// Steps from an interrupted function without an FDE that is known to have made no call yet,
    /// so that `link` is its return address.
    pub(crate) fn step_by_link(
        &mut self,
        link: u64,
        memory: &mut impl Memory,
    ) -> Result<Step, Stop> {
        // The analysis is large, so all its callers share one type of cursor.
        let mut read: &mut dyn FnMut(u64) -> Option<u64> = &mut |address| memory.read(address);
        let rule = analyze::<A>(self.pc, false, &mut read, &mut Budget(COST_MAX));
        if let Some(FrameLayout::Exit(exit)) = rule.map(|rule| rule.frame) {
            if let Some(caller) = self.check_exit(&exit, memory) {
                return Ok(self.step_by_exit(&exit, &caller));
            }
        }
        match self.record(memory) {
            Ok(record) if record.pc == link => {
                self.step_by_record(&record, Method::FramePointer, memory)
            }
            // It has no frame record, so the frame pointer is still its caller's.
            _ => {
                self.forget(!bit(A::FP));
                let step = CodeStep {
                    is_sp_exact: false,
                    ..CodeStep::AT_ENTRY
                };
                Ok(self.finish_step_without_fde(step, link, self.sp()))
            }
        }
    }

    #[inline(never)]
    pub(super) fn step_by_code(
        &mut self,
        rule: &CodeRule,
        memory: &mut impl Memory,
    ) -> Result<Step, Stop> {
        let fp = self.value(A::FP, memory).ok();
        let prologue_record = rule
            .record_end
            .map(|end| slot_address(self.sp(), i32::from(end.get()).wrapping_sub(2)));
        // Without sp, a record cannot be checked. But a file's compiler sets up none for nothing.
        let trusts_record = !self.knows_sp() && !rule.lacks_tables;
        let mut is_proven = prologue_record.is_some() && (trusts_record || fp == prologue_record);
        match rule.frame {
            FrameLayout::Signal => return self.step_through_signal(memory),
            FrameLayout::Outermost => return Ok(Step::Outermost),
            FrameLayout::Record => is_proven = true,
            FrameLayout::Exit(exit) => match self.check_exit(&exit, memory) {
                // The code after the instruction contradicts the code before it.
                Some(caller) if is_proven && !caller.is_in_record && !A::HAS_LINK_REGISTER => {
                    let record = self.record(memory)?;
                    return self.step_by_record(&record, Method::Guess, memory);
                }
                Some(caller) => return Ok(self.step_by_exit(&exit, &caller)),
                // A function that saves a frame record points the frame pointer at it.
                None => is_proven |= trusts_record && exit.record().is_some(),
            },
            // The code may not have been analyzed.
            FrameLayout::Unknown => {
                let (pc, is_return_address) = (self.pc, !self.is_interrupted());
                let read = &mut |address| memory.read(address);
                if is_sigreturn::<A>(pc, is_return_address, &mut Text::new(read, 0)) {
                    return self.step_through_signal(memory);
                }
            }
        }
        match rule.fallback {
            Fallback::Startup if fp == Some(0) && !self.is_interrupted() => {
                return Ok(Step::Outermost);
            }
            Fallback::Frameless if !is_proven => {
                let exit = Exit::frameless::<A>();
                if let Some(caller) = self.check_exit(&exit, memory) {
                    return Ok(self.step_by_exit(&exit, &caller));
                }
            }
            _ => {}
        }
        let had_record = self.last_step == LastStep::WithoutFde && self.code_step.had_record;
        if fp == Some(0) && had_record && !rule.lacks_tables {
            return Ok(Step::Outermost);
        }
        if is_proven {
            let record = self.record(memory)?;
            return self.step_by_record(&record, Method::FramePointer, memory);
        }
        self.step_by_unproven_record(rule, prologue_record, memory)
    }

    #[inline(never)]
    fn step_by_unproven_record(
        &mut self,
        rule: &CodeRule,
        prologue_record: Option<u64>,
        memory: &mut impl Memory,
    ) -> Result<Step, Stop> {
        let Some(record) = checked_record::<A>(self.value(A::FP, memory).unwrap_or(0), memory)
        else {
            // Go's assembly sets up a record, and then uses the register for something else.
            let record = prologue_record
                .filter(|_| self.knows_sp())
                .and_then(|address| checked_record::<A>(address, memory))
                .filter(FrameRecord::has_next)
                .filter(|record| checked_record::<A>(record.next, memory).is_some());
            let record = record.ok_or(Stop::NoFramePointer)?;
            return self.step_by_record(&record, Method::Code, memory);
        };
        // Other code may point the register into a buffer that holds an old return address.
        let is_used = rule.fallback == Fallback::Record
            && record.address >= self.sp()
            && (record.has_next() || interpreter_caller_sp(record.address, memory).is_some());
        // Since its prologue, the function may have pushed a few words.
        let pushed = prologue_record.map(|address| record.address.wrapping_sub(address));
        let is_shifted = !A::HAS_LINK_REGISTER
            && pushed.is_some_and(|size| size <= PUSHED_MAX && self.has_no_caller_in(size, memory));
        // If the record were an outer function's, this one's return address would be below it, or
        // in the link register.
        let size = slot_address(record.address, 1).wrapping_sub(self.sp());
        let may_be_leaf = self.link(memory).is_some_and(|link| link != record.pc);
        let is_own = is_used
            || is_shifted
            || (!may_be_leaf
                && (self.has_no_caller_in(size, memory) || self.fits_callee(&record, memory)));
        let method = if is_own {
            Method::FramePointer
        } else {
            Method::Guess
        };
        self.step_by_record(&record, method, memory)
    }

    fn finish_step_without_fde(&mut self, step: CodeStep, pc: u64, sp: u64) -> Step {
        self.code_step = step;
        self.finish_step(LastStep::WithoutFde, pc, sp)
    }

    /// Returns where an exit leads, unless the stack refutes it.
    fn check_exit(&self, exit: &Exit, memory: &mut impl Memory) -> Option<Caller> {
        let fp = self.value(A::FP, memory).ok();
        let base = match exit.base {
            Base::Fp => fp?,
            Base::Sp | Base::SpInPrologue => self.value(A::SP, memory).ok()?,
        };
        let cfa = slot_address(base, exit.cfa);
        let (anchor, pc) = match exit.return_address {
            ReturnAddress::At(slot) if cfa > self.sp() => {
                let anchor = slot_address(base, slot);
                (anchor, memory.read(anchor)?)
            }
            ReturnAddress::In(register) if cfa >= self.sp() && self.is_interrupted() => {
                (base, self.value(register, memory).ok()?)
            }
            _ => return None,
        };
        let is_in_record = fp == Some(slot_address(anchor, -1));
        // The path has missed the instruction that takes this record down.
        if is_in_record && exit.fp == Saved::InRegister && anchor > self.sp() {
            return None;
        }
        if !is_in_code::<A>(pc, memory)
            || (exit.check != Check::InCode && !is_return_site::<A>(pc, memory))
        {
            return None;
        }
        let mut read: &mut dyn FnMut(u64) -> Option<u64> = &mut |address| memory.read(address);
        if exit.check == Check::AfterOwnCall && !may_have_called::<A>(pc, self.pc, &mut read) {
            return None;
        }
        Some(Caller {
            pc,
            sp: cfa,
            anchor,
            is_in_record,
        })
    }

    fn step_by_exit(&mut self, exit: &Exit, caller: &Caller) -> Step {
        // Nothing says where the function saved the others.
        self.forget(!bit(A::FP));
        match exit.fp {
            Saved::InRegister => {}
            Saved::At(slot) => self.note_saved(A::FP, slot_address(caller.anchor, slot)),
            Saved::Lost => self.forget(bit(A::FP)),
        }
        let step = CodeStep {
            method: Method::Code,
            is_sp_exact: exit.base != Base::SpInPrologue,
            had_record: caller.is_in_record && exit.record().is_some(),
        };
        self.finish_step_without_fde(step, caller.pc, caller.sp)
    }

    /// Reads the frame record that the frame pointer points at.
    fn record(&self, memory: &mut impl Memory) -> Result<FrameRecord, Stop> {
        FrameRecord::read(self.value(A::FP, memory)?, memory).ok_or(Stop::NoFramePointer)
    }

    /// Whether the top `size` bytes of the stack were searched, and hold no return address.
    fn has_no_caller_in(&mut self, size: u64, memory: &mut impl Memory) -> bool {
        let (sp, words) = (self.sp(), size / WORD as u64);
        if words > FRAME_SCANS_MAX || words > self.scans_left.into() {
            return false;
        }
        self.scans_left = self.scans_left.wrapping_sub(words as u16);
        (0..words as i64).all(|slot| match memory.read(slot_address(sp, slot)) {
            Some(word) if word < CODE_DISTANCE_MIN || word.abs_diff(sp) < CODE_DISTANCE_MIN => true,
            Some(word) => !(is_in_code::<A>(word, memory) && is_return_site::<A>(word, memory)),
            None => false,
        })
    }

    /// Whether the function that set up a record has just the frame that is on the stack, which
    /// leaves no room for an inner one.
    fn fits_callee(&mut self, record: &FrameRecord, memory: &mut impl Memory) -> bool {
        let Some(left) = self.scans_left.checked_sub(PROLOGUE_SCANS) else {
            return false;
        };
        self.scans_left = left;
        let mut read: &mut dyn FnMut(u64) -> Option<u64> = &mut |address| memory.read(address);
        let end = record_end_of_callee::<A>(record.pc & A::ADDRESS_MASK, &mut read);
        let end = end.map(|end| slot_address(self.sp(), end.get()));
        self.knows_sp() && end == Some(slot_address(record.address, 2))
    }

    fn step_by_record(
        &mut self,
        record: &FrameRecord,
        method: Method,
        memory: &mut impl Memory,
    ) -> Result<Step, Stop> {
        let mut sp = slot_address(record.address, 2);
        // On arm64, Go keeps the first word of the record just below sp.
        let slack = if A::HAS_LINK_REGISTER { WORD } else { 0 };
        if add_offset(record.address, slack) < self.sp() {
            if method == Method::Guess && !record.has_next() {
                return Err(Stop::NoFramePointer);
            }
            self.change_stack(sp, record.pc, memory)?;
        } else if !A::HAS_LINK_REGISTER {
            sp = interpreter_caller_sp(record.address, memory).unwrap_or(sp);
        }
        // Nothing says where the function saved the others.
        self.saved = 0;
        self.lost = !bit(A::FP);
        self.store(A::FP, record.next);
        let step = CodeStep {
            method,
            is_sp_exact: false,
            had_record: true,
        };
        Ok(self.finish_step_without_fde(step, record.pc, sp))
    }
}

/// A saved frame pointer and return address.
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

    fn has_next(&self) -> bool {
        self.next.wrapping_sub(slot_address(self.address, 2)) <= NEXT_RECORD_MAX
    }
}

/// Reads a frame record, if there is one with a possible return address.
fn checked_record<A: InstructionSet>(
    address: u64,
    memory: &mut impl Memory,
) -> Option<FrameRecord> {
    let record = FrameRecord::read(address, memory)?;
    (is_in_code::<A>(record.pc, memory) && is_return_site::<A>(record.pc, memory)).then_some(record)
}

/// Where an [`Exit`] leads.
struct Caller {
    pc: u64,
    sp: u64,
    /// What [`Exit::fp`] counts from.
    anchor: u64,
    /// The return address is in the record that the frame pointer points at.
    is_in_record: bool,
}

/// HotSpot's interpreter puts arguments and locals between its frame record and its caller's
/// frame, and keeps the caller's sp just below the record.
///
/// Such a frame is known by its last fixed slot, which points at itself or at the monitors below.
/// From JDK 22 on, it does so in words from the record.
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

/// Whether an address in code can be a return address. It can if the code cannot be read.
#[inline(never)]
fn is_return_site<A: InstructionSet>(address: u64, memory: &mut impl Memory) -> bool {
    let address = address & A::ADDRESS_MASK;
    if memory.is_uretprobe_trampoline(address) {
        return true;
    }
    let read = &mut |address| memory.read(address);
    let text = &mut Text::new(read, 0);
    A::follows_call(address, text) != Some(false)
        || A::resumes_interpreter(address, text)
        || A::is_goexit(address, text)
        || is_sigreturn::<A>(address, true, text)
}
