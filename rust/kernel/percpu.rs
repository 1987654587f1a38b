// SPDX-License-Identifier: GPL-2.0

//! Dynamically allocated per-CPU data.
//!
//! C header: [`include/linux/percpu.h`](srctree/include/linux/percpu.h)

use crate::{
    alloc::AllocError,
    bindings,
    context::PreemptDisabled,
    cpu::nr_cpu_ids,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
};
use core::{
    marker::PhantomData,
    mem::ManuallyDrop, //
};

/// One pinned `T` for each possible CPU.
///
/// Only shared references are handed out, so a value stays sound when an interrupt or another CPU
/// uses it too. Being per-CPU keeps it in one CPU's cache.
///
/// # Invariants
///
/// `base` is a per-CPU allocation that `self` owns. For each possible CPU it holds an initialized,
/// pinned `T`.
///
/// # Examples
///
/// ```
/// use kernel::{context::preempt_disable, percpu::PerCpu, sync::atomic::{Atomic, Relaxed}};
///
/// let values = PerCpu::<Atomic<i32>>::new(|| Atomic::new(0))?;
/// values.local(&preempt_disable()).store(7, Relaxed);
///
/// let mut sum = 0;
/// for value in values.iter() {
///     sum += value.load(Relaxed);
/// }
/// assert_eq!(sum, 7);
/// # Ok::<(), Error>(())
/// ```
pub struct PerCpu<T> {
    base: *mut T,
    _owns: PhantomData<T>,
}

// SAFETY: Moving a `PerCpu<T>` to a thread lets that thread drop the values.
unsafe impl<T: Send> Send for PerCpu<T> {}

// SAFETY: A shared `PerCpu<T>` gives only shared references to the values.
unsafe impl<T: Sync> Sync for PerCpu<T> {}

impl<T: Sync> PerCpu<T> {
    /// Allocates the values, calling `init` for each. May sleep.
    pub fn new<I: PinInit<T>>(mut init: impl FnMut() -> I) -> Result<Self, AllocError> {
        const { assert!(size_of::<T>() != 0) };
        // SAFETY: An FFI call that checks its arguments.
        let base = unsafe { bindings::__alloc_percpu(size_of::<T>(), align_of::<T>()) };
        if base.is_null() {
            return Err(AllocError);
        }
        // INVARIANT: The loop initializes every value before `this` is used as a whole.
        let this = ManuallyDrop::new(Self {
            base: base.cast(),
            _owns: PhantomData,
        });
        for place in this.places() {
            // SAFETY: `place` is unused memory that fits a `T`. It never moves, and is freed only
            // after the value is dropped.
            unsafe { pin_init::raw_init(place, init()) };
        }
        Ok(ManuallyDrop::into_inner(this))
    }

    /// Returns this CPU's value. Safe in any context.
    #[inline]
    pub fn local(&self, _: &PreemptDisabled) -> &T {
        // SAFETY: By the type invariant, `base` has a `T` for this CPU that lives as long as
        // `self`. It is `Sync`, so the reference may outlast the stay on this CPU.
        unsafe { &*bindings::this_cpu_ptr(self.base.cast()).cast::<T>() }
    }

    /// Returns the value of every possible CPU.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        // SAFETY: By the type invariant, each place holds a `T` that lives as long as `self`.
        self.places().map(|place| unsafe { &*place })
    }
}

impl<T> PerCpu<T> {
    fn places(&self) -> impl Iterator<Item = *mut T> + '_ {
        (0..nr_cpu_ids())
            // SAFETY: `base` is a per-CPU allocation, and `cpu` is below `nr_cpu_ids`.
            .map(|cpu| unsafe { bindings::possible_cpu_ptr(self.base.cast(), cpu) }.cast::<T>())
            .filter(|place| !place.is_null())
    }
}

impl<T> Drop for PerCpu<T> {
    fn drop(&mut self) {
        for place in self.places() {
            // SAFETY: By the type invariant `place` holds a `T`, and nothing borrows it any more.
            unsafe { place.drop_in_place() };
        }
        // SAFETY: By the type invariant `self` owns the allocation.
        unsafe { bindings::free_percpu(self.base.cast()) };
    }
}

/// `N` event counters that are cheap to increase in any context.
///
/// A counter wraps at [`usize::MAX`]. On an architecture whose `this_cpu_add()` is not safe against
/// NMIs, a count made in one can be lost.
///
/// # Examples
///
/// ```
/// use kernel::percpu::Counters;
///
/// let counters = Counters::<2>::new()?;
/// counters.add(1, 3);
/// counters.add(1, 4);
///
/// assert_eq!((counters.sum(0), counters.sum(1)), (0, 7));
/// # Ok::<(), Error>(())
/// ```
pub struct Counters<const N: usize>(PerCpu<[Atomic<usize>; N]>);

impl<const N: usize> Counters<N> {
    /// Allocates counters that start at zero. May sleep.
    pub fn new() -> Result<Self, AllocError> {
        PerCpu::new(|| [const { Atomic::new(0) }; N]).map(Self)
    }

    /// Adds to a counter. An `index` of `N` or more is ignored.
    #[inline]
    pub fn add(&self, index: usize, amount: usize) {
        if index < N {
            let counter = self.0.base.cast::<usize>().wrapping_add(index);
            // SAFETY: `counter` is the per-CPU address of one of the `N` elements. Each has the
            // layout of an `unsigned long`, and Rust only ever reads them, atomically.
            unsafe { bindings::this_cpu_add_ulong(counter, amount) };
        }
    }

    /// Returns a counter's total over all CPUs.
    pub fn sum(&self, index: usize) -> usize {
        let parts = self.0.iter().filter_map(|counters| counters.get(index));
        parts.fold(0, |sum, part| sum.wrapping_add(part.load(Relaxed)))
    }
}
