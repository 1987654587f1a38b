// SPDX-License-Identifier: GPL-2.0

//! Samples on their way to a file. A sample is queued while a worker is still finding out what it
//! needs: the file behind a mapping, or the name of generated code.

use std::rc::{Rc, Weak};

use bidprof_format::ThreadStatus;

use crate::capture::kernel_symbols::KernelSymbol;
use crate::capture::sample::Sample;
use crate::clock::{self, SECOND, Time};
use crate::objects::memory::ProcessMemory;
use crate::process::cgroups::CgroupPath;
use crate::process::jit::Jit;

/// After this long, or with this much in the queue, a sample is written with what is known.
const MAX_QUEUE_TIME: Time = 5 * SECOND;
const MAX_QUEUE_BYTES: usize = 32 << 20;
/// The memory that one mapping takes in a `ProcessMemory`.
const MAPPING_BYTES: usize = 128;

/// A sample, with the state of its process and of the kernel at its time.
#[derive(Clone, Default)]
pub struct PendingSample {
    pub sample: Sample,
    pub time: Time,
    /// For a wait: how long it lasted from `time` on.
    pub wait: Option<Time>,
    /// For a wait of `--wall`: the frame that marks it as one.
    pub wait_label: Option<&'static str>,
    /// For any other sample of `--wall`: the running time that it stands for, up to `time`.
    pub ran: Option<Time>,
    /// For `bidprof stacks`.
    pub status: Option<ThreadStatus>,
    pub memory: Rc<ProcessMemory>,
    /// Set if a frame is in generated code.
    pub jit: Option<Rc<Jit>>,
    pub cgroup: Option<CgroupPath>,
    /// The code at each of the sample's kernel addresses.
    pub kernel_symbols: Vec<Option<Rc<KernelSymbol>>>,
    /// Set for a thread that was blocked before the recording, if it has no stack. It is the
    /// kernel function that the thread waits in, or empty if that is not known.
    pub blocked_in: Option<Vec<u8>>,
}

impl PendingSample {
    fn is_ready(&self) -> bool {
        (self.sample.user_frames.is_empty() || self.memory.is_resolved())
            && self
                .jit
                .as_ref()
                .is_none_or(|it| it.is_read_until(self.time))
    }
}

struct QueueEntry {
    pending: PendingSample,
    deadline: Time,
    bytes: usize,
}

#[derive(Default)]
pub struct PendingQueue {
    entries: Vec<QueueEntry>,
    bytes: usize,
    /// The mappings of the newest entry. Entries that share them count their size only once.
    last_memory: Weak<ProcessMemory>,
}

impl PendingQueue {
    /// Passes the sample to `write` if it is ready or the queue is full, and otherwise queues it.
    pub fn write_or_push(&mut self, pending: PendingSample, write: impl FnOnce(&PendingSample)) {
        if pending.is_ready() || self.bytes > MAX_QUEUE_BYTES {
            return write(&pending);
        }
        let mut bytes = size_of::<QueueEntry>()
            + size_of_val(&pending.sample.user_frames[..])
            + size_of_val(&pending.sample.interpreted[..])
            + 2 * size_of_val(&pending.sample.kernel_addresses[..]);
        if self.last_memory.as_ptr() != Rc::as_ptr(&pending.memory) {
            self.last_memory = Rc::downgrade(&pending.memory);
            bytes += pending.memory.space.len() * MAPPING_BYTES;
        }
        self.bytes += bytes;
        let deadline = clock::now() + MAX_QUEUE_TIME;
        self.entries.push(QueueEntry {
            pending,
            deadline,
            bytes,
        });
    }

    /// Removes the samples that are ready or overdue, and passes them to `write`.
    pub fn write_due(&mut self, now: Time, mut write: impl FnMut(&PendingSample)) {
        self.entries.retain(|entry| {
            let is_due = entry.pending.is_ready() || entry.deadline < now;
            if is_due {
                self.bytes -= entry.bytes;
                write(&entry.pending);
            }
            !is_due
        });
    }

    pub fn samples(&self) -> impl Iterator<Item = &PendingSample> {
        self.entries.iter().map(|it| &it.pending)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
