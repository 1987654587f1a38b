// SPDX-License-Identifier: GPL-2.0

//! Finds each frame's rule: in this CPU's cache, or else in the file's tables or in the code.
//!
//! Context: any, NMI included.

use super::{
    arch::native::Native,
    budget::Budget,
    built_index,
    cfi::{
        index::Index,
        rule::Rule,
        tables::{
            TableReader,
            Tables, //
        },
    },
    code::{
        self,
        reader::ReadWord,
        rule::CodeRule, //
    },
    error::{
        StepError,
        TableError, //
    },
    file_bytes::{
        self,
        FileBytes, //
    },
    process::{
        Process,
        UserMemory, //
    },
    readahead,
    rule_cache::{
        CodeKey,
        ContentSerial,
        RuleCache, //
    },
    stats::{
        StopReason,
        UnwindEvent, //
    },
    step::{
        registers::Registers,
        Step, //
    },
    target::Target,
};
use crate::{
    content::FileKey,
    raw_reason::RawReason,
    stats,
    vma::{
        self,
        Backing, //
    },
};
use kernel::sync::rcu;

/// A deferred callchain does not wait for a read that has taken longer than this.
const OVERDUE_MS: usize = 500;

type FileReader<'r, 'a, 'p> = TableReader<'r, FileBytes<'a, 'p>>;
type ReadResult<T> = Result<T, TableError<RawReason>>;

/// The file and the file offset of a frame's [`Registers::lookup_address`].
#[derive(Clone, Copy)]
pub(super) struct CodeLocation {
    pub(super) file: FileKey,
    pub(super) offset: u64,
}

impl CodeLocation {
    /// For code whose mapping is locked by somebody else. No inode has this key.
    pub(super) const LOCKED: Self = Self {
        file: FileKey(1),
        offset: 0,
    };
}

/// Why a frame's file gives no step.
#[derive(Clone, Copy)]
pub(super) enum FileFailure {
    /// The walk ends.
    Stop(StopReason),
    /// The walk can analyze the code in the process's memory instead. If that fails too, it ends
    /// for this reason, which is `None` for code that never had tables.
    NoTables(Option<StopReason>),
}

impl From<RawReason> for FileFailure {
    fn from(reason: RawReason) -> Self {
        Self::NoTables(Some(reason.into()))
    }
}

impl From<StepError> for FileFailure {
    fn from(error: StepError) -> Self {
        Self::Stop(error.into())
    }
}

