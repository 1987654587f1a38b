// SPDX-License-Identifier: GPL-2.0

//! Searches the sorted table of `.eh_frame_hdr`.

use super::{
    super::{
        arch::add_offset,
        error::CfiError, //
    },
    cursor::Cursor,
    headers::Segment,
};
use crate::content::elf::{
    Source,
    BLOCK_SIZE, //
};
use core::cmp::Ordering;

/// An entry is two `i32`s: the start of a function, and its FDE.
pub(super) const ENTRY_SIZE: u64 = 8;
const ENTRIES_PER_BLOCK: u64 = BLOCK_SIZE as u64 / ENTRY_SIZE;

/// After this many probes, every other one bisects, which bounds the worst case.
const INTERPOLATIONS_MAX: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SearchTable {
    /// The file offset of the first entry.
    pub(super) offset: u64,
    /// The address that entries are relative to.
    pub(super) base: u64,
    pub(super) count: u32,
}

/// The virtual addresses of a function and of its FDE.
pub(crate) struct FdeLocation {
    pub(super) function: u64,
    pub(super) fde: u64,
}

impl SearchTable {
    /// Finds the last function that starts at or before `address`, which is in `code`.
    ///
    /// Moving to another page costs as much as several probes, and bisection would do so once for
    /// each doubling of the table. Interpolation gets to the right page sooner. Where functions
    /// differ in size, it would approach the target slowly from one side. So if one bound moves
    /// twice in a row, the other one's distance is halved (the Illinois method).
    pub(super) fn search<S: Source>(
        &self,
        cursor: &mut Cursor<'_, S>,
        code: &Segment,
        address: u64,
    ) -> Result<Option<FdeLocation>, CfiError> {
        let target = address.wrapping_sub(self.base) as i64;
        // Entries before `low` start at or before the target, and those from `high` on after it.
        let (mut low, mut high) = (0, u64::from(self.count));
        // How far the target is from the addresses at those two bounds.
        let mut below = address.wrapping_sub(code.address);
        let mut above = code.size.wrapping_sub(below);
        let mut best = None;
        let mut probes = 0u32;
        let mut last_move = Ordering::Equal;

        while low < high {
            let span = high.wrapping_sub(low);
            probes = probes.wrapping_add(1);
            let guess = if probes > INTERPOLATIONS_MAX && probes & 1 != 0 {
                span / 2
            } else {
                let scaled = span.wrapping_mul(below);
                scaled.checked_div(below.wrapping_add(above)).unwrap_or(0)
            };
            let count = span.min(ENTRIES_PER_BLOCK);
            let skipped = guess.saturating_sub(ENTRIES_PER_BLOCK / 2);
            let first = low.wrapping_add(skipped.min(span.wrapping_sub(count)));
            let offset = self.offset.wrapping_add(first.wrapping_mul(ENTRY_SIZE));
            let block = cursor.block_at(offset, count.wrapping_mul(ENTRY_SIZE) as usize)?;
            let entry = |index: u64| {
                let at = (index % ENTRIES_PER_BLOCK).wrapping_mul(ENTRY_SIZE);
                u64::from_le_bytes(block.field(at as usize))
            };
            let start = |index| i64::from(entry(index) as i32);

            let last = count.wrapping_sub(1);
            if target < start(0) {
                high = first;
                above = start(0).wrapping_sub(target) as u64;
                below >>= u8::from(last_move.is_lt());
                last_move = Ordering::Less;
            } else if target >= start(last) {
                low = first.wrapping_add(count);
                below = target.wrapping_sub(start(last)) as u64;
                above >>= u8::from(last_move.is_gt());
                last_move = Ordering::Greater;
                best = Some(entry(last));
            } else {
                best = (0..last).rfind(|&index| start(index) <= target).map(entry);
                break;
            }
        }
        Ok(best.map(|entry| FdeLocation {
            function: add_offset(self.base, entry as i32),
            fde: add_offset(self.base, (entry >> 32) as i32),
        }))
    }
}
