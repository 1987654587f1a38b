// SPDX-License-Identifier: GPL-2.0

//! Reads files in the background, for code that must not wait for them.
//!
//! Context: [`Reader::submit`] runs in any. The jobs run in a workqueue.
//!
//! A request travels in a slot to a worker, which moves it to the queue of its file system and
//! starts no I/O. Each queue has a worker of its own, so storage that stalls holds up only the
//! requests for that storage.

use super::{
    backoff::Backoff,
    held_file::HeldFile,
    key, //
};
use kernel::{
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
        CondVar,
        Mutex, //
    },
    workqueue,
};

/// The most requests that are on their way to a queue.
const SLOTS: usize = 32;
/// The most requests that wait in one queue.
const QUEUE_LENGTH: usize = 64;
/// The most file systems that are being read at one time.
const QUEUES: usize = 256;
/// Of those, the number that is kept for local ones, since anybody can mount a FUSE that stalls.
const LOCAL_QUEUES: usize = 64;

/// Something to do with a file.
pub(crate) struct Job {
    /// May sleep for as long as the storage takes.
    pub(crate) run: fn(&HeldFile),
    pub(crate) backoff: &'static Backoff,
}

struct Request {
    job: &'static Job,
    file: HeldFile,
}

impl Request {
    /// Equal for requests that would do the same.
    fn identity(&self) -> (usize, usize) {
        (&raw const *self.job as usize, key(self.file.inode()))
    }

    fn run(self) {
        self.file.charging_requester(|| (self.job.run)(&self.file));
        self.job.backoff.note_done(key(self.file.inode()));
    }

    fn cancel(self) {
        self.job.backoff.forget(key(self.file.inode()));
    }
}

/// The requests for one file system. It exists for as long as its worker does.
struct Queue {
    super_block: usize,
    /// The [`Request::identity`] of the one that the worker has taken.
    running: Option<(usize, usize)>,
    waiting: KVec<Request>,
}

impl Queue {
    fn contains(&self, request: &Request) -> bool {
        let identity = request.identity();
        let mut waiting = self.waiting.iter();
        self.running == Some(identity) || waiting.any(|other| other.identity() == identity)
    }
}

fn queue_of(queues: &mut [Option<Queue>], super_block: usize) -> Option<&mut Queue> {
    let mut queues = queues.iter_mut().flatten();
    queues.find(|queue| queue.super_block == super_block)
}

struct Delivery {
    reader: &'static Reader,
    request: Request,
}

impl Deferred for Delivery {
    const RUNS_IN: RunsIn = RunsIn::Workqueue;

    fn run(self) {
        // A request that is refused is dropped here, where no lock is held.
        let _refused = self.reader.enqueue(self.request);
    }
}

#[pin_data]
struct RequestSlot {
    #[pin]
    delivery: Slot<Delivery>,
    /// The address of the superblock of the last request that was put in the slot.
    super_block: Atomic<usize>,
    /// A slot takes one waiter at a time.
    #[pin]
    waiter: Mutex<()>,
}

#[pin_data]
pub(crate) struct Reader {
    #[pin]
    slots: [RequestSlot; SLOTS],
    #[pin]
    queues: Mutex<KVec<Option<Queue>>>,
    #[pin]
    queue_ended: CondVar,
    dropped: Atomic<usize>,
}

impl Reader {
    pub(super) fn new() -> Result<Pin<KBox<Self>>> {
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

    /// Returns how many requests found no room. A later sample repeats such a request.
    pub(super) fn dropped(&self) -> usize {
        self.dropped.load(Relaxed)
    }

    /// Returns how many slots and queues are in use, which is 0 once all requests are done.
    pub(super) fn busy(&self) -> usize {
        // In the order in which a request passes them.
        let slots = self
            .slots
            .iter()
            .filter(|slot| slot.delivery.is_busy())
            .count();
        slots.wrapping_add(self.queues.lock().iter().flatten().count())
    }

    /// Asks for `job` to be done with a file, unless its backoff says that it is too soon.
    ///
    /// Only a local file system can be read without `file`, an open file of `inode`.
    #[cold]
    pub(crate) fn submit(
        &'static self,
        job: &'static Job,
        inode: &Inode,
        file: Option<&LocalFile>,
    ) {
        let file = file.filter(|file| core::ptr::eq(file.inode(), inode));
        if !job.backoff.allows(key(inode)) {
            return;
        }
        for RequestSlot {
            delivery,
            super_block,
            ..
        } in &self.slots
        {
            let Some(mut slot) = delivery.try_reserve() else {
                continue;
            };
            // Whoever sees this also sees that the slot's last request has left it.
            super_block.store(inode.super_block() as usize, Release);
            // SAFETY: `flush` finds the request by the address stored above or in its queue, and
            // waits until it is dropped. It is on its way before `inode`'s borrow ends, and so
            // before the superblock can be shut down. `file` was checked above.
            if let Some(file) = unsafe { HeldFile::new(inode, file) } {
                job.backoff.note_request(key(inode));
                *slot.value() = Some(Delivery {
                    reader: self,
                    request: Request { job, file },
                });
            }
            return;
        }
        self.dropped.add(1, Relaxed);
    }

    /// Gives the request back if there is one like it already, or no room.
    fn enqueue(&'static self, request: Request) -> Option<Request> {
        let super_block = request.file.inode().super_block() as usize;
        let mut queues = self.queues.lock();
        let queue = match queue_of(&mut queues, super_block) {
            Some(queue) if queue.contains(&request) => return Some(request),
            Some(queue) => Some(queue),
            None => self.start_queue(&mut queues, super_block, request.file.is_local()),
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
        super_block: usize,
        is_local: bool,
    ) -> Option<&'a mut Queue> {
        let first = if is_local { 0 } else { LOCAL_QUEUES };
        let mut places = queues.iter_mut().zip(0..QUEUES).skip(first);
        let (place, index) = places.find(|(place, _)| place.is_none())?;
        let waiting = KVec::with_capacity(QUEUE_LENGTH, GFP_KERNEL).ok()?;
        let worker = move || {
            while let Some(request) = self.next_request(index) {
                request.run();
            }
        };
        workqueue::system_dfl().try_spawn(GFP_KERNEL, worker).ok()?;
        Some(place.insert(Queue {
            super_block,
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
        queue.running = request.as_ref().map(Request::identity);
        if request.is_none() {
            *place = None;
            self.queue_ended.notify_all();
        }
        request
    }

    /// Ends the requests on a superblock that has no open file left. May sleep.
    pub(super) fn flush(&self, super_block: usize) {
        for slot in &self.slots {
            // Only seeing the slot free, or in other hands, proves that the request has left it.
            while slot.super_block.load(Acquire) == super_block && slot.delivery.is_busy() {
                let _only_waiter = slot.waiter.lock();
                slot.delivery.flush();
            }
        }
        let mut queues = self.queues.lock();
        while let Some(queue) = queue_of(&mut queues, super_block) {
            let Some(request) = queue.waiting.pop() else {
                self.queue_ended.wait(&mut queues);
                continue;
            };
            drop(queues);
            request.cancel();
            queues = self.queues.lock();
        }
    }
}
