// SPDX-License-Identifier: GPL-2.0

//! One CPU's cache of rules, in a fixed amount of memory.
//!
//! Context: any, except for [`init`].
//!
//! A rule is kept under its file's [`ContentSerial`] and its offset. A file whose content may have
//! changed gets a new serial, so a rule is never removed: it just cannot be found any more.
//!
//! There are two levels. A [`ReturnSite`] is found in a few instructions. A [`CachedRow`] is for a
//! range of offsets: most of a function has one rule, wherever it is interrupted and whichever call
//! it makes.

use super::{
    cache_sets::CacheSets,
    cfi::{
        Rule,
        Tables, //
    },
    code_cache::{
        CodeCache,
        ContentSerial, //
    },
    Native,
};
use crate::content::{
    version,
    FileKey, //
};
use core::ops::Range;
use kernel::{
    context::PreemptDisabled,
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

/// The bytes for each of the four tables in a CPU's two caches. The second cache serves a walk
/// that has interrupted another.
const TABLE_BYTES: [usize; 2] = [32 << 10, 1 << 10];
pub(super) const BYTES_PER_CPU: usize = 4 * (TABLE_BYTES[0] + TABLE_BYTES[1]);

static CACHES: SetOnce<PerCpu<[TryLock<Option<RuleCache>>; 2]>> = SetOnce::new();

pub(super) fn init() -> Result {
    let all = PerCpu::new(|| [const { TryLock::new(None) }; 2])?;
    for caches in all.iter() {
        for (cache, bytes) in caches.iter().zip(TABLE_BYTES) {
            *cache.try_lock().ok_or(EBUSY)? = Some(RuleCache::new(bytes)?);
        }
    }
    CACHES.populate(all);
    Ok(())
}

/// Takes one of this CPU's caches, unless both are in use.
pub(super) fn try_lock(
    preempt: &PreemptDisabled,
) -> Option<TryLockGuard<'static, Option<RuleCache>>> {
    let mut caches = CACHES.as_ref()?.local(preempt).iter();
    caches.find_map(TryLock::try_lock)
}

/// For how long a file's serial stands for its content.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lifetime {
    /// While the file has this [`version::of`].
    Version(u64),
    /// During the stack with this number, since the file has a writer or is not watched.
    Stack(u64),
}

#[derive(Clone, Copy)]
pub(super) struct CachedFile {
    key: FileKey,
    lifetime: Lifetime,
    /// The number of the last stack that used it.
    last_used: u64,
    pub(super) serial: ContentSerial,
    pub(super) tables: Option<Tables>,
}

/// No file has this.
const NO_SERIAL: ContentSerial = ContentSerial(0);

impl CachedFile {
    const UNUSED: Self = Self {
        key: FileKey::NONE,
        lifetime: Lifetime::Stack(0),
        last_used: 0,
        serial: NO_SERIAL,
        tables: None,
    };

    /// Returns the version that its rules depend on, if they last beyond this stack.
    pub(super) fn version(&self) -> Option<u64> {
        match self.lifetime {
            Lifetime::Version(version) => Some(version),
            Lifetime::Stack(_) => None,
        }
    }

    fn is_current(&self, stack: u64) -> bool {
        match self.lifetime {
            Lifetime::Version(version) => version == version::of(self.key),
            Lifetime::Stack(number) => number == stack,
        }
    }
}

/// The rule for one return address.
#[derive(Clone, Copy)]
struct ReturnSite {
    /// From [`key_of`].
    key: u64,
    rule: Rule<Native>,
}

impl ReturnSite {
    const UNUSED: Self = Self {
        key: 0,
        rule: Rule::NoFde,
    };
}

/// A row is kept with those that were found in the same `1 << BLOCK_SHIFT` bytes of code.
const BLOCK_SHIFT: u32 = 9;

/// The rule for the file offsets `start..end`.
#[derive(Clone, Copy)]
struct CachedRow {
    serial: ContentSerial,
    start: u32,
    end: u32,
    rule: Rule<Native>,
}

impl CachedRow {
    const UNUSED: Self = Self {
        serial: NO_SERIAL,
        start: 0,
        end: 0,
        rule: Rule::NoFde,
    };
}

pub(super) struct RuleCache {
    files: CacheSets<CachedFile, 4>,
    return_sites: CacheSets<ReturnSite, 1>,
    rows: CacheSets<CachedRow, 4>,
    pub(super) code: CodeCache,
    last_serial: u32,
    /// The number of the present stack.
    stack: u64,
}

