// SPDX-License-Identifier: GPL-2.0

//! Taking the mmap read lock in any context, NMI included.
//!
//! Unlocking may wake a task, and so take a run-queue lock. With interrupts off, the interrupted or
//! traced code may hold that lock. The guard here therefore owns a reserved slot, to which it
//! leaves the unlock if it must.

use crate::{
    bindings,
    context::{
        irqs_disabled,
        PreemptDisabled, //
    },
    deferred::{
        Deferred,
        Reservation,
        RunsIn, //
    },
    mm::{
        virt::VmaRef,
        MmWithUser, //
    },
};
use core::ptr::{
    null_mut,
    NonNull, //
};

/// The kinds of lock that a [`DeferredUnlock`] can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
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
/// reference that `vma_try_put_read()` failed to drop. Otherwise `self` owns a read lock on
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
    pub fn lock(&self) -> LockKind {
        self.vma.map_or(LockKind::Mmap, |_| LockKind::Vma)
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
            Some(vma) => unsafe { bindings::vma_put_read_deferred(vma.as_ptr()) },
            // SAFETY: `vma` is not set, so by the type invariants `self` owns this lock.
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
    /// The slot holds a lock already, or is needed for the mmap lock that is held.
    SlotFull,
    /// `PREEMPT_RT` does not allow even trying the mmap lock with interrupts off.
    Forbidden,
}

/// Finds the VMAs of an mm in any context, and never waits.
///
/// Preemption is off while it exists. If it has taken the mmap lock and interrupts are off,
/// dropping it leaves the unlock in its slot.
///
/// # Invariants
///
/// If `mmap_locked` is set, `self` owns a read lock on `mm`'s mmap lock, taken in this context, and
/// `slot` is empty.
///
/// # Examples
///
/// ```
/// use kernel::{
///     deferred::PerCpuSlot,
///     interrupt::local_interrupt_disable,
///     mm::nowait::{DeferredUnlock, LockKind, NoWaitVmas, TryLockError},
/// };
///
/// # let file = kernel::doctest_fixtures::file(b"x")?;
/// # let address = kernel::doctest_fixtures::map(&file, 0)?;
/// let task = kernel::current!();
/// let mm = task.mm().ok_or(ESRCH)?;
/// let slots = PerCpuSlot::<DeferredUnlock>::new()?;
///
/// let irqs_off = local_interrupt_disable();
/// let mut vmas = NoWaitVmas::new(mm, slots.try_reserve().ok_or(EBUSY)?);
/// let start = vmas.lookup(address + 1).map(|vma| vma.map(|vma| vma.start()));
/// let left = vmas.unlock();
/// drop(vmas);
/// drop(irqs_off);
///
/// if cfg!(CONFIG_PREEMPT_RT) {
///     assert_eq!((start, left), (Err(TryLockError::Forbidden), None));
/// } else {
///     assert_eq!((start, left), (Ok(Some(address)), Some(LockKind::Mmap)));
/// }
/// # Ok::<(), Error>(())
/// ```
pub struct NoWaitVmas<'a> {
    pub(super) mm: &'a MmWithUser,
    pub(super) slot: Reservation<'a, DeferredUnlock>,
    mmap_locked: bool,
}

impl<'a> NoWaitVmas<'a> {
    /// Takes no lock yet.
    #[inline]
    pub fn new(mm: &'a MmWithUser, slot: Reservation<'a, DeferredUnlock>) -> Self {
        // INVARIANT: `mmap_locked` is not set.
        Self {
            mm,
            slot,
            mmap_locked: false,
        }
    }

    /// Returns whether [`Self::lookup`] has taken the mmap lock.
    #[inline]
    pub fn has_mmap_lock(&self) -> bool {
        self.mmap_locked
    }

    /// Returns the VMA that contains `address`. Tries to take the mmap lock, and keeps it.
    #[inline]
    pub fn lookup(&mut self, address: usize) -> Result<Option<&VmaRef>, TryLockError> {
        if !self.mmap_locked {
            if !self.slot.is_empty() {
                return Err(TryLockError::SlotFull);
            }
            if cfg!(CONFIG_PREEMPT_RT) && irqs_disabled() {
                return Err(TryLockError::Forbidden);
            }
            // SAFETY: The pointer is valid since `mm` is a reference.
            if !unsafe { bindings::mmap_read_trylock(self.mm.as_raw()) } {
                return Err(TryLockError::Contended);
            }
            // INVARIANT: The lock was taken just above, and the slot is empty.
            self.mmap_locked = true;
        }
        // SAFETY: By the type invariants the mmap lock is held.
        let vma = unsafe { self.walk_once(address) }.filter(|vma| !vma.is_null());
        // SAFETY: The VMA is in the tree, and the lock outlives the borrow of `self`.
        Ok(vma.map(|vma| unsafe { VmaRef::from_raw(vma) }))
    }

