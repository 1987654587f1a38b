// SPDX-License-Identifier: GPL-2.0

//! Answers "what is mapped at this address?" for one stack.
//!
//! Context: any, NMI included. Takes, in this order and only by trying:
//!
//! 1. this CPU's unlock slot, which disables preemption and stops recursion;
//! 2. this CPU's cache of VMAs, and the RCU read lock;
//! 3. for an address that is not cached, one VMA's read lock or, once that has failed,
//!    `mmap_lock` for the rest of the stack.

use super::{
    backing::{
        bias,
        Backing, //
    },
    cache::{
        CacheVersion,
        VmaCache, //
    },
    irq_storm::UnlockHistory,
    mapping::{
        FileId,
        Mapping,
        Resolution, //
    },
    ranges::AddressRange,
};
use crate::{
    content::version,
    raw_reason::RawReason,
    stats::{
        self,
        Event,
        IdSource,
        LockUsed, //
    },
};
use kernel::{
    bindings,
    context::Level,
    deferred::PerCpuSlot,
    fs::Inode,
    mm::{
        nowait::{
            DeferredUnlock,
            LockKind,
            NoWaitVmas, //
        },
        virt::{
            flags,
            VmaRef, //
        },
        MmWithUser,
    },
    percpu::PerCpu,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        rcu,
        try_lock::{
            TryLock,
            TryLockGuard, //
        },
        SetOnce,
    },
    task::CurrentTask,
};

/// Whether to try a VMA's own lock before `mmap_lock`, and to cache VMAs from stack to stack.
pub(crate) static USE_VMA_LOCK: Atomic<bool> = Atomic::new(true);

/// Per-CPU slots, which pass a lock that a [`Locator`] cannot release to an irq_work.
pub(crate) type UnlockSlots = PerCpuSlot<DeferredUnlock>;

/// One CPU's caches. A lookup takes the first that is free, so an NMI can interrupt another lookup.
pub(super) type CpuState = [TryLock<VmaCache>; Level::COUNT];

static CACHES: SetOnce<PerCpu<CpuState>> = SetOnce::new();
static UNLOCK_HISTORIES: SetOnce<PerCpu<UnlockHistory>> = SetOnce::new();

pub(crate) fn init() -> Result {
    UNLOCK_HISTORIES.populate(PerCpu::new(UnlockHistory::new)?);
    // One at a time, since all four would not fit on the stack.
    let caches = || pin_init::pin_init_array_from_fn(|_| const { TryLock::new(VmaCache::EMPTY) });
    CACHES.populate(PerCpu::new(caches)?);
    Ok(())
}

/// Returns the mm in which the user registers of `current` make sense.
pub(crate) fn own_mm(current: &CurrentTask) -> Result<&MmWithUser, RawReason> {
    // SAFETY: An FFI call with no requirements.
    if unsafe { bindings::user_stack_regs_are_stale() } {
        return Err(RawReason::Exec);
    }
    current.mm().ok_or(RawReason::NoMm)
}

pub(crate) struct Locator<'a> {
    // Dropped in this order, so that preemption stays off until the end.
    cache: TryLockGuard<'a, VmaCache>,
    rcu: rcu::Guard,
    locker: VmaLocker<'a>,
}

impl<'a> Locator<'a> {
    #[inline(always)]
    pub(crate) fn new(
        unlocks: &'a SetOnce<UnlockSlots>,
        mm: &'a MmWithUser,
    ) -> Result<Self, RawReason> {
        let slot = unlocks.as_ref().and_then(UnlockSlots::try_reserve);
        let (Some(slot), Some(caches)) = (slot, CACHES.as_ref()) else {
            return Err(RawReason::SlotBusy);
        };
        let mut caches = caches.local(slot.preempt_disabled()).iter();
        let mut cache = caches
            .find_map(TryLock::try_lock)
            .ok_or(RawReason::SlotBusy)?;

        let uses_vma_lock = cfg!(CONFIG_PER_VMA_LOCK) && USE_VMA_LOCK.load(Relaxed);
        let layout = if uses_vma_lock {
            mm.layout_version()
        } else {
            None
        };
        cache.begin_stack(layout.map(|layout| CacheVersion {
            layout,
            files: version::of_all_files(),
        }));
        Ok(Self {
            cache,
            rcu: rcu::read_lock(),
            locker: VmaLocker {
                guard: NoWaitVmas::new(mm, slot),
                uses_vma_lock,
                mmap_lock_error: None,
                vmas_locked: 0,
            },
        })
    }

    /// Returns the mapping at `address`.
    ///
    /// `find_id` gets the inode of a VMA that is not cached, and whether it is executable. It must
    /// not sleep. With `needs_id`, it also gets that of a cached VMA whose resolution is pending.
    #[inline(always)]
    pub(crate) fn locate(
        &mut self,
        address: u64,
        needs_id: bool,
        find_id: impl FnOnce(&Inode, bool, &rcu::Guard) -> Option<FileId>,
    ) -> Result<&Mapping, RawReason> {
        match self.cache.mappings.find_by_hint(address) {
            Some(index) if !needs_id || !self.cache.get(index).resolution.is_pending() => {
                Ok(self.cache.get(index))
            }
            _ => self.look_up(address, needs_id, find_id),
        }
    }

