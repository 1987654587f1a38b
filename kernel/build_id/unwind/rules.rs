// SPDX-License-Identifier: GPL-2.0

//! The rules that one CPU remembers, in a fixed amount of memory.
//!
//! Context: any, except for [`RuleTable::new`].
//!
//! Each state of a file's content gets a number that is not used again, and a rule is kept under
//! that number and its offset. So a rule is never removed: it just cannot be found any more.
//!
//! An entry answers for one return address, in a few instructions. Behind the entries are rows,
//! each for a range of offsets: most of a function has one rule, wherever it is interrupted and
//! whichever call it makes.

use super::{
    code_rules::CodeRules,
    content,
    dwarf::{
        Rule,
        Tables, //
    },
    Native,
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::rcu_table::hash, //
};

/// A file can be in this many places, so that two busy files rarely push each other out.
const WAYS: usize = 4;

/// For how long a file's number stands for its content.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lifetime {
    /// While the file has this [`content::version`].
    Version(u64),
    /// During the stack with this number, since the file has a writer or is not watched.
    Stack(u64),
}

#[derive(Clone, Copy)]
pub(super) struct File {
    key: usize,
    lifetime: Lifetime,
    /// The last stack that used it.
    used: u64,
    pub(super) number: u32,
    pub(super) tables: Option<Tables>,
}

impl File {
    const NONE: Self = Self {
        key: 0,
        lifetime: Lifetime::Stack(0),
        used: 0,
        number: 0,
        tables: None,
    };

    /// Returns the version that its rules depend on, if they last beyond this stack.
    pub(super) fn watched(&self) -> Option<u64> {
        match self.lifetime {
            Lifetime::Version(version) => Some(version),
            Lifetime::Stack(_) => None,
        }
    }

    fn is_current(&self, stack: u64) -> bool {
        match self.lifetime {
            Lifetime::Version(version) => version == content::version(self.key),
            Lifetime::Stack(number) => number == stack,
        }
    }
}

#[derive(Clone, Copy)]
struct Entry {
    /// A file's number, which is never 0, and an offset.
    key: u64,
    rule: Rule<Native>,
}

impl Entry {
    const NONE: Self = Self {
        key: 0,
        rule: Rule::NoFde,
    };
}

/// A row is kept with those that were found in the same `1 << BLOCK_SHIFT` bytes of code.
const BLOCK_SHIFT: u32 = 9;

#[derive(Clone, Copy)]
struct Row {
    number: u32,
    start: u32,
    end: u32,
    rule: Rule<Native>,
}

impl Row {
    const NONE: Self = Self {
        number: 0,
        start: 0,
        end: 0,
        rule: Rule::NoFde,
    };
}

pub(super) struct RuleTable {
    files: KVVec<[File; WAYS]>,
    entries: KVVec<Entry>,
    /// The newest of each set comes first.
    rows: KVVec<[Row; WAYS]>,
    pub(super) code: CodeRules,
    last_number: u32,
    stack: u64,
}

pub(super) fn allocate<T: Copy>(bytes: usize, value: T) -> Result<KVVec<T>> {
    let count = bytes.checked_div(size_of::<T>()).unwrap_or(0);
    let mut values = KVVec::with_capacity(count, GFP_KERNEL)?;
    for _ in 0..count {
        values.push_within_capacity(value).map_err(|_| ENOMEM)?;
    }
    Ok(values)
}

/// Returns the element that a key's hash selects.
pub(super) fn pick<T>(values: &mut [T], key: u64) -> Option<&mut T> {
    let index = u64::from(hash(key)).wrapping_mul(values.len() as u64) >> 32;
    values.get_mut(index as usize)
}

/// Code more than 4 GiB into a file has no key, and is unwound without remembering.
fn entry_key(number: u32, offset: u64) -> Option<u64> {
    (offset <= u32::MAX.into()).then_some((u64::from(number) << 32) | offset)
}

impl RuleTable {
    /// Files, entries, rows and rules from code.
    pub(super) const PARTS: usize = 4;

    pub(super) const EMPTY: Self = Self {
        files: KVVec::new(),
        entries: KVVec::new(),
        rows: KVVec::new(),
        code: CodeRules::EMPTY,
        last_number: 0,
        stack: 0,
    };

