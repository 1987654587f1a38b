// SPDX-License-Identifier: GPL-2.0

//! Finds a file's unwind tables, and in them the row for an address.

use super::{
    super::{
        arch::Arch,
        budget::Budget,
        code::{
            instruction::InstructionSet,
            reader::CodeReader, //
        },
        error::{
            CfiError,
            StepError,
            TableError, //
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
        self,
        Segment, //
    },
    index::Index,
    row::Row,
    rule::Rule,
    search::{
        FdeLocation,
        SearchTable,
        ENTRY_SIZE, //
    },
};
use crate::content::elf::{
    HeaderTable,
    Source, //
};
use core::ops::Range;

const EH_FRAME_HDR_VERSION: u8 = 1;

/// Code without an FDE this close after the entry point is `_start`: see [`Rule::Startup`].
const STARTUP_SIZE: u64 = 64;

type TableResult<T, S> = Result<T, TableError<<S as Source>::Error>>;

/// Whether a file has unwind tables, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tables {
    /// Not an ELF file for this machine. It may hold JIT code, which is read from the process.
    NotElf,
    Invalid(CfiError),
    /// The layout has no search table if the file has no `.eh_frame_hdr`.
    Elf(TableLayout),
}

/// Where the tables are. It also caches the segments and CIEs that recent lookups used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TableLayout {
    program_headers: HeaderTable,
    entry_point: u64,
    /// `None` if the linker wrote none. Lookups then need an [`Index`], which the kernel builds.
    search_table: Option<SearchTable>,
    /// The file offset of `.eh_frame`, if there is a search table.
    eh_frame_offset: u64,
    /// The most recently used segments with code and with FDEs. Most files have one of each.
    code_segment: Segment,
    fde_segment: Segment,
    cies: CieCache,
}

impl Tables {
    /// Reads the program headers and the start of `.eh_frame_hdr`.
    pub(crate) fn find<A: Arch, S: Source>(
        source: &mut S,
        budget: &mut Budget,
    ) -> TableResult<Self, S> {
        let tables = Cursor::with(source, budget, |cursor| {
            let Some(file) = cursor.file_header(A::MACHINE)? else {
                return Ok(Self::NotElf);
            };
            let mut layout = TableLayout {
                program_headers: file.segments.ok_or(CfiError::Malformed)?,
                entry_point: file.entry,
                search_table: None,
                eh_frame_offset: 0,
                code_segment: Segment::default(),
                fde_segment: Segment::default(),
                cies: CieCache::default(),
            };
            if layout.program_headers.count == 0 {
                return Ok(Self::NotElf);
            }
            layout.read_eh_frame_hdr(cursor)?;
            Ok(Self::Elf(layout))
        })?;
        Ok(tables.unwrap_or_else(Self::Invalid))
    }

    /// Whether lookups find FDEs only through an [`Index`].
    pub(crate) fn needs_index(&self) -> bool {
        matches!(self, Self::Elf(layout) if layout.search_table.is_none())
    }

    /// The file offsets of the search table and of `.eh_frame`, for reading ahead.
    ///
    /// No header gives the size of `.eh_frame`, so its range may include what follows it in its
    /// segment. Both ranges come from the file, and can be as large as the file.
    pub(crate) fn extents(&self) -> Option<[Range<u64>; 2]> {
        let Self::Elf(layout) = self else {
            return None;
        };
        let table = layout.search_table?;
        let table_size = u64::from(table.count).wrapping_mul(ENTRY_SIZE);
        let mut eh_frame = layout.eh_frame_offset..layout.fde_segment.end_offset();
        if table.offset > eh_frame.start {
            eh_frame.end = eh_frame.end.min(table.offset);
        }
        Some([
            table.offset..table.offset.saturating_add(table_size),
            eh_frame,
        ])
    }
}

