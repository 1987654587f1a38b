// SPDX-License-Identifier: GPL-2.0

//! The steps from code that has no FDE: JIT code, Go, some PLTs and some signal trampolines.

use super::{
    arch::{
        bit,
        displaced,
        slot_address,
        WORD, //
    },
    lookahead::{
        find_exit,
        Exit, //
    },
    registers::Arrival,
    Arch,
    Memory,
    Registers,
    Step,
    Stop, //
};

/// On another stack, a frame record counts only if the next one is at most this far above it.
const NEXT_RECORD_MAX: u64 = 1 << 20;

impl<A: Arch> Registers<A> {
    /// Steps from the first instruction of a function, where the caller knows that to be the pc.
    pub(crate) fn step_at_entry(&mut self, memory: &mut impl Memory) -> Result<Step, Stop> {
        self.step_by_exit(&Exit::at_entry::<A>(), memory)
    }

    /// Steps from a signal trampoline to the interrupted frame.
    ///
    /// [`Registers::step`] does so by itself if it can read the trampoline's code. But a page of
    /// the vDSO is not mapped until it has run, so a caller that knows the address calls this.
    pub(crate) fn step_through_signal(&mut self, memory: &mut impl Memory) -> Result<Step, Stop> {
        if !self.knows_sp() {
            // The kernel also leaves a frame record, which skips the interrupted function.
            return self.step_by_frame_pointer(memory);
        }
        self.take_detour()?;
        let frame = self.sp();
        for (register, &slot) in (0..u8::MAX).zip(A::SIGNAL_SLOTS) {
            self.note_saved(register, slot_address(frame, slot));
        }
        self.saved &= !bit(A::SP);
        let mut read = |address| memory.read(address).ok_or(Stop::Unreadable);
        let sp = read(self.sp())?;
        let pc = read(slot_address(frame, A::SIGNAL_PC_SLOT))?;
        Ok(self.arrive(Arrival::Interrupted, pc, sp))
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
        let record = self.value(A::FP, memory)?;
        match find_exit::<A>(self.pc, memory) {
            Some(exit) if self.agrees_with(&exit, memory) => self.step_by_exit(&exit, memory),
            _ if memory.read(slot_address(record, 1)) == Some(link) => {
                self.step_by_frame_pointer(memory)
            }
            // It has no frame record, so the frame pointer is still its caller's.
            _ => {
                self.forget(!bit(A::FP));
                Ok(self.arrive(Arrival::ByFrameRecord, link, self.sp()))
            }
        }
    }

    pub(super) fn step_without_fde(&mut self, memory: &mut impl Memory) -> Result<Step, Stop> {
        if is_sigreturn::<A>(self.pc, memory) {
            return self.step_through_signal(memory);
        }
        match self.arrival {
            Arrival::Interrupted => self.step_from_any_instruction(memory),
            _ => self.step_by_frame_pointer(memory),
        }
    }

    /// A function that has made a call has set up its frame. One that was interrupted may not
    /// have, and the frame pointer would then skip its caller.
    #[inline(never)]
    fn step_from_any_instruction(&mut self, memory: &mut impl Memory) -> Result<Step, Stop> {
        let mut starts = A::SIGRETURN_STOPS.iter();
        if starts.any(|&offset| is_sigreturn::<A>(self.pc.wrapping_sub(offset), memory)) {
            return self.step_through_signal(memory);
        }
        match find_exit::<A>(self.pc, memory) {
            Some(exit) if self.agrees_with(&exit, memory) => self.step_by_exit(&exit, memory),
            _ => self.step_by_frame_pointer(memory),
        }
    }

    fn agrees_with(&self, exit: &Exit, memory: &mut impl Memory) -> bool {
        if let Some(offset) = exit.expects_fp_at {
            let stored = memory.read(displaced(self.sp(), offset));
            if stored.is_none() || stored != self.value(A::FP, memory).ok() {
                return false;
            }
        }
        !exit.expects_call
            || self
                .return_address_at(exit, memory)
                .is_ok_and(|pc| A::follows_call(pc, memory))
    }

    fn return_address_at(&self, exit: &Exit, memory: &mut impl Memory) -> Result<u64, Stop> {
        match exit.return_address {
            Some(offset) => memory
                .read(displaced(self.sp(), offset))
                .ok_or(Stop::Unreadable),
            None => self.return_address_in(A::RETURN_COLUMN, memory),
        }
    }

    fn step_by_exit(&mut self, exit: &Exit, memory: &mut impl Memory) -> Result<Step, Stop> {
        let sp = self.sp();
        let pc = self.return_address_at(exit, memory)?;
        if pc == 0 {
            return Err(Stop::NoFramePointer);
        }
        self.forget(exit.lost);
        if let Some(offset) = exit.frame_pointer {
            self.note_saved(A::FP, displaced(sp, offset));
        }
        Ok(match exit.cfa {
            Some(offset) => self.arrive(Arrival::Returned, pc, displaced(sp, offset)),
            None => self.arrive(Arrival::ByFrameRecord, pc, sp),
        })
    }

    fn step_by_frame_pointer(&mut self, memory: &mut impl Memory) -> Result<Step, Stop> {
        let mut record = self.value(A::FP, memory)?;
        if record == 0 && self.arrival == Arrival::ByFrameRecord {
            return Ok(Step::Outermost);
        }
        if record == 0 || record % WORD as u64 != 0 {
            return Err(Stop::NoFramePointer);
        }
        let mut next = memory.read(record).ok_or(Stop::NoFramePointer)?;
        // Go's entry from C pushes the frame pointer twice. Only the outer copy starts a record.
        if next == slot_address(record, 1) {
            record = next;
            next = memory.read(record).ok_or(Stop::NoFramePointer)?;
        }
        let pc = memory.read(slot_address(record, 1));
        let pc = pc.filter(|&pc| pc != 0).ok_or(Stop::NoFramePointer)?;
        let sp = slot_address(record, 2);
        // On arm64, Go keeps the first word of the record just below sp.
        let slack = if A::HAS_LINK_REGISTER { WORD } else { 0 };
        if displaced(record, slack) < self.sp() {
            if next.wrapping_sub(sp) > NEXT_RECORD_MAX {
                return Err(Stop::NoFramePointer);
            }
            self.change_stack(sp, pc, memory)?;
        }
        // Nothing says where the function saved the others.
        self.saved = 0;
        self.lost = !bit(A::FP);
        self.store(A::FP, next);
        Ok(self.arrive(Arrival::ByFrameRecord, pc, sp))
    }
}

#[inline(always)]
fn is_sigreturn<A: Arch>(address: u64, memory: &mut impl Memory) -> bool {
    let mut words = A::SIGRETURN_CODE.iter();
    words.all(|&(offset, word)| memory.read(address.wrapping_add(offset)) == Some(word))
}
