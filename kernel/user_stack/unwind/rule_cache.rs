// SPDX-License-Identifier: GPL-2.0

//! One CPU's cache of rules, in a fixed amount of memory.
//!
//! Context: any, except for [`init`].
//!
//! A rule is kept under its file's [`ContentSerial`] and its offset. A file whose content may have
//! changed gets a new serial, so a rule is never removed: it just cannot be found any more.

use super::{
    arch::native::Native,
    cache_sets::CacheSets,
    cfi::{
        rule::Rule,
        tables::Tables, //
    },
    code::rule::CodeRule,
};
use crate::{
    clock::Tick,
    content::{
        version,
        FileKey, //
    },
};
use core::ops::Range;
use kernel::{
    bindings,
    context::PreemptDisabled,
    hash,
    percpu::PerCpu,
    prelude::*,
    sync::{
        try_lock::{
            TryLock,
            TryLockGuard, //
        },
        SetOnce,
    },
};

/// Each CPU has two caches: the second serves a walk that has interrupted another. These are the
/// bytes for each of a cache's four tables.
const TABLE_BYTES: [usize; 2] = [32 << 10, 1 << 10];
pub(super) const BYTES_PER_CPU: usize = 4 * (TABLE_BYTES[0] + TABLE_BYTES[1]);

/// Rows that were found in the same `1 << BLOCK_SHIFT` bytes of code share a set.
const BLOCK_SHIFT: u32 = 9;

/// `None` only until [`init`] has filled it.
type CacheSlot = Option<RuleCache>;

static CACHES: SetOnce<PerCpu<[TryLock<CacheSlot>; 2]>> = SetOnce::new();

pub(super) fn init() -> Result {
    let all = PerCpu::new(|| [const { TryLock::new(None) }; 2])?;
    for caches in all.iter() {
        for (cache, bytes) in caches.iter().zip(TABLE_BYTES) {
            *cache.try_lock().ok_or(EBUSY)? = Some(RuleCache {
                files: CacheSets::new(bytes)?,
                return_sites: CacheSets::new(bytes)?,
                rows: CacheSets::new(bytes)?,
                code_rules: CacheSets::new(bytes)?,
                last_serial: 0,
                stack_number: 0,
            });
        }
    }
    CACHES.populate(all);
    Ok(())
}

/// Takes one of this CPU's caches, unless both are in use.
pub(super) fn try_lock(preempt: &PreemptDisabled) -> Option<TryLockGuard<'static, CacheSlot>> {
    let mut caches = CACHES.as_ref()?.local(preempt).iter();
    caches.find_map(TryLock::try_lock)
}

/// Identifies one state of one file's content, on one CPU. No file has the default, 0.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct ContentSerial(u32);

impl ContentSerial {
    /// Code more than 4 GiB into a file has no key, and its rules are not cached.
    fn key(self, offset: u64) -> Option<u64> {
        (offset <= u32::MAX.into()).then_some((u64::from(self.0) << 32) | offset)
    }
}

#[derive(Clone, Copy)]
pub(super) struct CachedFile {
    key: FileKey,
    /// The entry is valid while the file has this [`version::of`]. It is `None` if a change to the
    /// file might not be reported, and the entry is then valid for one stack only.
    pub(super) version: Option<u64>,
    /// The number of the last stack that used the entry.
    last_used: u64,
    pub(super) serial: ContentSerial,
    pub(super) tables: Option<Tables>,
}

impl Default for CachedFile {
    fn default() -> Self {
        Self {
            key: FileKey::NONE,
            version: None,
            last_used: 0,
            serial: ContentSerial::default(),
            tables: None,
        }
    }
}

impl CachedFile {
    /// Returns the entry that has `key`, or else the least recently used one.
    #[inline]
    fn own_or_oldest(ways: &mut [Self], key: FileKey) -> Option<&mut Self> {
        ways.iter_mut()
            .min_by_key(|file| (file.key != key, file.last_used))
    }

    fn is_valid(&self, stack_number: u64) -> bool {
        match self.version {
            Some(version) => version == version::of(self.key),
            None => self.last_used == stack_number,
        }
    }
}

/// The rule for the file offsets `start..end`.
#[derive(Clone, Copy, Default)]
struct CachedRow {
    serial: ContentSerial,
    start: u32,
    end: u32,
    rule: Rule<Native>,
}

/// Identifies an instruction without an FDE, in a file or in a process's memory.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct CodeKey {
    /// A file offset, or else an address.
    pc: u64,
    is_return_address: bool,
    /// For a file.
    serial: ContentSerial,
    /// For a process: a hash of its serial number, the time, and the code around `pc`.
    fingerprint: u64,
}

impl CodeKey {
    pub(super) fn in_file(serial: ContentSerial, pc: u64, is_return_address: bool) -> Self {
        Self {
            pc,
            is_return_address,
            serial,
            fingerprint: 0,
        }
    }

