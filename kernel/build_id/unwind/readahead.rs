// SPDX-License-Identifier: GPL-2.0

//! Has the background reader bring a file's unwind tables into memory.
//!
//! Context: the requests run in any, and never wait. The job runs in a workqueue.

use super::{
    content,
    dwarf::{
        index::{
            self,
            FrameSection,
            Index,
            IndexEntry, //
        },
        Budget,
        Tables, //
    },
    stats::Work,
    unwinder::Unwinder,
    Native,
};
use crate::{
    cache::{
        Backoff,
        HeldFile,
        Job, //
    },
    elf::Source,
    service::Service,
};
use core::ops::Range;
use kernel::{
    alloc::flags::{
        GFP_KERNEL_ACCOUNT, //
        __GFP_NORETRY,
        __GFP_NOWARN,
    },
    bindings,
    fs::LocalFile,
    prelude::*,
    sync::rcu,
    task::might_sleep,
};

/// The most that is read of the search table, and of `.eh_frame`.
const BYTES_MAX: u64 = 64 << 20;

/// The most records of `.eh_frame` that an index covers. It then takes 8 MiB.
const RECORDS_MAX: usize = 1 << 20;

pub(super) static BACKOFF: Backoff = Backoff::new();
static READ_TABLES: Job = Job {
    run: read_tables,
    backoff: &BACKOFF,
};

/// Asks for the tables of a file, and for the file to be watched.
pub(super) fn request(service: &'static Service, file: &LocalFile) {
    let reader = &service.cache.reader;
    reader.submit(&READ_TABLES, file.inode(), Some(file));
}

/// Returns whether the reader has ever started on the file.
pub(super) fn was_requested(file: &LocalFile) -> bool {
    // SAFETY: The inode is valid.
    unsafe { bindings::unwind_eh_frame_was_requested(file.inode().as_ptr()) }
}

/// Notes that a page of the tables is missing. Returns `false` if reading would not bring it.
pub(super) fn note_miss(file: &LocalFile) -> bool {
    // SAFETY: The file is valid.
    unsafe { bindings::unwind_eh_frame_note_miss(file.as_ptr()) }
}

/// The search table that was built for a file that has none.
#[derive(Default)]
pub(super) struct BuiltIndex {
    base: u64,
    entries: KVVec<IndexEntry>,
}

impl BuiltIndex {
    pub(super) fn as_index(&self) -> Index<'_> {
        Index {
            base: self.base,
            entries: &self.entries,
        }
    }

    fn of(mut file: &HeldFile, section: &FrameSection) -> Result<Self> {
        let mut count = 0usize;
        section.scan::<Native, _>(&mut file, RECORDS_MAX, |_| count = count.wrapping_add(1))?;
        let mut entries = KVVec::with_capacity(count, no_oom())?;
        section.scan::<Native, _>(&mut file, RECORDS_MAX, |entry| {
            // The file may have gained records since they were counted.
            let _ = entries.push_within_capacity(entry);
        })?;
        index::sort(&mut entries, might_sleep);
        Ok(Self {
            base: section.address(),
            entries,
        })
    }
}

/// An index is charged to the profiled task's cgroup, and is not worth an OOM kill there.
fn no_oom() -> kernel::alloc::Flags {
    GFP_KERNEL_ACCOUNT | __GFP_NORETRY | __GFP_NOWARN
}

impl Source for &HeldFile {
    type Error = Error;

    fn size(&self) -> u64 {
        self.inode().size()
    }

    fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result {
        HeldFile::read(self, offset, buf)
    }
}

fn read_tables(mut file: &HeldFile) {
    let Some(unwinder) = Unwinder::get() else {
        return;
    };
    // SAFETY: The inode is valid, and this is a task.
    unsafe { bindings::unwind_eh_frame_watch(file.inode().as_ptr()) };
    // After a failure, a later sample asks again.
    match Tables::find::<Native, _>(&mut file, &mut Budget::for_stack()) {
        Ok(tables) if tables.needs_index() => {
            let _ = read_and_index(unwinder, file);
        }
        Ok(tables) => {
            for extent in tables.extents().into_iter().flatten() {
                load(file, extent);
            }
        }
        Err(_) => {}
    }
    unwinder.count(Work::Readaheads, 1);
}

fn load(file: &HeldFile, bytes: Range<u64>) {
    file.load(bytes.start..bytes.end.min(bytes.start.saturating_add(BYTES_MAX)));
}

/// A file without `.eh_frame` gets an empty index, which ends the requests for one.
fn read_and_index(unwinder: &Unwinder, mut file: &HeldFile) -> Result {
    let key = file.inode().as_ptr() as usize;
    let section = FrameSection::find::<Native, _>(&mut file)?;
    if let Some(section) = &section {
        load(file, section.file_offsets());
    }
    // A writer removes the index. But a server can change its file with no writer here.
    if file.is_local() && unwinder.indexes.get(key, &rcu::read_lock()).is_some() {
        return Ok(());
    }
    unwinder.indexes.remove(key);
    let ticket = unwinder.indexes.ticket(key);
    let index = match &section {
        Some(section) => BuiltIndex::of(file, section)?,
        None => BuiltIndex::default(),
    };
    let inserted = unwinder.indexes.insert(ticket, index, no_oom());
    content::void_rules(key);
    inserted.map_err(|_| EAGAIN)
}
