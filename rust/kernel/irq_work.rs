// SPDX-License-Identifier: GPL-2.0

//! Work that can be queued from any context, NMI included, and runs in an interrupt soon after.
//!
//! C header: [`include/linux/irq_work.h`](srctree/include/linux/irq_work.h)

use crate::{
    bindings,
    container_of,
    prelude::*,
    sync::rcu,
    types::Opaque, //
};

/// What an [`IrqWork`] runs.
pub trait IrqWorkHandler: Send + Sync + 'static {
    /// Whether to run in a hard interrupt even on `PREEMPT_RT`, where the default is a thread.
    ///
    /// Such a handler must not take a `spinlock_t`.
    const HARD: bool = false;

    /// Does the work. It may wake tasks, must not sleep, and can run on several CPUs at once.
    fn run(self: Pin<&Self>);
}

/// An [`IrqWorkHandler`] that can be queued. Dropping it waits for the handler, and so may sleep.
///
/// # Invariants
///
/// `work` is initialized, and its function is `Self::callback`.
///
/// # Examples
///
/// ```
/// use kernel::{irq_work::{IrqWorkHandler, IrqWork}, sync::atomic::{Atomic, Relaxed}};
///
/// struct Runs(Atomic<i32>);
///
/// impl IrqWorkHandler for Runs {
///     fn run(self: Pin<&Self>) {
///         self.0.add(1, Relaxed);
///     }
/// }
///
/// let work = KBox::pin_init(IrqWork::new(Runs(Atomic::new(0))), GFP_KERNEL)?;
/// assert!(work.queue());
/// work.sync();
/// assert_eq!(work.handler().0.load(Relaxed), 1);
/// # Ok::<(), Error>(())
/// ```
#[pin_data(PinnedDrop)]
pub struct IrqWork<T: IrqWorkHandler> {
    #[pin]
    work: Opaque<bindings::irq_work>,
    #[pin]
    handler: T,
}

// SAFETY: An `irq_work` belongs to no thread, and an `IrqWorkHandler` is `Send`.
unsafe impl<T: IrqWorkHandler> Send for IrqWork<T> {}

// SAFETY: `irq_work_queue()` may be called concurrently, `irq_work_sync()` as documented on
// `sync`, and an `IrqWorkHandler` is `Sync`.
unsafe impl<T: IrqWorkHandler> Sync for IrqWork<T> {}

impl<T: IrqWorkHandler> IrqWork<T> {
    /// Creates work that is not queued.
    pub fn new(handler: impl PinInit<T>) -> impl PinInit<Self> {
        pin_init!(Self {
            // INVARIANT: This initializes `work` with `callback`.
            work <- Opaque::ffi_init(|work| {
                // SAFETY: `work` is valid for writes.
                unsafe { bindings::init_irq_work_mode(work, Some(Self::callback), T::HARD) }
            }),
            handler <- handler,
        })
    }

    /// Returns the handler.
    #[inline]
    pub fn handler(&self) -> &T {
        &self.handler
    }

    /// Queues the work on this CPU. Returns `false` if it was queued already and has not started.
    ///
    /// Either way, the handler will see everything that the caller did before.
    #[inline]
    pub fn queue(&self) -> bool {
        // SAFETY: By the type invariant `work` is initialized. It is pinned, and `drop` waits
        // until C has finished with it.
        unsafe { bindings::irq_work_queue(self.work.get()) }
    }

    /// Waits until the work is not queued, and a run of it has ended. May sleep.
    ///
    /// If runs overlapped on several CPUs, the others may still be going on.
    ///
    /// Only one task at a time may wait: `struct irq_work` records a single waiter.
    #[inline]
    pub fn sync(&self) {
        // SAFETY: By the type invariant `work` is initialized.
        unsafe { bindings::irq_work_sync(self.work.get()) }
    }

    /// # Safety
    ///
    /// `work` must be the `work` field of a `Self` that outlives the call.
    unsafe extern "C" fn callback(work: *mut bindings::irq_work) {
        // SAFETY: By the safety requirement, `work` is inside a live `Self`.
        let this = unsafe { &*container_of!(Opaque::cast_from(work), Self, work) };
        // SAFETY: A `Self` is only ever made pinned, and `handler` is structurally pinned.
        unsafe { Pin::new_unchecked(&this.handler) }.run();
    }
}

#[pinned_drop]
impl<T: IrqWorkHandler> PinnedDrop for IrqWork<T> {
    fn drop(self: Pin<&mut Self>) {
        self.sync();
        // For overlapping runs: each has interrupts off or, on PREEMPT_RT, holds the RCU read lock.
        rcu::synchronize_rcu();
    }
}
