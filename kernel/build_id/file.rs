// SPDX-License-Identifier: GPL-2.0

//! Reads a file's ID from its content.
//!
//! Context: [`parse_resident`] and [`with_resident_pages`] run in any, and take this CPU's folio
//! slot and one folio reference at a time. [`read_id`] may do I/O.

pub(crate) mod elf;
pub(crate) mod source;

use crate::{
    error::RawReason,
    service::Service,
    stats::{
        CacheEvent,
        Event,
        Origin, //
    },
};
use elf::BuildId;
use kernel::{
    fs::{
        page_cache::PageCacheReader,
        Inode,
        LocalFile, //
    },
    prelude::EAGAIN,
    sync::rcu,
};
use source::Budget;

/// Lets `read` see the pages of a file that are in memory.
#[inline]
pub(crate) fn with_resident_pages<T>(
    service: &Service,
    inode: &Inode,
    read: impl FnOnce(&mut PageCacheReader<'_>) -> T,
) -> Result<T, RawReason> {
    // Reserved first, so that a tracepoint in what follows cannot come back here.
    let slot = service.folio_puts.try_reserve();
    let mut slot = slot.ok_or(RawReason::SlotBusy)?;
    let result = PageCacheReader::atomic(inode, &mut slot).as_mut().map(read);
    if slot.value().is_some() {
        service.stats.add(Event::DeferredFolioPut, 1);
    }
    result.ok_or(RawReason::SpecialFile)
}

/// Returns a file's ID from the page cache. With `fill_cache`, a workqueue then caches it.
pub(crate) fn parse_resident(
    service: &'static Service,
    inode: &Inode,
    budget: &mut Budget,
    fill_cache: bool,
) -> Result<BuildId, RawReason> {
    let parsed = with_resident_pages(service, inode, |pages| source::parse(pages, None, budget))?;
    if fill_cache {
        service.cache.fill_later(inode);
    }
    Ok(parsed??)
}

/// Who asks for a file to be read.
#[derive(Clone, Copy)]
pub(crate) enum Caller {
    /// Holds no lock.
    Syscall,
    /// May have been called with the inode's lock held, which some file systems take to read.
    Program,
}

/// Returns a file's ID, reading it if need be, and caches it.
pub(crate) fn read_id(
    service: &Service,
    file: &LocalFile,
    caller: Caller,
    budget: &mut Budget,
) -> Result<(BuildId, Origin), RawReason> {
    let inode = file.inode();
    if let Some(&cached) = service.cache.get(inode, &rcu::read_lock()) {
        return Ok((cached?, Origin::Cache));
    }
    let mut pages = PageCacheReader::sleepable(inode).ok_or(RawReason::SpecialFile)?;
    let fetch = |offset, buf: &mut [u8]| match caller {
        Caller::Program if file.lock_has_writer() => Err(EAGAIN),
        _ => file.read_exact_at(offset, buf),
    };

    let permit = service.cache.begin_fill(inode);
    let parsed = source::parse(&mut pages, Some(&fetch), budget)?;
    if let Some(permit) = permit {
        permit.publish(&service.stats, &pages, parsed, CacheEvent::FillByRead);
    }
    Ok((parsed?, Origin::Read))
}
