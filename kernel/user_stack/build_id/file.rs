// SPDX-License-Identifier: GPL-2.0

//! Finds one file's ID: in the cache, or else in its content.
//!
//! Context: [`id_without_waiting`] runs in any context. [`read_id`] may do I/O.

use super::{
    cache,
    source::{
        self,
        ReadBudget, //
    },
};
use crate::{
    content::resident,
    raw_reason::RawReason,
    stats::{
        CacheEvent,
        IdSource, //
    },
    vma::FileId,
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

#[inline]
pub(super) fn cached_id(inode: &Inode, rcu: &rcu::Guard) -> Option<FileId> {
    let id = cache::get(inode, rcu)?.map_err(RawReason::from);
    Some(FileId {
        id,
        source: IdSource::IdCache,
    })
}

/// Returns the cached ID, or parses the resident pages. `fill_cache` queues a fill after a miss.
#[inline]
pub(super) fn id_without_waiting(
    inode: &Inode,
    fill_cache: bool,
    budget: &mut ReadBudget,
    rcu: &rcu::Guard,
) -> FileId {
    let mut parse = || {
        let parsed = resident::with_pages(inode, |pages| source::parse(pages, None, budget))?;
        if fill_cache {
            cache::fill_later(inode);
        }
        Ok(parsed??)
    };
    cached_id(inode, rcu).unwrap_or_else(|| FileId {
        id: parse(),
        source: IdSource::PageCache,
    })
}

/// Who asks for a file to be read.
#[derive(Clone, Copy)]
pub(super) enum Requester {
    /// Holds no lock.
    Syscall,
    /// May have been called with the inode's lock held, which some file systems take to read.
    BpfProgram,
}

/// Returns a file's ID, reading it if need be, and caches it.
pub(super) fn read_id(file: &LocalFile, requester: Requester, budget: &mut ReadBudget) -> FileId {
    let inode = file.inode();
    let fetch = |offset, buf: &mut [u8]| match requester {
        Requester::BpfProgram if file.lock_has_writer() => Err(EAGAIN),
        _ => file.read_exact_at(offset, buf),
    };
    let mut read = || {
        let mut pages = PageCacheReader::sleepable(inode).ok_or(RawReason::SpecialFile)?;
        let permit = cache::begin_fill(inode);
        let parsed = source::parse(&mut pages, Some(&fetch), budget)?;
        if let Some(permit) = permit {
            permit.insert(&pages, parsed, CacheEvent::FillByRead);
        }
        Ok(parsed?)
    };
    let cached = cached_id(inode, &rcu::read_lock());
    cached.unwrap_or_else(|| FileId {
        id: read(),
        source: IdSource::BlockingRead,
    })
}
