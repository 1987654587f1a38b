// SPDX-License-Identifier: GPL-2.0

//! Walks one user stack, which is `current`'s.
//!
//! Context: any. Takes what a [`Locator`] takes, and one of this CPU's rule caches.

use super::{
    arch::Arch,
    cfi::Rule,
    lookup::{
        CodeLocation,
        Failure,
        RuleLookup, //
    },
    output::{
        self,
        Output, //
    },
    process::{
        Process,
        UserMemory, //
    },
    rule_cache,
    stats::End,
    step::{
        Memory,
        Method,
        Registers,
        Step, //
    },
    Native,
};
use crate::{
    build_id::{
        resolve::{
            identify,
            locate, //
        },
        source::ReadBudget,
    },
    raw_reason::RawReason,
    stats::StackTally,
    vma::{
        self,
        vdso,
        Locator,
        Resolution,
        UnlockSlots, //
    },
};
use kernel::{
    bindings::{
        self,
        unwind_eh_frame_start, //
    },
    context::preempt_disable,
    prelude::*,
    sync::SetOnce,
    uaccess::nofault::NoFaultReader,
};

/// Not the lookup's, so that a deferred unlock does not leave the same stack without build IDs.
static UNLOCKS: SetOnce<UnlockSlots> = SetOnce::new();

pub(super) fn init() -> Result {
    UNLOCKS.populate(UnlockSlots::new()?);
    Ok(())
}

pub(super) fn busy_slots() -> usize {
    UNLOCKS.as_ref().map_or(0, UnlockSlots::busy)
}

/// What a caller that may sleep could wait for, to get further.
#[derive(Default)]
pub(super) struct Missing {
    /// The last user address that could not be read, or 0.
    pub(super) address: u64,
    pub(super) tables_due: bool,
}

/// Stores each frame, and returns why there are no more.
pub(super) fn unwind(
    start: &unwind_eh_frame_start,
    output: &mut Output<'_>,
    missing: &mut Missing,
) -> End {
    let task = current!();
    let (Ok(mm), Some(values), true) = (vma::own_mm(task), start.regs.first_chunk(), start.saved)
    else {
        return End::NoRegisters;
    };
    let mut registers = Registers::new(*values, start.pc);
    let mut walk_all = || {
        if start.in_uprobe_code {
            return Err(End::Uprobe);
        }
        let preempt = preempt_disable();
        let mut cache = rule_cache::try_lock(&preempt).ok_or(End::Busy)?;
        let mut walk = Walk {
            start,
            process: Process {
                locator: Locator::new(&UNLOCKS, mm)?,
                memory: UserMemory {
                    reader: NoFaultReader::new(task, &preempt).ok_or(End::Unreadable)?,
                    unreadable: 0,
                },
                serial: mm.serial(),
                uretprobe_trampoline: start.uretprobe_trampoline,
            },
            lookup: RuleLookup::new(cache.as_mut().ok_or(End::Busy)?),
            ids: output.has_records().then(|| IdLookup {
                budget: ReadBudget::for_stack(),
                tally: StackTally::new(),
            }),
            uses_fast_path: true,
            has_gap: false,
        };
        let mut end = walk.run(&mut registers, output);
        // Fast steps lose registers that a few frames need, such as the dynamic loader's.
        if end == Err(End::UnknownRegister) {
            (registers, walk.uses_fast_path) = (Registers::new(*values, start.pc), false);
            output.clear();
            end = walk.run(&mut registers, output);
        }
        *missing = Missing {
            address: walk.process.memory.unreadable,
            tables_due: walk.lookup.tables_due,
        };
        end
    };
    let end = walk_all().unwrap_or_else(|end| end);
    // The first frame is real, whatever is mapped there.
    if output.len() == 0 && output.push(&registers, &Resolution::PENDING).is_none() {
        return End::NoRoom;
    }
    end
}

/// For a walk that gives each frame its build ID.
struct IdLookup {
    budget: ReadBudget,
    tally: StackTally,
}

struct Walk<'a> {
    start: &'a unwind_eh_frame_start,
    process: Process<'a>,
    lookup: RuleLookup<'a>,
    ids: Option<IdLookup>,
    uses_fast_path: bool,
    /// A step was a [`Method::Guess`].
    has_gap: bool,
}

