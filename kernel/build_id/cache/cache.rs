// SPDX-License-Identifier: GPL-2.0

//! The ID of each executable file, or why it has none, kept while nobody can write to it.
//!
//! Context: [`Cache::get`] and [`Cache::fill_later`] run in any. [`Cache::forget`] runs in a task,
//! possibly during reclaim. Fills may sleep. `i_lock` and the table's locks are leaves.
//!
//! An entry cannot go stale, because a filler and a writer each announce themselves before they
//! look for the other:
//!
//! ```text
//! filler                              writer (get_write_access)
//! set IOP_BUILD_ID, take a ticket     increase i_writecount
//! full barrier                        full barrier
//! give up if i_writecount > 0         if IOP_BUILD_ID: void tickets, remove the entry
//! parse, insert with the ticket       write, then decrease i_writecount with release order
//! ```

mod backoff;
mod ffi;
mod held_file;
mod inode;
mod reader;

use crate::{
    file::source::{
        self,
        Budget,
        Fetch,
        IdOrFlaw, //
    },
    service::Service,
    stats::{
        CacheEvent,
        Stats, //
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
            InsertError,
            RcuTable,
            Ticket, //
        },
    },
};
pub(crate) use {
    backoff::Backoff,
    held_file::HeldFile,
    reader::{
        Job,
        Reader, //
    },
};

/// One bucket for this much memory. A cached file's inode and dentry alone take over 1 KiB.
const MEMORY_PER_BUCKET: u64 = 64 * 1024;
const BUCKETS_MIN: u64 = 1 << 10;
const BUCKETS_MAX: u64 = 1 << 20;

/// What `kmalloc()` gives for an entry.
const ENTRY_BYTES: usize = 64;
static_assert!(RcuTable::<IdOrFlaw>::ENTRY_SIZE <= ENTRY_BYTES);

pub(crate) struct Cache {
    table: Pin<KBox<RcuTable<IdOrFlaw>>>,
    pub(crate) reader: Pin<KBox<Reader>>,
    enabled: Atomic<u32>,
}

/// An inode's entry is removed before its memory is reused, so its address can be the key.
fn key(inode: &Inode) -> usize {
    inode.as_ptr() as usize
}

static FILL_BACKOFF: Backoff = Backoff::new();
static FILL: Job = Job {
    run: fill_from_disk,
    backoff: &FILL_BACKOFF,
};

fn fill_from_disk(file: &HeldFile) {
    if let Some(Service { cache, stats, .. }) = Service::get() {
        let fetch = |offset, buf: &mut [u8]| file.read(offset, buf);
        let event = CacheEvent::FillInBackground;
        cache.fill(stats, file.inode(), Some(&fetch), event);
    }
}

impl Cache {
    pub(crate) fn new(memory_pages: usize) -> Result<Self> {
        let memory = (memory_pages as u64) << PAGE_SHIFT;
        let buckets = (memory / MEMORY_PER_BUCKET).clamp(BUCKETS_MIN, BUCKETS_MAX);
        Ok(Self {
            table: KBox::pin_init(RcuTable::new(buckets as u32), GFP_KERNEL)?,
            reader: Reader::new()?,
            enabled: Atomic::new(1),
        })
    }

    #[inline]
    pub(crate) fn get<'a>(&'a self, inode: &Inode, rcu: &'a rcu::Guard) -> Option<&'a IdOrFlaw> {
        let entry = self.table.get(key(inode), rcu);
        // Writeback fails in an interrupt, which cannot remove an entry.
        entry.filter(|_| !inode::has_diverged(inode))
    }

    /// What [`Self::get`] returns after this call is right as long as the generation stays.
    pub(crate) fn generation(&self) -> usize {
        self.table.version()
    }

    /// Whether a fill could succeed at this moment.
    fn can_fill(&self, inode: &Inode) -> bool {
        self.enabled.load(Relaxed) != 0 && inode::allowed(inode) && !inode.has_writers()
    }

    /// Returns permission to cache what is read from the file after this call.
    pub(crate) fn begin_fill(&self, inode: &Inode) -> Option<Permit<'_>> {
        // Only the second check counts. This one keeps other files from getting the mark.
        if !self.can_fill(inode) {
            return None;
        }
        inode::watch(inode);
        let ticket = self.table.ticket(key(inode));
        // Pairs with the increment in `get_write_access()`.
        smp_mb(Full);
        self.can_fill(inode).then_some(Permit {
            table: &self.table,
            ticket,
        })
    }

    /// Parses the file and caches the result, unless there is one. May sleep.
    fn fill(&self, stats: &Stats, inode: &Inode, fetch: Option<Fetch<'_>>, event: CacheEvent) {
        if self.get(inode, &rcu::read_lock()).is_some() {
            return;
        }
        let Some(permit) = self.begin_fill(inode) else {
            return;
        };
        let Some(mut pages) = PageCacheReader::sleepable(inode) else {
            return;
        };
        if let Ok(parsed) = source::parse(&mut pages, fetch, &mut Budget::for_stack()) {
            permit.publish(stats, &pages, parsed, event);
        }
    }

    /// Has a workqueue fill the entry, from disk if need be.
    pub(crate) fn fill_later(&'static self, inode: &Inode) {
        if self.can_fill(inode) {
            self.reader.submit(&FILL, inode, None);
        }
    }

    fn forget(&self, stats: &Stats, key: usize) {
        FILL_BACKOFF.forget(key);
        if self.table.remove(key) {
            stats.add(CacheEvent::Invalidation, 1);
        }
    }

    /// The caller keeps two of these from overlapping. May sleep.
    fn enable(&self, on: bool) {
        self.enabled.store(on.into(), Relaxed);
        if !on {
            // A filler whose ticket survives this took it later, and so sees the store above.
            self.table.clear();
        }
    }

    pub(crate) fn sizes(&self) -> [(&'static str, usize); 5] {
        let entries = self.table.len();
        [
            ("cache_requests_dropped", self.reader.dropped()),
            ("cache_request_slots_busy", self.reader.busy()),
            ("cache_entries", entries),
            ("cache_bytes", entries.saturating_mul(ENTRY_BYTES)),
            ("cache_bucket_bytes", self.table.empty_size()),
        ]
    }
}

/// Permission to cache a result: the file had no writer when it was given.
pub(crate) struct Permit<'a> {
    table: &'a RcuTable<IdOrFlaw>,
    ticket: Ticket,
}

impl Permit<'_> {
    /// Caches what `pages` showed, unless a writer has come since.
    pub(crate) fn publish(
        self,
        stats: &Stats,
        pages: &PageCacheReader<'_>,
        parsed: IdOrFlaw,
        event: CacheEvent,
    ) {
        // A pin can outlast the write access under which it was taken.
        if pages.saw_dma_pin() {
            return stats.add(CacheEvent::FillRefused, 1);
        }
        // No reclaim: a sleepable BPF program may have been called with any lock held.
        let event = match self
            .table
            .insert(self.ticket, parsed, GFP_NOWAIT | __GFP_NOWARN)
        {
            Ok(()) => event,
            Err(InsertError::Exists) => return,
            Err(InsertError::Outdated | InsertError::Full) => CacheEvent::FillRefused,
            Err(InsertError::NoMemory) => CacheEvent::NoMemory,
        };
        stats.add(event, 1);
    }
}
