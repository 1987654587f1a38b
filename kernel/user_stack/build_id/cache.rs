// SPDX-License-Identifier: GPL-2.0

//! The ID of each executable file, or why it has none, kept while nobody can write to it.
//!
//! Context: [`get`] and [`fill_later`] run in any context. [`remove`] runs in a task, possibly
//! during reclaim. Fills may sleep. No lock is taken under `i_lock` or the table's locks.
//!
//! An entry cannot go stale, because a filler and a writer each announce themselves before they
//! look for the other:
//!
//! ```text
//! filler                              writer (get_write_access)
//! set IOP_BUILD_ID, take a ticket     increase i_writecount
//! full barrier                        full barrier
//! give up if i_writecount > 0         if IOP_BUILD_ID: revoke tickets, remove the entry
//! parse, insert with the ticket       write, then decrease i_writecount with release order
//! ```

use super::source::{
    self,
    Fetch,
    ParsedId,
    ReadBudget, //
};
use crate::{
    content::{
        backoff::Backoff,
        held_file::HeldFile,
        reader::{
            self,
            Job, //
        },
        version, watch, FileKey,
    },
    stats::{
        self,
        CacheEvent, //
    },
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    fs::{
        page_cache::PageCacheReader,
        Inode, //
    },
    page::PAGE_SHIFT,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        barrier::{
            smp_mb,
            Full, //
        },
        rcu,
        rcu_table::{
            NotInserted,
            RcuTable,
            Ticket, //
        },
        SetOnce,
    },
};

/// One bucket for this much memory. A cached file's inode and dentry alone take over 1 KiB.
const MEMORY_PER_BUCKET: u64 = 64 * 1024;
const BUCKETS_MIN: u64 = 1 << 10;
const BUCKETS_MAX: u64 = 1 << 20;

/// What `kmalloc()` gives for an entry.
const ENTRY_BYTES: usize = 64;
static_assert!(RcuTable::<ParsedId>::ENTRY_SIZE <= ENTRY_BYTES);

/// Maps a [`FileKey`] to the result of parsing that file.
static TABLE: SetOnce<Pin<KBox<RcuTable<ParsedId>>>> = SetOnce::new();
static ENABLED: Atomic<bool> = Atomic::new(true);

static BACKOFF: Backoff = Backoff::new();
static FILL_FROM_DISK: Job = Job {
    run: |file, _| fill_from_disk(file),
    backoff: &BACKOFF,
};

pub(super) fn init(memory_pages: usize) -> Result {
    let memory = (memory_pages as u64) << PAGE_SHIFT;
    let buckets = (memory / MEMORY_PER_BUCKET).clamp(BUCKETS_MIN, BUCKETS_MAX);
    TABLE.populate(KBox::pin_init(RcuTable::new(buckets as u32), GFP_KERNEL)?);
    Ok(())
}

/// Returns the cached result. It is valid until [`version::of_all_files`], read before, changes.
#[inline]
pub(super) fn get<'a>(inode: &Inode, rcu: &'a rcu::Guard) -> Option<&'a ParsedId> {
    let entry = TABLE.as_ref()?.get(FileKey::of(inode).0, rcu)?;
    // Writeback fails in an interrupt, which cannot remove an entry.
    (!watch::has_diverged(inode)).then_some(entry)
}

/// Whether a fill could succeed at this moment.
fn can_fill(inode: &Inode) -> bool {
    ENABLED.load(Relaxed) && watch::is_stable(inode) && !inode.has_writers()
}

/// Returns permission to cache what is read from the file after this call.
pub(super) fn begin_fill(inode: &Inode) -> Option<FillPermit> {
    let table = TABLE.as_ref()?;
    // Only the second check counts. This one keeps other files from being watched.
    if !can_fill(inode) {
        return None;
    }
    watch::start(inode);
    let ticket = table.ticket(FileKey::of(inode).0);
    // Pairs with the increment in `get_write_access()`.
    smp_mb(Full);
    can_fill(inode).then_some(FillPermit { table, ticket })
}

/// Parses the file and caches the result, unless there is one. May sleep.
fn fill(inode: &Inode, fetch: Option<Fetch<'_>>, event: CacheEvent) -> Option<()> {
    if get(inode, &rcu::read_lock()).is_none() {
        let permit = begin_fill(inode)?;
        let mut pages = PageCacheReader::sleepable(inode)?;
        let parsed = source::parse(&mut pages, fetch, &mut ReadBudget::for_stack()).ok()?;
        permit.insert(&pages, parsed, event);
    }
    Some(())
}

/// Caches the ID of a file that was just mapped, if its header is in memory.
pub(crate) fn fill_from_memory(inode: &Inode) {
    fill(inode, None, CacheEvent::FillAtMmap);
}

fn fill_from_disk(file: &HeldFile) {
    let fetch = |offset, buf: &mut [u8]| file.read(offset, buf);
    fill(file.inode(), Some(&fetch), CacheEvent::FillInBackground);
}

/// Has the background reader fill the entry, from disk if need be.
pub(super) fn fill_later(inode: &Inode) {
    if can_fill(inode) {
        reader::submit(&FILL_FROM_DISK, inode, None, 0);
    }
}

/// Removes a file's entry, and revokes its permits. The caller then invalidates its version.
pub(crate) fn remove(file: FileKey) {
    BACKOFF.forget(file);
    if TABLE.as_ref().is_some_and(|table| table.remove(file.0)) {
        stats::add(CacheEvent::Invalidation, 1);
    }
}

/// The caller keeps two of these from overlapping. May sleep.
pub(crate) fn enable(on: bool) {
    ENABLED.store(on, Relaxed);
    if let (Some(table), false) = (TABLE.as_ref(), on) {
        // A filler whose ticket survives this took it later, and so sees the store above.
        table.clear();
        version::invalidate_ids();
    }
}

pub(crate) fn gauges() -> [(&'static str, usize); 3] {
    let entries = TABLE.as_ref().map_or(0, |table| table.len());
    let bucket_bytes = TABLE.as_ref().map_or(0, |table| table.empty_size());
    [
        ("cache_entries", entries),
        ("cache_bytes", entries.saturating_mul(ENTRY_BYTES)),
        ("cache_bucket_bytes", bucket_bytes),
    ]
}

/// Permission to cache a result: the file had no writer when it was given.
pub(super) struct FillPermit {
    table: &'static RcuTable<ParsedId>,
    ticket: Ticket,
}

impl FillPermit {
    /// Caches what was `parsed` from `pages`, unless the file has had a writer since.
    pub(super) fn insert(self, pages: &PageCacheReader<'_>, parsed: ParsedId, event: CacheEvent) {
        // A pin for DMA can outlast the write access under which it was taken.
        if pages.saw_dma_pin() {
            return stats::add(CacheEvent::FillRefused, 1);
        }
        // No reclaim: a sleepable BPF program may have been called with any lock held.
        let flags = GFP_NOWAIT | __GFP_NOWARN;
        let event = match self.table.insert(self.ticket, parsed, flags) {
            Ok(()) => event,
            Err(NotInserted::Exists) => return,
            Err(NotInserted::Outdated | NotInserted::Full) => CacheEvent::FillRefused,
            Err(NotInserted::NoMemory) => CacheEvent::NoMemory,
        };
        stats::add(event, 1);
    }
}
