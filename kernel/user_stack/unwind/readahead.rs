// SPDX-License-Identifier: GPL-2.0

//! Has the background reader bring a file's unwind tables into memory.
//!
//! Context: any for the requests, which never wait. The reading runs in a workqueue.

use super::{
    arch::native::Native,
    budget::Budget,
    built_index,
    cfi::{
        index::EhFrameSection,
        tables::Tables, //
    },
    stats::UnwindEvent,
};
use crate::{
    content::{
        backoff::Backoff,
        held_file::HeldFile,
        reader::{
            self,
            Job, //
        },
        FileKey,
    },
    stats,
};
use kernel::{
    bindings,
    fs::LocalFile,
    prelude::*,
    sync::rcu, //
};

/// The most that is read of the search table, and of `.eh_frame`.
const BYTES_MAX: u64 = 64 << 20;

/// How much is read on each side of a missing instruction.
const AROUND_BYTES: u64 = 32 << 10;

pub(super) static BACKOFF: Backoff = Backoff::new();
static READ_TABLES: Job = Job {
    run: |file, _| read_tables(file),
    backoff: &BACKOFF,
};
static READ_AROUND: Job = Job {
    run: read_around,
    backoff: &BACKOFF,
};

/// Asks for the tables of a file to be read, and for changes to the file to be reported.
pub(super) fn request(file: &LocalFile) {
    reader::submit(&READ_TABLES, file.inode(), Some(file), 0);
}

/// Asks for the bytes around a file offset to be read: code that has no tables, or the header.
pub(super) fn request_around(file: &LocalFile, offset: u64) {
    reader::submit(&READ_AROUND, file.inode(), Some(file), offset);
}

/// Asks for the tables of a file that was just mapped executable, if a profiler may need them.
pub(crate) fn prefetch(file: &LocalFile) {
    // SAFETY: The inode is valid.
    if unsafe { bindings::unwind_eh_frame_wants_tables(file.inode().as_ptr()) } {
        request(file);
    }
}

/// Returns whether the background reader has ever started on the file.
pub(super) fn was_requested(file: &LocalFile) -> bool {
    // SAFETY: The inode is valid.
    unsafe { bindings::unwind_eh_frame_was_requested(file.inode().as_ptr()) }
}

/// Notes that a page of the tables is missing. Returns `false` if reading would not bring it.
pub(super) fn note_miss(file: &LocalFile) -> bool {
    let mut is_first = false;
    // SAFETY: The file is valid.
    let is_readable = unsafe { bindings::unwind_eh_frame_note_miss(file.as_ptr(), &mut is_first) };
    // Until now anybody could evict the file and map it again, and so lengthen its pause.
    if is_first {
        BACKOFF.forget(FileKey::of(file.inode()));
    }
    is_readable
}

fn read_around(file: &HeldFile, offset: u64) {
    // The page that was missed comes first, since a failed read ends the loading.
    file.load(offset..offset.saturating_add(AROUND_BYTES));
    file.load(offset.saturating_sub(AROUND_BYTES)..offset);
}

fn read_tables(mut file: &HeldFile) {
    // SAFETY: The inode is valid, and this is a task.
    unsafe { bindings::unwind_eh_frame_watch(file.inode().as_ptr()) };
    // After a failure, a later sample asks again.
    match Tables::find::<Native, _>(&mut file, &mut Budget::for_stack()) {
        Ok(tables) if tables.needs_index() => {
            let _ = read_and_index(file);
        }
        Ok(tables) => {
            for bytes in tables.extents().into_iter().flatten() {
                file.load(bytes.start..bytes.end.min(bytes.start.saturating_add(BYTES_MAX)));
            }
        }
        Err(_) => {}
    }
    stats::add(UnwindEvent::Readaheads, 1);
}

fn read_and_index(mut file: &HeldFile) -> Result {
    let stamp = file.inode().begin_read().ok_or(EAGAIN)?;
    let section = EhFrameSection::find::<Native, _>(&mut file, BYTES_MAX)?;
    file.load(section.file_offsets());
    if built_index::get(file.inode(), &rcu::read_lock()).is_some() {
        return Ok(());
    }
    built_index::build(file, &section, stamp)
}
