// SPDX-License-Identifier: GPL-2.0

//! A lock that is never waited for.

use crate::sync::atomic::{
    Acquire,
    Atomic,
    Release, //
};
use core::{
    cell::UnsafeCell,
    marker::PhantomData,
    ops::{
        Deref,
        DerefMut, //
    },
};

/// Gives one user at a time exclusive access to a value, in any context, NMI included.
///
/// It suits per-CPU data, where the holder may be the very code that was interrupted.
///
/// # Invariants
///
/// While `taken` is 1, `value` belongs to the one [`TryLockGuard`]. Otherwise nobody accesses it.
///
/// # Examples
///
/// ```
/// use kernel::sync::try_lock::TryLock;
///
/// let lock = TryLock::new(1);
/// let mut guard = lock.try_lock().ok_or(EBUSY)?;
/// *guard += 1;
/// assert!(lock.try_lock().is_none());
///
/// drop(guard);
/// assert_eq!(lock.try_lock().map(|guard| *guard), Some(2));
/// # Ok::<(), Error>(())
/// ```
pub struct TryLock<T> {
    taken: Atomic<i32>,
    value: UnsafeCell<T>,
}

// SAFETY: By the type invariant one thread at a time accesses the value, which is `Send`.
unsafe impl<T: Send> Sync for TryLock<T> {}

impl<T> TryLock<T> {
    /// Creates a lock that is not taken.
    pub const fn new(value: T) -> Self {
        // INVARIANT: There is no guard.
        Self {
            taken: Atomic::new(0),
            value: UnsafeCell::new(value),
        }
    }

    /// Takes the lock, unless it is taken.
    #[inline]
    pub fn try_lock(&self) -> Option<TryLockGuard<'_, T>> {
        // INVARIANT: Only one caller can change `taken` from 0 to 1.
        (self.taken.xchg(1, Acquire) == 0).then(|| TryLockGuard {
            lock: self,
            _borrows: PhantomData,
        })
    }
}

/// Access to the value of a [`TryLock`].
///
/// # Invariants
///
/// `lock` is taken, and its value belongs to `self`.
pub struct TryLockGuard<'a, T> {
    lock: &'a TryLock<T>,
    /// Makes the guard `Sync` only if `T` is.
    _borrows: PhantomData<&'a mut T>,
}

impl<T> Deref for TryLockGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: By the type invariant the value belongs to `self`.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for TryLockGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the type invariant the value belongs to `self`, which is borrowed mutably.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for TryLockGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // INVARIANT: The guard ends here. The release pairs with `TryLock::try_lock`.
        self.lock.taken.store(0, Release);
    }
}
