// SPDX-License-Identifier: GPL-2.0

//! Holds the VMAs of a stack still, one after the other.
//!
//! Context: any. Takes, in this order and only by trying:
//!
//! 1. this CPU's unlock slot, which disables preemption and stops recursion;
//! 2. the RCU read lock;
//! 3. one VMA's read lock at a time or, once that has failed, `mmap_lock` for the rest.

use crate::{
    stats::{
        Event,
        HeldBy,
        Raw, //
    },
    Service,
};
use kernel::{
    deferred::Reservation,
    mm::{
        nowait::{
            DeferredUnlock,
            Lock,
            TryLockError, //
        },
        virt::VmaRef,
        MmWithUser,
    },
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        rcu,
    },
};

static VMA_LOCK: Atomic<u32> = Atomic::new(1);

pub(crate) fn vma_lock() -> bool {
    VMA_LOCK.load(Relaxed) != 0
}

pub(crate) fn set_vma_lock(on: bool) {
    VMA_LOCK.store(on.into(), Relaxed);
}

/// What wants to see the VMAs.
pub(crate) trait Visitor {
    type Seen;

    /// Returns the next address. `done` follows each one, unless the visit fails as a whole.
    fn next(&mut self) -> Option<u64>;

    /// Looks at the locked VMA. Writers may be waiting, and it must not sleep.
    fn inspect(&mut self, vma: &VmaRef, rcu: &rcu::Guard) -> Self::Seen;

    /// Takes the outcome for the last address. It must not sleep.
    fn done(&mut self, outcome: Result<(Self::Seen, HeldBy), Raw>);
}

impl From<TryLockError> for Raw {
    fn from(error: TryLockError) -> Self {
        match error {
            TryLockError::Contended => Self::LockTaken,
            TryLockError::SlotFull => Self::SlotBusy,
            TryLockError::Forbidden => Self::LockForbidden,
        }
    }
}

/// Shows `visitor` the VMA at each of its addresses. An error holds for all that are not done.
#[inline(always)]
pub(crate) fn visit(
    service: &Service,
    mm: &MmWithUser,
    visitor: &mut impl Visitor,
) -> Result<(), Raw> {
    let mut slot = service.unlocks.try_reserve().ok_or(Raw::SlotBusy)?;
    let result = visit_with(mm, &mut slot, &rcu::read_lock(), visitor);
    match slot.value().as_ref().map(DeferredUnlock::lock) {
        None => {}
        Some(Lock::Mmap) => service.stats.add(Event::DeferredMmapUnlock, 1),
        Some(Lock::Vma) => service.stats.add(Event::DeferredVmaRelease, 1),
    }
    result
}

#[inline(always)]
fn visit_with(
    mm: &MmWithUser,
    slot: &mut Reservation<'_, DeferredUnlock>,
    rcu: &rcu::Guard,
    visitor: &mut impl Visitor,
) -> Result<(), Raw> {
    let pinning = cfg!(CONFIG_PER_VMA_LOCK) && vma_lock();
    while let Some(address) = visitor.next() {
        #[cfg(CONFIG_PER_VMA_LOCK)]
        if pinning {
            // The VMA is released at the end of this statement, before the frames are written.
            let pinned = mm
                .try_pin_vma(user_address(address), slot, rcu)
                .map(|vma| vma.map(|vma| (visitor.inspect(&vma, rcu), HeldBy::VmaLock)));
            if let Ok(seen) = pinned {
                visitor.done(seen.ok_or(Raw::Unmapped));
                continue;
            }
        }
        match visit_rest_locked(mm, slot, rcu, visitor, address) {
            Ok(()) => break,
            // The writer may have no business with the other VMAs.
            Err(reason) if pinning => visitor.done(Err(reason)),
            Err(reason) => return Err(reason),
        }
    }
    Ok(())
}

#[inline(never)]
fn visit_rest_locked(
    mm: &MmWithUser,
    slot: &mut Reservation<'_, DeferredUnlock>,
    rcu: &rcu::Guard,
    visitor: &mut impl Visitor,
    first: u64,
) -> Result<(), Raw> {
    let locked = mm.mmap_read_trylock_nowait(slot)?;
    let mut next = Some(first);
    while let Some(address) = next {
        let vma = locked.vma_lookup(user_address(address));
        let seen = vma.map(|vma| (visitor.inspect(vma, rcu), HeldBy::MmapLock));
        visitor.done(seen.ok_or(Raw::Unmapped));
        next = visitor.next();
    }
    Ok(())
}

/// An address that is too wide for this machine becomes one that is never mapped.
#[inline(always)]
fn user_address(address: u64) -> usize {
    usize::try_from(address).unwrap_or(usize::MAX)
}
