// SPDX-License-Identifier: GPL-2.0

//! Reads DWARF's numbers from a [`Source`], a block at a time and within a [`Budget`].
//!
//! What runs for each byte is always inlined, here and in `program.rs`: with calls, the costliest
//! tables take twice as long.

use super::super::{
    budget::{
        self,
        Budget, //
    },
    error::{
        CfiError,
        StepError,
        TableError, //
    },
};
use crate::content::elf::{
    Block,
    Source,
    BLOCK_SIZE, //
};

const BLOCK_MASK: u64 = BLOCK_SIZE as u64 - 1;

/// As `block_offset`, this means that `block` holds no aligned block.
const NO_BLOCK: u64 = u64::MAX;

/// `DW_EH_PE_*`: the low half of an encoding is the format, the high half what it is relative to.
pub(crate) mod encoding {
    pub(crate) const FORMAT: u8 = 0x0f;
    pub(crate) const ABSPTR: u8 = 0x00;
    pub(crate) const ULEB128: u8 = 0x01;
    pub(crate) const UDATA2: u8 = 0x02;
    pub(crate) const UDATA4: u8 = 0x03;
    pub(crate) const UDATA8: u8 = 0x04;
    pub(crate) const SLEB128: u8 = 0x09;
    pub(crate) const SDATA2: u8 = 0x0a;
    pub(crate) const SDATA4: u8 = 0x0b;
    pub(crate) const SDATA8: u8 = 0x0c;
    pub(crate) const PCREL: u8 = 0x10;
    pub(crate) const DATAREL: u8 = 0x30;
    pub(crate) const OMIT: u8 = 0xff;
}

/// Refuses a number that is too large for any real table.
pub(crate) fn narrow<T: TryFrom<U>, U>(number: U) -> Result<T, CfiError> {
    T::try_from(number).map_err(|_| CfiError::Unsupported)
}

/// A position in a file, and the budget for one frame's reads from it.
pub(crate) struct Cursor<'a, S: Source> {
    source: &'a mut S,
    pub(super) file_size: u64,
    block: Block,
    /// The file offset of `block`. The cursor reads aligned blocks, which never span two pages.
    block_offset: u64,
    position: u64,
    /// The bytes from `position` to here are in `block`, and have been charged for.
    ready_end: u64,
    /// The end of the structure that is being read.
    end: u64,
    work_left: u32,
    /// Kept here so that the parsers need only [`CfiError`]. It overrides their result.
    read_error: Option<S::Error>,
}

impl<'a, S: Source> Cursor<'a, S> {
    /// Runs `work` on one frame's share of the budget.
    ///
    /// The inner result depends on nothing but the file's content, so it can be cached.
    pub(crate) fn with<T>(
        source: &'a mut S,
        budget: &mut Budget,
        work: impl FnOnce(&mut Self) -> Result<T, CfiError>,
    ) -> Result<Result<T, CfiError>, TableError<S::Error>> {
        let share = budget.0.min(Budget::PER_FRAME);
        let mut cursor = Self {
            file_size: source.size(),
            source,
            block: Block::EMPTY,
            block_offset: NO_BLOCK,
            position: 0,
            ready_end: 0,
            end: 0,
            work_left: share.saturating_sub(budget::CURSOR_SETUP_COST),
            read_error: None,
        };
        let result = work(&mut cursor);
        let spent = share.saturating_sub(cursor.work_left);
        budget.0 = budget.0.saturating_sub(spent);
        match (cursor.read_error, result) {
            (Some(error), _) => Err(TableError::Read(error)),
            (None, Err(CfiError::OverBudget)) if share < Budget::PER_FRAME => {
                Err(TableError::Step(StepError::OverBudget))
            }
            (None, result) => Ok(result),
        }
    }

    pub(crate) fn charge(&mut self, work: u32) -> Result<(), CfiError> {
        let left = self.work_left.checked_sub(work);
        self.work_left = left.ok_or(CfiError::OverBudget)?;
        Ok(())
    }

    /// Copies the block at any offset, of which `needed` bytes must be in the file. Call
    /// [`Cursor::seek`] before reading numbers again.
    #[inline(never)]
    pub(crate) fn block_at(&mut self, offset: u64, needed: usize) -> Result<&Block, CfiError> {
        self.charge(budget::BLOCK_READ_COST)?;
        self.block_offset = NO_BLOCK;
        let available = self.file_size.saturating_sub(offset);
        // A constant length lets the source copy whole words.
        let result = if available >= BLOCK_SIZE as u64 {
            self.source.read(offset, &mut self.block.0)
        } else if available >= needed.max(1) as u64 {
            let part = self.block.0.get_mut(..available as usize);
            self.source.read(offset, part.unwrap_or_default())
        } else {
            return Err(CfiError::Malformed);
        };
        if let Err(error) = result {
            self.read_error = Some(error);
            return Err(CfiError::Malformed);
        }
        Ok(&self.block)
    }

    /// Places the cursor at `position`, in a structure that lasts until `end`.
    pub(crate) fn seek(&mut self, position: u64, end: u64) {
        self.position = position;
        self.ready_end = 0;
        self.end = end.min(self.file_size);
    }

    /// Ends the structure after `length` more bytes, and returns that end.
    pub(crate) fn limit(&mut self, length: u64) -> Result<u64, CfiError> {
        self.end = self.position_after(length)?;
        self.ready_end = self.ready_end.min(self.end);
        Ok(self.end)
    }

