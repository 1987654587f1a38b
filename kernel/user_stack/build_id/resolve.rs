// SPDX-License-Identifier: GPL-2.0

//! Resolves the frames of one stack, which is `current`'s.
//!
//! Context: [`resolve`] runs in any context. [`resolve_sleepable`] reads files with no lock held.

use super::{
    file::{
        self,
        Requester, //
    },
    frames::{
        BuildIdFrame,
        BuildIdFrames, //
    },
    source::ReadBudget,
};
use crate::{
    raw_reason::RawReason,
    stats::StackTally,
    vma::{
        self,
        Backing,
        Locator,
        Mapping,
        Resolution,
        UnlockSlots, //
    },
};
use core::ops::Range;
use kernel::{
    mm::MmWithUser,
    prelude::*,
    sync::{
        aref::ARef,
        SetOnce, //
    },
};

static UNLOCKS: SetOnce<UnlockSlots> = SetOnce::new();

pub(super) fn init() -> Result {
    UNLOCKS.populate(UnlockSlots::new()?);
    Ok(())
}

pub(crate) fn busy_slots() -> usize {
    UNLOCKS.as_ref().map_or(0, UnlockSlots::busy)
}

/// Returns the mapping at `address`. Its resolution is pending unless the ID is cached.
#[inline(always)]
pub(crate) fn locate<'a>(
    locator: &'a mut Locator<'_>,
    address: u64,
) -> Result<&'a Mapping, RawReason> {
    locator.locate(address, false, |inode, _, rcu| file::cached_id(inode, rcu))
}

/// Returns the mapping at `address` with its ID, and does not wait.
#[inline(always)]
pub(crate) fn identify<'a>(
    locator: &'a mut Locator<'_>,
    address: u64,
    budget: &mut ReadBudget,
) -> Result<&'a Mapping, RawReason> {
    // A file that is mapped as data is not read from disk: only a wrong address points into one.
    locator.locate(address, true, |inode, is_code, rcu| {
        Some(file::id_without_waiting(inode, is_code, budget, rcu))
    })
}

/// Resolves `frames` without sleeping.
pub(super) fn resolve(mm: &MmWithUser, frames: BuildIdFrames<'_>) {
    let mut locator = match Locator::new(&UNLOCKS, mm) {
        Ok(locator) => locator,
        Err(reason) => return leave_raw(frames, reason),
    };
    let (mut tally, mut budget) = (StackTally::new(), ReadBudget::for_stack());
    for frame in frames.iter() {
        let address = frame.address();
        match identify(&mut locator, address, &mut budget) {
            Ok(mapping) => write(frame, address, &mapping.resolution, &mut tally),
            Err(reason) => write(frame, address, &Resolution::raw(reason), &mut tally),
        }
    }
}

#[inline(always)]
fn write(frame: BuildIdFrame<'_>, address: u64, resolution: &Resolution, tally: &mut StackTally) {
    frame.set(
        &resolution.status_and_id,
        address.wrapping_add(resolution.bias),
    );
    tally.add(resolution.counters);
}

#[cold]
pub(super) fn leave_raw(frames: BuildIdFrames<'_>, reason: RawReason) {
    let (mut tally, raw) = (StackTally::new(), Resolution::raw(reason));
    for frame in frames.iter() {
        write(frame, frame.address(), &raw, &mut tally);
    }
}

/// Resolves `frames`, reading from disk what is not in memory.
// Not inlined, so that the usual path does not pay for its registers and stack.
#[inline(never)]
pub(super) fn resolve_sleepable(mm: &MmWithUser, frames: BuildIdFrames<'_>) {
    let (mut tally, mut budget) = (StackTally::new(), ReadBudget::for_stack());
    // The cache of VMAs is lost in a sleep, so each file that is read serves a whole batch.
    for batch in frames.chunks(u128::BITS as usize) {
        let mut pending = write_cached(mm, batch, &mut tally);
        while let Some(first) = batch.get(pending.trailing_zeros() as usize) {
            let address = first.address();
            let (vma, resolution) =
                read_file_at(mm, address, &mut budget).unwrap_or_else(|reason| {
                    (address..address.saturating_add(1), Resolution::raw(reason))
                });
            write(first, address, &resolution, &mut tally);
            pending &= pending.wrapping_sub(1);

            for (bit, frame) in bits().zip(batch.iter()) {
                let address = frame.address();
                if pending & bit != 0 && vma.contains(&address) {
                    write(frame, address, &resolution, &mut tally);
                    pending &= !bit;
                }
            }
        }
    }
}

fn bits() -> impl Iterator<Item = u128> {
    core::iter::successors(Some(1), |bit| Some(bit << 1))
}

/// Writes the frames that need no file read, and returns a bit for each of the others.
fn write_cached(mm: &MmWithUser, batch: BuildIdFrames<'_>, tally: &mut StackTally) -> u128 {
    let mut locator = Locator::new(&UNLOCKS, mm);
    let mut pending = 0;
    for (bit, frame) in bits().zip(batch.iter()) {
        let address = frame.address();
        let locator = locator.as_mut().map_err(|reason| *reason);
        match locator.and_then(|locator| locate(locator, address)) {
            Ok(mapping) if mapping.resolution.is_pending() => pending |= bit,
            Ok(mapping) => write(frame, address, &mapping.resolution, tally),
            Err(reason) => write(frame, address, &Resolution::raw(reason), tally),
        }
    }
    pending
}

/// Returns the addresses of the VMA at `address`, and the result for frames in it.
fn read_file_at(
    mm: &MmWithUser,
    address: u64,
    budget: &mut ReadBudget,
) -> Result<(Range<u64>, Resolution), RawReason> {
    // With a reference to the file, every lock can go at the end of this statement.
    let (file, lock, addresses, bias) =
        Locator::new(&UNLOCKS, mm)?.with_vma(address, |vma, lock| {
            // There was a file here a moment ago.
            let Backing::File(file) = Backing::of(vma) else {
                return Err(RawReason::Changed);
            };
            Ok((
                ARef::from(file),
                lock,
                vma.start() as u64..vma.end() as u64,
                vma::bias(vma),
            ))
        })??;
    let id = file::read_id(&file, Requester::BpfProgram, budget);
    Ok((addresses, Resolution::new(id, lock, bias)))
}
