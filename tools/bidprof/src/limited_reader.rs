// SPDX-License-Identifier: GPL-2.0

//! Reads the headers of an ELF file that may claim any size for them.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;

use object::{ReadCache, ReadRef};

/// The headers, section names and notes of one file. Real programs have a few KiB.
pub const MAX_HEADERS: u64 = 4 << 20;

/// Fails once `MAX_HEADERS` bytes have been asked for, since `ReadCache` keeps them all in memory.
#[derive(Clone, Copy)]
pub struct LimitedReader<'a> {
    pub cache: &'a ReadCache<&'a File>,
    pub asked: &'a Cell<u64>,
}

impl LimitedReader<'_> {
    fn charge(self, bytes: u64) -> Result<(), ()> {
        // Each read also costs a system call and an entry in the cache.
        self.asked
            .set(self.asked.get().saturating_add(bytes.max(64)));
        (self.asked.get() <= MAX_HEADERS).then_some(()).ok_or(())
    }
}

impl<'a> ReadRef<'a> for LimitedReader<'a> {
    fn len(self) -> Result<u64, ()> {
        self.cache.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.charge(size)?;
        self.cache.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.charge(0)?;
        let bytes = self.cache.read_bytes_at_until(range, delimiter)?;
        self.charge(bytes.len() as u64).map(|()| bytes)
    }
}
