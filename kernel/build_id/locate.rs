// SPDX-License-Identifier: GPL-2.0

//! Answers "what is mapped at this address?" for one stack of `current`.
//!
//! Context: any. Takes, in this order and only by trying:
//!
//! 1. this CPU's unlock slot, which disables preemption and stops recursion;
//! 2. this CPU's remembered mappings, and the RCU read lock;
//! 3. for an address that is not remembered, one VMA's read lock or, once that has failed,
//!    `mmap_lock` for the rest of the stack.

use crate::{
    backing::Backing,
    error::RawReason,
    file::{
        self,
        source::Budget, //
    },
    mapping::{
        Mapping,
        Remembered,
        Resolution,
        Validity, //
    },
    ranges::{
        Place,
        Range, //
    },
    service::Service,
    stats::{
        Event,
        HeldBy,
        Origin, //
    },
};
use kernel::{
    bindings,
    deferred::PerCpuSlot,
    mm::{
        nowait::{
            DeferredUnlock,
            Lock,
            NoWaitVmas, //
        },
        virt::{
            flags,
            VmaRef, //
        },
        MmWithUser,
    },
    sync::{
        rcu,
        try_lock::{
            TryLock,
            TryLockGuard, //
        },
    },
    task::CurrentTask,
};

/// Returns the mm in which the user registers of `current` make sense.
///
/// This is the crate's only way to an mm.
pub(crate) fn own_mm(current: &CurrentTask) -> Result<&MmWithUser, RawReason> {
    // SAFETY: An FFI call with no requirements.
    if unsafe { bindings::build_id_user_regs_are_stale() } {
        return Err(RawReason::Exec);
    }
    current.mm().ok_or(RawReason::NoMm)
}

/// Added to an address in `vma`, this gives the file offset.
pub(crate) fn bias(vma: &VmaRef) -> u64 {
    vma.file_offset().wrapping_sub(vma.start() as u64)
}

pub(crate) struct Locator<'a> {
    // Dropped in this order, so that preemption stays off until the end.
    remembered: TryLockGuard<'a, Remembered>,
    rcu: rcu::Guard,
    vmas: Vmas<'a>,
}

impl<'a> Locator<'a> {
    /// `unlocks` takes the lock that cannot be released at the end.
    #[inline(always)]
    pub(crate) fn new(
        service: &'static Service,
        unlocks: &'a PerCpuSlot<DeferredUnlock>,
        mm: &'a MmWithUser,
    ) -> Result<Self, RawReason> {
        let slot = unlocks.try_reserve().ok_or(RawReason::SlotBusy)?;
        // Only a lookup that has interrupted another gets past the first.
        let mut tables = service.remembered.local(slot.preempt_disabled()).iter();
        let remembered = tables.find_map(TryLock::try_lock);
        let mut remembered = remembered.ok_or(RawReason::SlotBusy)?;

        let pinning = cfg!(CONFIG_PER_VMA_LOCK) && service.vma_lock();
        let layout = mm.layout_version().filter(|_| pinning);
        remembered.begin_stack(layout.map(|layout| Validity {
            layout,
            cache_generation: service.cache.generation(),
        }));
        Ok(Self {
            remembered,
            rcu: rcu::read_lock(),
            vmas: Vmas {
                service,
                guard: NoWaitVmas::new(mm, slot),
                pinning,
                locked_out: None,
                locked: 0,
            },
        })
    }

    /// Returns the mapping at `address`. Its resolution is pending if the ID is not cached.
    #[inline]
    pub(crate) fn locate(&mut self, address: u64) -> Result<&Mapping, RawReason> {
        match self.remembered.guess(address) {
            Some(place) => Ok(self.remembered.at(place)),
            None => self.look_up_without_parsing(address),
        }
    }

    /// Like [`Self::locate`], but parses a file whose ID is not cached.
    #[inline]
    pub(crate) fn identify(
        &mut self,
        address: u64,
        budget: &mut Budget,
    ) -> Result<&Mapping, RawReason> {
        match self.remembered.guess(address) {
            Some(place) if self.will_do(place, true) => Ok(self.remembered.at(place)),
            _ => self.look_up(address, Some(budget)),
        }
    }

    #[inline(never)]
    fn look_up_without_parsing(&mut self, address: u64) -> Result<&Mapping, RawReason> {
        self.look_up(address, None)
    }

    fn will_do(&mut self, place: Place, needs_id: bool) -> bool {
        !needs_id || !self.remembered.at(place).resolution.is_pending()
    }

    #[inline(always)]
    fn look_up(
        &mut self,
        address: u64,
        budget: Option<&mut Budget>,
    ) -> Result<&Mapping, RawReason> {
        let old = self.remembered.find(address);
        if let Some(place) = old.filter(|&place| self.will_do(place, budget.is_some())) {
            return Ok(self.remembered.at(place));
        }
        let (service, remembered, rcu) = (self.vmas.service, &mut self.remembered, &self.rcu);
        self.vmas.with(
            address,
            rcu,
            #[inline(always)]
            |vma, held_by| {
                let mapping = describe(rcu, service, budget, vma, held_by);
                remembered.learn(address, old, range_of(vma, mapping))
            },
        )
    }

