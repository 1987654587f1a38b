// SPDX-License-Identifier: GPL-2.0

//! Walks one user stack: that of `current`, or of a [`Target`].
//!
//! Context: any. Tries the locks that a [`Locator`] tries, and takes one of this CPU's rule caches.

use super::{
    arch::{
        native::Native,
        Arch, //
    },
    cfi::rule::Rule,
    code::rule::Fallback,
    error::StepError,
    lookup::{
        CodeLocation,
        FileFailure,
        RuleLookup, //
    },
    output::{
        self,
        Output, //
    },
    process::{
        Process,
        Reader,
        StackWords,
        UserMemory, //
    },
    rule_cache,
    stats::{
        StopReason,
        UnwindEvent, //
    },
    step::{
        registers::Registers,
        Memory,
        Method,
        Step,
        StepResult, //
    },
    target::Target,
};
use crate::{
    build_id::{
        resolve::{
            mapping_with_cached_id, //
            mapping_with_id,
        },
        source::ReadBudget,
    },
    raw_reason::RawReason,
    stats::{
        self,
        StackTally, //
    },
    vma::{
        self,
        vdso,
        Locator,
        Resolution,
        UnlockSlots, //
    },
};
use kernel::{
    bindings,
    context::preempt_disable,
    mm::peek::RemoteReader,
    prelude::*,
    sync::SetOnce,
    task::Task,
    uaccess::nofault::NoFaultReader, //
};

/// The build ID lookup has its own slots. If they were shared, an unlock that the walk defers
/// would leave the same stack without build IDs.
static DEFERRED_UNLOCKS: SetOnce<UnlockSlots> = SetOnce::new();

pub(super) fn init() -> Result {
    DEFERRED_UNLOCKS.populate(UnlockSlots::new()?);
    Ok(())
}

pub(super) fn busy_slots() -> usize {
    DEFERRED_UNLOCKS.as_ref().map_or(0, UnlockSlots::busy)
}

/// Stores each frame. Tells `trace` why there are no more, and what a caller that may sleep can
/// wait for, to get further. Without `remote`, the stack is in the memory of `current`.
pub(super) fn unwind(
    start: &bindings::unwind_eh_frame_start,
    target: Option<&Target<'_>>,
    remote: Option<&RemoteReader<'_>>,
    trace: &mut bindings::unwind_eh_frame_trace,
    output: &mut Output<'_>,
) {
    let reason = store_frames(start, target, remote, trace, output);
    stats::add(UnwindEvent::Stacks, 1);
    stats::add(UnwindEvent::Frames, output.len());
    stats::add(reason, 1);
    trace.end = reason.for_bpf();
}

fn store_frames(
    start: &bindings::unwind_eh_frame_start,
    target: Option<&Target<'_>>,
    remote: Option<&RemoteReader<'_>>,
    trace: &mut bindings::unwind_eh_frame_trace,
    output: &mut Output<'_>,
) -> StopReason {
    (trace.unreadable_address, trace.tables_pending) = (0, false);
    let task = current!();
    let mm = remote.map_or_else(|| vma::own_mm(task), |remote| Ok(remote.mm()));
    let (Ok(mm), Some(values), true) = (mm, start.regs.first_chunk(), start.saved) else {
        return StopReason::NoRegisters;
    };
    let mut registers = Registers::new(*values, start.pc);
    let mut walk_all = || {
        let preempt = preempt_disable();
        let own;
        let reader = match remote {
            Some(remote) => Reader::Remote(remote),
            None => {
                own = NoFaultReader::new(task, &preempt).ok_or(StopReason::Unreadable)?;
                Reader::Own(&own)
            }
        };
        let memory = UserMemory {
            reader,
            unreadable_address: 0,
        };
        if start.in_uprobe_code
            || (start.breakpoint != 0 && memory.byte_before(start.pc) == Some(start.breakpoint))
        {
            return Err(StopReason::Uprobe);
        }
        let mut cache = rule_cache::try_lock(&preempt).ok_or(StopReason::Busy)?;
        let mut walk = Walk {
            start,
            process: Process {
                locator: Locator::new(&DEFERRED_UNLOCKS, mm)?,
                memory,
                mm_serial: mm.serial(),
                uretprobe_trampoline: start.uretprobe_trampoline,
                target,
            },
            lookup: RuleLookup::new(cache.as_mut().ok_or(StopReason::Busy)?),
            ids: output.has_records().then(|| IdLookup {
                budget: ReadBudget::for_stack(),
                tally: StackTally::new(),
            }),
            uses_fast_path: true,
            reason_at_outermost: StopReason::Whole,
        };
        let mut result = walk.run(&mut registers, output);
        // Fast steps lose registers that a few frames need, such as the dynamic loader's.
        if result == Err(StopReason::UnknownRegister) {
            (registers, walk.uses_fast_path) = (Registers::new(*values, start.pc), false);
            output.clear();
            result = walk.run(&mut registers, output);
        }
        if let Err(StopReason::Unreadable | StopReason::NoFramePointer) = result {
            trace.unreadable_address = walk.process.memory.unreadable_address;
        }
        trace.tables_pending = walk.lookup.tables_pending;
        result.map(|()| walk.reason_at_outermost)
    };
    let (Ok(reason) | Err(reason)) = walk_all();
    // The first frame is real, whatever is mapped there.
    if output.len() == 0 && output.push(&registers, &Resolution::PENDING).is_none() {
        return StopReason::NoRoom;
    }
    reason
}

