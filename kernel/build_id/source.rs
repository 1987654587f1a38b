// SPDX-License-Identifier: GPL-2.0

//! Feeds a file to the parser, within a budget, and checks that it held still.
//!
//! Context: whatever the [`PageCacheReader`] and the [`Fetch`] allow.

use crate::{
    elf::{
        self,
        BuildId,
        Flaw,
        Source,
        ID_SIZE_MAX, //
    },
    stats::Raw,
};
use kernel::{
    fs::page_cache::{
        PageCacheReader,
        ReadError, //
    },
    prelude::*,
    sync::barrier::{
        smp_mb,
        Read, //
    },
};

/// The most reads that one stack gets. An ordinary file takes about a dozen.
const READS_PER_STACK: u32 = 4096;

/// The reads that are left for a stack.
pub(crate) struct Budget(u32);

impl Budget {
    pub(crate) const fn for_stack() -> Self {
        Self(READS_PER_STACK)
    }
}

/// What a file's content says. It holds until the content changes.
pub(crate) type Verdict = Result<BuildId, Flaw>;

/// Reads bytes that are not in the page cache. Fails with `ENODATA` if the file ends first.
pub(crate) type Fetch<'a> = &'a dyn Fn(u64, &mut [u8]) -> Result;

struct FileSource<'a, 'p> {
    pages: &'a mut PageCacheReader<'p>,
    fetch: Option<Fetch<'a>>,
    budget: &'a mut Budget,
}

impl Source for FileSource<'_, '_> {
    type Error = Raw;

    fn size(&self) -> u64 {
        self.pages.inode().size()
    }

    fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), Raw> {
        self.budget.0 = self.budget.0.checked_sub(1).ok_or(Raw::StackBudget)?;
        match self.pages.read(offset, buf) {
            Ok(()) => Ok(()),
            Err(ReadError::Absent) => self.read_absent(offset, buf),
            // The parser stays within the size that it saw at first.
            Err(ReadError::PastEnd) => Err(Raw::Changed),
            Err(ReadError::SlotFull) => Err(Raw::SlotBusy),
        }
    }
}

impl FileSource<'_, '_> {
    #[cold]
    fn read_absent(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), Raw> {
        let fetch = self.fetch.ok_or(Raw::NotResident)?;
        // The range may end in a page that is present, and that the reader must see if it is pinned.
        let last = offset.saturating_add(buf.len() as u64).saturating_sub(1);
        let _ = self.pages.read(last, &mut [0]);
        fetch(offset, buf).map_err(|error| match error == ENODATA {
            true => Raw::Changed,
            false => Raw::ReadFailed,
        })
    }

    /// Refuses an ID that a writer may have torn.
    ///
    /// If a `write()` overlapped the first read, it is either still going on, or has finished and
    /// left other bytes than the torn ones.
    fn confirm(&mut self, found: &elf::Found) -> Result<(), Raw> {
        smp_mb(Read);
        if self.pages.inode().is_being_written() {
            return Err(Raw::Changed);
        }
        smp_mb(Read);
        let mut again = [0; ID_SIZE_MAX];
        let part = again.get_mut(..found.id.bytes().len()).unwrap_or_default();
        self.read(found.offset, part)?;
        (again == *found.id.padded())
            .then_some(())
            .ok_or(Raw::Changed)
    }
}

/// Parses a file. An error is about this attempt, not about the content.
pub(crate) fn parse(
    pages: &mut PageCacheReader<'_>,
    fetch: Option<Fetch<'_>>,
    budget: &mut Budget,
) -> Result<Verdict, Raw> {
    let mut source = FileSource {
        pages,
        fetch,
        budget,
    };
    match elf::find_build_id(&mut source) {
        Ok(found) => source.confirm(&found).map(|()| Ok(found.id)),
        Err(elf::Error::Flaw(flaw)) => Ok(Err(flaw)),
        Err(elf::Error::Read(reason)) => Err(reason),
    }
}
