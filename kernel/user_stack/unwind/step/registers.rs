// SPDX-License-Identifier: GPL-2.0

//! The registers of one frame.

use super::{
    super::{
        arch::{
            bit,
            Arch, //
        },
        code::{
            InstructionSet,
            Text, //
        },
        stop::Stop,
    },
    Memory, Method, Step,
};

/// The most signal frames and changes of stack in one walk. No other step can lead to a loop.
const STACK_SWITCHES_MAX: u8 = 32;

/// A frame that is less than this below sp belongs to a function that has returned, and is
/// not on another stack.
const OTHER_STACK_DISTANCE_MIN: u64 = 256;

/// The most words of the stack that one walk searches for return addresses.
const SCANS_MAX: u16 = 1024;

/// How the walk got to a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LastStep {
    /// The frame was interrupted, so its pc is the next instruction, not a return address.
    Interrupted,
    Returned,
    /// By [`Registers::step_fast`], which leaves all registers but sp and fp out of date.
    ReturnedFast,
    /// By a step that `code_step` describes.
    WithoutFde,
}

/// How a step without an FDE went.
#[derive(Clone, Copy)]
pub(super) struct CodeStep {
    pub(super) method: Method,
    /// With a link register, a frame record gives only a lower bound for sp.
    pub(super) is_sp_exact: bool,
    /// The frame pointer came from the frame record that it had pointed at.
    pub(super) had_record: bool,
}

impl CodeStep {
    pub(super) const AT_ENTRY: Self = Self {
        method: Method::Code,
        is_sp_exact: true,
        had_record: false,
    };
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
    pub(super) last_step: LastStep,
    pub(super) code_step: CodeStep,
    stack_switches_left: u8,
    /// How many more words of the stack may be searched for return addresses.
    pub(super) scans_left: u16,
}

impl<A: InstructionSet> Registers<A> {
    /// Starts at an interrupted frame. `values` is in DWARF's order: see the [`Arch`].
    pub(crate) fn new(values: A::Values, pc: u64) -> Self {
        Self {
            values,
            saved: 0,
            lost: 0,
            pc,
            last_step: LastStep::Interrupted,
            code_step: CodeStep::AT_ENTRY,
            stack_switches_left: STACK_SWITCHES_MAX,
            scans_left: SCANS_MAX,
        }
    }

    /// The frame's address as a stack trace shows it. After a step, it may still be signed.
    pub(crate) fn pc(&self) -> u64 {
        self.pc
    }

    pub(crate) fn set_pc(&mut self, pc: u64) {
        self.pc = pc;
    }

    /// The stack pointer. On arm64, after a step by the frame pointer, it is a lower bound.
    pub(crate) fn sp(&self) -> u64 {
        let sp = self.values.as_ref().get(usize::from(A::SP));
        sp.copied().unwrap_or(0)
    }

    /// Whether [`Registers::pc`] is the next instruction to run, and not a return address.
    pub(crate) fn is_interrupted(&self) -> bool {
        self.last_step == LastStep::Interrupted
    }

    /// How the last step was found.
    pub(crate) fn method(&self) -> Method {
        match self.last_step {
            LastStep::WithoutFde => self.code_step.method,
            _ => Method::Tables,
        }
    }

    /// The address whose rule applies. A call can be the last instruction of its function, so
    /// for a return address it is the one before.
    pub(crate) fn lookup_address(&self) -> u64 {
        self.pc
            .wrapping_sub((self.last_step != LastStep::Interrupted).into())
    }

    pub(crate) fn knows_sp(&self) -> bool {
        !A::HAS_LINK_REGISTER
            || self.last_step != LastStep::WithoutFde
            || self.code_step.is_sp_exact
    }

    /// The value that a register has in this frame. After a fast step, only sp and fp have one.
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
        if register == A::RETURN_COLUMN && self.last_step != LastStep::Interrupted {
            return Err(Stop::UnknownRegister);
        }
        self.value(register, memory)
    }

    pub(super) fn store(&mut self, register: u8, value: u64) {
        if let Some(stored) = self.values.as_mut().get_mut(usize::from(register)) {
            *stored = value;
        }
    }

    pub(super) fn note_saved(&mut self, register: u8, address: u64) {
        self.store(register, address);
        self.saved |= bit(register);
    }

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

    /// Checks that a step goes up the stack. It may stay at the same sp only if the return address
    /// was in a register: the step loses that register, so this cannot repeat for ever.
    pub(super) fn check_progress(
        &mut self,
        sp: u64,
        pc: u64,
        may_be_empty: bool,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        if sp > self.sp() || (may_be_empty && sp == self.sp()) {
            return Ok(());
        }
        self.change_stack(sp, pc, memory)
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
        if self.sp().saturating_sub(sp) < OTHER_STACK_DISTANCE_MIN
            || follows_call::<A>(pc, memory) != Some(true)
        {
            return Err(Stop::NoProgress);
        }
        self.count_stack_switch()
    }

    pub(super) fn count_stack_switch(&mut self) -> Result<(), Stop> {
        self.stack_switches_left = self
            .stack_switches_left
            .checked_sub(1)
            .ok_or(Stop::OverBudget)?;
        Ok(())
    }
}

fn follows_call<A: InstructionSet>(address: u64, memory: &mut impl Memory) -> Option<bool> {
    let read = &mut |address| memory.read(address);
    A::follows_call(address & A::ADDRESS_MASK, &mut Text::new(read, 0))
}
