// SPDX-License-Identifier: GPL-2.0

//! Finds a file's unwind tables, and in them the row for an address.

use super::{
    super::{
        arch::Arch,
        budget::Budget,
        code::{
            is_sigreturn,
            InstructionSet,
            Text, //
        },
    },
    cursor::{
        encoding,
        Cursor, //
    },
    entry::{
        CieCache,
        Fde, //
    },
    headers::{
        ProgramHeaders,
        Segment,
        SegmentQuery, //
    },
    index::Index,
    row::Row,
    rule::Rule,
    search::{
        FdeLocation,
        SearchTable,
        ENTRY_SIZE, //
    },
    Error, Flaw,
};
use crate::content::elf::Source;
use core::ops::Range;

const HEADER_VERSION: u8 = 1;

/// The bytes after an entry point in which the C libraries make their first calls.
const STARTUP_SIZE: u64 = 64;

/// A rule, and the file offsets that share it.
pub(crate) type RuleAndOffsets<A> = (Rule<A>, Range<u64>);

/// What a file has to unwind by. It holds until the content changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tables {
    /// It is not an ELF file for this machine, so its code need not be what the file holds.
    NotElf,
    Flawed(Flaw),
    Present(TableLayout),
}

/// Where the tables are, with the headers that the last lookups read, which the next ones reuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TableLayout {
    headers: ProgramHeaders,
    /// `None` if the linker wrote none. Lookups then need an [`Index`].
    table: Option<SearchTable>,
    /// The file offset of `.eh_frame`, if there is a table.
    frames_start: u64,
    /// The segment of the last address, and that of the last FDE. Few files have two of either.
    code: Segment,
    frames: Segment,
    cies: CieCache,
}

impl Tables {
    /// Reads the program headers and the start of `.eh_frame_hdr`.
    pub(crate) fn find<A: Arch, S: Source>(
        source: &mut S,
        budget: &mut Budget,
    ) -> Result<Self, Error<S::Error>> {
        let layout = Cursor::with(source, budget, |cursor| {
            TableLayout::find(cursor, A::MACHINE)
        })?;
        Ok(match layout {
            Ok(Some(layout)) => Self::Present(layout),
            Ok(None) => Self::NotElf,
            Err(flaw) => Self::Flawed(flaw),
        })
    }

    /// Whether lookups find FDEs only through an [`Index`].
    pub(crate) fn needs_index(&self) -> bool {
        matches!(self, Self::Present(TableLayout { table: None, .. }))
    }

    /// Returns the rule for the instruction at a file offset, and offsets that share it.
    ///
    /// Keeping the changes to `self` makes later lookups cheaper, and changes no result.
    #[inline(never)]
    pub(crate) fn lookup<A: Arch, S: Source>(
        &mut self,
        source: &mut S,
        index: Index<'_>,
        offset: u64,
        budget: &mut Budget,
    ) -> Result<RuleAndOffsets<A>, Error<S::Error>> {
        let mut offsets = offset..offset.saturating_add(1);
        let layout = match self {
            Self::NotElf => return Ok((Rule::NoFde, 0..u64::MAX)),
            Self::Flawed(flaw) => return Ok((Rule::Flawed(*flaw), 0..u64::MAX)),
            Self::Present(layout) => layout,
        };
        let rule = Cursor::with(source, budget, |cursor| {
            let mut row = Row::at_entry();
            let Some(fde) = layout.row(cursor, index, offset, &mut row)? else {
                return Ok(if layout.is_startup(offset) {
                    Rule::Startup
                } else {
                    Rule::NoFde
                });
            };
            let rule = Rule::of(cursor, &fde, &row)?;
            if !rule.is_for_one_address(&row) {
                offsets.start = offset.saturating_sub(fde.range.before);
                offsets.end = offset.saturating_add(fde.range.after);
            }
            Ok(rule)
        })?;
        Ok((rule.unwrap_or_else(Rule::Flawed), offsets))
    }

    /// Whether a return address at this file offset was put on the stack by hand, as
    /// `makecontext()` does it: a function starts there, and no call comes before.
    pub(crate) fn starts_fiber<A: InstructionSet, S: Source>(
        &mut self,
        source: &mut S,
        index: Index<'_>,
        offset: u64,
        budget: &mut Budget,
    ) -> Result<bool, Error<S::Error>> {
        let Self::Present(layout) = self else {
            return Ok(false);
        };
        let starts = Cursor::with(source, budget, |cursor| {
            let function = layout
                .search(cursor, index, offset)?
                .map(|location| location.function);
            if function != layout.code.address_of(offset) || function.is_none() {
                return Ok(false);
            }
            let read = &mut |at| Some(u64::from_le_bytes(cursor.block_at(at, 8).ok()?.field(0)));
            let text = &mut Text::new(read, 0);
            Ok(A::follows_call(offset, text) == Some(false)
                && !is_sigreturn::<A>(offset, true, text))
        })?;
        Ok(starts == Ok(true))
    }

