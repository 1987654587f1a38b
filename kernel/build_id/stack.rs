// SPDX-License-Identifier: GPL-2.0

//! Resolves the frames of one stack.
//!
//! Context: [`resolve`] runs in any, under the locks that [`hold`] takes. [`resolve_sleepable`]
//! takes them only to pin a file, and reads that file with none of them held.

use crate::{
    elf::BuildId,
    file::{
        self,
        Caller, //
    },
    frames::{
        Frames,
        Label, //
    },
    hold::{
        self,
        Visitor, //
    },
    pending::{
        Pending,
        Stack, //
    },
    source::Budget,
    stats::{
        Event,
        HeldBy,
        Origin,
        Raw,
        Stats, //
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

/// What the frames in one mapping get.
#[derive(Clone, Copy)]
struct Answer {
    label: Label,
    /// Added to an address, this gives the offset. It is zero for a raw frame.
    bias: u64,
    counted_as: Result<(HeldBy, Origin), Raw>,
}

/// The frames, and where they are counted.
#[derive(Clone, Copy)]
struct Output<'a, const ALIGNED: bool> {
    frames: Frames<'a, ALIGNED>,
    stats: &'a Stats,
}

impl<const ALIGNED: bool> Stack for Output<'_, ALIGNED> {
    type Answer = Answer;

    #[inline(always)]
    fn count(self) -> usize {
        self.frames.count()
    }

    #[inline(always)]
    fn address(self, index: usize) -> u64 {
        self.frames.address(index)
    }

    #[inline(always)]
    fn write(self, index: usize, address: u64, answer: &Answer) {
        self.frames
            .set(index, &answer.label, address.wrapping_add(answer.bias));
    }

    #[inline(always)]
    fn tally(self, answer: &Answer, frames: u32) {
        match answer.counted_as {
            Ok((held_by, origin)) => {
                self.stats.add(held_by, frames as usize);
                self.stats.add(origin, frames as usize);
            }
            Err(reason) => self.stats.add(reason, frames as usize),
        }
    }
}

struct Lookup<'a, const ALIGNED: bool> {
    service: &'static Service,
    pending: Pending<Output<'a, ALIGNED>>,
    budget: Budget,
    vmas: usize,
}

impl<'a, const ALIGNED: bool> Lookup<'a, ALIGNED> {
    #[inline(always)]
    fn new(service: &'static Service, frames: Frames<'a, ALIGNED>) -> Self {
        let stats = &service.stats;
        Self {
            service,
            pending: Pending::new(Output { frames, stats }),
            budget: Budget::for_stack(),
            vmas: 0,
        }
    }

    /// Leaves raw the frame that was asked about, and others in the `len` addresses from `start`.
    #[inline(never)]
    fn answer_raw(&mut self, start: u64, len: u64, reason: Raw) {
        let answer = Answer {
            label: Label::RAW,
            bias: 0,
            counted_as: Err(reason),
        };
        self.pending.answer(start, len, answer);
    }

    /// Leaves every unsettled frame raw.
    #[cold]
    fn give_up(&mut self, reason: Raw) {
        while self.pending.ask().is_some() {
            self.answer_raw(0, u64::MAX, reason);
        }
    }

    #[inline(always)]
    fn finish(&mut self) {
        self.pending.tally();
        self.service.stats.add(Event::Stacks, 1);
        self.service.stats.add(Event::Vmas, self.vmas);
    }
}

impl<const ALIGNED: bool> Visitor for Lookup<'_, ALIGNED> {
    type Seen = Mapping<Name>;

    #[inline(always)]
    fn next(&mut self) -> Option<u64> {
        self.pending.ask()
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
            Err(reason) => {
                let address = self.pending.ask().unwrap_or(0);
                return self.answer_raw(address, 1, reason);
            }
        };
        self.vmas = self.vmas.wrapping_add(1);
        match mapping.content {
            Ok((id, origin)) => {
                let answer = Answer {
                    label: Label::valid(&id),
                    bias: mapping.file_offset.wrapping_sub(mapping.start),
                    counted_as: Ok((held_by, origin)),
                };
                self.pending.answer(mapping.start, mapping.len, answer);
            }
            Err(reason) => self.answer_raw(mapping.start, mapping.len, reason),
        }
    }
}

/// Leaves every frame raw.
#[cold]
pub(crate) fn refuse(service: &Service, frames: Frames<'_>, reason: Raw) {
    frames.set_all_raw();
    service.stats.add(Event::Stacks, 1);
    service.stats.add(reason, frames.count());
}

/// Resolves `frames`, which are `current`'s, without sleeping.
// Apart, so that its stack frame is not also under a sleepable lookup's I/O.
#[inline(never)]
pub(crate) fn resolve<const ALIGNED: bool>(
    service: &'static Service,
    mm: &MmWithUser,
    frames: Frames<'_, ALIGNED>,
) {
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

/// Resolves `frames`, which are `current`'s, reading from disk what is not in memory.
#[inline(never)]
pub(crate) fn resolve_sleepable(service: &'static Service, mm: &MmWithUser, frames: Frames<'_>) {
    let mut lookup = Lookup::new(service, frames);
    while let address @ Some(_) = lookup.next() {
        let mut pin = PinFile {
            address,
            outcome: Err(Raw::Unmapped),
        };
        let pinned = hold::visit(service, mm, &mut pin).and(pin.outcome);
        let outcome = pinned.map(|(mapping, held_by)| {
            let mapping = mapping.map(|content| match content {
                Ok(file) => {
                    file::name_sleepable(service, &file, Caller::Program, &mut lookup.budget)
                }
                Err(name) => name,
            });
            (mapping, held_by)
        });
        lookup.done(outcome);
    }
    lookup.finish();
}