    /// Releases the mmap lock in place if that wakes nobody, which spares [`Self::unlock`] an
    /// interrupt.
    #[inline]
    pub fn try_unlock(&mut self) {
        let mm = self.mm.as_raw();
        // SAFETY: By the type invariants this context holds the lock if the flag is set.
        if self.mmap_locked && unsafe { bindings::mmap_read_unlock_unless_contended(mm) } {
            // INVARIANT: The lock was released just above.
            self.mmap_locked = false;
        }
    }

    /// Returns the proof that the caller stays on this CPU.
    #[inline]
    pub fn preempt_disabled(&self) -> &PreemptDisabled {
        self.slot.preempt_disabled()
    }

    /// Gives up the mmap lock, if it was taken. Returns the lock that is left in the slot.
    #[inline]
    pub fn unlock(&mut self) -> Option<LockKind> {
        let mm = self.mm.as_raw();
        // INVARIANT: The flag is cleared, and the lock given up below.
        if core::mem::take(&mut self.mmap_locked) {
            if irqs_disabled() {
                // SAFETY: By the type invariants this context holds the lock, and gives it up here.
                *self.slot.value() = Some(unsafe {
                    bindings::mmap_read_disown(mm);
                    DeferredUnlock::new(mm, None)
                });
            } else {
                // SAFETY: By the type invariants this context holds the lock.
                unsafe { bindings::mmap_read_unlock(mm) };
            }
        }
        self.slot.value().as_ref().map(DeferredUnlock::lock)
    }

    /// Walks the VMA tree once. Returns `None` if a writer got in the way, and null for a hole.
    ///
    /// # Safety
    ///
    /// The caller must hold the mmap lock or, with `CONFIG_PER_VMA_LOCK`, the RCU read lock.
    ///
    /// # Examples
    ///
    /// This calls `mtree_load_once()`, which finds what `mtree_load()` does:
    ///
    /// ```
    /// use kernel::{bindings, maple_tree::MapleTreeAlloc, sync::rcu};
    ///
    /// let tree = KBox::pin_init(MapleTreeAlloc::<KBox<u8>>::new(), GFP_KERNEL)?;
    /// let raw = core::ptr::from_ref(&**tree).cast::<bindings::maple_tree>().cast_mut();
    /// let agrees = |index| {
    ///     let (_rcu, mut found) = (rcu::read_lock(), raw.cast());
    ///     // SAFETY: `MapleTree` is transparent, and the RCU read lock is held.
    ///     unsafe {
    ///         bindings::mtree_load_once(raw, index, &mut found)
    ///             && found == bindings::mtree_load(raw, index)
    ///     }
    /// };
    /// assert!(agrees(0));
    /// for count in 0..1000 {
    ///     // The first is kept without a node. The others have holes between them.
    ///     let range = 5 * count..=5 * count + count % 3;
    ///     tree.insert_range(range, KBox::new(0, GFP_KERNEL)?, GFP_KERNEL)?;
    ///     if count < 20 || count % 111 == 0 {
    ///         assert!((0..5 * count + 9).all(agrees) && agrees(usize::MAX));
    ///     }
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub(super) unsafe fn walk_once(&self, address: usize) -> Option<*mut bindings::vm_area_struct> {
        let (mm, mut vma) = (self.mm.as_raw(), null_mut());
        // SAFETY: The mm has users, so its tree is intact. The caller's lock keeps the nodes.
        unsafe { bindings::vma_lookup_once(mm, address, &mut vma) }.then_some(vma.cast())
    }
}

impl Drop for NoWaitVmas<'_> {
    #[inline]
    fn drop(&mut self) {
        self.unlock();
    }
}

/// Identifies an mm and the state of its VMAs. For one mm, a value repeats after 2^31 changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LayoutVersion {
    serial: u64,
    sequence: u32,
}

impl MmWithUser {
    /// Returns a number that no other mm has or will have.
    #[inline]
    pub fn serial(&self) -> u64 {
        // SAFETY: The mm is valid, and its serial number never changes.
        unsafe { (*self.as_raw()).__bindgen_anon_1.mm_serial }
    }

    /// Returns the current version of the VMAs, or `None` while a writer has the mmap lock.
    ///
    /// Safe in any context. Without `CONFIG_PER_VMA_LOCK` there is never a version.
    #[inline]
    pub fn layout_version(&self) -> Option<LayoutVersion> {
        let (serial, mut sequence) = (self.serial(), 0);
        // SAFETY: The mm is valid.
        unsafe { bindings::mmap_lock_speculate_try_begin(self.as_raw(), &mut sequence) }
            .then_some(LayoutVersion { serial, sequence })
    }
}