/// Looks up instructions, by their file offsets, in one file's tables.
pub(crate) struct TableReader<'a, S> {
    /// Lookups update this to make later ones cheaper, which changes no result.
    pub(crate) tables: &'a mut Tables,
    pub(crate) source: &'a mut S,
    pub(crate) index: Index<'a>,
    pub(crate) budget: &'a mut Budget,
}

impl<S: Source> TableReader<'_, S> {
    /// Returns the rule for an instruction, and the range of file offsets that share that rule.
    #[inline(never)]
    pub(crate) fn lookup<A: Arch>(&mut self, offset: u64) -> TableResult<(Rule<A>, Range<u64>), S> {
        let mut offsets = offset..offset.saturating_add(1);
        let layout = match self.tables {
            Tables::NotElf => return Ok((Rule::NoFde, 0..u64::MAX)),
            Tables::Invalid(error) => return Ok((Rule::Invalid(*error), 0..u64::MAX)),
            Tables::Elf(layout) => layout,
        };
        let rule = Cursor::with(self.source, self.budget, |cursor| {
            let mut row = Row::at_entry();
            let Some(fde) = layout.find_row(cursor, self.index, offset, &mut row)? else {
                return Ok(layout.rule_without_fde(offset));
            };
            let rule = Rule::from_row(cursor, &fde, &row)?;
            if !rule.is_for_one_address(&row) {
                offsets.start = offset.saturating_sub(fde.pc.wrapping_sub(fde.row_range.start));
                offsets.end = offset.saturating_add(fde.row_range.end.wrapping_sub(fde.pc));
            }
            Ok(rule)
        })?;
        Ok((rule.unwrap_or_else(Rule::Invalid), offsets))
    }

    /// Calls `step` with the whole row for an instruction whose rule is [`Rule::Complex`].
    #[inline(never)]
    pub(crate) fn with_row<A: Arch, T>(
        &mut self,
        offset: u64,
        step: impl FnOnce(&mut Cursor<'_, S>, &Fde, &Row<A>) -> Result<T, StepError>,
    ) -> TableResult<T, S> {
        let Tables::Elf(layout) = self.tables else {
            return Err(TableError::Step(StepError::BadTables));
        };
        let result = Cursor::with(self.source, self.budget, |cursor| {
            let mut row = Row::at_entry();
            let fde = layout.find_row(cursor, self.index, offset, &mut row)?;
            Ok(step(cursor, &fde.ok_or(CfiError::Malformed)?, &row))
        })?;
        let result = result.unwrap_or_else(|error| Err(error.into()));
        result.map_err(TableError::Step)
    }

    /// Whether a return address was put on the stack by hand, as `makecontext()` does it: a
    /// function starts there, and no call comes before.
    pub(crate) fn starts_fiber<A: InstructionSet>(&mut self, offset: u64) -> TableResult<bool, S> {
        let Tables::Elf(layout) = self.tables else {
            return Ok(false);
        };
        let starts = Cursor::with(self.source, self.budget, |cursor| {
            let location = layout.search(cursor, self.index, offset)?;
            if location.is_none_or(|location| location.function != layout.address_of(offset)) {
                return Ok(false);
            }
            let read = &mut |at| Some(u64::from_le_bytes(cursor.block_at(at, 8).ok()?.field(0)));
            let code = &mut CodeReader::new(read);
            Ok(
                A::follows_call(offset, code) == Some(false)
                    && !A::is_sigreturn(offset, true, code),
            )
        })?;
        Ok(starts == Ok(true))
    }
}

