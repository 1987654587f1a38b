// SPDX-License-Identifier: GPL-2.0

//! Finds each frame's rule: in this CPU's caches, or else in the file or the code.
//!
//! Context: any.

use super::{
    code::{
        self,
        CodeRule, //
    },
    code_rules::CodeKey,
    content::{
        self,
        Content,
        Reading, //
    },
    dwarf::{
        self,
        index::Index,
        Budget,
        Registers,
        Rule,
        Step,
        Tables, //
    },
    process::Process,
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
    elf::Source,
    error::RawReason,
    locate::{
        self,
        Locator, //
    },
    mapping::Mapping,
    service::Service,
};
use kernel::sync::rcu;

/// Where an instruction is.
#[derive(Clone, Copy)]
pub(super) struct Code {
    /// A [`Backing::key`].
    pub(super) file: usize,
    offset: u64,
}

impl Code {
    /// Code whose mapping cannot be looked at. No inode has this address.
    pub(super) const LOCKED: Self = Self { file: 1, offset: 0 };

    pub(super) fn at(address: u64, mapping: &Mapping) -> Self {
        Self {
            file: mapping.file,
            offset: address.wrapping_add(mapping.bias),
        }
    }
}

/// Why a frame's file gives no rule.
#[derive(Clone, Copy)]
pub(super) enum Failure {
    End(End),
    /// The process's own code can be followed instead. If that fails, this is why the stack ends;
    /// generated code has no such reason.
    NoTables(Option<End>),
}

impl From<RawReason> for Failure {
    fn from(reason: RawReason) -> Self {
        Self::NoTables(Some(reason.into()))
    }
}

/// One file's tables, while its VMA is locked.
struct OpenTables<'a, 'c, 'p> {
    tables: &'a mut Tables,
    content: &'a mut Content<'c, 'p>,
    index: Index<'a>,
    budget: &'a mut Budget,
}

pub(super) struct Lookup<'a> {
    service: &'static Service,
    unwinder: &'a Unwinder,
    table: &'a mut RuleTable,
    budget: Budget,
    /// The key and the number of the last frame's file, which is usually the next one's too.
    last_file: (usize, Option<u32>),
    /// The key of the last file that could not be used, and why.
    last_failure: (usize, Failure),
    /// Tables were missing, and the background reader will soon have read them.
    pub(super) tables_due: bool,
}

impl<'a> Lookup<'a> {
    pub(super) fn new(
        service: &'static Service,
        unwinder: &'a Unwinder,
        table: &'a mut RuleTable,
    ) -> Self {
        table.begin_stack();
        Self {
            service,
            unwinder,
            table,
            budget: Budget::for_stack(),
            last_file: (0, None),
            last_failure: (0, Failure::NoTables(None)),
            tables_due: false,
        }
    }

    #[inline(always)]
    pub(super) fn cached_rule(&mut self, code: Code) -> Option<&Rule<Native>> {
        if code.file != self.last_file.0 {
            self.last_file = (code.file, self.table.number(code.file));
        }
        self.table.rule(self.last_file.1?, code.offset)
    }

    /// Returns what the file's tables say about a frame.
    pub(super) fn rule(
        &mut self,
        process: &mut Process<'_>,
        code: Code,
        registers: &Registers<Native>,
    ) -> Result<Rule<Native>, Failure> {
        if code.file == 0 {
            return Err(Failure::NoTables(None));
        }
        if code.file == Code::LOCKED.file {
            return Err(Failure::NoTables(Some(End::Busy)));
        }
        // An interrupted instruction gets no entry of its own, since it rarely comes again.
        let is_return_address = !registers.is_interrupted();
        match self.cached_rule(code) {
            Some(Rule::FiberStart) if !is_return_address => {}
            Some(rule) => return Ok(*rule),
            None => {}
        }
        // A return address just past a row may start a function, which only the tables can tell.
        let pc = code.offset.wrapping_add(is_return_address.into());
        let cached = self.last_file.1;
        let was_analyzed = |table: &mut RuleTable, number| {
            table
                .code
                .get(&CodeKey::in_file(number, pc, false))
                .is_some()
        };
        let rule = match cached.and_then(|number| self.table.row(number, code.offset, pc)) {
            Some(rule) => rule,
            None if !is_return_address && cached.is_some_and(|it| was_analyzed(self.table, it)) => {
                Rule::NoFde
            }
            None => {
                let found = self.read(&mut process.locator, registers, code, |open| {
                    let (tables, content) = (open.tables, open.content);
                    let (rule, offsets) =
                        tables.lookup(content, open.index, code.offset, open.budget)?;
                    let starts_fiber = pc == offsets.end
                        && tables.starts_fiber::<Native, _>(
                            content,
                            open.index,
                            pc,
                            open.budget,
                        )?;
                    Ok((rule, offsets, starts_fiber))
                })?;
                let (row, offsets, starts_fiber) = found.result;
                let rule = if starts_fiber { Rule::FiberStart } else { row };
                let (Some(number), true) = (self.last_file.1, found.may_remember) else {
                    return Ok(rule);
                };
                // Nothing says how far a stretch without an FDE goes, so it has no row.
                if !matches!(row, Rule::NoFde | Rule::Startup) {
                    self.table.remember_row(number, code.offset, offsets, row);
                }
                rule
            }
        };
        if let (Some(number), true) = (self.last_file.1, is_return_address) {
            self.table.remember(number, code.offset, rule);
        }
        Ok(rule)
    }

