// SPDX-License-Identifier: GPL-2.0

//! A walk that is no sample: a privileged caller has asked for it, and will repeat it once the
//! pages that it missed have been read.
//!
//! Context: any in which the task's memory can be read. Nothing here waits.

use super::{
    file_bytes,
    output::Output,
    readahead::{
        self,
        BACKOFF, //
    },
    walk,
};
use crate::{content::FileKey, raw_reason::RawReason, vma::Backing};
use core::cell::Cell;
use kernel::{
    bindings,
    fs::LocalFile,
    mm::{
        peek::RemoteReader,
        virt::VmaRef, //
    },
    task::Task, //
};

/// An `enum bpf_unwind_end`.
pub(crate) type End = bindings::bpf_unwind_end;

/// A read that takes longer than this is no longer waited for, by this stack or any other.
const OVERDUE_MS: usize = 1_000;

/// A part of a file that is not in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Miss {
    file: FileKey,
    /// `None` for the file's unwind tables.
    offset: Option<u64>,
}

/// The task whose stack is wanted, and what its last walk could not read.
pub(crate) struct Target<'a> {
    pub(crate) task: &'a Task,
    /// Later misses can be an effect of this one, so it alone is waited for.
    first_miss: Cell<Option<Miss>>,
    /// The last miss that was requested without regard to its file's backoff.
    hurried: Cell<Option<Miss>>,
    /// The last walk set `hurried`, and that read may be done already.
    has_hurried: Cell<bool>,
    /// The last walk needed bytes other than tables.
    missed_code: Cell<bool>,
    met_locked_vma: Cell<bool>,
}

impl<'a> Target<'a> {
    pub(crate) fn new(task: &'a Task) -> Self {
        Self {
            task,
            first_miss: Cell::new(None),
            hurried: Cell::new(None),
            has_hurried: Cell::new(false),
            missed_code: Cell::new(false),
            met_locked_vma: Cell::new(false),
        }
    }

    /// Without `memory`, the task must be `current`. The result has no buffer.
    pub(crate) fn walk(
        &self,
        start: &bindings::unwind_eh_frame_start,
        memory: Option<&RemoteReader<'_>>,
        frames: &mut Output<'_>,
    ) -> bindings::unwind_eh_frame_trace {
        self.forget_misses();
        frames.clear();
        let mut trace = pin_init::zeroed();
        walk::unwind(start, Some(self), memory, &mut trace, frames);
        trace
    }

    pub(crate) fn forget_misses(&self) {
        self.first_miss.set(None);
        self.has_hurried.set(false);
        self.missed_code.set(false);
        self.met_locked_vma.set(false);
    }

    /// Whether another walk could find more than the last one.
    pub(crate) fn missed_something(&self) -> bool {
        self.first_miss.get().is_some() || self.met_locked_vma.get()
    }

    /// Whether what the last walk missed can be expected soon.
    pub(crate) fn is_being_read(&self) -> bool {
        let miss = self.first_miss.get();
        self.has_hurried.get()
            || miss.is_some_and(|miss| BACKOFF.is_due_soon(miss.file, OVERDUE_MS))
    }

    /// If reading did not help, the process's other threads need not try it one after another.
    pub(crate) fn finish(&self) {
        if let Some(miss) = self.first_miss.get() {
            BACKOFF.note_futile(miss.file);
        }
    }

    /// Reads a word of the file that `vma` maps, or else asks for it to be read.
    pub(crate) fn read_file(&self, vma: &VmaRef, offset: u64) -> Option<u64> {
        let backing = Backing::of(vma);
        let (word, _) = file_bytes::read(backing, None, |bytes| bytes.word(offset)).ok()?;
        match (word, backing) {
            (Ok(word), _) => return word,
            (Err(RawReason::NotResident), Backing::File(file)) if readahead::note_miss(file) => {
                self.missed_code.set(true);
                self.request(file, Some(offset));
            }
            _ => {}
        }
        None
    }

    /// Asks for the bytes around `offset`, or with `None` for the file's unwind tables.
    pub(super) fn request(&self, file: &LocalFile, offset: Option<u64>) {
        let key = FileKey::of(file.inode());
        let miss = Some(Miss { file: key, offset });
        if self.first_miss.get().is_none() {
            self.first_miss.set(miss);
            if self.hurried.get() != miss && BACKOFF.try_reset(key) {
                self.hurried.set(miss);
                self.has_hurried.set(true);
            }
        }
        match offset {
            Some(offset) => readahead::request_around(file, offset),
            None => readahead::request(file),
        }
    }

    pub(super) fn has_missed_code(&self) -> bool {
        self.missed_code.get()
    }

    pub(super) fn note_locked_vma(&self) {
        self.met_locked_vma.set(true);
    }
}
