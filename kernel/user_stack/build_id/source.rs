// SPDX-License-Identifier: GPL-2.0

//! Feeds a file to the parser, within a budget, and checks that it did not change meanwhile.
//!
//! Context: whatever the [`PageCacheReader`] and the [`Fetch`] allow.

use super::notes::{
    self,
    FoundId,
    NoIdReason, //
    NoteError,
};
use crate::{
    content::elf::{
        BuildId,
        Source,
        ID_SIZE_MAX, //
    },
    raw_reason::RawReason,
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

/// The most times that one file's reads move to another page. Each costs several reads.
const PAGE_SWITCHES_PER_FILE: u64 = 64;

/// The reads that are left for a stack.
pub(crate) struct ReadBudget(u32);

impl ReadBudget {
    pub(crate) const fn for_stack() -> Self {
        Self(READS_PER_STACK)
    }
}

/// The result of parsing a file. It holds until the content changes.
pub(crate) type ParsedId = Result<BuildId, NoIdReason>;

impl From<NoIdReason> for RawReason {
    fn from(reason: NoIdReason) -> Self {
        match reason {
            NoIdReason::NotElf => Self::NotElf,
            NoIdReason::Truncated => Self::Truncated,
            NoIdReason::Malformed => Self::Malformed,
            NoIdReason::NoId => Self::NoId,
            NoIdReason::IdTooLong => Self::IdTooLong,
            NoIdReason::OverBudget => Self::FileBudget,
        }
    }
}

/// Reads bytes that are not in the page cache. Fails with `ENODATA` if the file ends first.
pub(crate) type Fetch<'a> = &'a dyn Fn(u64, &mut [u8]) -> Result;

struct FileSource<'a, 'p> {
    pages: &'a mut PageCacheReader<'p>,
    fetch: Option<Fetch<'a>>,
    budget: &'a mut ReadBudget,
    /// The page in which the last read ended.
    page: u64,
    switches_left: u64,
}

impl Source for FileSource<'_, '_> {
    type Error = RawReason;

    fn size(&self) -> u64 {
        self.pages.size()
    }

    #[inline(always)]
    fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), RawReason> {
        self.budget.0 = self.budget.0.checked_sub(1).ok_or(RawReason::StackBudget)?;
        if self.pages.read_in_page(offset, buf) {
            return Ok(());
        }
        self.read_other_page(offset, buf)
    }
}

impl FileSource<'_, '_> {
    #[inline(never)]
    fn read_other_page(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), RawReason> {
        let first = offset >> PAGE_SHIFT;
        let last = offset.wrapping_add(buf.len() as u64).wrapping_sub(1) >> PAGE_SHIFT;
        let switches = last
            .wrapping_sub(first)
            .wrapping_add((first != self.page).into());
        let switches_left = self.switches_left.checked_sub(switches);
        (self.page, self.switches_left) = (last, switches_left.ok_or(RawReason::FileBudget)?);
        match self.pages.read(offset, buf) {
            Err(ReadError::Absent) => self.read_absent(offset, buf),
            result => Ok(result?),
        }
    }

    #[cold]
    fn read_absent(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), RawReason> {
        let fetch = self.fetch.ok_or(RawReason::NotResident)?;
        // The range may end in a resident page. This makes `pages` note if that is pinned for DMA.
        let last = offset.saturating_add(buf.len() as u64).saturating_sub(1);
        let _ = self.pages.read(last, &mut [0]);
        fetch(offset, buf).map_err(|error| {
            if error == ENODATA {
                RawReason::Changed
            } else {
                RawReason::ReadFailed
            }
        })
    }

    /// Refuses an ID that may be pieced together from two versions of the file.
    fn confirm(&mut self, found: &FoundId, stamp: ReadStamp) -> Result<(), RawReason> {
        // Only a second read can notice stores through a shared mapping.
        let mut again = [0; ID_SIZE_MAX];
        match found.id.bytes().len() {
            // A constant length lets the compiler inline the copy.
            ID_SIZE_MAX => self.read(found.offset, &mut again),
            len => notes::read_part(self, found.offset, &mut again, len),
        }?;
        let is_unchanged =
            words(&again) == words(&found.id.padded) && self.pages.inode().unchanged_since(stamp);
        is_unchanged.then_some(()).ok_or(RawReason::Changed)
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
    budget: &mut ReadBudget,
) -> Result<ParsedId, RawReason> {
    let stamp = pages.inode().begin_read().ok_or(RawReason::Changed)?;
    // `pages` recorded the size before changes could be detected, so check it again.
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
        switches_left: PAGE_SWITCHES_PER_FILE,
    };
    let parsed = notes::find_build_id(&mut source).and_then(|found| {
        source.confirm(&found, stamp).map_err(NoteError::Read)?;
        Ok(found.id)
    });
    match parsed {
        Ok(id) => Ok(Ok(id)),
        Err(NoteError::Content(reason)) => Ok(Err(reason)),
        Err(NoteError::Read(RawReason::FileBudget)) => Ok(Err(NoIdReason::OverBudget)),
        Err(NoteError::Read(reason)) => Err(reason),
    }
}
