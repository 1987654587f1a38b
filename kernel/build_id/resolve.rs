// SPDX-License-Identifier: GPL-2.0

//! Resolves the frames of one stack, which is `current`'s.
//!
//! Context: [`resolve`] runs in any. [`resolve_sleepable`] reads files with no lock held.

use crate::{
    backing::Backing,
    error::RawReason,
    file::{
        self,
        source::Budget,
        Caller, //
    },
    frames::{
        Frame,
        Frames, //
    },
    locate::{
        self,
        Locator, //
    },
    mapping::Resolution,
    ranges::Range,
    service::Service,
    stats::{
        Origin,
        Tally, //
    },
};
use kernel::{
    mm::MmWithUser,
    sync::aref::ARef, //
};

/// Resolves `frames` without sleeping.
pub(crate) fn resolve(service: &'static Service, mm: &MmWithUser, frames: Frames<'_>) {
    let mut locator = match Locator::new(service, &service.unlocks, mm) {
        Ok(locator) => locator,
        Err(reason) => return refuse(service, frames, reason),
    };
    let (mut tally, mut budget) = (Tally::new(&service.stats), Budget::for_stack());
    for frame in frames.iter() {
        let address = frame.address();
        match locator.identify(address, &mut budget) {
            Ok(mapping) => write(frame, address, &mapping.resolution, &mut tally),
            Err(reason) => write(frame, address, &Resolution::raw(reason), &mut tally),
        }
    }
}

#[inline]
fn write(frame: Frame<'_>, address: u64, resolution: &Resolution, tally: &mut Tally<'_>) {
    frame.set(
        &resolution.status_and_id,
        address.wrapping_add(resolution.bias),
    );
    tally.add(resolution.counted_as);
}

/// Leaves every frame raw.
#[cold]
pub(crate) fn refuse(service: &Service, frames: Frames<'_>, reason: RawReason) {
    let (mut tally, raw) = (Tally::new(&service.stats), Resolution::raw(reason));
    for frame in frames.iter() {
        write(frame, frame.address(), &raw, &mut tally);
    }
}

/// Resolves `frames`, reading from disk what is not in memory.
// Apart, so that the usual path does not pay for its registers and stack.
#[inline(never)]
pub(crate) fn resolve_sleepable(service: &'static Service, mm: &MmWithUser, frames: Frames<'_>) {
    let (mut tally, mut budget) = (Tally::new(&service.stats), Budget::for_stack());
    // Remembered mappings are lost in a sleep, so each file settles all its frames in a batch.
    for batch in frames.chunks(u128::BITS as usize) {
        let mut pending = write_known(service, mm, batch, &mut tally);
        while let Some(first) = batch.get(pending.trailing_zeros() as usize) {
            let mut address = first.address();
            let read = read_file_at(service, mm, address, &mut budget);
            let vma = read.unwrap_or_else(|reason| Range {
                start: address,
                len: 1,
                value: Resolution::raw(reason),
            });
            write(first, address, &vma.value, &mut tally);
            pending &= pending.wrapping_sub(1);

            for (bit, frame) in bits().zip(batch.iter()) {
                address = frame.address();
                if pending & bit != 0 && vma.contains(address) {
                    write(frame, address, &vma.value, &mut tally);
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
fn write_known(
    service: &'static Service,
    mm: &MmWithUser,
    batch: Frames<'_>,
    tally: &mut Tally<'_>,
) -> u128 {
    let mut locator = Locator::new(service, &service.unlocks, mm);
    let mut pending = 0;
    for (bit, frame) in bits().zip(batch.iter()) {
        let address = frame.address();
        let locator = locator.as_mut().map_err(|reason| *reason);
        match locator.and_then(|locator| locator.locate(address)) {
            Ok(mapping) if mapping.resolution.is_pending() => pending |= bit,
            Ok(mapping) => write(frame, address, &mapping.resolution, tally),
            Err(reason) => write(frame, address, &Resolution::raw(reason), tally),
        }
    }
    pending
}

fn read_file_at(
    service: &'static Service,
    mm: &MmWithUser,
    address: u64,
    budget: &mut Budget,
) -> Result<Range<Resolution>, RawReason> {
    // With a reference to the file, every lock can go at the end of this statement.
    let (file, held_by, vma) =
        Locator::new(service, &service.unlocks, mm)?.with_vma(address, |vma, held_by| {
            match Backing::of(vma) {
                Backing::File(file) => Ok((
                    ARef::from(file),
                    held_by,
                    locate::range_of(vma, locate::bias(vma)),
                )),
                // There was a file here a moment ago.
                _ => Err(RawReason::Changed),
            }
        })??;
    let read = file::read_id(service, &file, Caller::Program, budget);
    let origin = read.map_or(Origin::Read, |(_, origin)| origin);
    Ok(Range {
        start: vma.start,
        len: vma.len,
        value: Resolution::new(read.map(|(id, _)| id), origin, held_by, vma.value),
    })
}