    /// Steps by a row that no [`Rule`] can hold.
    pub(super) fn step_by_row(
        &mut self,
        process: &mut Process<'_>,
        code: Code,
        registers: &mut Registers<Native>,
    ) -> Result<Step, Failure> {
        let mut caller = registers.clone();
        let step = self.read(&mut process.locator, registers, code, |open| {
            let OpenTables {
                tables,
                content,
                index,
                budget,
            } = open;
            let memory = &mut process.memory;
            caller.step_by_tables(tables, content, index, code.offset, budget, memory)
        })?;
        *registers = caller;
        Ok(step.result)
    }

    /// Follows code without an FDE in the file itself, so that all processes can share the rule.
    pub(super) fn file_code_rule(
        &mut self,
        process: &mut Process<'_>,
        code: Code,
        registers: &Registers<Native>,
    ) -> Result<CodeRule, Failure> {
        let is_return_address = !registers.is_interrupted();
        let pc = code.offset.wrapping_add(is_return_address.into());
        let key = |number| CodeKey::in_file(number, pc, is_return_address);
        let cached = self.last_file.1.map(key);
        if let Some(rule) = cached.and_then(|key| self.table.code.get(&key)) {
            return Ok(rule);
        }
        self.unwinder.count(Work::CodeAnalyses, 1);
        let mut was_resident = true;
        let found = self.read(&mut process.locator, registers, code, |open| {
            let mut read = |offset: u64| {
                let mut word = [0; 8];
                open.content.size().checked_sub(offset.checked_add(8)?)?;
                let result = open.content.read(offset, &mut word);
                was_resident &= result.is_ok();
                result.ok().map(|()| u64::from_le_bytes(word))
            };
            Ok(analyze(pc, is_return_address, &mut read, open.budget))
        })?;
        let may_remember = found.may_remember && was_resident;
        if let (Some(number), Some(rule), true) = (self.last_file.1, found.result, may_remember) {
            self.table.code.insert(key(number), rule);
        }
        Ok(found.result.unwrap_or(CodeRule::UNKNOWN))
    }

    /// Follows the code as the process has it: generated, or of a file that cannot be read.
    pub(super) fn process_code_rule(
        &mut self,
        process: &Process<'_>,
        registers: &Registers<Native>,
    ) -> CodeRule {
        let (pc, is_return_address) = (registers.pc(), !registers.is_interrupted());
        let mut read = |address| process.memory.read_code(address);
        let around = [pc.wrapping_sub(8), pc].map(|address| read(address).unwrap_or(0));
        let key = CodeKey::in_process(process.serial, pc, is_return_address, around);
        let rule = self.table.code.get(&key).or_else(|| {
            self.unwinder.count(Work::CodeAnalyses, 1);
            let rule = analyze(pc, is_return_address, &mut read, &mut self.budget)?;
            self.table.code.insert(key, rule);
            Some(rule)
        });
        rule.unwrap_or(CodeRule::UNKNOWN).without_tables()
    }

