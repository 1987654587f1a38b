// SPDX-License-Identifier: GPL-2.0

//! Fills that were asked for where nothing can be read or allocated.
//!
//! Context: [`Requests::submit`] runs in any. The fills run in a workqueue.
//!
//! A request holds its inode, and no mm, file or mount. It keeps no process from exiting and no
//! mount busy; the file system's shutdown waits for it, as it does for readahead.

use super::{
    inode::{
        self,
        HeldInode, //
    },
    key,
    Cache, //
};
use crate::stats::{
    CacheEvent,
    Stats, //
};
use kernel::{
    deferred::{
        Deferred,
        RunsIn,
        Slot, //
    },
    fs::Inode,
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        Mutex,
    },
};

/// The most fills that are waiting or running. A later sample asks again for a dropped one.
const REQUESTS_MAX: usize = 16;

struct Fill {
    cache: &'static Cache,
    stats: &'static Stats,
    file: HeldInode,
}

impl Deferred for Fill {
    const RUNS_IN: RunsIn = RunsIn::Workqueue;

    fn run(self) {
        let Self { cache, stats, file } = self;
        let fetch = |offset, buf: &mut [u8]| file.read(offset, buf);
        let event = CacheEvent::FillInBackground;
        cache.fill(stats, file.inode(), Some(&fetch), event);
    }
}

#[pin_data]
struct Request {
    #[pin]
    fill: Slot<Fill>,
    /// The addresses of the last inode that was put in the slot, and of its superblock.
    inode: Atomic<usize>,
    super_block: Atomic<usize>,
    /// A slot takes one waiter at a time.
    #[pin]
    waiter: Mutex<()>,
}

pub(super) struct Requests(Pin<KBox<[Request; REQUESTS_MAX]>>);

impl Requests {
    pub(super) fn new() -> Result<Self> {
        let requests = pin_init::pin_init_array_from_fn(|_| {
            pin_init!(Request {
                fill <- Slot::new(),
                inode: Atomic::new(0),
                super_block: Atomic::new(0),
                waiter <- new_mutex!(()),
            })
        });
        Ok(Self(KBox::pin_init(requests, GFP_KERNEL)?))
    }

    /// Asks for a fill. Returns `false` if there is no room, or the cache does not allow the file.
    #[cold]
    pub(super) fn submit(
        &'static self,
        cache: &'static Cache,
        stats: &'static Stats,
        inode: &Inode,
    ) -> bool {
        let has_it =
            |request: &Request| request.inode.load(Relaxed) == key(inode) && request.fill.is_busy();
        if self.0.iter().any(has_it) {
            return true;
        }
        if !inode::allowed(inode) {
            return false;
        }
        for request in self.0.iter() {
            if let Some(mut slot) = request.fill.try_reserve() {
                request.inode.store(key(inode), Relaxed);
                // Whoever sees this also sees that the slot's last fill is over.
                request
                    .super_block
                    .store(inode.super_block() as usize, Release);
                // SAFETY: `flush` finds the slot by the address stored above, and waits until its
                // value is dropped. The value is on its way before `inode`'s borrow ends, and so
                // before the superblock can be shut down. The cache allows the inode, so its file
                // system has the flag that makes the shutdown call `flush`.
                let file = unsafe { HeldInode::new(inode) };
                *slot.value() = Some(Fill { cache, stats, file });
                return true;
            }
        }
        false
    }

    /// Waits for the fills on a superblock that has no open file left. May sleep.
    pub(super) fn flush(&self, super_block: usize) {
        for request in self.0.iter() {
            // Only seeing the slot free, or in other hands, proves that the fill is over.
            while request.super_block.load(Acquire) == super_block && request.fill.is_busy() {
                let _only_waiter = request.waiter.lock();
                request.fill.flush();
            }
        }
    }
}