    /// Nothing reports when generated code is replaced. So its key changes each second, and with
    /// the two words `around` the pc.
    pub(super) fn in_process(mm: u64, pc: u64, is_return_address: bool, around: [u64; 2]) -> Self {
        let second = Tick::now().0 / bindings::CONFIG_HZ as usize;
        let mix = |sum: u64, word: u64| hash::mix(sum ^ word).rotate_left(31);
        Self {
            fingerprint: [mm, second as u64, around[0], around[1]]
                .into_iter()
                .fold(0, mix),
            ..Self::in_file(ContentSerial::default(), pc, is_return_address)
        }
    }
}

pub(super) struct RuleCache {
    files: CacheSets<CachedFile, 4>,
    /// The rules of single return addresses, by [`ContentSerial::key`]. A hit here is the quickest.
    return_sites: CacheSets<(u64, Rule<Native>), 1>,
    /// The rules of ranges. Most of a function has one rule, wherever it is interrupted and
    /// whichever call it makes.
    rows: CacheSets<CachedRow, 4>,
    code_rules: CacheSets<(CodeKey, CodeRule), 4>,
    last_serial: u32,
    /// Counts the stacks that have used this cache.
    stack_number: u64,
}

impl RuleCache {
    pub(super) fn begin_stack(&mut self) {
        self.stack_number = self.stack_number.wrapping_add(1);
        // One stack cannot use up the other half of the serials, so they never wrap.
        if self.last_serial > u32::MAX / 2 {
            self.last_serial = 0;
            self.files.clear();
            self.return_sites.clear();
            self.rows.clear();
            self.code_rules.clear();
        }
    }

    /// Returns the serial for the present content of a file, if it has one.
    #[inline]
    pub(super) fn serial(&mut self, key: FileKey) -> Option<ContentSerial> {
        let mut ways = self.files.set(key.0 as u64)?.iter_mut();
        let file = ways.find(|file| file.key == key && file.is_valid(self.stack_number))?;
        file.last_used = self.stack_number;
        Some(file.serial)
    }

    /// Returns the entry for the present content of a file, after making one if there is none.
    pub(super) fn file(
        &mut self,
        key: FileKey,
        reports_changes: impl FnOnce() -> bool,
    ) -> Option<&mut CachedFile> {
        let file = CachedFile::own_or_oldest(self.files.set(key.0 as u64)?, key)?;
        if file.key != key || !file.is_valid(self.stack_number) {
            // The version is read first: a writer that comes after the check then raises it.
            let version = version::of(key);
            self.last_serial = self.last_serial.wrapping_add(1);
            *file = CachedFile {
                key,
                version: reports_changes().then_some(version),
                last_used: self.stack_number,
                serial: ContentSerial(self.last_serial),
                tables: None,
            };
        }
        Some(file)
    }

    #[inline]
    pub(super) fn site(&mut self, serial: ContentSerial, offset: u64) -> Option<&Rule<Native>> {
        let key = serial.key(offset)?;
        let [(cached_key, rule)] = self.return_sites.set(key)?;
        (*cached_key == key).then_some(rule)
    }

    pub(super) fn insert_site(&mut self, serial: ContentSerial, offset: u64, rule: Rule<Native>) {
        if let Some(key) = serial.key(offset) {
            self.return_sites.insert(key, (key, rule));
        }
    }

    /// Returns the rule of a row that covers the offsets from `first` to `last`.
    ///
    /// Looks in the blocks on both sides too, since many functions cross from one to the next.
    pub(super) fn row(
        &mut self,
        serial: ContentSerial,
        first: u64,
        last: u64,
    ) -> Option<Rule<Native>> {
        let covers = |row: &&CachedRow| {
            row.serial == serial && u64::from(row.start) <= first && last < u64::from(row.end)
        };
        [0, -1, 1].into_iter().find_map(|step| {
            let block = (first >> BLOCK_SHIFT).wrapping_add_signed(step);
            Some(self.rows.set(serial.key(block)?)?.iter().find(covers)?.rule)
        })
    }

    /// `offsets` are those that share the rule of `offset`.
    pub(super) fn insert_row(
        &mut self,
        serial: ContentSerial,
        offset: u64,
        offsets: Range<u64>,
        rule: Rule<Native>,
    ) {
        let row = CachedRow {
            serial,
            start: offsets.start.try_into().unwrap_or(u32::MAX),
            end: offsets.end.try_into().unwrap_or(u32::MAX),
            rule,
        };
        if let Some(key) = serial.key(offset >> BLOCK_SHIFT) {
            self.rows.insert(key, row);
        }
    }

    pub(super) fn code_rule(&mut self, key: &CodeKey) -> Option<CodeRule> {
        let mut ways = self.code_rules.set(key.pc)?.iter();
        ways.find(|(other, _)| other == key).map(|&(_, rule)| rule)
    }

    pub(super) fn insert_code_rule(&mut self, key: CodeKey, rule: CodeRule) {
        self.code_rules.insert(key.pc, (key, rule));
    }
}
