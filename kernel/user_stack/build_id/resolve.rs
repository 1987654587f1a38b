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

/// Where a lookup leaves an mm lock that only an irq_work can release.
static DEFERRED_UNLOCKS: SetOnce<UnlockSlots> = SetOnce::new();

pub(super) fn init() -> Result {
    DEFERRED_UNLOCKS.populate(UnlockSlots::new()?);
    Ok(())
}

pub(crate) fn busy_slots() -> usize {
    DEFERRED_UNLOCKS.as_ref().map_or(0, UnlockSlots::busy)
}

/// Returns the mapping at `address`. Its resolution is pending unless the ID is cached.
#[inline(always)]
pub(crate) fn mapping_with_cached_id<'a>(
    locator: &'a mut Locator<'_>,
    address: u64,
) -> Result<&'a Mapping, RawReason> {
    locator.locate(address, false, |inode, _, rcu| file::cached_id(inode, rcu))
}

/// Returns the mapping at `address` with its ID, and does not wait.
#[inline(always)]
pub(crate) fn mapping_with_id<'a>(
    locator: &'a mut Locator<'_>,
    address: u64,
    budget: &mut ReadBudget,
) -> Result<&'a Mapping, RawReason> {
    // A miss starts a background read only for executable mappings: a frame elsewhere is bogus.
    locator.locate(address, true, |inode, is_code, rcu| {
        Some(file::id_without_waiting(inode, is_code, budget, rcu))
    })
}

/// Resolves `frames` without sleeping.
pub(super) fn resolve(mm: &MmWithUser, frames: BuildIdFrames<'_>) {
    let mut locator = match Locator::new(&DEFERRED_UNLOCKS, mm) {
        Ok(locator) => locator,
        Err(reason) => return leave_raw(frames, reason),
    };
    let (mut tally, mut budget) = (StackTally::new(), ReadBudget::for_stack());
    for frame in frames.iter() {
        let address = frame.address();
        match mapping_with_id(&mut locator, address, &mut budget) {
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

/// Resolves `frames` for a sleepable BPF program, reading from disk what is not in memory.
// Not inlined, so that the usual path does not pay for its registers and stack.
#[inline(never)]
pub(super) fn resolve_sleepable(mm: &MmWithUser, frames: BuildIdFrames<'_>) {
    let (mut tally, mut budget) = (StackTally::new(), ReadBudget::for_stack());
    // Cached VMAs do not survive a sleep, so each read resolves all the batch's frames in its VMA.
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
    let mut locator = Locator::new(&DEFERRED_UNLOCKS, mm);
    let mut pending = 0;
    for (bit, frame) in bits().zip(batch.iter()) {
        let address = frame.address();
        let locator = locator.as_mut().map_err(|reason| *reason);
        match locator.and_then(|locator| mapping_with_cached_id(locator, address)) {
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
    let (file, lock_used, addresses, bias) =
        Locator::new(&DEFERRED_UNLOCKS, mm)?.with_vma(address, |vma, lock_used| {
            // There was a file here a moment ago.
            let Backing::File(file) = Backing::of(vma) else {
                return Err(RawReason::Changed);
            };
            Ok((
                ARef::from(file),
                lock_used,
                vma.start() as u64..vma.end() as u64,
                vma::bias(vma),
            ))
        })??;
    let id = file::read_id(&file, Requester::BpfProgram, budget);
    Ok((addresses, Resolution::new(id, lock_used, bias)))
}
