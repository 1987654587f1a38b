// SPDX-License-Identifier: GPL-2.0

//! Finds each frame's rule: in this CPU's caches, or else in the file or the code.
//!
//! Context: any.

use super::{
    budget::Budget,
    built_index,
    cfi::{
        self,
        index::Index,
        Rule,
        Tables, //
    },
    code::{
        self,
        CodeRule, //
    },
    code_cache::{
        CodeKey,
        ContentSerial, //
    },
    file_bytes::{
        self,
        FileBytes,
        ReadResult, //
    },
    process::Process,
    readahead,
    rule_cache::RuleCache,
    stats::{
        End,
        UnwindEvent, //
    },
    step::{
        Registers,
        Step, //
    },
    Native,
};
use crate::{
    content::{
        elf::Source,
        FileKey, //
    },
    raw_reason::RawReason,
    stats,
    vma::{
        self,
        Backing,
        Locator,
        Mapping, //
    },
};
use kernel::sync::rcu;

/// Where an instruction is.
#[derive(Clone, Copy)]
pub(super) struct CodeLocation {
    pub(super) file: FileKey,
    offset: u64,
}

impl CodeLocation {
    /// Code whose mapping cannot be looked at. No inode has this address.
    pub(super) const LOCKED: Self = Self {
        file: FileKey(1),
        offset: 0,
    };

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
    /// The code in the process's memory can be followed instead. If that fails too, the stack ends
    /// for this reason. It is `None` for generated code, which never had tables.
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
    content: &'a mut FileBytes<'c, 'p>,
    index: Index<'a>,
    budget: &'a mut Budget,
}

pub(super) struct RuleLookup<'a> {
    cache: &'a mut RuleCache,
    budget: Budget,
    /// The last frame's file, which is usually the next one's too, and its serial if it has one.
    last_file: FileKey,
    serial: Option<ContentSerial>,
    /// The last file that could not be used, and why.
    last_failure: Option<(FileKey, Failure)>,
    /// Tables were missing, and the background reader will soon have read them.
    pub(super) tables_due: bool,
}

impl<'a> RuleLookup<'a> {
    pub(super) fn new(cache: &'a mut RuleCache) -> Self {
        cache.begin_stack();
        Self {
            cache,
            budget: Budget::for_stack(),
            last_file: FileKey::NONE,
            serial: None,
            last_failure: None,
            tables_due: false,
        }
    }

    #[inline(always)]
    pub(super) fn cached_rule(&mut self, code: CodeLocation) -> Option<&Rule<Native>> {
        if code.file != self.last_file {
            (self.last_file, self.serial) = (code.file, self.cache.serial(code.file));
        }
        self.cache.return_site(self.serial?, code.offset)
    }