/// Code more than 4 GiB into a file has no key, and its rules are not cached.
fn key_of(serial: ContentSerial, offset: u64) -> Option<u64> {
    (offset <= u32::MAX.into()).then_some((u64::from(serial.0) << 32) | offset)
}

impl RuleCache {
    /// Gives `bytes` to each table. May sleep.
    fn new(bytes: usize) -> Result<Self> {
        Ok(Self {
            files: CacheSets::new(bytes, CachedFile::UNUSED)?,
            return_sites: CacheSets::new(bytes, ReturnSite::UNUSED)?,
            rows: CacheSets::new(bytes, CachedRow::UNUSED)?,
            code: CodeCache::new(bytes)?,
            last_serial: 0,
            stack: 0,
        })
    }

    pub(super) fn begin_stack(&mut self) {
        self.stack = self.stack.wrapping_add(1);
        // No stack takes half of the serials, so they run out only here.
        if self.last_serial > u32::MAX / 2 {
            self.last_serial = 0;
            self.files.fill(CachedFile::UNUSED);
            self.return_sites.fill(ReturnSite::UNUSED);
            self.rows.fill(CachedRow::UNUSED);
            self.code.clear();
        }
    }

    /// Returns the serial for the present content of a file, if it has one.
    #[inline]
    pub(super) fn serial(&mut self, key: FileKey) -> Option<ContentSerial> {
        let mut ways = self.files.set(key.0 as u64)?.iter_mut();
        let file = ways.find(|file| file.key == key)?;
        file.last_used = self.stack;
        file.is_current(self.stack).then_some(file.serial)
    }

    /// Returns what is known about the present content of a file, which may be nothing yet.
    pub(super) fn file(
        &mut self,
        key: FileKey,
        is_watched: impl FnOnce() -> bool,
    ) -> Option<&mut CachedFile> {
        let ways = self.files.set(key.0 as u64)?;
        let file = match ways.iter().position(|file| file.key == key) {
            Some(way) => ways.get_mut(way)?,
            None => ways.iter_mut().min_by_key(|file| file.last_used)?,
        };
        if file.key != key || !file.is_current(self.stack) {
            // In this order: a writer that comes after the check raises the version.
            let version = version::of(key);
            let lifetime = if is_watched() {
                Lifetime::Version(version)
            } else {
                Lifetime::Stack(self.stack)
            };
            self.last_serial = self.last_serial.wrapping_add(1);
            *file = CachedFile {
                key,
                lifetime,
                last_used: self.stack,
                serial: ContentSerial(self.last_serial),
                tables: None,
            };
        }
        Some(file)
    }

    #[inline]
    pub(super) fn return_site(
        &mut self,
        serial: ContentSerial,
        offset: u64,
    ) -> Option<&Rule<Native>> {
        let key = key_of(serial, offset)?;
        let [site] = self.return_sites.set(key)?;
        (site.key == key).then_some(&site.rule)
    }

    pub(super) fn insert_return_site(
        &mut self,
        serial: ContentSerial,
        offset: u64,
        rule: Rule<Native>,
    ) {
        if let Some(key) = key_of(serial, offset) {
            self.return_sites.insert(key, ReturnSite { key, rule });
        }
    }

    /// Returns the rule of a row that covers the offsets from `offset` to `last`.
    ///
    /// Looks in the blocks on both sides too, since many functions cross from one to the next.
    pub(super) fn row(
        &mut self,
        serial: ContentSerial,
        offset: u64,
        last: u64,
    ) -> Option<Rule<Native>> {
        let covers = |row: &&CachedRow| {
            row.serial == serial && u64::from(row.start) <= offset && last < u64::from(row.end)
        };
        [0, -1, 1].into_iter().find_map(|step| {
            let block = (offset >> BLOCK_SHIFT).wrapping_add_signed(step);
            let row = self.rows.set(key_of(serial, block)?)?.iter().find(covers)?;
            Some(row.rule)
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
        let [start, end] = [offsets.start, offsets.end].map(|at| at.try_into().unwrap_or(u32::MAX));
        if let Some(key) = key_of(serial, offset >> BLOCK_SHIFT) {
            self.rows.insert(
                key,
                CachedRow {
                    serial,
                    start,
                    end,
                    rule,
                },
            );
        }
    }
}
