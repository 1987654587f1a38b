// SPDX-License-Identifier: GPL-2.0

//! Reads files in the background, for code that must not wait for them.
//!
//! Context: [`submit`] runs in any context, NMI included. The jobs run in a workqueue.
//!
//! A request travels in a slot to a worker, which moves it to the queue for its file system and
//! memory cgroup. Each queue has a worker of its own, so storage that stalls, or a cgroup that is
//! throttled, holds up only its own requests.

use super::{
    backoff::Backoff,
    file_key::FileKey,
    held_file::HeldFile, //
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    deferred::{
        Deferred,
        RunsIn,
        Slot, //
    },
    fs::{
        Inode,
        LocalFile, //
    },
    new_condvar, new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        CondVar, Mutex, SetOnce,
    },
    workqueue,
};

/// The most requests that are on their way to a queue.
const SLOTS: usize = 32;
/// The most requests that wait in one queue.
const QUEUE_LENGTH: usize = 64;
/// The most queues at one time.
const QUEUES: usize = 256;
/// Of those, the number that is kept for local file systems that root has mounted.
const RESERVED_QUEUES: usize = 64;

/// A kind of background work, such as parsing a file's ID or loading its unwind tables.
pub(crate) struct Job {
    /// Gets the request's file and offset. May sleep for as long as the storage takes.
    pub(crate) run: fn(&HeldFile, u64),
    pub(crate) backoff: &'static Backoff,
}

struct Request {
    job: &'static Job,
    file: HeldFile,
    offset: u64,
}

/// Identifies duplicate requests.
#[derive(Clone, Copy, PartialEq, Eq)]
struct RequestId {
    job_address: usize,
    file: FileKey,
}

impl Request {
    fn id(&self) -> RequestId {
        RequestId {
            job_address: &raw const *self.job as usize,
            file: self.file.key(),
        }
    }

    fn run(self) {
        self.file
            .with_requester_memcg(|| (self.job.run)(&self.file, self.offset));
        self.job.backoff.note_done(self.file.key());
        self.file.close();
    }

    fn queue_key(&self) -> QueueKey {
        QueueKey {
            super_block: self.file.inode().super_block() as usize,
            cgroup: self.file.cgroup(),
        }
    }
}

/// The addresses of a superblock and a memory cgroup. They are never dereferenced.
#[derive(Clone, Copy, PartialEq, Eq)]
struct QueueKey {
    super_block: usize,
    cgroup: usize,
}

/// The requests for one [`QueueKey`]. A queue exists for as long as its worker runs.
struct Queue {
    key: QueueKey,
    /// The request that the worker has taken.
    running: Option<RequestId>,
    waiting: KVec<Request>,
}

impl Queue {
    fn contains(&self, request: &Request) -> bool {
        let id = request.id();
        let mut waiting = self.waiting.iter();
        self.running == Some(id) || waiting.any(|other| other.id() == id)
    }
}

impl Deferred for Request {
    const RUNS_IN: RunsIn = RunsIn::Workqueue;

    fn run(self) {
        // A request that is refused is dropped here, where no lock is held.
        let _refused = reader().map(|reader| reader.enqueue(self));
    }
}

#[pin_data]
struct RequestSlot {
    #[pin]
    delivery: Slot<Request>,
    /// The address of the superblock of the last request that was put in the slot.
    super_block: Atomic<usize>,
    /// A slot takes one waiter at a time.
    #[pin]
    waiter: Mutex<()>,
}

#[pin_data]
struct BackgroundReader {
    #[pin]
    slots: [RequestSlot; SLOTS],
    #[pin]
    queues: Mutex<KVec<Option<Queue>>>,
    #[pin]
    queue_ended: CondVar,
    /// The requests that found no room. A later sample repeats such a request.
    dropped: Atomic<usize>,
}

static READER: SetOnce<Pin<KBox<BackgroundReader>>> = SetOnce::new();

fn reader() -> Option<&'static BackgroundReader> {
    READER.as_ref().map(|reader| &**reader)
}

pub(super) fn init() -> Result {
    READER.populate(BackgroundReader::new()?);
    Ok(())
}

/// Asks for `job` to be done with a file, unless its backoff says that it is too soon.
///
/// Only a local file system can be read without `file`, an open file of `inode`.
#[cold]
pub(crate) fn submit(job: &'static Job, inode: &Inode, file: Option<&LocalFile>, offset: u64) {
    if let Some(reader) = reader() {
        reader.submit(job, inode, file, offset);
    }
}

/// Ends the requests on a superblock that has no open file left. May sleep.
pub(crate) fn flush(super_block: usize) {
    if let Some(reader) = reader() {
        reader.flush(super_block);
    }
}

