// SPDX-License-Identifier: GPL-2.0

//! Walks one user stack, which is `current`'s.
//!
//! Context: any. Takes what a [`Locator`] takes, and one of this CPU's rule tables.

use super::{
    content::{
        self,
        Content,
        Reading, //
    },
    dwarf::{
        self,
        Arch,
        Budget,
        Memory,
        Registers,
        Rule,
        Step,
        Tables, //
    },
    output::Output,
    readahead,
    rules::RuleTable,
    stats::{
        End,
        Work, //
    },
    unwinder::Unwinder,
    Native,
};
use crate::{
    backing::Backing,
    clock::Tick,
    error::RawReason,
    locate::{
        self,
        Locator, //
    },
    service::Service,
    vdso,
};
use kernel::{
    bindings::{
        self,
        unwind_eh_frame_start, //
    },
    context::{
        preempt_disable,
        PreemptDisabled, //
    },
    prelude::current,
    uaccess::nofault::NoFaultReader,
};

/// Tables that cannot be read must not cost I/O at every sample.
const REQUEST_INTERVAL_MS: usize = 100;

/// Stores the address of each frame, and returns why there are no more.
///
/// `unreadable` is set to each user address that cannot be read.
pub(super) fn unwind(
    service: &'static Service,
    unwinder: &Unwinder,
    start: &unwind_eh_frame_start,
    output: &mut Output<'_>,
    unreadable: &mut u64,
) -> Result<(), End> {
    let task = current!();
    let mm = locate::own_mm(task)?;
    let values = start.regs.first_chunk().filter(|_| start.saved);
    let values = values.ok_or(End::NoRegisters)?;
    output.push(start.pc).ok_or(End::NoRoom)?;
    if start.in_uprobe_code {
        return Err(End::Uprobe);
    }

    let preempt = preempt_disable();
    let mut locator = Locator::new(service, &unwinder.unlocks, mm)?;
    let mut table = unwinder.table(&preempt).ok_or(End::Busy)?;
    table.begin_stack();
    let reader = NoFaultReader::new(task, &preempt).ok_or(End::Unreadable)?;
    let mut memory = UserMemory { reader, unreadable };
    let mut walk = Walk {
        service,
        unwinder,
        start,
        locator: &mut locator,
        table: &mut table,
        budget: Budget::for_stack(),
        last_file: (0, None),
        preempt: &preempt,
    };
    let room = output.room();
    let mut registers = Registers::new(*values, start.pc);
    match walk.run(&mut registers, &mut memory, output) {
        Err(End::UnknownRegister) => {
            registers = Registers::new(*values, start.pc);
            let stored = room.saturating_sub(output.room());
            walk.run_with_all_registers(&mut registers, &mut memory, output, stored)
        }
        end => end,
    }
}

struct UserMemory<'a> {
    reader: NoFaultReader<'a>,
    unreadable: &'a mut u64,
}

impl Memory for UserMemory<'_> {
    #[inline]
    fn read(&mut self, address: u64) -> Option<u64> {
        let word = self.reader.read_u64(address as usize);
        if word.is_none() {
            *self.unreadable = address;
        }
        word
    }
}

/// Where an instruction is.
#[derive(Clone, Copy)]
struct Code {
    /// A [`Backing::key`].
    file: usize,
    offset: u64,
}

struct Walk<'a, 'l> {
    service: &'static Service,
    unwinder: &'a Unwinder,
    start: &'a unwind_eh_frame_start,
    locator: &'a mut Locator<'l>,
    table: &'a mut RuleTable,
    budget: Budget,
    /// The key and the number of the last frame's file, which is usually the next one's too.
    last_file: (usize, Option<u32>),
    preempt: &'a PreemptDisabled,
}

impl Walk<'_, '_> {
    #[inline(never)]
    fn run(
        &mut self,
        registers: &mut Registers<Native>,
        memory: &mut UserMemory<'_>,
        output: &mut Output<'_>,
    ) -> Result<(), End> {
        let mut code = self.code_at(registers.lookup_address())?;
        loop {
            let rule = self.remembered_rule(code);
            let quick = rule.and_then(|rule| registers.step_quickly(rule, memory));
            if quick.is_none() && self.step_slowly(code, registers, memory)? == Step::Outermost {
                return Ok(());
            }
            let pc = self.correct_pc(registers)?;
            // Checked before it is stored: an address that is not code is not a frame.
            code = self.code_at(registers.lookup_address())?;
            output.push(pc).ok_or(End::NoRoom)?;
        }
    }

    /// Walks again, for a frame that needs a register which quick steps lose, such as the dynamic
    /// loader's. The first `stored` callers are in `output` already.
    #[cold]
    #[inline(never)]
    fn run_with_all_registers(
        &mut self,
        registers: &mut Registers<Native>,
        memory: &mut UserMemory<'_>,
        output: &mut Output<'_>,
        mut stored: u32,
    ) -> Result<(), End> {
        let mut code = self.code_at(registers.lookup_address())?;
        while self.step_slowly(code, registers, memory)? != Step::Outermost {
            let pc = self.correct_pc(registers)?;
            code = self.code_at(registers.lookup_address())?;
            match stored.checked_sub(1) {
                Some(left) => stored = left,
                None => output.push(pc).ok_or(End::NoRoom)?,
            }
        }
        Ok(())
    }

    /// Removes a return address's signature, and undoes a uretprobe.
    #[inline(always)]
    fn correct_pc(&self, registers: &mut Registers<Native>) -> Result<u64, End> {
        if Native::HAS_LINK_REGISTER {
            registers.set_pc(registers.pc() & self.start.address_mask);
        }
        if registers.pc() == self.start.uretprobe_trampoline {
            registers.set_pc(uretprobe_return(registers)? & self.start.address_mask);
        }
        Ok(registers.pc())
    }

