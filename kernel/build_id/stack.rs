// SPDX-License-Identifier: GPL-2.0

//! Resolves the frames of one stack.
//!
//! Context: [`resolve`] runs in any, under the locks that [`hold`] takes. [`resolve_sleepable`]
//! takes them only to pin a file, and reads that file with none of them held.

use crate::{
    elf::BuildId,
    file,
    frames::{
        Frames,
        Label, //
    },
    hold::{
        self,
        Visitor, //
    },
    pending::{
        Addresses,
        Pending, //
    },
    source::Budget,
    stats::{
        Event,
        HeldBy,
        Origin,
        Raw, //
    },
    vdso,
    Service, //
};
use kernel::{
    fs::LocalFile,
    mm::{
        virt::{
            flags,
            VmaRef, //
        },
        MmWithUser,
    },
    sync::{
        aref::ARef,
        rcu, //
    },
};

/// The address space that a user stack's addresses belong to, or why there is none.
///
/// Only `ffi::own_mm` makes one, and only for `current`: no other task's mm can be reached here.
pub(crate) type OwnMm<'a> = Result<&'a MmWithUser, Raw>;

/// A VMA's place, and what is known about its content.
struct Mapping<T> {
    start: u64,
    len: u64,
    file_offset: u64,
    content: T,
}

impl<T> Mapping<T> {
    #[inline(always)]
    fn new(vma: &VmaRef, content: T) -> Self {
        Self {
            start: vma.start() as u64,
            len: vma.end().wrapping_sub(vma.start()) as u64,
            file_offset: vma.file_offset(),
            content,
        }
    }

    fn map<U>(self, convert: impl FnOnce(T) -> U) -> Mapping<U> {
        Mapping {
            start: self.start,
            len: self.len,
            file_offset: self.file_offset,
            content: convert(self.content),
        }
    }
}

type Name = Result<(BuildId, Origin), Raw>;

/// Returns the file that may name the VMA or, if there is none, the final answer.
#[inline(always)]
fn backing(vma: &VmaRef) -> Result<&LocalFile, Name> {
    match vma.file() {
        // Device memory: the mapping does not show what the file holds.
        Some(_) if vma.flags() & (flags::IO | flags::PFNMAP) != 0 => Err(Err(Raw::SpecialFile)),
        Some(file) => Ok(file),
        None => Err(vdso::build_id(vma).map(|id| (id, Origin::Vdso))),
    }
}

struct Lookup<'a> {
    service: &'static Service,
    frames: &'a Frames,
    pending: Pending<'a, Frames>,
    budget: Budget,
    vmas: usize,
}

impl<'a> Lookup<'a> {
    #[inline(always)]
    fn new(service: &'static Service, frames: &'a Frames) -> Self {
        Self {
            service,
            frames,
            pending: Pending::new(frames),
            budget: Budget::for_stack(),
            vmas: 0,
        }
    }

    /// Leaves the picked frame raw, with the others among the `len` addresses from `start`.
    #[inline(never)]
    fn settle_raw(&mut self, start: u64, len: u64, reason: Raw) {
        let frames = self.frames;
        let count = self
            .pending
            .settle(start, len, |index, _| frames.set_raw(index));
        self.service.stats.add(reason, count);
    }

    /// Leaves every unsettled frame raw.
    #[cold]
    fn give_up(&mut self, reason: Raw) {
        if self.pending.picked().is_some() {
            self.settle_raw(0, u64::MAX, reason);
        }
        while self.pending.pick().is_some() {
            self.settle_raw(0, u64::MAX, reason);
        }
    }

    #[inline(always)]
    fn finish(&self) {
        self.service.stats.add(Event::Stacks, 1);
        self.service.stats.add(Event::Vmas, self.vmas);
    }
}

impl Visitor for Lookup<'_> {
    type Seen = Mapping<Name>;

    #[inline(always)]
    fn next(&mut self) -> Option<u64> {
        self.pending.pick()
    }

    #[inline(always)]
    fn inspect(&mut self, vma: &VmaRef, rcu: &rcu::Guard) -> Mapping<Name> {
        let name = match backing(vma) {
            // Data is not worth a read from disk: only a junk address leads there.
            Ok(file) => file::name(self.service, file.inode(), &mut self.budget, rcu, || {
                vma.flags() & flags::EXEC != 0
            }),
            Err(name) => name,
        };
        Mapping::new(vma, name)
    }

    #[inline(always)]
    fn done(&mut self, outcome: Result<(Mapping<Name>, HeldBy), Raw>) {
        let (mapping, held_by) = match outcome {
            Ok(seen) => seen,
            Err(reason) => return self.settle_raw(self.pending.picked().unwrap_or(0), 1, reason),
        };
        self.vmas = self.vmas.wrapping_add(1);
        let (id, origin) = match mapping.content {
            Ok(name) => name,
            Err(reason) => return self.settle_raw(mapping.start, mapping.len, reason),
        };
        let (frames, label) = (self.frames, Label::valid(&id));
        let bias = mapping.file_offset.wrapping_sub(mapping.start);
        let count = self
            .pending
            .settle(mapping.start, mapping.len, |index, address| {
                frames.set_valid(index, &label, address.wrapping_add(bias));
            });
        self.service.stats.add(held_by, count);
        self.service.stats.add(origin, count);
    }
}

#[cold]
fn refuse(service: &Service, frames: &Frames, reason: Raw) {
    frames.set_all_raw();
    service.stats.add(Event::Stacks, 1);
    service.stats.add(reason, frames.count());
}

/// Resolves `frames` without sleeping.
#[inline(always)]
pub(crate) fn resolve(service: &'static Service, mm: OwnMm<'_>, frames: &Frames) {
    let mm = match mm {
        Ok(mm) => mm,
        Err(reason) => return refuse(service, frames, reason),
    };
    let mut lookup = Lookup::new(service, frames);
    if let Err(reason) = hold::visit(service, mm, &mut lookup) {
        lookup.give_up(reason);
    }
    lookup.finish();
}

/// Takes a reference to the file at one address, so that the locks can go before it is read.
struct PinFile {
    address: Option<u64>,
    outcome: Result<(<Self as Visitor>::Seen, HeldBy), Raw>,
}

impl Visitor for PinFile {
    type Seen = Mapping<Result<ARef<LocalFile>, Name>>;

    fn next(&mut self) -> Option<u64> {
        self.address.take()
    }

    fn inspect(&mut self, vma: &VmaRef, _: &rcu::Guard) -> Self::Seen {
        Mapping::new(vma, backing(vma).map(ARef::from))
    }

    fn done(&mut self, outcome: Result<(Self::Seen, HeldBy), Raw>) {
        self.outcome = outcome;
    }
}

/// Resolves `frames`, reading from disk what is not in memory.
#[inline(never)]
pub(crate) fn resolve_sleepable(service: &'static Service, mm: OwnMm<'_>, frames: &Frames) {
    let mm = match mm {
        Ok(mm) => mm,
        Err(reason) => return refuse(service, frames, reason),
    };
    let mut lookup = Lookup::new(service, frames);
    while let address @ Some(_) = lookup.next() {
        let mut pin = PinFile {
            address,
            outcome: Err(Raw::Unmapped),
        };
        let pinned = hold::visit(service, mm, &mut pin).and(pin.outcome);
        let outcome = pinned.map(|(mapping, held_by)| {
            let mapping = mapping.map(|content| match content {
                Ok(file) => file::name_sleepable(service, &file, &mut lookup.budget),
                Err(name) => name,
            });
            (mapping, held_by)
        });
        lookup.done(outcome);
    }
    lookup.finish();
}