/// The state of the lookups for one stack.
pub(super) struct RuleLookup<'a> {
    cache: &'a mut RuleCache,
    budget: Budget,
    /// The last frame's file, which is usually the next one's too.
    last_file: FileKey,
    /// The serial of `last_file`, if the cache can be used for it.
    serial: Option<ContentSerial>,
    /// The last file whose tables could not be used, and why.
    last_failure: Option<(FileKey, FileFailure)>,
    /// Tables were not in memory, and the background reader will soon have read them.
    pub(super) tables_pending: bool,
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
            tables_pending: false,
        }
    }

    #[inline(always)]
    pub(super) fn cached_rule(&mut self, code: CodeLocation) -> Option<&Rule<Native>> {
        if code.file != self.last_file {
            (self.last_file, self.serial) = (code.file, self.cache.serial(code.file));
        }
        self.cache.site(self.serial?, code.offset)
    }

    /// Returns what the file's tables say about a frame.
    pub(super) fn rule(
        &mut self,
        process: &mut Process<'_>,
        code: CodeLocation,
        registers: &Registers<Native>,
    ) -> Result<Rule<Native>, FileFailure> {
        if code.file == FileKey::NONE {
            return Err(FileFailure::NoTables(None));
        }
        if code.file == CodeLocation::LOCKED.file {
            return Err(FileFailure::NoTables(Some(StopReason::Busy)));
        }
        let is_return_address = !registers.is_interrupted();
        match self.cached_rule(code) {
            Some(Rule::FiberStart) if !is_return_address => {}
            Some(rule) => return Ok(*rule),
            None => {}
        }
        // A return address just past a row may start a function, which only the tables can tell.
        let pc = code.offset.wrapping_add(is_return_address.into());
        let cached = self.serial.and_then(|serial| {
            self.cache.row(serial, code.offset, pc).or_else(|| {
                // Only an instruction without an FDE can have been analyzed.
                self.cache.code_rule(&CodeKey::in_file(serial, pc, false))?;
                (!is_return_address).then_some(Rule::NoFde)
            })
        });
        let rule = match cached {
            Some(rule) => rule,
            None => {
                let (rule, offsets, starts_fiber) =
                    self.read(process, registers, code, |reader, _| {
                        let (rule, offsets) = reader.lookup(code.offset)?;
                        let starts_fiber =
                            pc == offsets.end && reader.starts_fiber::<Native>(pc)?;
                        Ok((rule, offsets, starts_fiber))
                    })?;
                // Nothing says how far code without an FDE extends, so it has no row.
                let has_row = !matches!(rule, Rule::NoFde | Rule::Startup);
                if let (Some(serial), true) = (self.serial, has_row) {
                    self.cache.insert_row(serial, code.offset, offsets, rule);
                }
                if starts_fiber {
                    Rule::FiberStart
                } else {
                    rule
                }
            }
        };
        // An interrupted instruction gets no entry of its own, since it is rarely seen again.
        if let (Some(serial), true) = (self.serial, is_return_address) {
            self.cache.insert_site(serial, code.offset, rule);
        }
        Ok(rule)
    }

    /// Steps from a frame whose rule is [`Rule::Complex`].
    pub(super) fn step_by_row(
        &mut self,
        process: &mut Process<'_>,
        code: CodeLocation,
        registers: &mut Registers<Native>,
    ) -> Result<Step, FileFailure> {
        // The step is void if the file turns out to have changed, so it works on a copy.
        let mut caller = registers.clone();
        let step = self.read(process, registers, code, |reader, memory| {
            reader.with_row(code.offset, |cursor, fde, row| {
                caller.step_by_row(cursor, fde, row, memory)
            })
        })?;
        *registers = caller;
        Ok(step)
    }

    /// Analyzes code without an FDE in the file itself, so that all processes can share the rule.
    pub(super) fn file_code_rule(
        &mut self,
        process: &mut Process<'_>,
        code: CodeLocation,
        registers: &Registers<Native>,
    ) -> Result<CodeRule, FileFailure> {
        let is_return_address = !registers.is_interrupted();
        let pc = code.offset.wrapping_add(is_return_address.into());
        let key = |serial| CodeKey::in_file(serial, pc, is_return_address);
        if let Some(rule) = self
            .serial
            .and_then(|serial| self.cache.code_rule(&key(serial)))
        {
            return Ok(rule);
        }
        stats::add(UnwindEvent::CodeAnalyses, 1);
        let mut missing = None;
        let rule = self.read(process, registers, code, |reader, _| {
            let mut read = |offset| {
                let word = reader.source.word(offset);
                missing = missing.or(word.is_err().then_some(offset));
                word.ok()?
            };
            Ok(analyze(pc, is_return_address, &mut read, reader.budget))
        })?;
        // The rule cannot be cached until that page is read, and the process may never need it.
        if let Some(offset) = missing {
            let address = registers.lookup_address();
            process.locator.with_vma(address, |vma, _| {
                match (process.target, Backing::of(vma)) {
                    (Some(target), _) => drop(target.read_file(vma, offset)),
                    (None, Backing::File(file)) if readahead::note_miss(file) => {
                        readahead::request_around(file, offset)
                    }
                    _ => {}
                }
            })?;
        }
        if let (Some(serial), Some(rule), None) = (self.serial, rule, missing) {
            self.cache.insert_code_rule(key(serial), rule);
        }
        Ok(rule.unwrap_or_default())
    }

    /// Analyzes the code in the process's memory: generated, or of a file that cannot be read.
    pub(super) fn process_code_rule(
        &mut self,
        process: &Process<'_>,
        registers: &Registers<Native>,
    ) -> CodeRule {
        let (pc, is_return_address) = (registers.pc, !registers.is_interrupted());
        let mut read = |address| process.memory.read_code(address);
        let around = [pc.wrapping_sub(8), pc].map(|address| read(address).unwrap_or(0));
        let key = CodeKey::in_process(process.mm_serial, pc, is_return_address, around);
        let rule = self.cache.code_rule(&key).or_else(|| {
            stats::add(UnwindEvent::CodeAnalyses, 1);
            let rule = analyze(pc, is_return_address, &mut read, &mut self.budget)?;
            self.cache.insert_code_rule(key, rule);
            Some(rule)
        });
        CodeRule {
            lacks_tables: true,
            ..rule.unwrap_or_default()
        }
    }

    /// Lets `read` use the tables of a frame's file. The result may be cached under `self.serial`.
    fn read<T>(
        &mut self,
        process: &mut Process<'_>,
        registers: &Registers<Native>,
        code: CodeLocation,
        read: impl FnOnce(&mut FileReader<'_, '_, '_>, &mut UserMemory<'_>) -> ReadResult<T>,
    ) -> Result<T, FileFailure> {
        if let Some((_, failure)) = self.last_failure.filter(|&(file, _)| file == code.file) {
            return Err(failure);
        }
        stats::add(UnwindEvent::TableReads, 1);
        let address = registers.lookup_address();
        // Nothing that is cached keeps a file alive, so this locks its VMA again.
        let result = process.locator.with_vma(address, |vma, _| {
            let backing = Backing::of(vma);
            let offset = address.wrapping_add(vma::bias(vma));
            if (backing.key(), offset) != (code.file, code.offset) {
                return Err(RawReason::Changed.into());
            }
            self.read_backing(backing, process.target, |reader| {
                read(reader, &mut process.memory)
            })
        })?;
        if let Err(failure @ FileFailure::NoTables(_)) = result {
            self.last_failure = Some((code.file, failure));
        }
        result
    }

    fn read_backing<T>(
        &mut self,
        backing: Backing<'_>,
        target: Option<&Target<'_>>,
        read: impl FnOnce(&mut FileReader<'_, '_, '_>) -> ReadResult<T>,
    ) -> Result<T, FileFailure> {
        let key = backing.key();
        let cached = self
            .cache
            .file(key, || file_bytes::reports_changes(backing));
        let cached = cached.ok_or(RawReason::SlotBusy)?;
        let (version, mut lacks_index) = (cached.version, false);
        let outcome = file_bytes::read(backing, version, |source| {
            let tables = match &mut cached.tables {
                Some(tables) => tables,
                none => none.insert(Tables::find::<Native, _>(source, &mut self.budget)?),
            };
            let rcu = rcu::read_lock();
            let index = match backing {
                _ if matches!(tables, Tables::NotElf) => {
                    return Err(TableError::Read(RawReason::NotElf))
                }
                Backing::File(file) if tables.needs_index() => built_index::get(file.inode(), &rcu),
                _ => Some(Index::default()),
            };
            lacks_index = index.is_none();
            read(&mut TableReader {
                tables,
                source,
                index: index.ok_or(TableError::Read(RawReason::NotResident))?,
                budget: &mut self.budget,
            })
        });
        let may_cache = outcome.as_ref().map(|&(_, may_cache)| may_cache);
        if may_cache != Ok(true) {
            cached.tables = None;
        }
        (self.last_file, self.serial) = (key, (may_cache != Ok(false)).then_some(cached.serial));
        let (result, _) = outcome?;

        // Changes to a file are reported only once the background reader has started on it.
        if let (Backing::File(file), None) = (backing, version) {
            if !readahead::was_requested(file) {
                readahead::request(file);
            }
        }
        result.map_err(|error| match (error, backing) {
            (TableError::Step(error), _) => error.into(),
            (TableError::Read(RawReason::NotElf), _) => FileFailure::NoTables(None),
            (TableError::Read(RawReason::NotResident), Backing::File(file)) => {
                // Reading would not bring the page, as for a hole in a memfd.
                if !lacks_index && !readahead::note_miss(file) {
                    return FileFailure::NoTables(None);
                }
                match target {
                    Some(target) => target.request(file, None),
                    None => readahead::request(file),
                }
                self.tables_pending |= readahead::BACKOFF.is_due_soon(key, OVERDUE_MS);
                RawReason::NotResident.into()
            }
            (TableError::Read(reason), _) => reason.into(),
        })
    }
}

/// Keeps a quarter of a stack's budget for the tables. An analysis that runs out can fall back on
/// the frame pointer, but a lookup in the tables that runs out ends the walk.
fn analyze(
    pc: u64,
    is_return_address: bool,
    read: ReadWord<'_>,
    budget: &mut Budget,
) -> Option<CodeRule> {
    const KEPT_FOR_TABLES: u32 = Budget::PER_STACK / 4;
    let mut share = Budget(budget.0.checked_sub(KEPT_FOR_TABLES)?);
    let rule = code::analyze::<Native>(pc, is_return_address, read, &mut share);
    budget.0 = share.0.saturating_add(KEPT_FOR_TABLES);
    rule
}