    #[inline(always)]
    fn code_at(&mut self, address: u64) -> Result<Code, End> {
        let mapping = self.locator.locate(address)?;
        let code = Code {
            file: mapping.file,
            offset: address.wrapping_add(mapping.bias),
        };
        mapping.executable.then_some(code).ok_or(End::NotCode)
    }

    #[inline(always)]
    fn remembered_rule(&mut self, code: Code) -> Option<&Rule<Native>> {
        if code.file != self.last_file.0 {
            self.last_file = (code.file, self.table.number(code.file));
        }
        self.table.rule(self.last_file.1?, code.offset)
    }

    /// Steps from a frame whose rule is not remembered, or is not of the common kind.
    #[inline(never)]
    fn step_slowly(
        &mut self,
        code: Code,
        registers: &mut Registers<Native>,
        memory: &mut UserMemory<'_>,
    ) -> Result<Step, End> {
        let address = registers.lookup_address();
        let rule = match self.remembered_rule(code).copied() {
            _ if code.file == 0 => Rule::NoFde,
            Some(rule) => rule,
            None => self.learn_rule(address, code, address != registers.pc())?,
        };
        // A return address minus one is never a function's first instruction.
        let is_at_entry = self.start.at_function_entry && address == self.start.pc;
        let step = match rule {
            Rule::NoFde if registers.pc() == self.start.signal_trampoline => {
                registers.step_through_signal(memory)
            }
            // The breakpoint hides the prologue from the usual look at the code.
            Rule::NoFde if is_at_entry => registers.step_at_entry(memory),
            Rule::NoFde => match self.vdso_caller(code, registers, memory) {
                Some(link) => registers.step_by_link(link, memory),
                None => registers.step(&rule, memory),
            },
            _ => registers.step(&rule, memory),
        }?;
        if step != Step::NeedsTables {
            return Ok(step);
        }
        let by_tables = self.read_tables(address, code, |tables, content, budget| {
            registers.step_by_tables(tables, content, code.offset, budget, memory)
        });
        Ok(by_tables?.result)
    }

    /// arm64's vDSO has no tables, and leaves without frame records. But it calls nothing outside
    /// itself, so a link register that points elsewhere is the return address.
    fn vdso_caller(
        &mut self,
        code: Code,
        registers: &Registers<Native>,
        memory: &mut UserMemory<'_>,
    ) -> Option<u64> {
        let link = registers
            .link(memory)
            .filter(|_| vdso::at(code.file).is_some())?;
        let caller = self.code_at(link & self.start.address_mask).ok()?;
        (caller.file != code.file).then_some(link)
    }

    /// An interrupted instruction gets no entry of its own, since it rarely comes again.
    fn learn_rule(&mut self, address: u64, code: Code, is_call: bool) -> Result<Rule<Native>, End> {
        let number = self.last_file.1;
        let rule = match number.and_then(|number| self.table.row(number, code.offset)) {
            Some(rule) => rule,
            None => {
                let found = self.read_tables(address, code, |tables, content, budget| {
                    tables.lookup(content, code.offset, budget)
                })?;
                let (rule, offsets) = found.result;
                let Some(number) = self.last_file.1.filter(|_| found.may_remember) else {
                    return Ok(rule);
                };
                self.table.remember_row(number, code.offset, offsets, rule);
                rule
            }
        };
        if let Some(number) = self.last_file.1.filter(|_| is_call) {
            self.table.remember(number, code.offset, rule);
        }
        Ok(rule)
    }

    /// Lets `read` use the tables of the file at `address`, and makes that file the last one.
    ///
    /// Nothing that is remembered keeps a file alive, so this locks its VMA again.
    fn read_tables<T>(
        &mut self,
        address: u64,
        code: Code,
        read: impl FnOnce(
            &mut Tables,
            &mut Content<'_, '_>,
            &mut Budget,
        ) -> Result<T, dwarf::Error<RawReason>>,
    ) -> Result<Reading<T>, End> {
        self.unwinder.count(Work::TableReads, 1);
        self.locator.with_vma(address, |vma, _| {
            let backing = Backing::of(vma);
            let offset = address.wrapping_add(locate::bias(vma));
            if (backing.key(), offset) != (code.file, code.offset) {
                return Err(End::Changed);
            }
            let file = self.table.file(code.file, || content::is_watched(backing));
            let file = file.ok_or(End::Busy)?;
            self.last_file = (code.file, Some(file.number));

            let reading = content::read(self.service, backing, file.watched(), |content| {
                let tables = match &mut file.tables {
                    Some(tables) => tables,
                    none => none.insert(Tables::find::<Native, _>(content, &mut self.budget)?),
                };
                read(tables, content, &mut self.budget)
            });
            if !reading.as_ref().is_ok_and(|reading| reading.may_remember) {
                file.tables = None;
            }
            let Reading {
                result,
                may_remember,
            } = reading?;
            if let Err(dwarf::Error::Read(RawReason::NotResident)) = result {
                let now = Tick::now();
                let is_recent = |then| now.is_within::<REQUEST_INTERVAL_MS>(then);
                if self.start.will_wait || !file.requested.is_some_and(is_recent) {
                    file.requested = Some(now);
                    readahead::request(address, self.preempt);
                }
            }
            Ok(Reading {
                result: result?,
                may_remember,
            })
        })?
    }
}

/// Returns the address that a uretprobe took from the frame that was just left.
#[cold]
fn uretprobe_return(registers: &Registers<Native>) -> Result<u64, End> {
    // That stands for no trampoline. Checked here, where it costs other frames nothing.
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
