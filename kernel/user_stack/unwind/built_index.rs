// SPDX-License-Identifier: GPL-2.0

//! The search tables that were built for files that have none.
//!
//! Context: any for [`get`]. [`build`] runs in the background reader.

use super::{
    arch::native::Native,
    cfi::index::{
        self,
        EhFrameSection,
        Index,
        IndexEntry, //
    },
};
use crate::content::{
    held_file::HeldFile,
    version,
    FileKey, //
};
use kernel::{
    alloc::flags::{
        GFP_KERNEL_ACCOUNT, //
        __GFP_NORETRY,
        __GFP_NOWARN,
    },
    fs::{
        Inode,
        ReadStamp, //
    },
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        rcu,
        rcu_table::RcuTable,
        SetOnce,
    },
    task::might_sleep,
};

/// The most records of `.eh_frame` that one index covers. It then takes 8 MiB.
const RECORDS_MAX: usize = 1 << 20;

/// The most entries in all indexes together: 64 MiB.
const ALL_ENTRIES_MAX: usize = 8 << 20;

/// With 16 entries in a bucket, that is room for thousands of static programs.
const BUCKETS: u32 = 1024;

/// The index of each file, with its [`FileKey`] as the key.
static INDEXES: SetOnce<Pin<KBox<RcuTable<BuiltIndex>>>> = SetOnce::new();
static ALL_ENTRIES: Atomic<usize> = Atomic::new(0);

struct BuiltIndex {
    /// Detects the changes that do not call [`remove`]: those by a file server, or to a memfd.
    stamp: ReadStamp,
    base: u64,
    entries: KVVec<IndexEntry>,
    /// The number that this index has added to [`ALL_ENTRIES`].
    reserved: usize,
}

impl Drop for BuiltIndex {
    fn drop(&mut self) {
        ALL_ENTRIES.fetch_sub(self.reserved, Relaxed);
    }
}

pub(super) fn init() -> Result {
    INDEXES.populate(KBox::pin_init(RcuTable::new(BUCKETS), GFP_KERNEL)?);
    Ok(())
}

pub(super) fn count() -> usize {
    INDEXES.as_ref().map_or(0, |indexes| indexes.len())
}

pub(super) fn remove(file: FileKey) {
    if let Some(indexes) = INDEXES.as_ref() {
        indexes.remove(file.0);
    }
}

/// Returns the index of the file's present content, if there is one.
pub(super) fn get<'a>(inode: &Inode, rcu: &'a rcu::Guard) -> Option<Index<'a>> {
    let built = INDEXES.as_ref()?.get(FileKey::of(inode).0, rcu)?;
    inode.unchanged_since(built.stamp).then_some(Index {
        base: built.base,
        entries: &built.entries,
    })
}

/// Indexes a section that was found after `stamp` was taken.
///
/// A file without `.eh_frame` gets an empty index, which ends the requests for one.
pub(super) fn build(mut file: &HeldFile, section: &EhFrameSection, stamp: ReadStamp) -> Result {
    // The memory is charged to the profiled task's cgroup, and is not worth an OOM kill there.
    let flags = GFP_KERNEL_ACCOUNT | __GFP_NORETRY | __GFP_NOWARN;
    let indexes = INDEXES.as_ref().ok_or(ENOMEM)?;
    indexes.remove(file.key().0);
    let mut count = 0usize;
    section.scan::<Native, _>(&mut file, RECORDS_MAX, |_| count = count.wrapping_add(1))?;
    let mut built = BuiltIndex {
        stamp,
        base: section.address(),
        entries: KVVec::new(),
        reserved: count,
    };
    let total = ALL_ENTRIES.fetch_add(count, Relaxed).saturating_add(count);
    if total > ALL_ENTRIES_MAX {
        // Otherwise one user could keep all the room. Samples ask again for those in use.
        indexes.clear();
        return Err(ENOMEM);
    }
    built.entries = KVVec::with_capacity(count, flags)?;
    section.scan::<Native, _>(&mut file, RECORDS_MAX, |entry| {
        // The file may have gained records since they were counted.
        let _ = built.entries.push_within_capacity(entry);
    })?;
    index::sort(&mut built.entries, might_sleep);
    // The ticket is taken late, since writers of other files revoke it too. `stamp` shows a write.
    let inserted = indexes.insert(indexes.ticket(file.key().0), built, flags);
    // Rules may have been cached from an earlier index.
    version::invalidate(file.key());
    inserted.map_err(|_| EAGAIN)
}
