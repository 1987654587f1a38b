// SPDX-License-Identifier: GPL-2.0

//! Taking the mmap read lock in any context, NMI included.
//!
//! Unlocking may wake a task, and so take a run-queue lock. With interrupts off, the interrupted or
//! traced code may hold that lock. A guard here therefore borrows a reserved slot, to which it
//! leaves the unlock if it must.

use crate::{
    bindings,
    context::irqs_disabled,
    deferred::{
        Deferred,
        Reservation,
        RunsIn, //
    },
    mm::{
        virt::VmaRef,
        MmWithUser, //
    },
    types::NotThreadSafe,
};
use core::ptr::{
    null_mut,
    NonNull, //
};

/// The kinds of lock that a [`DeferredUnlock`] can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// The mmap read lock.
    Mmap,
    /// One VMA's read lock.
    Vma,
}

/// A read lock that could not be released where it was taken.
///
/// # Invariants
///
/// Owns an `mmgrab()` reference to `mm`. If `vma` is set, it is a VMA of `mm`, and `self` owns the
/// reference that `vma_try_unpin()` failed to drop. Otherwise `self` owns a read lock on
/// `mm.mmap_lock` that lockdep no longer tracks.
pub struct DeferredUnlock {
    mm: NonNull<bindings::mm_struct>,
    vma: Option<NonNull<bindings::vm_area_struct>>,
}

// SAFETY: By the type invariants, neither lock is tied to a task or a CPU.
unsafe impl Send for DeferredUnlock {}

impl DeferredUnlock {
    /// # Safety
    ///
    /// `mm` must be valid, and the caller must give up a lock as the type invariants describe it.
    #[inline]
    pub(super) unsafe fn new(
        mm: *mut bindings::mm_struct,
        vma: Option<NonNull<bindings::vm_area_struct>>,
    ) -> Self {
        // The unlock touches the mm after it has let an exiting process go on to free it.
        // SAFETY: `mm` is valid.
        unsafe { bindings::mmgrab(mm) };
        // INVARIANT: The reference was taken just above, and the lock is the caller's.
        Self {
            // SAFETY: A valid pointer is not null.
            mm: unsafe { NonNull::new_unchecked(mm) },
            vma,
        }
    }

    /// Returns which lock this is.
    #[inline]
    pub fn lock(&self) -> Lock {
        self.vma.map_or(Lock::Mmap, |_| Lock::Vma)
    }
}

impl Deferred for DeferredUnlock {
    // A writer is waiting, so on PREEMPT_RT this must not depend on a thread being scheduled.
    const RUNS_IN: RunsIn = RunsIn::HardIrq;

    #[inline]
    fn run(self) {
        match self.vma {
            #[cfg(CONFIG_PER_VMA_LOCK)]
            // SAFETY: By the type invariants `self` owns this reference, and one to the VMA's mm.
            Some(vma) => unsafe { bindings::vma_unpin_deferred(vma.as_ptr()) },
            // SAFETY: Only `mm::pin` sets `vma`, so by the type invariants `self` owns this lock.
            _ => unsafe { bindings::mmap_read_unlock_non_owner(self.mm.as_ptr()) },
        }
        // SAFETY: By the type invariants `self` owns this reference.
        unsafe { bindings::mmdrop_async(self.mm.as_ptr()) };
    }
}

/// Why a lock was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TryLockError {
    /// A writer holds it, or is waiting for it.
    Contended,
    /// The slot holds a lock already.
    SlotFull,
    /// `PREEMPT_RT` does not allow even trying the mmap lock with interrupts off.
    Forbidden,
}