    /// The file offsets of the search table and of `.eh_frame`, for reading ahead.
    ///
    /// No header gives the size of `.eh_frame`, so its range may include what follows it in its
    /// segment. Both come from the file, and can be as large as the file.
    pub(crate) fn extents(&self) -> Option<[Range<u64>; 2]> {
        let Self::Present(layout) = self else {
            return None;
        };
        let table = layout.table?.offset;
        let size = u64::from(layout.table?.count).wrapping_mul(ENTRY_SIZE);
        let frames_end = if table > layout.frames_start {
            table.min(layout.frames.end())
        } else {
            layout.frames.end()
        };
        Some([
            table..table.saturating_add(size),
            layout.frames_start..frames_end,
        ])
    }
}

impl TableLayout {
    fn find<S: Source>(cursor: &mut Cursor<'_, S>, machine: u16) -> Result<Option<Self>, Flaw> {
        let Some(headers) = ProgramHeaders::find(cursor, machine)? else {
            return Ok(None);
        };
        let mut layout = Self {
            headers,
            table: None,
            frames_start: 0,
            code: Segment::default(),
            frames: Segment::default(),
            cies: CieCache::default(),
        };
        layout.read_header(cursor)?;
        Ok(Some(layout))
    }

    /// Reads the start of `.eh_frame_hdr`, if the file has one with a table.
    fn read_header<S: Source>(&mut self, cursor: &mut Cursor<'_, S>) -> Result<(), Flaw> {
        let (headers, segment) = (&self.headers, &mut self.frames);
        let Some(header) = headers.segment(cursor, SegmentQuery::EhFrameHeader)? else {
            return Ok(());
        };
        let start = offset_of(cursor, headers, segment, header.address)?;
        cursor.seek(start, segment.end());
        cursor.limit(header.size)?;

        let [version, frames_encoding, count_encoding, table_encoding] =
            cursor.u32()?.to_le_bytes();
        if version != HEADER_VERSION {
            return Err(Flaw::Unsupported);
        }
        if count_encoding == encoding::OMIT || table_encoding == encoding::OMIT {
            return Ok(());
        }
        if table_encoding != encoding::DATAREL | encoding::SDATA4 {
            return Err(Flaw::Unsupported);
        }
        let frames_address = cursor.address(frames_encoding, segment.bias())?;
        let count = cursor.address(count_encoding, segment.bias())?;
        let table = SearchTable {
            offset: cursor.position(),
            base: header.address,
            count: count.try_into().map_err(|_| Flaw::Malformed)?,
        };
        if count == 0 {
            return Ok(());
        }
        cursor.skip(count.wrapping_mul(ENTRY_SIZE))?;
        self.frames_start = offset_of(cursor, headers, segment, frames_address)?;
        self.table = Some(table);
        Ok(())
    }

    fn is_startup(&self, offset: u64) -> bool {
        let address = self.code.address_of(offset);
        address.is_some_and(|address| address.wrapping_sub(self.headers.entry) < STARTUP_SIZE)
    }

    /// Finds the last function that starts at or before a file offset.
    fn search<S: Source>(
        &mut self,
        cursor: &mut Cursor<'_, S>,
        index: Index<'_>,
        offset: u64,
    ) -> Result<Option<FdeLocation>, Flaw> {
        if self.code.address_of(offset).is_none() {
            match self.headers.segment(cursor, SegmentQuery::CodeAt(offset))? {
                Some(code) => self.code = code,
                None => return Ok(None),
            }
        }
        let address = offset.wrapping_add(self.code.bias());
        match &self.table {
            Some(table) => table.search(cursor, &self.code, address),
            None => Ok(index.search(address)),
        }
    }

    /// Turns `row` from [`Row::at_entry`] into the row for a file offset, if an FDE covers that.
    #[inline(never)]
    pub(crate) fn row<A: Arch, S: Source>(
        &mut self,
        cursor: &mut Cursor<'_, S>,
        index: Index<'_>,
        offset: u64,
        row: &mut Row<A>,
    ) -> Result<Option<Fde>, Flaw> {
        let Some(location) = self.search(cursor, index, offset)? else {
            return Ok(None);
        };
        let address = offset.wrapping_add(self.code.bias());
        let start = offset_of(cursor, &self.headers, &mut self.frames, location.fde)?;
        cursor.seek(start, self.frames.end());
        let (frames, cies) = (&self.frames, &mut self.cies);
        Fde::run(cursor, frames, cies, location.function, address, row)
    }
}

/// Converts an address by `segment`, which is first replaced if the address is in another.
fn offset_of<S: Source>(
    cursor: &mut Cursor<'_, S>,
    headers: &ProgramHeaders,
    segment: &mut Segment,
    address: u64,
) -> Result<u64, Flaw> {
    if segment.offset_of(address).is_none() {
        let other = headers.segment(cursor, SegmentQuery::LoadedAt(address))?;
        *segment = other.ok_or(Flaw::Malformed)?;
    }
    Ok(address.wrapping_sub(segment.bias()))
}
