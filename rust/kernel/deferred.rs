// SPDX-License-Identifier: GPL-2.0

//! Slots that pass a value from any context, NMI included, to an irq_work or a workqueue.
//!
//! Code in an NMI can take a lock or a reference, but often cannot give it back: that may wake a
//! task or free memory. It cannot allocate a work item either. So it reserves a slot *first*, and
//! gives up if there is none. [`Deferred::run`] is later called on what it leaves in the slot.

use crate::{
    alloc::AllocError,
    bindings, container_of,
    context::{
        preempt_disable,
        Level,
        PreemptDisabled, //
    },
    irq_work::{
        IrqWork,
        IrqWorkHandler, //
    },
    percpu::PerCpu,
    prelude::*,
    static_lock_class,
    sync::atomic::{
        Acquire,
        Atomic,
        Release, //
    },
    types::Opaque,
};
use core::cell::UnsafeCell;

/// Where [`Deferred::run`] is called.
pub enum RunsIn {
    /// A hard interrupt, even on `PREEMPT_RT`.
    HardIrq,
    /// A hard interrupt, or a thread on `PREEMPT_RT`, where it may take a `spinlock_t`.
    Irq,
    /// A workqueue, where it may sleep.
    Workqueue,
}

/// A value that a [`Slot`] can carry.
pub trait Deferred: Send + 'static {
    /// The context that [`Deferred::run`] needs.
    const RUNS_IN: RunsIn;

    /// Does the deferred work. The slot stays busy until this returns.
    fn run(self);
}

const FREE: i32 = 0;
const BUSY: i32 = 1;

/// # Invariants
///
/// - While `state` is `FREE`, `value` is `None` and nobody accesses it.
/// - While it is `BUSY`, `value` belongs to the one [`Reservation`] or, once that has queued the
///   [`IrqWork`], to the one call of [`SlotState::deliver`] that follows.
/// - `work` is initialized, and its function is [`SlotState::work_callback`].
#[pin_data(PinnedDrop)]
struct SlotState<T: Deferred> {
    state: Atomic<i32>,
    value: UnsafeCell<Option<T>>,
    #[pin]
    work: Opaque<bindings::work_struct>,
}

// SAFETY: `T` is `Send`, and a `work_struct` belongs to no thread.
unsafe impl<T: Deferred> Send for SlotState<T> {}

// SAFETY: By the type invariants one party at a time accesses `value`, which is `Send`. The
// workqueue functions may be called concurrently.
unsafe impl<T: Deferred> Sync for SlotState<T> {}

impl<T: Deferred> SlotState<T> {
    fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // INVARIANT: Free, empty, and with `work_callback` as the function.
            state: Atomic::new(FREE),
            value: UnsafeCell::new(None),
            work <- Opaque::ffi_init(|work| {
                let (name, key) = (c"deferred::Slot".as_char_ptr(), static_lock_class!().as_ptr());
                // SAFETY: `work` is valid for writes, and `name` and `key` are static.
                unsafe {
                    bindings::init_work_with_key(work, Some(Self::work_callback), false, name, key)
                }
            }),
        })
    }

    /// # Safety
    ///
    /// Must be called once for each time that a [`Reservation`] queued the [`IrqWork`], after it.
    unsafe fn deliver(&self) {
        // SAFETY: By the safety requirement and the type invariants, this call owns `value`.
        if let Some(value) = unsafe { (*self.value.get()).take() } {
            value.run();
        }
        // INVARIANT: `value` is `None`. The release pairs with the acquire in `Slot::reserve`.
        self.state.store(FREE, Release);
    }

    /// # Safety
    ///
    /// `work` must be the `work` field of a live `Self`, queued by [`IrqWorkHandler::run`].
    unsafe extern "C" fn work_callback(work: *mut bindings::work_struct) {
        // SAFETY: By the safety requirement `work` is inside a live `Self`, and this call stands
        // for one run of the `IrqWork`.
        unsafe { (*container_of!(Opaque::cast_from(work), Self, work)).deliver() }
    }

    fn flush_work(&self) {
        // SAFETY: By the type invariants `work` is initialized.
        unsafe { bindings::flush_work(self.work.get()) };
    }
}

impl<T: Deferred> IrqWorkHandler for SlotState<T> {
    const HARD: bool = !matches!(T::RUNS_IN, RunsIn::Irq);

    fn run(self: Pin<&Self>) {
        if let RunsIn::Workqueue = T::RUNS_IN {
            let any_cpu = bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int;
            // SAFETY: `work` is initialized and pinned, and `drop` waits for it. It is not pending,
            // because the slot was freed only after its last run had started.
            unsafe { bindings::queue_work_on(any_cpu, bindings::system_dfl_wq, self.work.get()) };
        } else {
            // SAFETY: `SlotState` is private, and only `Reservation::drop` queues its `IrqWork`.
            unsafe { self.deliver() };
        }
    }
}

#[pinned_drop]
impl<T: Deferred> PinnedDrop for SlotState<T> {
    fn drop(self: Pin<&mut Self>) {
        // The `IrqWork` around `self` has waited already, so `work` is not queued again.
        if let RunsIn::Workqueue = T::RUNS_IN {
            self.flush_work();
        }
    }
}

