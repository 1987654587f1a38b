// SPDX-License-Identifier: GPL-2.0

//! Takes the user stack of any task, without waking or stopping it.
//!
//! Context: a task, which sleeps killably and for a bounded time.
//!
//! The caller walks the task's stack as a sample would, but through that task's page tables. The
//! result counts if the task stayed off the CPUs meanwhile. One that is running is walked in an
//! interrupt instead.
//! See `Documentation/bpf/build_id/tasks.rst`.

mod ffi;
mod remote;

use crate::{
    clock::Tick,
    unwind::{
        End,
        Output,
        Target, //
    },
};
use kernel::{
    bindings::{
        bpf_unwind_end_BPF_UNWIND_BUSY as BUSY,
        bpf_unwind_end_BPF_UNWIND_IN_EXECVE as IN_EXECVE,
        bpf_unwind_end_BPF_UNWIND_NO_REGISTERS as NO_REGISTERS,
        bpf_unwind_end_BPF_UNWIND_RAN as RAN, //
    },
    fs::LocalFile,
    mm::{
        peek::RemoteReader,
        MmWithUser, //
    },
    prelude::*,
    task::Task,
};
use remote::{
    RemoteTask,
    Snapshot,
    StackFaults, //
};

/// The longest that one stack waits for pages to be read.
const WAIT_MAX_MS: usize = 2_000;
/// How many times a stack is taken again because the task was running, or a lock was taken.
const RETRIES_MAX: usize = 6;
/// How many times each of those tries walks the stack of a task that keeps waking and sleeping.
const WALKS_PER_TRY: usize = 8;
/// The pause between tries doubles from the first of these to the second.
const PAUSE_MIN_US: usize = 25;
const PAUSE_MAX_US: usize = 3_200;

/// What to do after a try.
enum Next {
    Finish,
    /// Something that is usually brief got in the way.
    Retry,
    /// A page is being read.
    Wait,
}

struct TaskStack<'a> {
    target: Target<'a>,
    frames: Output<'a>,
    end: End,
    /// The address whose absence from memory ended the last walk, or 0.
    unreadable_address: u64,
}

impl<'a> TaskStack<'a> {
    /// Stores the frames of `task`, if `reader` and `current` may see them.
    fn take(reader: &LocalFile, task: &'a Task, frames: Output<'a>) -> Result<Self> {
        let mut stack = Self {
            target: Target::new(task),
            frames,
            end: BUSY,
            unreadable_address: 0,
        };
        let (began, mut faults) = (Tick::now(), StackFaults::default());
        let (mut retries_left, mut pause) = (RETRIES_MAX, PAUSE_MIN_US);
        loop {
            match stack.try_once(reader, &mut faults)? {
                Next::Finish => break,
                _ if !Tick::now().is_within(began, WAIT_MAX_MS) => break,
                Next::Retry if retries_left == 0 => break,
                Next::Retry => retries_left = retries_left.saturating_sub(1),
                Next::Wait => {}
            }
            remote::pause(pause)?;
            pause = pause.saturating_mul(2).min(PAUSE_MAX_US);
        }
        stack.target.finish();
        Ok(stack)
    }

    /// Holds the mm only for this try, so that no pause delays the end of the process.
    fn try_once(&mut self, reader: &LocalFile, faults: &mut StackFaults) -> Result<Next> {
        match RemoteTask::open(reader, self.target.task)? {
            Err(reason) => self.set_no_frames(reason),
            Ok(remote) => {
                faults.before_walk(remote.mm());
                self.walk(&remote);
                if faults.request(remote.mm(), self.unreadable_address) {
                    return Ok(Next::Wait);
                }
            }
        }
        let is_brief = matches!(self.end, RAN | BUSY | NO_REGISTERS | IN_EXECVE);
        Ok(if self.target.is_being_read() {
            Next::Wait
        } else if is_brief || self.target.missed_something() {
            Next::Retry
        } else {
            Next::Finish
        })
    }

    fn walk(&mut self, task: &RemoteTask<'_>) {
        for _ in 0..WALKS_PER_TRY {
            let result = match task.snapshot() {
                Ok(snapshot) => self.walk_off_cpu(task, &snapshot),
                Err(RAN) => task
                    .interrupt(|| task.snapshot().map(|now| self.walk_from(&now, None)))
                    .unwrap_or(Err(RAN)),
                Err(reason) => Err(reason),
            };
            match result {
                Ok(()) => return self.request_missing_ids(task.mm()),
                Err(RAN) => self.set_no_frames(RAN),
                Err(reason) => return self.set_no_frames(reason),
            }
        }
    }

    fn walk_off_cpu(&mut self, task: &RemoteTask<'_>, before: &Snapshot) -> Result<(), End> {
        let memory = RemoteReader::new(task.mm());
        self.walk_from(before, Some(&memory));
        if task.snapshot()? != *before {
            return Err(RAN);
        }
        if memory.is_exhausted() {
            return Err(BUSY);
        }
        Ok(())
    }

    fn walk_from(&mut self, snapshot: &Snapshot, memory: Option<&RemoteReader<'_>>) {
        let trace = self.target.walk(snapshot.start(), memory, &mut self.frames);
        (self.end, self.unreadable_address) = (trace.end, trace.unreadable_address);
    }

    fn set_no_frames(&mut self, reason: End) {
        (self.end, self.unreadable_address) = (reason, 0);
        self.frames.clear();
        self.target.forget_misses();
    }

    /// A frame can lack its ID because the file's header was evicted.
    fn request_missing_ids(&self, mm: &MmWithUser) {
        for address in self.frames.addresses_without_id() {
            if let Some(vma) = mm.lock_vma_under_rcu(address as usize) {
                self.target.read_file(&vma, 0);
            }
        }
    }
}