    #[inline]
    fn look_up(
        &mut self,
        address: u64,
        needs_id: bool,
        find_id: impl FnOnce(&Inode, bool, &rcu::Guard) -> Option<FileId>,
    ) -> Result<&Mapping, RawReason> {
        let (cache, rcu) = (&mut self.cache, &self.rcu);
        let old = cache.mappings.find(address);
        if let Some(index) = old {
            if !needs_id || !cache.get(index).resolution.is_pending() {
                return Ok(cache.get(index));
            }
        }
        self.locker.with(address, rcu, |vma, lock| {
            let range = AddressRange {
                start: vma.start() as u64,
                len: vma.end().wrapping_sub(vma.start()) as u64,
                value: describe(vma, lock, |inode, executable| {
                    find_id(inode, executable, rcu)
                }),
            };
            cache.insert(address, old, range)
        })
    }

    /// Calls `inspect`, which must not sleep, with the VMA at `address` read-locked.
    pub(crate) fn with_vma<T>(
        &mut self,
        address: u64,
        inspect: impl FnOnce(&VmaRef, LockUsed) -> T,
    ) -> Result<T, RawReason> {
        self.locker.with(address, &self.rcu, inspect)
    }
}

#[inline]
fn describe(
    vma: &VmaRef,
    lock: LockUsed,
    find_id: impl FnOnce(&Inode, bool) -> Option<FileId>,
) -> Mapping {
    let (backing, bias) = (Backing::of(vma), bias(vma));
    let executable = vma.flags() & flags::EXEC != 0;
    let without_file = |id| {
        Some(FileId {
            id,
            source: IdSource::Vdso,
        })
    };
    let id = match backing {
        Backing::File(file) => find_id(file.inode(), executable),
        Backing::Vdso(image) => without_file(image.id.ok_or(RawReason::NoId)),
        Backing::Anonymous => without_file(Err(RawReason::Anonymous)),
        Backing::Device => without_file(Err(RawReason::SpecialFile)),
    };
    Mapping {
        is_id_parsed: id
            .as_ref()
            .is_some_and(|id| id.source == IdSource::PageCache),
        resolution: id.map_or(Resolution::PENDING, |id| Resolution::new(id, lock, bias)),
        bias,
        file: backing.key(),
        executable,
    }
}

/// Chooses the lock for each VMA.
struct VmaLocker<'a> {
    guard: NoWaitVmas<'a>,
    uses_vma_lock: bool,
    /// Why `mmap_lock` was refused, when there is no other lock to try.
    mmap_lock_error: Option<RawReason>,
    vmas_locked: usize,
}

impl VmaLocker<'_> {
    #[inline(always)]
    #[cfg_attr(not(CONFIG_PER_VMA_LOCK), allow(unused_variables, unused_labels))]
    fn with<T>(
        &mut self,
        address: u64,
        rcu: &rcu::Guard,
        inspect: impl FnOnce(&VmaRef, LockUsed) -> T,
    ) -> Result<T, RawReason> {
        // An address that is too wide for this machine becomes one that is never mapped.
        let address = usize::try_from(address).unwrap_or(usize::MAX);
        #[cfg(CONFIG_PER_VMA_LOCK)]
        let locked_vma;
        let (vma, lock) = 'locked: {
            #[cfg(CONFIG_PER_VMA_LOCK)]
            if self.uses_vma_lock {
                if let Ok(vma) = self.guard.try_lock_vma(address, rcu) {
                    locked_vma = vma;
                    break 'locked (locked_vma.as_deref(), LockUsed::VmaLock);
                }
            }
            let vma = lock_mmap(
                &mut self.guard,
                &mut self.mmap_lock_error,
                self.uses_vma_lock,
                address,
            )?;
            (vma, LockUsed::MmapLock)
        };
        let vma = vma.ok_or(RawReason::Unmapped)?;
        self.vmas_locked = self.vmas_locked.wrapping_add(1);
        Ok(inspect(vma, lock))
    }
}

#[cold]
fn lock_mmap<'a>(
    guard: &'a mut NoWaitVmas<'_>,
    mmap_lock_error: &mut Option<RawReason>,
    uses_vma_lock: bool,
    address: usize,
) -> Result<Option<&'a VmaRef>, RawReason> {
    mmap_lock_error.map_or(Ok(()), Err)?;
    let vma = guard.lookup(address).map_err(RawReason::from);
    // With per-VMA locks, go on after a failure: the writer may leave the other VMAs alone.
    if !uses_vma_lock {
        *mmap_lock_error = vma.err();
    }
    vma
}

impl Drop for VmaLocker<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.vmas_locked != 0 {
            stats::add(Event::Vmas, self.vmas_locked);
        }
        if self.guard.has_mmap_lock() {
            let history = UNLOCK_HISTORIES
                .as_ref()
                .map(|all| all.local(self.guard.preempt_disabled()));
            if history.is_some_and(UnlockHistory::add_unlock) {
                self.guard.try_unlock();
            }
        }
        match self.guard.unlock() {
            None => {}
            Some(LockKind::Mmap) => stats::add(Event::DeferredMmapUnlock, 1),
            Some(LockKind::Vma) => stats::add(Event::DeferredVmaRelease, 1),
        }
    }
}
