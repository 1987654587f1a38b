// SPDX-License-Identifier: GPL-2.0

//! The registers of one frame.

use super::{
    super::{
        arch::{
            bit,
            Arch, //
        },
        code::{
            instruction::InstructionSet,
            reader::CodeReader, //
        },
        error::StepError,
    },
    Memory, Method, Step,
};

/// The most signal frames and switches of stack in one walk. No other step can lead to a loop.
const STACK_SWITCHES_MAX: u8 = 32;

/// A frame that is fewer bytes than this below sp is not on another stack. It is left over from a
/// function that has returned.
const OTHER_STACK_DISTANCE_MIN: u64 = 256;

/// The most words of the stack that one walk searches for return addresses.
const SCAN_WORDS_MAX: u16 = 1024;

/// How the walk got to a frame.
#[derive(Clone, Copy)]
pub(super) enum LastStep {
    /// The frame was interrupted, so its pc is the next instruction, not a return address.
    Interrupted,
    Returned,
    /// By [`Registers::step_fast`], which leaves all registers but sp and fp out of date.
    ReturnedFast,
    WithoutFde {
        method: Method,
        /// With a link register, a frame record gives only a lower bound for sp.
        is_sp_exact: bool,
        /// The frame pointer was loaded from the frame record that it pointed at.
        used_record: bool,
    },
}

/// What is known of the registers in one frame. After a step has failed, they mean nothing.
#[derive(Clone)]
pub(crate) struct Registers<A: Arch> {
    /// The value of each register, or its address if it is in `saved`. Few are ever needed, so
    /// they are read only on demand.
    pub(super) values: A::Values,
    /// The set of registers that are on the stack. It never includes sp.
    pub(super) saved: u32,
    /// The set of registers that are unknown, unless they are in `saved`.
    pub(super) lost: u32,
    /// The frame's address as a stack trace shows it. After a step, it may still be signed.
    pub(crate) pc: u64,
    pub(super) last_step: LastStep,
    stack_switches_left: u8,
    pub(super) scan_words_left: u16,
}

impl<A: InstructionSet> Registers<A> {
    /// Starts at an interrupted frame. `values` is in the order of DWARF's register numbers.
    pub(crate) fn new(values: A::Values, pc: u64) -> Self {
        Self {
            values,
            saved: 0,
            lost: 0,
            pc,
            last_step: LastStep::Interrupted,
            stack_switches_left: STACK_SWITCHES_MAX,
            scan_words_left: SCAN_WORDS_MAX,
        }
    }

    /// The stack pointer, or a lower bound for it if [`Registers::knows_sp`] is false.
    pub(crate) fn sp(&self) -> u64 {
        let sp = self.values.as_ref().get(usize::from(A::SP));
        sp.copied().unwrap_or(0)
    }

    pub(crate) fn knows_sp(&self) -> bool {
        match self.last_step {
            LastStep::WithoutFde { is_sp_exact, .. } if A::HAS_LINK_REGISTER => is_sp_exact,
            _ => true,
        }
    }

    /// Whether the pc is the next instruction to run, and not a return address.
    pub(crate) fn is_interrupted(&self) -> bool {
        matches!(self.last_step, LastStep::Interrupted)
    }

    /// How the last step was found.
    pub(crate) fn method(&self) -> Method {
        match self.last_step {
            LastStep::WithoutFde { method, .. } => method,
            _ => Method::Tables,
        }
    }

    /// The address whose rule applies. A call can be the last instruction of its function, so
    /// for a return address it is the byte before.
    pub(crate) fn lookup_address(&self) -> u64 {
        self.pc.wrapping_sub((!self.is_interrupted()).into())
    }

    /// The value that a register has in this frame. After a fast step, only sp and fp have one.
    pub(crate) fn value(&self, register: u8, memory: &mut impl Memory) -> Result<u64, StepError> {
        if register == A::SP && self.knows_sp() {
            return Ok(self.sp());
        }
        let value = self.values.as_ref().get(usize::from(register));
        let value = *value.ok_or(StepError::UnknownRegister)?;
        if self.saved & bit(register) != 0 {
            memory.read_needed(value)
        } else if self.lost & bit(register) != 0 || register == A::SP {
            Err(StepError::UnknownRegister)
        } else {
            Ok(value)
        }
    }

    /// The same, for a register that is said to hold the return address.
    pub(super) fn pc_in(&self, register: u8, memory: &mut impl Memory) -> Result<u64, StepError> {
        // A frame that made a call has overwritten its link register.
        if register == A::RETURN_COLUMN && !self.is_interrupted() {
            return Err(StepError::UnknownRegister);
        }
        self.value(register, memory)
    }

    pub(super) fn store(&mut self, register: u8, value: u64) {
        if let Some(stored) = self.values.as_mut().get_mut(usize::from(register)) {
            *stored = value;
        }
    }

    pub(super) fn set_saved_at(&mut self, register: u8, address: u64) {
        self.store(register, address);
        self.saved |= bit(register);
    }

    /// Marks a set of registers as unknown.
    pub(super) fn forget(&mut self, set: u32) {
        self.saved &= !set;
        self.lost |= set;
    }

    pub(super) fn finish_step(&mut self, last_step: LastStep, pc: u64, sp: u64) -> Step {
        self.store(A::SP, sp);
        self.pc = pc;
        self.last_step = last_step;
        match pc {
            0 => Step::Outermost,
            _ => Step::Caller,
        }
    }

    /// Whether a step to `sp` goes up the stack. It may stay at the same sp only if the return
    /// address was in a register: the step loses that register, so this cannot repeat for ever.
    pub(super) fn is_progress(&self, sp: u64, is_pc_in_register: bool) -> bool {
        sp > self.sp() || (is_pc_in_register && sp == self.sp())
    }

    /// Allows a step to a lower address, if it is a return from a call on another stack. Go and
    /// libraries that grow the stack make such calls.
    #[cold]
    #[inline(never)]
    pub(super) fn switch_stack(
        &mut self,
        sp: u64,
        pc: u64,
        memory: &mut impl Memory,
    ) -> Result<(), StepError> {
        let read = &mut |address| memory.read(address);
        if self.sp().saturating_sub(sp) < OTHER_STACK_DISTANCE_MIN
            || A::follows_call(pc & A::ADDRESS_MASK, &mut CodeReader::new(read)) != Some(true)
        {
            return Err(StepError::NoProgress);
        }
        self.count_stack_switch()
    }

    pub(super) fn count_stack_switch(&mut self) -> Result<(), StepError> {
        let left = self.stack_switches_left.checked_sub(1);
        self.stack_switches_left = left.ok_or(StepError::OverBudget)?;
        Ok(())
    }
}
