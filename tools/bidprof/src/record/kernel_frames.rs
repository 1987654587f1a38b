// SPDX-License-Identifier: GPL-2.0

//! Turns the kernel addresses of samples into frames of one recording.

use std::rc::Rc;

use bidprof_format::Frame;
use foldhash::HashMap;

use super::recording::{ObjectKey, Recording};
use super::series::Taken;
use crate::clock::Time;
use crate::objects::kernel::{KernelPlace, KernelSymbols};

/// What was at each kernel address of a sample.
pub type KernelPlaces = Vec<Option<Rc<KernelPlace>>>;

#[derive(Clone, Copy)]
struct Known {
    frame: u32,
    /// Outside the image: the symbols' generation, and the earliest time that it holds for.
    valid: Option<(u64, Time)>,
    is_tracing: bool,
}

#[derive(Default)]
pub struct KernelFrames {
    /// By address, and whether it is a return address.
    known: HashMap<(u64, bool), Known>,
}

/// For a sample that is written later, when other code may have its addresses.
pub fn places(taken: &Taken<'_>, symbols: &mut KernelSymbols) -> KernelPlaces {
    let addresses = taken.sample.kernel_frames().enumerate();
    addresses
        .map(|(depth, address)| symbols.place(address.wrapping_sub((depth > 0).into()), taken.time))
        .collect()
}

impl KernelFrames {
    /// A wait's stack leaves out the BPF program that took it.
    pub fn append(
        &mut self,
        taken: &Taken<'_>,
        symbols: &mut KernelSymbols,
        recording: &mut Recording,
        out: &mut Vec<u32>,
    ) {
        let mut skips = taken.wait.is_some();
        for (depth, address) in taken.sample.kernel_frames().enumerate() {
            let known = match taken.kernel_places.get(depth) {
                Some(place) => add(place.as_deref(), depth > 0, symbols, recording),
                None => self.find((address, depth > 0), taken.time, symbols, recording),
            };
            skips &= known.is_tracing;
            out.extend((!skips).then_some(known.frame));
        }
    }

    fn find(
        &mut self,
        key @ (address, return_address): (u64, bool),
        time: Time,
        symbols: &mut KernelSymbols,
        recording: &mut Recording,
    ) -> Known {
        let holds = |(generation, since)| generation == symbols.generation && since <= time;
        if let Some(known) = self.known.get(&key).filter(|it| it.valid.is_none_or(holds)) {
            return *known;
        }
        let place = symbols.place(address.wrapping_sub(return_address.into()), time);
        let known = add(place.as_deref(), return_address, symbols, recording);
        self.known.insert(key, known);
        known
    }
}

#[cold]
fn add(
    place: Option<&KernelPlace>,
    return_address: bool,
    symbols: &KernelSymbols,
    recording: &mut Recording,
) -> Known {
    let mut frame = Frame {
        object: 0,
        offset: 0,
        raw: false,
        return_address,
        symbol: None,
    };
    let Some(place) = place else {
        frame.object = recording.plain_object(ObjectKey::Kernel);
        return Known {
            frame: recording.frame(frame),
            valid: Some((u64::MAX, 0)),
            is_tracing: true,
        };
    };
    frame.object = recording.plain_object(
        place
            .module
            .clone()
            .map_or(ObjectKey::Kernel, ObjectKey::Module),
    );
    frame.offset = place.offset + u64::from(return_address);
    frame.symbol = Some(recording.string(place.function.as_bytes()));
    Known {
        frame: recording.frame(frame),
        valid: place
            .module
            .as_ref()
            .map(|_| (symbols.generation, place.since)),
        is_tracing: ["bpf_", "__bpf_", "__traceiter_"]
            .iter()
            .any(|it| place.function.starts_with(it)),
    }
}