impl Walk<'_> {
    #[inline(never)]
    fn run(
        &mut self,
        registers: &mut Registers<Native>,
        output: &mut Output<'_>,
    ) -> Result<End, End> {
        loop {
            let code = self.push_frame(registers, output)?;
            if self.step_fast(code, registers).is_none()
                && self.step(code, registers, output)? == Step::Outermost
            {
                return Ok(if self.has_gap { End::Gap } else { End::Whole });
            }
            self.correct_pc(registers)?;
        }
    }

    /// Finds the code of a frame, and stores the frame. An address that is not code is no frame.
    #[inline(always)]
    fn push_frame(
        &mut self,
        registers: &Registers<Native>,
        output: &mut Output<'_>,
    ) -> Result<CodeLocation, End> {
        let (address, locator) = (registers.lookup_address(), &mut self.process.locator);
        let mapping = match &mut self.ids {
            Some(ids) => identify(locator, address, &mut ids.budget),
            None => locate(locator, address),
        };
        let raw;
        let (code, resolution) = match mapping {
            Ok(mapping) if mapping.executable => {
                (CodeLocation::at(address, mapping), &mapping.resolution)
            }
            Ok(_) | Err(RawReason::Unmapped) => return Err(End::NotCode),
            // A lock is taken, as all are in `fork()`. The instructions may still show the way.
            Err(reason) if self.process.memory.is_code(address) => {
                raw = Resolution::raw(reason);
                (CodeLocation::LOCKED, &raw)
            }
            Err(reason) => return Err(reason.into()),
        };
        output.push(registers, resolution).ok_or(End::NoRoom)?;
        if let Some(ids) = &mut self.ids {
            ids.tally.add(resolution.counters);
        }
        Ok(code)
    }

    /// Removes a return address's signature, and undoes a uretprobe.
    #[inline(always)]
    fn correct_pc(&self, registers: &mut Registers<Native>) -> Result<(), End> {
        if Native::HAS_LINK_REGISTER {
            registers.set_pc(registers.pc() & self.start.address_mask);
        }
        if registers.pc() == self.start.uretprobe_trampoline {
            registers.set_pc(uretprobe_return(registers)? & self.start.address_mask);
        }
        Ok(())
    }

    /// Steps from a frame whose rule is cached, and of the common kind.
    #[inline(always)]
    fn step_fast(&mut self, code: CodeLocation, registers: &mut Registers<Native>) -> Option<()> {
        if !self.uses_fast_path {
            return None;
        }
        registers.step_fast(self.lookup.cached_rule(code)?, &mut self.process.memory)
    }

    #[inline(never)]
    fn step(
        &mut self,
        code: CodeLocation,
        registers: &mut Registers<Native>,
        output: &mut Output<'_>,
    ) -> Result<Step, End> {
        let step = match self.step_by_file(code, registers, output) {
            Ok(step) => step,
            Err(Failure::End(end)) => return Err(end),
            Err(Failure::NoTables(cause)) => {
                if cause == Some(End::NotResident) {
                    output.add_flags(output::TABLES_UNREAD);
                }
                let step = self
                    .step_from_special_code(code, registers)
                    .unwrap_or_else(|| {
                        let rule = self.lookup.process_code_rule(&self.process, registers);
                        Ok(registers.step(&Rule::Code(rule), &mut self.process)?)
                    });
                step.map_err(|end| cause.unwrap_or(end))?
            }
        };
        self.has_gap |= registers.method() == Method::Guess;
        // Only a signal trampoline leads to an interrupted frame.
        if step == Step::Caller && registers.is_interrupted() {
            output.add_flags(output::EXACT_IP);
        }
        Ok(step)
    }

    /// Steps by what the frame's file holds: its tables, or else its code.
    fn step_by_file(
        &mut self,
        code: CodeLocation,
        registers: &mut Registers<Native>,
        output: &mut Output<'_>,
    ) -> Result<Step, Failure> {
        let mut rule = self.lookup.rule(&mut self.process, code, registers)?;
        match rule {
            Rule::NoFde | Rule::Startup => {
                if let Some(step) = self.step_from_special_code(code, registers) {
                    return step.map_err(Failure::End);
                }
                let found = self
                    .lookup
                    .file_code_rule(&mut self.process, code, registers)?;
                let is_startup = matches!(rule, Rule::Startup);
                rule = Rule::Code(if is_startup {
                    found.at_startup()
                } else {
                    found
                });
            }
            Rule::FiberStart => output.add_flags(output::EXACT_IP),
            _ => {}
        }
        match registers.step(&rule, &mut self.process) {
            Ok(Step::NeedsTables) => self.lookup.step_by_row(&mut self.process, code, registers),
            step => step.map_err(|stop| Failure::End(stop.into())),
        }
    }

    /// Steps from code without an FDE about which the kernel knows more than the code shows.
    fn step_from_special_code(
        &mut self,
        code: CodeLocation,
        registers: &mut Registers<Native>,
    ) -> Option<Result<Step, End>> {
        let step = if registers.pc() == self.start.signal_trampoline {
            registers.step_through_signal(&mut self.process)
        } else if self.start.at_function_entry && registers.lookup_address() == self.start.pc {
            // The breakpoint hides the prologue. No return address minus one is a function's start.
            registers.step_at_entry(&mut self.process)
        } else {
            let link = self.vdso_caller(code, registers)?;
            registers.step_by_link(link, &mut self.process)
        };
        Some(step.map_err(End::from))
    }

    /// arm64's vDSO has no tables, and leaves without frame records. But it calls nothing outside
    /// itself, so a link register that points elsewhere is the return address.
    fn vdso_caller(&mut self, code: CodeLocation, registers: &Registers<Native>) -> Option<u64> {
        let link = registers.link(&mut self.process)?;
        vdso::with_key(code.file)?;
        let caller = locate(&mut self.process.locator, link & self.start.address_mask).ok()?;
        (caller.executable && caller.file != code.file).then_some(link)
    }
}

/// Returns the address that a uretprobe took from the frame that was just left.
#[cold]
fn uretprobe_return(registers: &Registers<Native>) -> Result<u64, End> {
    // `u64::MAX` means that there is no trampoline. Checked here, it costs other frames nothing.
    if registers.pc() == u64::MAX {
        return Err(End::NotCode);
    }
    let (sp, exact) = (registers.sp(), registers.knows_sp());
    // SAFETY: An FFI call with no requirements.
    match unsafe { bindings::unwind_eh_frame_uretprobe_return(sp, exact) } {
        0 => Err(End::Uprobe),
        address => Ok(address),
    }
}