    /// Shows `inspect` the VMA at `address`, locked. Writers may be waiting, and it must not sleep.
    pub(crate) fn with_vma<T>(
        &mut self,
        address: u64,
        inspect: impl FnOnce(&VmaRef, HeldBy) -> T,
    ) -> Result<T, RawReason> {
        self.vmas.with(address, &self.rcu, inspect)
    }
}

pub(crate) fn range_of<T>(vma: &VmaRef, value: T) -> Range<T> {
    Range {
        start: vma.start() as u64,
        len: vma.end().wrapping_sub(vma.start()) as u64,
        value,
    }
}

#[inline(always)]
fn describe(
    rcu: &rcu::Guard,
    service: &'static Service,
    budget: Option<&mut Budget>,
    vma: &VmaRef,
    held_by: HeldBy,
) -> Mapping {
    let (backing, bias) = (Backing::of(vma), bias(vma));
    let found = |id, origin| Resolution::new(id, origin, held_by, bias);
    let executable = vma.flags() & flags::EXEC != 0;
    let mut parsed = false;
    let resolution = match backing {
        Backing::File(file) => match (service.cache.get(file.inode(), rcu), budget) {
            (Some(cached), _) => found(cached.map_err(RawReason::from), Origin::Cache),
            (None, Some(budget)) => {
                parsed = true;
                // Data is not worth a read from disk: only a junk address leads there.
                let id = file::parse_resident(service, file.inode(), budget, executable);
                found(id, Origin::PageCache)
            }
            (None, None) => Resolution::PENDING,
        },
        Backing::Vdso(image) => found(image.id.ok_or(RawReason::NoId), Origin::Vdso),
        Backing::Anonymous => Resolution::raw(RawReason::Anonymous),
        Backing::Device => Resolution::raw(RawReason::SpecialFile),
    };
    Mapping {
        resolution,
        bias,
        file: backing.key(),
        executable,
        parsed,
    }
}

/// Chooses the lock for each VMA.
struct Vmas<'a> {
    service: &'static Service,
    guard: NoWaitVmas<'a>,
    pinning: bool,
    /// Why `mmap_lock` was refused, when there is no other lock to try.
    locked_out: Option<RawReason>,
    /// How many VMAs were found.
    locked: usize,
}

impl Vmas<'_> {
    #[inline(always)]
    #[cfg_attr(not(CONFIG_PER_VMA_LOCK), allow(unused_variables, unused_labels))]
    fn with<T>(
        &mut self,
        address: u64,
        rcu: &rcu::Guard,
        inspect: impl FnOnce(&VmaRef, HeldBy) -> T,
    ) -> Result<T, RawReason> {
        // An address that is too wide for this machine becomes one that is never mapped.
        let address = usize::try_from(address).unwrap_or(usize::MAX);
        #[cfg(CONFIG_PER_VMA_LOCK)]
        let pinned;
        let (vma, held_by) = 'locked: {
            #[cfg(CONFIG_PER_VMA_LOCK)]
            if self.pinning {
                if let Ok(vma) = self.guard.pin(address, rcu) {
                    pinned = vma;
                    break 'locked (pinned.as_deref(), HeldBy::VmaLock);
                }
            }
            let vma = lock_mmap(&mut self.guard, &mut self.locked_out, self.pinning, address)?;
            (vma, HeldBy::MmapLock)
        };
        let vma = vma.ok_or(RawReason::Unmapped)?;
        self.locked = self.locked.wrapping_add(1);
        Ok(inspect(vma, held_by))
    }
}

#[cold]
fn lock_mmap<'a>(
    guard: &'a mut NoWaitVmas<'_>,
    locked_out: &mut Option<RawReason>,
    pinning: bool,
    address: usize,
) -> Result<Option<&'a VmaRef>, RawReason> {
    locked_out.map_or(Ok(()), Err)?;
    let vma = guard.lookup(address).map_err(RawReason::from);
    // While pinning, go on after a failure: the writer may leave the other VMAs alone.
    *locked_out = vma.err().filter(|_| !pinning);
    vma
}

impl Drop for Vmas<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.locked != 0 {
            self.service.stats.add(Event::Vmas, self.locked);
        }
        if self.guard.has_mmap_lock() {
            let streak = self.service.streaks.local(self.guard.preempt_disabled());
            if streak.add_unlock() {
                self.guard.try_unlock();
            }
        }
        match self.guard.unlock() {
            None => {}
            Some(Lock::Mmap) => self.service.stats.add(Event::DeferredMmapUnlock, 1),
            Some(Lock::Vma) => self.service.stats.add(Event::DeferredVmaRelease, 1),
        }
    }
}
