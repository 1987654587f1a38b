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
    error::RawReason,
};
use kernel::{
    fs::{
        page_cache::{
            PageCacheReader,
            ReadError, //
        },
        ReadStamp,
    },
    page::PAGE_SHIFT,
    prelude::*,
};

/// The most reads that one stack gets. An ordinary file takes about a dozen.
const READS_PER_STACK: u32 = 4096;

/// The most times that one file's reads move to another page, which costs several reads' worth.
const PAGE_TURNS_PER_FILE: u64 = 64;

/// The reads that are left for a stack.
pub(crate) struct Budget(u32);

impl Budget {
    pub(crate) const fn for_stack() -> Self {
        Self(READS_PER_STACK)
    }
}

/// What a file's content says. It holds until the content changes.
pub(crate) type IdOrFlaw = Result<BuildId, Flaw>;

/// Reads bytes that are not in the page cache. Fails with `ENODATA` if the file ends first.
pub(crate) type Fetch<'a> = &'a dyn Fn(u64, &mut [u8]) -> Result;

struct FileSource<'a, 'p> {
    pages: &'a mut PageCacheReader<'p>,
    fetch: Option<Fetch<'a>>,
    budget: &'a mut Budget,
    /// The page in which the last read ended.
    page: u64,
    turns_left: u64,
}

impl Source for FileSource<'_, '_> {
    type Error = RawReason;

    fn size(&self) -> u64 {
        self.pages.size()
    }

    #[inline(always)]
    fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), RawReason> {
        self.budget.0 = self.budget.0.checked_sub(1).ok_or(RawReason::StackBudget)?;
        if self.pages.read_nearby(offset, buf) {
            return Ok(());
        }
        self.read_elsewhere(offset, buf)
    }
}

impl FileSource<'_, '_> {
    #[inline(never)]
    fn read_elsewhere(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), RawReason> {
        let first = offset >> PAGE_SHIFT;
        let last = offset.wrapping_add(buf.len() as u64).wrapping_sub(1) >> PAGE_SHIFT;
        let turns = last
            .wrapping_sub(first)
            .wrapping_add((first != self.page).into());
        let turns_left = self.turns_left.checked_sub(turns);
        (self.page, self.turns_left) = (last, turns_left.ok_or(RawReason::FileBudget)?);
        match self.pages.read(offset, buf) {
            Err(ReadError::Absent) => self.read_absent(offset, buf),
            result => Ok(result?),
        }
    }

    #[cold]
    fn read_absent(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), RawReason> {
        let fetch = self.fetch.ok_or(RawReason::NotResident)?;
        // The range may end in a page that is present, and the reader must learn if that is pinned.
        let last = offset.saturating_add(buf.len() as u64).saturating_sub(1);
        let _ = self.pages.read(last, &mut [0]);
        fetch(offset, buf).map_err(|error| match error == ENODATA {
            true => RawReason::Changed,
            false => RawReason::ReadFailed,
        })
    }

    /// Refuses an ID that may be pieced together from two versions of the file.
    fn confirm(&mut self, found: &elf::Found, stamp: ReadStamp) -> Result<(), RawReason> {
        // Only a second look can notice stores through a shared mapping.
        let mut again = [0; ID_SIZE_MAX];
        match found.id.bytes().len() {
            // The usual length, as a constant.
            ID_SIZE_MAX => self.read(found.offset, &mut again),
            len => elf::read_part(self, found.offset, &mut again, len),
        }?;
        let still =
            words(&again) == words(found.id.padded()) && self.pages.inode().unchanged_since(stamp);
        still.then_some(()).ok_or(RawReason::Changed)
    }
}

/// For comparing, since `==` on the bytes would call `memcmp()`.
fn words(id: &[u8; ID_SIZE_MAX]) -> (Option<u128>, Option<u32>) {
    let head = id.first_chunk().map(|head| u128::from_ne_bytes(*head));
    (head, id.last_chunk().map(|tail| u32::from_ne_bytes(*tail)))
}

/// Parses a file. An error is about this attempt, not about the content.
pub(crate) fn parse(
    pages: &mut PageCacheReader<'_>,
    fetch: Option<Fetch<'_>>,
    budget: &mut Budget,
) -> Result<IdOrFlaw, RawReason> {
    let stamp = pages.inode().begin_read().ok_or(RawReason::Changed)?;
    // The reader took the size before the stamp, and before any permit to cache the result.
    if pages.inode().size() != pages.size() {
        return Err(RawReason::Changed);
    }
    // If this fails, so does the first read.
    let _ = pages.seek(0);
    let mut source = FileSource {
        pages,
        fetch,
        budget,
        page: 0,
        turns_left: PAGE_TURNS_PER_FILE,
    };
    let parsed = elf::find_build_id(&mut source).and_then(|found| {
        source.confirm(&found, stamp).map_err(elf::Error::Read)?;
        Ok(found.id)
    });
    match parsed {
        Ok(id) => Ok(Ok(id)),
        Err(elf::Error::Flaw(flaw)) => Ok(Err(flaw)),
        Err(elf::Error::Read(RawReason::FileBudget)) => Ok(Err(Flaw::OverBudget)),
        Err(elf::Error::Read(reason)) => Err(reason),
    }
}