impl MmWithUser {
    /// Tries to take the mmap read lock. Safe in any context.
    ///
    /// # Examples
    ///
    /// ```
    /// use kernel::{
    ///     deferred::PerCpuSlot,
    ///     interrupt::local_interrupt_disable,
    ///     mm::nowait::{DeferredUnlock, Lock, TryLockError},
    /// };
    ///
    /// # let file = kernel::fs::Inode::test_file(b"x")?;
    /// # let address = kernel::mm::virt::VmaRef::test_map(&file, 0)?;
    /// let task = kernel::current!();
    /// let mm = task.mm().ok_or(ESRCH)?;
    /// let slots = PerCpuSlot::<DeferredUnlock>::new()?;
    ///
    /// let irqs_off = local_interrupt_disable();
    /// let mut slot = slots.try_reserve().ok_or(EBUSY)?;
    /// let start = mm
    ///     .mmap_read_trylock_nowait(&mut slot)
    ///     .map(|locked| locked.vma_lookup(address + 1).map(|vma| vma.start()));
    /// let left = slot.value().as_ref().map(DeferredUnlock::lock);
    /// drop(slot);
    /// drop(irqs_off);
    ///
    /// if cfg!(CONFIG_PREEMPT_RT) {
    ///     assert_eq!((start, left), (Err(TryLockError::Forbidden), None));
    /// } else {
    ///     assert_eq!((start, left), (Ok(Some(address)), Some(Lock::Mmap)));
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn mmap_read_trylock_nowait<'a>(
        &'a self,
        slot: &'a mut Reservation<'_, DeferredUnlock>,
    ) -> Result<NoWaitMmapGuard<'a>, TryLockError> {
        let slot = slot.vacancy().ok_or(TryLockError::SlotFull)?;
        if cfg!(CONFIG_PREEMPT_RT) && irqs_disabled() {
            return Err(TryLockError::Forbidden);
        }
        // SAFETY: The pointer is valid since `self` is a reference.
        if !unsafe { bindings::mmap_read_trylock(self.as_raw()) } {
            return Err(TryLockError::Contended);
        }
        // INVARIANT: The lock was taken just above, and the slot is empty.
        Ok(NoWaitMmapGuard {
            mm: self,
            slot,
            _not_send: NotThreadSafe,
        })
    }

    /// Walks the VMA tree once. Returns `None` if a writer got in the way, and null for a hole.
    ///
    /// # Safety
    ///
    /// The caller must hold the mmap lock or, with `CONFIG_PER_VMA_LOCK`, the RCU read lock.
    #[inline]
    pub(super) unsafe fn walk_once(&self, address: usize) -> Option<*mut bindings::vm_area_struct> {
        let mut vma = null_mut();
        // SAFETY: The mm has users, so its tree is intact. The caller's lock keeps the nodes.
        unsafe { bindings::vma_lookup_once(self.as_raw(), address, &mut vma) }.then_some(vma.cast())
    }
}

/// The mmap read lock. Dropped with interrupts off, it leaves the unlock in its slot.
///
/// # Invariants
///
/// Owns a read lock on `mm`'s mmap lock, taken in this context. `slot` is empty.
pub struct NoWaitMmapGuard<'a> {
    mm: &'a MmWithUser,
    slot: &'a mut Option<DeferredUnlock>,
    _not_send: NotThreadSafe,
}

impl NoWaitMmapGuard<'_> {
    /// Returns the VMA that contains `address`.
    #[inline]
    pub fn vma_lookup(&self, address: usize) -> Option<&VmaRef> {
        // SAFETY: By the type invariants the mmap lock is held.
        let vma = unsafe { self.mm.walk_once(address) }.filter(|vma| !vma.is_null())?;
        // SAFETY: The VMA is in the tree, and the lock outlives the borrow of `self`.
        Some(unsafe { VmaRef::from_raw(vma) })
    }
}

impl Drop for NoWaitMmapGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        let mm = self.mm.as_raw();
        if irqs_disabled() {
            // SAFETY: By the type invariants this context holds the lock, and gives it up here.
            *self.slot = Some(unsafe {
                bindings::mmap_read_disown(mm);
                DeferredUnlock::new(mm, None)
            });
        } else {
            // SAFETY: By the type invariants this context holds the lock.
            unsafe { bindings::mmap_read_unlock(mm) };
        }
    }
}
