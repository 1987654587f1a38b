// SPDX-License-Identifier: GPL-2.0

//! Names a file: by its cached ID, or else by parsing it.
//!
//! Context: [`name`] runs in any, and takes this CPU's folio slot and one folio reference at a
//! time. [`name_sleepable`] may do I/O.

use crate::{
    elf::BuildId,
    source::{
        self,
        Budget,
        Verdict, //
    },
    stats::{
        CacheEvent,
        Event,
        Origin,
        Raw, //
    },
    Service,
};
use kernel::{
    fs::{
        page_cache::PageCacheReader,
        Inode,
        LocalFile, //
    },
    prelude::EAGAIN,
    sync::rcu,
};

#[inline(always)]
fn from(verdict: Verdict, origin: Origin) -> Result<(BuildId, Origin), Raw> {
    Ok((verdict?, origin))
}

/// Returns a file's ID from memory.
///
/// If the cache lacks it and `worth_caching` agrees, it is filled in the background.
#[inline(always)]
pub(crate) fn name(
    service: &'static Service,
    inode: &Inode,
    budget: &mut Budget,
    rcu: &rcu::Guard,
    worth_caching: impl FnOnce() -> bool,
) -> Result<(BuildId, Origin), Raw> {
    match service.cache.get(inode, rcu) {
        Some(verdict) => from(*verdict, Origin::Cache),
        None => parse_resident(service, inode, budget, worth_caching()),
    }
}

#[inline(never)]
fn parse_resident(
    service: &'static Service,
    inode: &Inode,
    budget: &mut Budget,
    worth_caching: bool,
) -> Result<(BuildId, Origin), Raw> {
    // Reserved first, so that a tracepoint in what follows cannot come back here.
    let mut slot = service.folio_puts.try_reserve().ok_or(Raw::SlotBusy)?;
    let parsed = match PageCacheReader::atomic(inode, &mut slot) {
        Some(mut pages) => source::parse(&mut pages, None, budget),
        None => Err(Raw::SpecialFile),
    };
    if slot.value().is_some() {
        service.stats.add(Event::DeferredFolioPut, 1);
    }
    if worth_caching {
        service.cache.fill_later(&service.stats, inode);
    }
    from(parsed?, Origin::PageCache)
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
pub(crate) fn name_sleepable(
    service: &Service,
    file: &LocalFile,
    caller: Caller,
    budget: &mut Budget,
) -> Result<(BuildId, Origin), Raw> {
    let inode = file.inode();
    if let Some(verdict) = service.cache.get(inode, &rcu::read_lock()) {
        return from(*verdict, Origin::Cache);
    }
    let mut pages = PageCacheReader::sleepable(inode).ok_or(Raw::SpecialFile)?;
    let fetch = |offset, buf: &mut [u8]| match caller {
        Caller::Program if file.lock_has_writer() => Err(EAGAIN),
        _ => file.read_exact_at(offset, buf),
    };

    let permit = service.cache.begin_fill(inode);
    let verdict = source::parse(&mut pages, Some(&fetch), budget)?;
    if let Some(permit) = permit {
        permit.publish(&service.stats, &pages, verdict, CacheEvent::FillByRead);
    }
    from(verdict, Origin::Read)
}