pub(crate) fn gauges() -> [(&'static str, usize); 2] {
    let dropped = reader().map_or(0, |reader| reader.dropped.load(Relaxed));
    let busy = reader().map_or(0, BackgroundReader::busy);
    [
        ("cache_requests_dropped", dropped),
        ("cache_request_slots_busy", busy),
    ]
}

impl BackgroundReader {
    fn new() -> Result<Pin<KBox<Self>>> {
        let mut queues = KVec::with_capacity(QUEUES, GFP_KERNEL)?;
        for _ in 0..QUEUES {
            queues.push_within_capacity(None).map_err(|_| ENOMEM)?;
        }
        let reader = pin_init!(Self {
            slots <- pin_init::pin_init_array_from_fn(|_| {
                pin_init!(RequestSlot {
                    delivery <- Slot::new(),
                    super_block: Atomic::new(0),
                    waiter <- new_mutex!(()),
                })
            }),
            queues <- new_mutex!(queues),
            queue_ended <- new_condvar!(),
            dropped: Atomic::new(0),
        });
        KBox::pin_init(reader, GFP_KERNEL)
    }

    /// Returns how many slots and queues are in use, which is 0 once all requests are done.
    fn busy(&self) -> usize {
        // Slots first: a request that moves to a queue meanwhile is then not missed.
        let slots = self.slots.iter().filter(|slot| slot.delivery.is_busy());
        let slots = slots.fold(0usize, |busy, _| busy.wrapping_add(1));
        let queues = self.queues.lock();
        let queues = queues.iter().flatten();
        queues.fold(slots, |busy, _| busy.wrapping_add(1))
    }

    fn submit(
        &'static self,
        job: &'static Job,
        inode: &Inode,
        file: Option<&LocalFile>,
        offset: u64,
    ) {
        let file = file.filter(|file| core::ptr::eq(file.inode(), inode));
        let super_block = inode.super_block() as usize;
        if !job.backoff.allows(FileKey::of(inode)) {
            return;
        }
        for slot in &self.slots {
            let Some(mut reservation) = slot.delivery.try_reserve() else {
                continue;
            };
            // Whoever sees this also sees that the slot's last request has left it.
            slot.super_block.store(super_block, Release);
            // SAFETY: `flush` finds the request by the address stored above or in its queue, and
            // waits until it is dropped. It is on its way before `inode`'s borrow ends, and so
            // before the superblock can be shut down. `file` was checked above.
            if let Some(file) = unsafe { HeldFile::new(inode, file) } {
                job.backoff.note_request(FileKey::of(inode));
                *reservation.value() = Some(Request { job, file, offset });
            }
            return;
        }
        self.dropped.add(1, Relaxed);
    }

    /// Gives the request back if there is one like it already, or no room.
    fn enqueue(&'static self, request: Request) -> Option<Request> {
        let key = request.queue_key();
        let mut queues = self.queues.lock();
        let queue = match queues.iter_mut().flatten().find(|queue| queue.key == key) {
            Some(queue) if queue.contains(&request) => return Some(request),
            Some(queue) => Some(queue),
            None => self.start_queue(&mut queues, key, request.file.may_use_reserved_queue()),
        };
        let refused = match queue {
            Some(queue) => queue.waiting.push_within_capacity(request).err()?.0,
            None => request,
        };
        self.dropped.add(1, Relaxed);
        Some(refused)
    }

    fn start_queue<'a>(
        &'static self,
        queues: &'a mut [Option<Queue>],
        key: QueueKey,
        may_use_reserved_queue: bool,
    ) -> Option<&'a mut Queue> {
        let first = if may_use_reserved_queue {
            0
        } else {
            RESERVED_QUEUES
        };
        let mut places = queues.iter_mut().zip(0..QUEUES).skip(first);
        let (place, index) = places.find(|(place, _)| place.is_none())?;
        // Reclaim could wait for stalled storage, and every queue would then wait for the lock.
        let flags = GFP_NOWAIT | __GFP_NOWARN;
        let waiting = KVec::with_capacity(QUEUE_LENGTH, flags).ok()?;
        let worker = move || {
            // Dropped after the queue has ended, since a shutdown waits for that.
            let mut active = None;
            while let Some(request) = self.next_request(index) {
                active = active.or_else(|| request.file.delay_shutdown());
                request.run();
            }
        };
        workqueue::system_dfl().try_spawn(flags, worker).ok()?;
        Some(place.insert(Queue {
            key,
            running: None,
            waiting,
        }))
    }

    /// Takes the newest request of a queue, or ends the queue if there is none.
    fn next_request(&self, index: usize) -> Option<Request> {
        let mut queues = self.queues.lock();
        let place = queues.get_mut(index)?;
        let queue = place.as_mut()?;
        let request = queue.waiting.pop();
        queue.running = request.as_ref().map(Request::id);
        if request.is_none() {
            *place = None;
            self.queue_ended.notify_all();
        }
        request
    }

    fn flush(&self, super_block: usize) {
        for slot in &self.slots {
            // The request has left only once the slot is free, or used for another superblock.
            while slot.super_block.load(Acquire) == super_block && slot.delivery.is_busy() {
                let _only_waiter = slot.waiter.lock();
                slot.delivery.flush();
            }
        }
        let mut queues = self.queues.lock();
        // Only a read that has begun takes time: the others fail at once during an unmount.
        let is_affected = |queue: &Queue| queue.key.super_block == super_block;
        while queues.iter().flatten().any(is_affected) {
            self.queue_ended.wait(&mut queues);
        }
    }
}