    /// Lets `read` use the tables of a frame's file, and makes that file the last one.
    fn read<T>(
        &mut self,
        locator: &mut Locator<'_>,
        registers: &Registers<Native>,
        code: Code,
        read: impl FnOnce(OpenTables<'_, '_, '_>) -> Result<T, dwarf::Error<RawReason>>,
    ) -> Result<Reading<T>, Failure> {
        if code.file == self.last_failure.0 {
            return Err(self.last_failure.1);
        }
        self.unwinder.count(Work::TableReads, 1);
        let address = registers.lookup_address();
        // Nothing that is cached keeps a file alive, so this locks its VMA again.
        let reading = locator.with_vma(address, |vma, _| {
            let backing = Backing::of(vma);
            let offset = address.wrapping_add(locate::bias(vma));
            if (backing.key(), offset) != (code.file, code.offset) {
                return Err(RawReason::Changed.into());
            }
            self.read_backing(backing, read)
        })?;
        if let Err(failure @ Failure::NoTables(_)) = reading {
            self.last_failure = (code.file, failure);
        }
        reading
    }

    fn read_backing<T>(
        &mut self,
        backing: Backing<'_>,
        read: impl FnOnce(OpenTables<'_, '_, '_>) -> Result<T, dwarf::Error<RawReason>>,
    ) -> Result<Reading<T>, Failure> {
        let key = backing.key();
        let file = self.table.file(key, || content::is_watched(backing));
        let file = file.ok_or(RawReason::SlotBusy)?;
        self.last_file = (key, Some(file.number));
        let watched = file.watched();

        let reading = content::read(self.service, backing, watched, |content| {
            let tables = match &mut file.tables {
                Some(tables) => tables,
                none => none.insert(Tables::find::<Native, _>(content, &mut self.budget)?),
            };
            let rcu = rcu::read_lock();
            let index = match backing {
                _ if matches!(tables, Tables::NotElf) => return Err(Miss::NotElf),
                Backing::File(_) if tables.needs_index() => {
                    let built = self.unwinder.indexes.get(key, &rcu);
                    built.ok_or(Miss::NoIndex)?.as_index()
                }
                _ => Index::EMPTY,
            };
            Ok(read(OpenTables {
                tables,
                content,
                index,
                budget: &mut self.budget,
            })?)
        });
        if !reading.as_ref().is_ok_and(|reading| reading.may_remember) {
            file.tables = None;
        }
        let Reading {
            result,
            may_remember,
        } = reading?;

        // Until the reader has started on a file, nothing tells when it changes.
        if let (Backing::File(file), None) = (backing, watched) {
            if !readahead::was_requested(file) {
                readahead::request(self.service, file);
            }
        }
        Ok(Reading {
            result: result.map_err(|miss| self.handle_miss(backing, miss))?,
            may_remember,
        })
    }

    /// Asks for what is missing, if it can be had.
    #[cold]
    fn handle_miss(&mut self, backing: Backing<'_>, miss: Miss) -> Failure {
        let file = match (miss, backing) {
            (Miss::NoIndex, Backing::File(file)) => file,
            (Miss::Tables(dwarf::Error::Read(RawReason::NotResident)), Backing::File(file)) => {
                if !readahead::note_miss(file) {
                    return Failure::NoTables(None);
                }
                file
            }
            (Miss::Tables(dwarf::Error::Read(reason)), _) => return reason.into(),
            (Miss::Tables(dwarf::Error::Stop(stop)), _) => return Failure::End(stop.into()),
            (Miss::NotElf | Miss::NoIndex, _) => return Failure::NoTables(None),
        };
        readahead::request(self.service, file);
        self.tables_due |= readahead::BACKOFF.is_due_soon(backing.key());
        RawReason::NotResident.into()
    }
}

/// Why a file that could be opened gave no result.
enum Miss {
    NotElf,
    NoIndex,
    Tables(dwarf::Error<RawReason>),
}

impl From<dwarf::Error<RawReason>> for Miss {
    fn from(error: dwarf::Error<RawReason>) -> Self {
        Self::Tables(error)
    }
}

/// Leaves some of the budget to the tables, since only running out there ends a stack.
fn analyze(
    pc: u64,
    is_return_address: bool,
    read: &mut dyn FnMut(u64) -> Option<u64>,
    budget: &mut Budget,
) -> Option<CodeRule> {
    const KEPT_FOR_TABLES: u32 = Budget::PER_STACK / 4;
    let mut share = Budget(budget.0.checked_sub(KEPT_FOR_TABLES)?);
    let rule = code::analyze::<Native>(pc, is_return_address, &mut { read }, &mut share);
    budget.0 = share.0.saturating_add(KEPT_FOR_TABLES);
    rule
}