/// Room for one deferred value. Dropping it waits until that value has been run.
///
/// # Examples
///
/// ```
/// use kernel::{
///     deferred::{Deferred, RunsIn, Slot},
///     sync::atomic::{Atomic, Relaxed},
/// };
///
/// static TOTAL: Atomic<i32> = Atomic::new(0);
///
/// struct Add(i32);
///
/// impl Deferred for Add {
///     const RUNS_IN: RunsIn = RunsIn::Workqueue;
///
///     fn run(self) {
///         kernel::task::might_sleep();
///         TOTAL.add(self.0, Relaxed);
///     }
/// }
///
/// let slot = KBox::pin_init(Slot::<Add>::new(), GFP_KERNEL)?;
/// let mut reservation = slot.try_reserve().ok_or(EBUSY)?;
/// let second_refused = slot.try_reserve().is_none();
/// *reservation.value() = Some(Add(5));
/// drop(reservation);
///
/// while slot.is_busy() {
///     slot.flush();
/// }
/// assert!(second_refused);
/// assert_eq!(TOTAL.load(Relaxed), 5);
/// # Ok::<(), Error>(())
/// ```
#[pin_data]
pub struct Slot<T: Deferred> {
    #[pin]
    irq_work: IrqWork<SlotState<T>>,
}

impl<T: Deferred> Slot<T> {
    /// Creates a free slot.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            irq_work <- IrqWork::new(SlotState::new()),
        })
    }

    /// Reserves the slot, unless it is busy. Safe in any context.
    #[inline]
    pub fn try_reserve(&self) -> Option<Reservation<'_, T>> {
        self.reserve(preempt_disable())
    }

    #[inline]
    fn reserve(&self, preempt: PreemptDisabled) -> Option<Reservation<'_, T>> {
        let state = &self.irq_work.handler().state;
        state.cmpxchg(FREE, BUSY, Acquire).ok()?;
        // INVARIANT: The exchange made the slot busy, and only one caller can win it.
        Some(Reservation {
            irq_work: &self.irq_work,
            preempt,
        })
    }

    /// Returns whether the slot is reserved, or its value has not finished running.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.irq_work.handler().state.load(Acquire) != FREE
    }

    /// Sleeps while a value is being run. It can return early: check [`Slot::is_busy`].
    ///
    /// As with [`IrqWork::sync`], only one task at a time may wait.
    pub fn flush(&self) {
        self.irq_work.sync();
        self.irq_work.handler().flush_work();
    }
}

/// Exclusive use of a [`Slot`], for leaving one value in it. Preemption is off while it exists.
///
/// Dropping it queues the work for the value or, if there is none, frees the slot at once.
///
/// # Invariants
///
/// The state of `irq_work` is busy, and its value belongs to `self`.
pub struct Reservation<'a, T: Deferred> {
    irq_work: &'a IrqWork<SlotState<T>>,
    preempt: PreemptDisabled,
}

impl<T: Deferred> Reservation<'_, T> {
    /// Returns what the slot holds, which is `None` at first.
    #[inline]
    pub fn value(&mut self) -> &mut Option<T> {
        // SAFETY: By the type invariant the value belongs to `self`, which is borrowed mutably.
        unsafe { &mut *self.irq_work.handler().value.get() }
    }

    /// Returns the proof that the caller stays on this CPU.
    #[inline]
    pub fn preempt_disabled(&self) -> &PreemptDisabled {
        &self.preempt
    }

    /// Returns whether no value has been left in the slot.
    #[inline]
    pub fn is_empty(&mut self) -> bool {
        self.value().is_none()
    }
}

impl<T: Deferred> Drop for Reservation<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            // The work is not pending: the slot was freed only after its last run had started.
            self.irq_work.queue();
        } else {
            // INVARIANT: The value is `None`. The release pairs with `Slot::reserve`.
            self.irq_work.handler().state.store(FREE, Release);
        }
    }
}

/// A [`Slot`] for each CPU and [`Level`].
///
/// An NMI does not compete with the code that it interrupted. Code that calls itself, say through
/// a tracepoint, finds its slot busy, which ends the recursion.
///
/// # Examples
///
/// ```
/// use kernel::deferred::{Deferred, PerCpuSlot, RunsIn};
///
/// struct Nothing;
///
/// impl Deferred for Nothing {
///     const RUNS_IN: RunsIn = RunsIn::HardIrq;
///
///     fn run(self) {}
/// }
///
/// let slots = PerCpuSlot::<Nothing>::new()?;
/// let outer = slots.try_reserve().ok_or(EBUSY)?;
/// let seen = (slots.try_reserve().is_none(), slots.busy());
/// drop(outer);
///
/// assert_eq!(seen, (true, 1));
/// assert!(slots.try_reserve().is_some());
/// # Ok::<(), Error>(())
/// ```
pub struct PerCpuSlot<T: Deferred>(PerCpu<[Slot<T>; Level::COUNT]>);

impl<T: Deferred> PerCpuSlot<T> {
    /// Allocates free slots. May sleep.
    pub fn new() -> Result<Self, AllocError> {
        PerCpu::new(|| pin_init::pin_init_array_from_fn(|_| Slot::new())).map(Self)
    }

    /// Reserves the caller's slot, unless it is busy. Safe in any context.
    #[inline]
    pub fn try_reserve(&self) -> Option<Reservation<'_, T>> {
        let preempt = preempt_disable();
        self.0.local(&preempt)[Level::current() as usize].reserve(preempt)
    }

    /// Returns how many slots are busy.
    pub fn busy(&self) -> usize {
        // Iterator adapters here would have names too long for kallsyms, unless inlined.
        let mut busy = 0_usize;
        for slots in self.0.iter() {
            for slot in slots {
                busy = busy.wrapping_add(slot.is_busy().into());
            }
        }
        busy
    }
}