    /// Returns what the file's tables say about a frame.
    pub(super) fn rule(
        &mut self,
        process: &mut Process<'_>,
        code: CodeLocation,
        registers: &Registers<Native>,
    ) -> Result<Rule<Native>, Failure> {
        if code.file == FileKey::NONE {
            return Err(Failure::NoTables(None));
        }
        if code.file == CodeLocation::LOCKED.file {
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
        let cached = self.serial;
        let was_analyzed = |cache: &mut RuleCache, serial| {
            cache
                .code
                .get(&CodeKey::in_file(serial, pc, false))
                .is_some()
        };
        let rule = match cached.and_then(|serial| self.cache.row(serial, code.offset, pc)) {
            Some(rule) => rule,
            None if !is_return_address && cached.is_some_and(|it| was_analyzed(self.cache, it)) => {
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
                let (Some(serial), true) = (self.serial, found.may_cache) else {
                    return Ok(rule);
                };
                // Nothing says how far a stretch without an FDE goes, so it has no row.
                if !matches!(row, Rule::NoFde | Rule::Startup) {
                    self.cache.insert_row(serial, code.offset, offsets, row);
                }
                rule
            }
        };
        if let (Some(serial), true) = (self.serial, is_return_address) {
            self.cache.insert_return_site(serial, code.offset, rule);
        }
        Ok(rule)
    }

    /// Steps by a row that no [`Rule`] can hold.
    pub(super) fn step_by_row(
        &mut self,
        process: &mut Process<'_>,
        code: CodeLocation,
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
        code: CodeLocation,
        registers: &Registers<Native>,
    ) -> Result<CodeRule, Failure> {
        let is_return_address = !registers.is_interrupted();
        let pc = code.offset.wrapping_add(is_return_address.into());
        let key = |serial| CodeKey::in_file(serial, pc, is_return_address);
        let cached = self.serial.map(key);
        if let Some(rule) = cached.and_then(|key| self.cache.code.get(&key)) {
            return Ok(rule);
        }
        stats::add(UnwindEvent::CodeAnalyses, 1);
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
        let may_cache = found.may_cache && was_resident;
        if let (Some(serial), Some(rule), true) = (self.serial, found.result, may_cache) {
            self.cache.code.insert(key(serial), rule);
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
        let rule = self.cache.code.get(&key).or_else(|| {
            stats::add(UnwindEvent::CodeAnalyses, 1);
            let rule = analyze(pc, is_return_address, &mut read, &mut self.budget)?;
            self.cache.code.insert(key, rule);
            Some(rule)
        });
        rule.unwrap_or(CodeRule::UNKNOWN).without_tables()
    }

    /// Lets `read` use the tables of a frame's file, and makes that file the last one.
    fn read<T>(
        &mut self,
        locator: &mut Locator<'_>,
        registers: &Registers<Native>,
        code: CodeLocation,
        read: impl FnOnce(OpenTables<'_, '_, '_>) -> Result<T, cfi::Error<RawReason>>,
    ) -> Result<ReadResult<T>, Failure> {
        if let Some((_, failure)) = self.last_failure.filter(|&(file, _)| file == code.file) {
            return Err(failure);
        }
        stats::add(UnwindEvent::TableReads, 1);
        let address = registers.lookup_address();
        // Nothing that is cached keeps a file alive, so this locks its VMA again.
        let read_result = locator.with_vma(address, |vma, _| {
            let backing = Backing::of(vma);
            let offset = address.wrapping_add(vma::bias(vma));
            if (backing.key(), offset) != (code.file, code.offset) {
                return Err(RawReason::Changed.into());
            }
            self.read_backing(backing, read)
        })?;
        if let Err(failure @ Failure::NoTables(_)) = read_result {
            self.last_failure = Some((code.file, failure));
        }
        read_result
    }

    fn read_backing<T>(
        &mut self,
        backing: Backing<'_>,
        read: impl FnOnce(OpenTables<'_, '_, '_>) -> Result<T, cfi::Error<RawReason>>,
    ) -> Result<ReadResult<T>, Failure> {
        let key = backing.key();
        let file = self.cache.file(key, || file_bytes::is_watched(backing));
        let file = file.ok_or(RawReason::SlotBusy)?;
        (self.last_file, self.serial) = (key, Some(file.serial));
        let watched = file.version();

        let read_result = file_bytes::read(backing, watched, |content| {
            let tables = match &mut file.tables {
                Some(tables) => tables,
                none => none.insert(Tables::find::<Native, _>(content, &mut self.budget)?),
            };
            let rcu = rcu::read_lock();
            let index = match backing {
                _ if matches!(tables, Tables::NotElf) => return Err(Miss::NotElf),
                Backing::File(file) if tables.needs_index() => {
                    built_index::get(file.inode(), &rcu).ok_or(Miss::NoIndex)?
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
        if !read_result
            .as_ref()
            .is_ok_and(|read_result| read_result.may_cache)
        {
            file.tables = None;
        }
        let ReadResult { result, may_cache } = read_result?;

        // Until the reader has started on a file, nothing tells when it changes.
        if let (Backing::File(file), None) = (backing, watched) {
            if !readahead::was_requested(file) {
                readahead::request(file);
            }
        }
        Ok(ReadResult {
            result: result.map_err(|miss| self.handle_miss(backing, miss))?,
            may_cache,
        })
    }

    /// Asks for what is missing, if it can be had.
    #[cold]
    fn handle_miss(&mut self, backing: Backing<'_>, miss: Miss) -> Failure {
        let file = match (miss, backing) {
            (Miss::NoIndex, Backing::File(file)) => file,
            (Miss::Tables(cfi::Error::Read(RawReason::NotResident)), Backing::File(file)) => {
                if !readahead::note_miss(file) {
                    return Failure::NoTables(None);
                }
                file
            }
            (Miss::Tables(cfi::Error::Read(reason)), _) => return reason.into(),
            (Miss::Tables(cfi::Error::Stop(stop)), _) => return Failure::End(stop.into()),
            (Miss::NotElf | Miss::NoIndex, _) => return Failure::NoTables(None),
        };
        readahead::request(file);
        self.tables_due |= readahead::BACKOFF.is_due_soon(backing.key());
        RawReason::NotResident.into()
    }
}

/// Why a file that could be opened gave no result.
enum Miss {
    NotElf,
    NoIndex,
    Tables(cfi::Error<RawReason>),
}

impl From<cfi::Error<RawReason>> for Miss {
    fn from(error: cfi::Error<RawReason>) -> Self {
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
