// SPDX-License-Identifier: GPL-2.0

//! Turns the kernel addresses of samples into frames of one recording.

use bidprof_format::Frame;
use foldhash::HashMap;

use super::recording::{ObjectKey, Recording};
use crate::capture::events::Sample;
use crate::clock::Time;
use crate::objects::kernel::KernelSymbols;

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

impl KernelFrames {
    /// A wait's stack leaves out the BPF program that took it.
    pub fn append(
        &mut self,
        sample: &Sample<'_>,
        time: Time,
        is_wait: bool,
        symbols: &mut KernelSymbols,
        recording: &mut Recording,
        out: &mut Vec<u32>,
    ) {
        let mut skips = is_wait;
        for (depth, address) in sample.kernel_frames().enumerate() {
            let key = (address, depth > 0);
            let holds = |it: &Known| {
                it.valid.is_none_or(|(generation, since)| {
                    generation == symbols.generation && since <= time
                })
            };
            let known = self
                .known
                .get(&key)
                .copied()
                .filter(holds)
                .unwrap_or_else(|| {
                    let known = find(key, time, symbols, recording);
                    self.known.insert(key, known);
                    known
                });
            skips &= known.is_tracing;
            out.extend((!skips).then_some(known.frame));
        }
    }
}

#[cold]
fn find(
    (address, return_address): (u64, bool),
    time: Time,
    symbols: &mut KernelSymbols,
    recording: &mut Recording,
) -> Known {
    let mut frame = Frame {
        object: 0,
        offset: 0,
        raw: false,
        return_address,
        symbol: None,
    };
    let Some(place) = symbols.place(address.wrapping_sub(return_address.into()), time) else {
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