    /// Gives `bytes` to each of the [`Self::PARTS`]. May sleep.
    pub(super) fn new(bytes: usize) -> Result<Self> {
        Ok(Self {
            files: allocate(bytes, [File::NONE; WAYS])?,
            entries: allocate(bytes, Entry::NONE)?,
            rows: allocate(bytes, [Row::NONE; WAYS])?,
            code: CodeRules::new(bytes)?,
            last_number: 0,
            stack: 0,
        })
    }

    pub(super) fn begin_stack(&mut self) {
        self.stack = self.stack.wrapping_add(1);
        // No stack takes half of the numbers, so they run out only here.
        if self.last_number > u32::MAX / 2 {
            self.last_number = 0;
            self.files.fill([File::NONE; WAYS]);
            self.entries.fill(Entry::NONE);
            self.rows.as_flattened_mut().fill(Row::NONE);
            self.code.clear();
        }
    }

    /// Returns the number for the present content of a file, if it has one.
    #[inline]
    pub(super) fn number(&mut self, key: usize) -> Option<u32> {
        let mut ways = pick(&mut self.files, key as u64)?.iter_mut();
        let file = ways.find(|file| file.key == key)?;
        file.used = self.stack;
        file.is_current(self.stack).then_some(file.number)
    }

    /// Returns what is known about the present content of a file, which may be nothing yet.
    pub(super) fn file(
        &mut self,
        key: usize,
        is_watched: impl FnOnce() -> bool,
    ) -> Option<&mut File> {
        let ways = pick(&mut self.files, key as u64)?;
        let file = match ways.iter().position(|file| file.key == key) {
            Some(way) => ways.get_mut(way)?,
            None => ways.iter_mut().min_by_key(|file| file.used)?,
        };
        if file.key != key || !file.is_current(self.stack) {
            // In this order: a writer that comes after the check raises the version.
            let version = content::version(key);
            let lifetime = match is_watched() {
                true => Lifetime::Version(version),
                false => Lifetime::Stack(self.stack),
            };
            self.last_number = self.last_number.wrapping_add(1);
            *file = File {
                key,
                lifetime,
                used: self.stack,
                number: self.last_number,
                tables: None,
            };
        }
        Some(file)
    }

    #[inline]
    pub(super) fn rule(&mut self, number: u32, offset: u64) -> Option<&Rule<Native>> {
        let key = entry_key(number, offset)?;
        let entry = pick(&mut self.entries, key)?;
        (entry.key == key).then_some(&entry.rule)
    }

    fn rows_of(&mut self, number: u32, block: u64) -> Option<&mut [Row; WAYS]> {
        pick(&mut self.rows, entry_key(number, block)?)
    }

    /// Returns the rule of a row that covers the offsets from `offset` to `last`.
    ///
    /// Looks in the blocks on both sides too, since many functions cross from one to the next.
    pub(super) fn row(&mut self, number: u32, offset: u64, last: u64) -> Option<Rule<Native>> {
        let covers = |row: &&Row| u64::from(row.start) <= offset && last < u64::from(row.end);
        [0, -1, 1].into_iter().find_map(|step| {
            let block = (offset >> BLOCK_SHIFT).wrapping_add_signed(step);
            let rows = self.rows_of(number, block)?.iter();
            let row = rows.filter(|row| row.number == number).find(covers)?;
            Some(row.rule)
        })
    }

    /// `offsets` are those that share the rule of `offset`.
    pub(super) fn remember_row(
        &mut self,
        number: u32,
        offset: u64,
        offsets: Range<u64>,
        rule: Rule<Native>,
    ) {
        let narrow = |offset: u64| offset.try_into().unwrap_or(u32::MAX);
        let mut moving = Row {
            number,
            start: narrow(offsets.start),
            end: narrow(offsets.end),
            rule,
        };
        let rows = self.rows_of(number, offset >> BLOCK_SHIFT);
        for row in rows.into_iter().flatten() {
            moving = core::mem::replace(row, moving);
        }
    }

    pub(super) fn remember(&mut self, number: u32, offset: u64, rule: Rule<Native>) {
        if let Some(key) = entry_key(number, offset) {
            if let Some(entry) = pick(&mut self.entries, key) {
                *entry = Entry { key, rule };
            }
        }
    }
}
