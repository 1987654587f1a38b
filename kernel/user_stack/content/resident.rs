// SPDX-License-Identifier: GPL-2.0

//! Reads the pages of a file that are in memory.
//!
//! Context: any, NMI included. Takes this CPU's folio slot, and one folio reference at a time.

use crate::{
    raw_reason::RawReason,
    stats::{
        self,
        Event, //
    },
};
use kernel::{
    deferred::PerCpuSlot,
    fs::{
        page_cache::{
            DeferredPut,
            PageCacheReader, //
        },
        Inode,
    },
    prelude::*,
    sync::SetOnce,
};

static FOLIO_PUTS: SetOnce<PerCpuSlot<DeferredPut>> = SetOnce::new();

pub(super) fn init() -> Result {
    FOLIO_PUTS.populate(PerCpuSlot::new()?);
    Ok(())
}

pub(crate) fn busy_slots() -> usize {
    FOLIO_PUTS.as_ref().map_or(0, PerCpuSlot::busy)
}

#[inline]
pub(crate) fn with_pages<T>(
    inode: &Inode,
    read: impl FnOnce(&mut PageCacheReader<'_>) -> T,
) -> Result<T, RawReason> {
    // Reserved first, so that a tracepoint in what follows cannot come back here.
    let slot = FOLIO_PUTS.as_ref().and_then(PerCpuSlot::try_reserve);
    let mut slot = slot.ok_or(RawReason::SlotBusy)?;
    let result = PageCacheReader::atomic(inode, &mut slot).as_mut().map(read);
    if !slot.is_empty() {
        stats::add(Event::DeferredFolioPut, 1);
    }
    result.ok_or(RawReason::SpecialFile)
}