    pub(crate) fn skip(&mut self, length: u64) -> Result<(), CfiError> {
        self.position = self.position_after(length)?;
        Ok(())
    }

    fn position_after(&self, length: u64) -> Result<u64, CfiError> {
        let after = self.position.checked_add(length);
        after
            .filter(|&at| at <= self.end)
            .ok_or(CfiError::Malformed)
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    pub(crate) fn end(&self) -> u64 {
        self.end
    }

    #[inline(always)]
    pub(crate) fn at_end(&self) -> bool {
        self.position >= self.ready_end && self.position >= self.end
    }

    /// The bytes from the cursor on that can be read without copying another block.
    #[inline(always)]
    pub(super) fn ready_bytes(&self) -> &[u8] {
        let count = self.ready_end.saturating_sub(self.position) as usize;
        let rest = self.block.0.get((self.position & BLOCK_MASK) as usize..);
        rest.and_then(|rest| rest.get(..count)).unwrap_or_default()
    }

    #[cold]
    #[inline(never)]
    fn refill(&mut self) -> Result<(), CfiError> {
        if self.position >= self.end {
            return Err(CfiError::Malformed);
        }
        let offset = self.position & !BLOCK_MASK;
        if offset != self.block_offset {
            self.block_at(offset, 1)?;
            self.block_offset = offset;
        }
        let ready_end = offset.wrapping_add(BLOCK_SIZE as u64).min(self.end);
        self.charge(ready_end.wrapping_sub(self.position) as u32)?;
        self.ready_end = ready_end;
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn u8(&mut self) -> Result<u8, CfiError> {
        let position = self.position;
        if position >= self.ready_end {
            self.refill()?;
        }
        self.position = position.wrapping_add(1);
        let [byte] = self.block.field((position & BLOCK_MASK) as usize);
        Ok(byte)
    }

    #[inline(always)]
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], CfiError> {
        let position = self.position;
        if position >= self.ready_end {
            self.refill()?;
        }
        let after = position.wrapping_add(N as u64);
        if after > self.ready_end {
            return self.bytes_across_blocks();
        }
        self.position = after;
        Ok(self.block.field((position & BLOCK_MASK) as usize))
    }

    #[cold]
    #[inline(never)]
    fn bytes_across_blocks<const N: usize>(&mut self) -> Result<[u8; N], CfiError> {
        let mut bytes = [0; N];
        for byte in &mut bytes {
            *byte = self.u8()?;
        }
        Ok(bytes)
    }

    pub(crate) fn u16(&mut self) -> Result<u16, CfiError> {
        self.bytes().map(u16::from_le_bytes)
    }

    pub(crate) fn u32(&mut self) -> Result<u32, CfiError> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&mut self) -> Result<u64, CfiError> {
        self.bytes().map(u64::from_le_bytes)
    }

    #[inline(always)]
    pub(crate) fn uleb128(&mut self) -> Result<u64, CfiError> {
        match self.u8()? {
            byte @ ..0x80 => Ok(byte.into()),
            first => self.leb128(first, false),
        }
    }

    pub(crate) fn sleb128(&mut self) -> Result<i64, CfiError> {
        let first = self.u8()?;
        Ok(self.leb128(first, true)? as i64)
    }

    #[inline(never)]
    fn leb128(&mut self, mut byte: u8, signed: bool) -> Result<u64, CfiError> {
        let mut value = 0;
        let mut shift = 0;
        loop {
            value |= u64::from(byte & 0x7f).wrapping_shl(shift);
            shift = shift.wrapping_add(7);
            if byte & 0x80 == 0 {
                if signed && byte & 0x40 != 0 {
                    value |= u64::MAX.checked_shl(shift).unwrap_or(0);
                }
                return Ok(value);
            }
            if shift >= u64::BITS {
                return Err(CfiError::Malformed);
            }
            byte = self.u8()?;
        }
    }

    /// Reads a number in the format that a `DW_EH_PE_*` encoding gives.
    #[inline(always)]
    pub(crate) fn encoded_value(&mut self, encoding: u8) -> Result<u64, CfiError> {
        match encoding & encoding::FORMAT {
            encoding::SDATA4 => Ok(i64::from(self.u32()? as i32) as u64),
            format => self.value_in_rare_format(format),
        }
    }

    #[inline(never)]
    fn value_in_rare_format(&mut self, format: u8) -> Result<u64, CfiError> {
        match format {
            encoding::ABSPTR | encoding::UDATA8 | encoding::SDATA8 => self.u64(),
            encoding::ULEB128 => self.uleb128(),
            encoding::UDATA2 => Ok(self.u16()?.into()),
            encoding::UDATA4 => Ok(self.u32()?.into()),
            encoding::SLEB128 => Ok(self.sleb128()? as u64),
            encoding::SDATA2 => Ok(i64::from(self.u16()? as i16) as u64),
            _ => Err(CfiError::Malformed),
        }
    }

    /// Reads a virtual address. `bias` turns the cursor's file offset into one.
    #[inline(always)]
    pub(crate) fn encoded_address(&mut self, encoding: u8, bias: u64) -> Result<u64, CfiError> {
        let base = match encoding & !encoding::FORMAT {
            encoding::PCREL => self.position.wrapping_add(bias),
            encoding::ABSPTR => 0,
            _ => return Err(CfiError::Unsupported),
        };
        Ok(base.wrapping_add(self.encoded_value(encoding)?))
    }
}