impl TableLayout {
    /// Sets `search_table`, if the file has one.
    fn read_eh_frame_hdr<S: Source>(&mut self, cursor: &mut Cursor<'_, S>) -> Result<(), CfiError> {
        // objcopy leaves an empty segment when it removes the section.
        let header = cursor.find_segment(&self.program_headers, |header, segment| {
            header.kind == headers::PT_GNU_EH_FRAME && segment.size != 0
        })?;
        let Some(header) = header else {
            return Ok(());
        };
        self.seek(cursor, header.address)?;
        cursor.limit(header.size)?;

        let [version, eh_frame_encoding, count_encoding, table_encoding] =
            cursor.u32()?.to_le_bytes();
        if version != EH_FRAME_HDR_VERSION {
            return Err(CfiError::Unsupported);
        }
        if count_encoding == encoding::OMIT || table_encoding == encoding::OMIT {
            return Ok(());
        }
        if table_encoding != encoding::DATAREL | encoding::SDATA4 {
            return Err(CfiError::Unsupported);
        }
        let eh_frame = cursor.encoded_address(eh_frame_encoding, self.fde_segment.bias())?;
        let count = cursor.encoded_address(count_encoding, self.fde_segment.bias())?;
        if count == 0 {
            return Ok(());
        }
        self.search_table = Some(SearchTable {
            offset: cursor.position(),
            base: header.address,
            count: count.try_into().map_err(|_| CfiError::Malformed)?,
        });
        cursor.skip(count.wrapping_mul(ENTRY_SIZE))?;
        self.seek(cursor, eh_frame)?;
        self.eh_frame_offset = cursor.position();
        Ok(())
    }

    /// Places the cursor at a virtual address, whose segment becomes `fde_segment`.
    fn seek<S: Source>(&mut self, cursor: &mut Cursor<'_, S>, to: u64) -> Result<(), CfiError> {
        if !self.fde_segment.has_address(to) {
            let segment = cursor.find_segment(&self.program_headers, |header, segment| {
                header.kind == headers::PT_LOAD && segment.has_address(to)
            })?;
            self.fde_segment = segment.ok_or(CfiError::Malformed)?;
        }
        let segment = &self.fde_segment;
        cursor.seek(to.wrapping_sub(segment.bias()), segment.end_offset());
        Ok(())
    }

    /// Converts a file offset in `code_segment` to a virtual address.
    fn address_of(&self, offset: u64) -> u64 {
        offset.wrapping_add(self.code_segment.bias())
    }

    fn rule_without_fde<A: Arch>(&self, offset: u64) -> Rule<A> {
        let past_entry_point = self.address_of(offset).wrapping_sub(self.entry_point);
        if self.code_segment.has_offset(offset) && past_entry_point < STARTUP_SIZE {
            return Rule::Startup;
        }
        Rule::NoFde
    }

    /// Finds the last function that starts at or before a file offset.
    fn search<S: Source>(
        &mut self,
        cursor: &mut Cursor<'_, S>,
        index: Index<'_>,
        offset: u64,
    ) -> Result<Option<FdeLocation>, CfiError> {
        if !self.code_segment.has_offset(offset) {
            // lld and mold let segments share a page of the file, so the exact bounds matter.
            let segment = cursor.find_segment(&self.program_headers, |header, segment| {
                let is_code = header.kind == headers::PT_LOAD && header.flags & headers::PF_X != 0;
                is_code && segment.has_offset(offset)
            })?;
            let Some(segment) = segment else {
                return Ok(None);
            };
            self.code_segment = segment;
        }
        match &self.search_table {
            Some(table) => table.search(cursor, &self.code_segment, self.address_of(offset)),
            None => Ok(index.search(self.address_of(offset))),
        }
    }

    /// Turns `row` from [`Row::at_entry`] into the row for a file offset, if an FDE covers that.
    #[inline(never)]
    fn find_row<A: Arch, S: Source>(
        &mut self,
        cursor: &mut Cursor<'_, S>,
        index: Index<'_>,
        offset: u64,
        row: &mut Row<A>,
    ) -> Result<Option<Fde>, CfiError> {
        let Some(location) = self.search(cursor, index, offset)? else {
            return Ok(None);
        };
        self.seek(cursor, location.fde)?;
        let (bias, address) = (self.fde_segment.bias(), self.address_of(offset));
        Fde::execute(
            cursor,
            bias,
            &mut self.cies,
            location.function,
            address,
            row,
        )
    }
}
