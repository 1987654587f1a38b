// SPDX-License-Identifier: GPL-2.0

//! Turns the user frames of samples into frames of the recording.

use std::io::Write;

use bidprof_format::{Frame, ObjectKind, Writer};
use foldhash::HashMap;

use crate::capture::events::{ADDRESS_SIZE, LOOKED_UP_SIZE, UserFrame, UserStack};
use crate::objects::binaries::{ANONYMOUS, Binaries, BinaryIndex, Held};
use crate::process::address_space::AddressSpace;

const RECENT_BITS: u32 = 12;

/// Where a user frame points.
struct Place {
    binary: BinaryIndex,
    offset: u64,
    raw: bool,
    is_code: bool,
}

impl Place {
    fn of(frame: UserFrame, space: &AddressSpace<Held>, binaries: &mut Binaries) -> Self {
        let (binary, offset, raw, is_code) = match frame.id() {
            Some(id) => {
                let binary = binaries.of_frame(&id);
                match binaries.may_have_code_at(binary, frame.offset) {
                    true => (binary, frame.offset, false, true),
                    false => (ANONYMOUS, 0, true, false),
                }
            }
            None => match space.find(frame.offset) {
                Some((held, offset)) => (held.binary, offset, true, true),
                None => (ANONYMOUS, frame.offset, true, false),
            },
        };
        Self {
            binary,
            offset,
            raw,
            is_code,
        }
    }
}

/// All that decides which frame of the recording a user frame is.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    frame: UserFrame,
    /// Bit 0 marks a return address. Above it, a raw frame has the version of its address space.
    context: u64,
}

#[derive(Clone, Copy)]
struct Recent {
    key: Key,
    index: u32,
    raw: bool,
}

impl Recent {
    fn none() -> Self {
        let (frame, context) = (UserFrame::default(), u64::MAX);
        Self {
            key: Key { frame, context },
            index: 0,
            raw: false,
        }
    }
}

/// Indexes in the recording.
#[derive(Default)]
struct Written {
    objects: HashMap<BinaryIndex, u32>,
    frames: HashMap<Frame, u32>,
}

impl Written {
    fn object(
        &mut self,
        binary: BinaryIndex,
        binaries: &mut Binaries,
        writer: &mut Writer<impl Write>,
    ) -> u32 {
        match (binaries.sampled(binary), self.objects.get(&binary)) {
            // Sampled before, when its file was not to be had.
            (Some(object), Some(&index)) if object.kind != ObjectKind::HashedFile => {
                writer.segments(index, &object.segments);
            }
            (Some(object), _) => _ = self.objects.insert(binary, writer.object(object)),
            (None, _) => {}
        }
        self.objects[&binary]
    }
}

pub struct UserFrames {
    pub total: u64,
    pub raw: u64,
    written: Written,
    /// By a hash of the offset. Most frames are found here, with no search for their binary.
    recent: Box<[Recent; 1 << RECENT_BITS]>,
}

impl UserFrames {
    pub fn new() -> Self {
        Self {
            total: 0,
            raw: 0,
            written: Written::default(),
            recent: Box::new([Recent::none(); 1 << RECENT_BITS]),
        }
    }

    /// For when a binary must learn of its next sample.
    pub fn forget_recent(&mut self) {
        self.recent.fill(Recent::none());
    }

    /// Appends the index of each frame to `out`, and writes those that are new.
    pub fn append(
        &mut self,
        stack: UserStack<'_>,
        space: &AddressSpace<Held>,
        binaries: &mut Binaries,
        writer: &mut Writer<impl Write>,
        out: &mut Vec<u32>,
    ) {
        match stack {
            UserStack::LookedUp(bytes) => {
                let frames = bytes.chunks_exact(LOOKED_UP_SIZE).map(UserFrame::looked_up);
                self.append_each(frames, space, binaries, writer, out);
            }
            UserStack::Addresses(bytes) => {
                let frames = bytes.chunks_exact(ADDRESS_SIZE).map(UserFrame::address);
                self.append_each(frames, space, binaries, writer, out);
            }
        }
    }

    fn append_each(
        &mut self,
        frames: impl ExactSizeIterator<Item = UserFrame> + DoubleEndedIterator + Clone,
        space: &AddressSpace<Held>,
        binaries: &mut Binaries,
        writer: &mut Writer<impl Write>,
        out: &mut Vec<u32>,
    ) {
        // Past code without frame pointers, the kernel reads data as return addresses.
        let is_code = |frame| Place::of(frame, space, binaries).is_code;
        let depth = frames.clone().rposition(is_code).unwrap_or(0) + 1;
        let start = out.len();
        out.resize(start + depth.min(frames.len()), 0);

        let (version, mut returns, mut raw) = (space.version() << 1, 0, 0);
        for (index, frame) in out[start..].iter_mut().zip(frames) {
            let context = if frame.is_raw() { version } else { 0 } | returns;
            let hash = frame.offset.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS);
            let recent = &mut self.recent[hash as usize];
            let key = Key { frame, context };
            if recent.key != key {
                *recent = find(key, &mut self.written, space, binaries, writer);
            }
            *index = recent.index;
            raw += u64::from(recent.raw);
            returns = 1;
        }
        self.total += (out.len() - start) as u64;
        self.raw += raw;
    }
}

#[cold]
fn find(
    key: Key,
    written: &mut Written,
    space: &AddressSpace<Held>,
    binaries: &mut Binaries,
    writer: &mut Writer<impl Write>,
) -> Recent {
    let place = Place::of(key.frame, space, binaries);
    let frame = Frame {
        object: written.object(place.binary, binaries, writer),
        offset: place.offset,
        raw: place.raw,
        return_address: key.context & 1 != 0,
        symbol: None,
    };
    Recent {
        key,
        index: *written
            .frames
            .entry(frame)
            .or_insert_with(|| writer.frame(&frame)),
        raw: place.raw,
    }
}
