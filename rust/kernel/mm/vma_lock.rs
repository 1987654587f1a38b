// SPDX-License-Identifier: GPL-2.0

//! Taking one VMA's read lock in any context, NMI included.
//!
//! This works while other threads change other mappings. It differs from
//! [`lock_vma_under_rcu`](super::MmWithUser::lock_vma_under_rcu) in that it never retries, and
//! leaves to a slot the one release that has to wake a writer.

use crate::{
    bindings,
    mm::{
        nowait::{
            DeferredUnlock,
            NoWaitVmas,
            TryLockError, //
        },
        virt::VmaRef, //
    },
    sync::rcu,
};
use core::{
    ops::Deref,
    ptr::NonNull, //
};

/// A reference to a VMA that may be write-locked, or by now another process's.
///
/// # Invariants
///
/// Owns a reference from `vma_try_get_read()`, taken in this context. `slot` is empty.
struct VmaReference<'a> {
    vma: NonNull<bindings::vm_area_struct>,
    slot: &'a mut Option<DeferredUnlock>,
}

impl Drop for VmaReference<'_> {
    #[inline]
    fn drop(&mut self) {
        let vma = self.vma.as_ptr();
        // SAFETY: By the type invariants `self` owns a reference.
        if !unsafe { bindings::vma_try_put_read(vma) } {
            // SAFETY: The reference is still held, and is given up here. It keeps the VMA from
            // being freed or reused, and so its mm from being freed.
            *self.slot = Some(unsafe { DeferredUnlock::new((*vma).vm_mm, Some(self.vma)) });
        }
    }
}

/// A read-locked VMA.
///
/// # Invariants
///
/// The reference is a read lock on a VMA of an mm that has users.
pub struct LockedVma<'a>(VmaReference<'a>);

impl Deref for LockedVma<'_> {
    type Target = VmaRef;

    #[inline]
    fn deref(&self) -> &VmaRef {
        // SAFETY: By the type invariant the VMA is read-locked for as long as `self` is borrowed.
        unsafe { VmaRef::from_raw(self.0.vma.as_ptr()) }
    }
}

impl NoWaitVmas<'_> {
    /// Tries to read-lock the VMA that contains `address`. Returns `None` if nothing is mapped.
    ///
    /// # Examples
    ///
    /// ```
    /// use kernel::{deferred::PerCpuSlot, mm::nowait::*, page::PAGE_SIZE, sync::rcu};
    ///
    /// # let file = kernel::doctest_fixtures::file(b"x")?;
    /// # let address = kernel::doctest_fixtures::map(&file, 0)?;
    /// let task = kernel::current!();
    /// let mm = task.mm().ok_or(ESRCH)?;
    /// let slots = PerCpuSlot::<DeferredUnlock>::new()?;
    ///
    /// // This block could be in an NMI.
    /// let (starts, slot_is_empty) = {
    ///     let mut vmas = NoWaitVmas::new(mm, slots.try_reserve().ok_or(EBUSY)?);
    ///     let rcu = rcu::read_lock();
    ///     let starts = [address + 1, address - PAGE_SIZE].map(|address| {
    ///         let vma = vmas.try_lock_vma(address, &rcu);
    ///         vma.map(|vma| vma.map(|vma| vma.start()))
    ///     });
    ///     (starts, vmas.unlock().is_none())
    /// };
    ///
    /// assert_eq!(starts, [Ok(Some(address)), Ok(None)]);
    /// assert!(slot_is_empty);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn try_lock_vma(
        &mut self,
        address: usize,
        _: &rcu::Guard,
    ) -> Result<Option<LockedVma<'_>>, TryLockError> {
        if self.has_mmap_lock() || !self.slot.is_empty() {
            return Err(TryLockError::SlotFull);
        }
        let mm = self.mm.as_raw();
        // SAFETY: The RCU read lock is held, and this module needs `CONFIG_PER_VMA_LOCK`.
        let found = unsafe { self.walk_once(address) }.ok_or(TryLockError::Contended)?;
        let Some(vma) = NonNull::new(found) else {
            return Ok(None);
        };
        // SAFETY: The VMA was found in this RCU read-side section, so its memory is still a VMA.
        if !unsafe { bindings::vma_try_get_read(mm, vma.as_ptr()) } {
            return Err(TryLockError::Contended);
        }
        // INVARIANT: The reference was taken just above, and the slot is empty.
        let reference = VmaReference {
            vma,
            slot: self.slot.value(),
        };
        // SAFETY: The mm is valid, and `reference` holds a reference to the VMA.
        if !unsafe { bindings::vma_ref_is_read_lock(mm, vma.as_ptr()) } {
            return Err(TryLockError::Contended);
        }
        // INVARIANT: Checked just above. `self`, which the result borrows, keeps the mm.
        let vma = LockedVma(reference);
        // It may have been split, or freed and reused, between the walk and the lock.
        if !(vma.start()..vma.end()).contains(&address) {
            return Err(TryLockError::Contended);
        }
        Ok(Some(vma))
    }
}