/// For a walk that gives each frame its build ID.
struct IdLookup {
    budget: ReadBudget,
    tally: StackTally,
}

struct Walk<'a> {
    start: &'a bindings::unwind_eh_frame_start,
    process: Process<'a>,
    lookup: RuleLookup<'a>,
    ids: Option<IdLookup>,
    uses_fast_path: bool,
    /// `Whole`, or `Gap` once a step was a [`Method::Guess`].
    reason_at_outermost: StopReason,
}

impl Walk<'_> {
    /// Returns `Ok` if the walk reaches the outermost frame.
    fn run(
        &mut self,
        registers: &mut Registers<Native>,
        output: &mut Output<'_>,
    ) -> Result<(), StopReason> {
        match self.process.memory.reader {
            Reader::Own(it) => self.run_on(StackWords(|at| it.read_u64(at)), registers, output),
            Reader::Remote(it) => self.run_on(StackWords(|at| it.read_u64(at)), registers, output),
        }
    }

    #[inline(never)]
    fn run_on(
        &mut self,
        mut stack: impl Memory,
        registers: &mut Registers<Native>,
        output: &mut Output<'_>,
    ) -> Result<(), StopReason> {
        loop {
            let code = self.push_frame(registers, output)?;
            if self.step_fast(code, registers, &mut stack).is_none()
                && self.step(code, registers, output)? == Step::Outermost
            {
                return Ok(());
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
    ) -> Result<CodeLocation, StopReason> {
        let (address, locator) = (registers.lookup_address(), &mut self.process.locator);
        let mapping = match &mut self.ids {
            Some(ids) => mapping_with_id(locator, address, &mut ids.budget),
            None => mapping_with_cached_id(locator, address),
        };
        let raw;
        let (code, resolution) = match mapping {
            Ok(mapping) if mapping.executable => {
                let (file, offset) = (mapping.file, address.wrapping_add(mapping.bias));
                (CodeLocation { file, offset }, &mapping.resolution)
            }
            Ok(_) | Err(RawReason::Unmapped) => return Err(StopReason::NotCode),
            // The VMA is locked, as all are during `fork()`. The code can still be analyzed.
            Err(reason) if self.process.memory.is_code(address) => {
                if let Some(target) = self.process.target {
                    target.note_locked_vma();
                }
                raw = Resolution::raw(reason);
                (CodeLocation::LOCKED, &raw)
            }
            Err(reason) => return Err(reason.into()),
        };
        output
            .push(registers, resolution)
            .ok_or(StopReason::NoRoom)?;
        if let Some(ids) = &mut self.ids {
            ids.tally.add(resolution.counters);
        }
        Ok(code)
    }

    /// Removes a return address's signature, and undoes a uretprobe.
    #[inline(always)]
    fn correct_pc(&self, registers: &mut Registers<Native>) -> Result<(), StopReason> {
        if Native::HAS_LINK_REGISTER {
            registers.pc &= self.start.address_mask;
        }
        if registers.pc == self.start.uretprobe_trampoline {
            registers.pc =
                uretprobe_return(self.process.target, registers)? & self.start.address_mask;
        }
        Ok(())
    }

    /// Steps from a frame whose rule is cached, and of the common kind.
    #[inline(always)]
    fn step_fast(
        &mut self,
        code: CodeLocation,
        registers: &mut Registers<Native>,
        stack: &mut impl Memory,
    ) -> Option<()> {
        if !self.uses_fast_path {
            return None;
        }
        registers.step_fast(self.lookup.cached_rule(code)?, stack)
    }

    #[inline(never)]
    fn step(
        &mut self,
        code: CodeLocation,
        registers: &mut Registers<Native>,
        output: &mut Output<'_>,
    ) -> Result<Step, StopReason> {
        let step = match self.step_by_file(code, registers, output) {
            Ok(step) => step,
            Err(FileFailure::Stop(reason)) => return Err(reason),
            Err(FileFailure::NoTables(cause)) => {
                if cause == Some(StopReason::NotResident) {
                    output.add_flags(output::TABLES_UNREAD);
                }
                let known = self.step_from_known_code(code, registers);
                if known.is_none() && self.waits_for_page(registers.lookup_address()) {
                    return Err(cause.unwrap_or(StopReason::Unreadable));
                }
                let step = known.unwrap_or_else(|| {
                    let rule = self.lookup.process_code_rule(&self.process, registers);
                    registers.step_by_code(&rule, &mut self.process)
                });
                step.map_err(|error| cause.unwrap_or(error.into()))?
            }
        };
        // The step might have been another if that code had been read.
        if self.process.target.is_some_and(Target::has_missed_code) {
            return Err(StopReason::NotResident);
        }
        if registers.method() == Method::Guess {
            self.reason_at_outermost = StopReason::Gap;
        }
        // Only a signal trampoline leads to an interrupted frame.
        if step == Step::Caller && registers.is_interrupted() {
            output.add_flags(output::EXACT_IP);
        }
        Ok(step)
    }

    /// Whether the code at `address` is not mapped, and the caller prefers waiting to a guess.
    fn waits_for_page(&mut self, address: u64) -> bool {
        self.process.target.is_some() && self.process.memory.read(address & !7).is_none()
    }

    /// Steps by what the frame's file holds: its tables, or else its code.
    #[inline(always)]
    fn step_by_file(
        &mut self,
        code: CodeLocation,
        registers: &mut Registers<Native>,
        output: &mut Output<'_>,
    ) -> Result<Step, FileFailure> {
        let rule = self.lookup.rule(&mut self.process, code, registers)?;
        match rule {
            Rule::Compact(rule) => Ok(registers.step_by_rule(&rule, &mut self.process)?),
            Rule::Complex => self.lookup.step_by_row(&mut self.process, code, registers),
            Rule::Signal => Ok(registers.step_through_signal(&mut self.process)?),
            Rule::Outermost => Ok(Step::Outermost),
            Rule::FiberStart => {
                output.add_flags(output::EXACT_IP);
                Ok(Step::Outermost)
            }
            Rule::NoFde | Rule::Startup => {
                if let Some(step) = self.step_from_known_code(code, registers) {
                    return Ok(step?);
                }
                let mut code_rule =
                    self.lookup
                        .file_code_rule(&mut self.process, code, registers)?;
                if matches!(rule, Rule::Startup) {
                    code_rule.fallback = Some(Fallback::Startup);
                }
                Ok(registers.step_by_code(&code_rule, &mut self.process)?)
            }
            Rule::Invalid(error) => Err(StepError::from(error).into()),
        }
    }

    /// Steps from code without an FDE, if the kernel knows more about it than the code shows.
    fn step_from_known_code(
        &mut self,
        code: CodeLocation,
        registers: &mut Registers<Native>,
    ) -> Option<StepResult> {
        let step = if registers.pc == self.start.signal_trampoline {
            registers.step_through_signal(&mut self.process)
        } else if self.start.at_function_entry && registers.lookup_address() == self.start.pc {
            // A uprobe's breakpoint hides the prologue. No return address can match: the byte
            // before it is part of a call, and not the start of a function.
            registers.step_at_entry(&mut self.process)
        } else {
            let link = self.vdso_caller(code, registers)?;
            registers.step_by_link(link, &mut self.process)
        };
        Some(step)
    }

    /// arm64's vDSO has no tables, and its leaf functions have no frame records. But it calls
    /// nothing outside itself, so a link register that points elsewhere is the return address.
    fn vdso_caller(&mut self, code: CodeLocation, registers: &Registers<Native>) -> Option<u64> {
        let link = registers.link(&mut self.process)?;
        vdso::with_key(code.file)?;
        let caller =
            mapping_with_cached_id(&mut self.process.locator, link & self.start.address_mask)
                .ok()?;
        (caller.executable && caller.file != code.file).then_some(link)
    }
}

/// Returns the address that a uretprobe took from the frame that was just left.
#[cold]
fn uretprobe_return(
    target: Option<&Target<'_>>,
    registers: &Registers<Native>,
) -> Result<u64, StopReason> {
    // `u64::MAX` means that there is no trampoline. Checking that here keeps the loop short.
    if registers.pc == u64::MAX {
        return Err(StopReason::NotCode);
    }
    let (sp, exact) = (registers.sp(), registers.knows_sp());
    let task = target.map_or_else(Task::current_raw, |target| target.task.as_ptr());
    // SAFETY: The task is valid. It is `current`, unless the caller is a task that is outside the
    // scheduler, and so can take the lock of a run queue.
    match unsafe { bindings::unwind_eh_frame_uretprobe_return(task, sp, exact) } {
        0 => Err(StopReason::Uprobe),
        address => Ok(address),
    }
}
