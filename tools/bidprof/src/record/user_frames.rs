// SPDX-License-Identifier: GPL-2.0

//! Turns the user frames of samples into frames of one recording.

use std::borrow::Cow;
use std::rc::Rc;
use std::slice;
use std::sync::Arc;

use bidprof_format::{BuildId, Frame, Identity, Object, ObjectKind, StackEnd};

use super::recording::{ObjectKey, Recording};
use crate::capture::events::{
    ADDRESS_SIZE, LOOKED_UP_SIZE, PaddedId, Sample, UserFrame, UserStack,
};
use crate::clock::Time;
use crate::objects::binaries::{Binaries, Search};
use crate::objects::mapped_file::Mapped;
use crate::objects::memory::{ById, Memory};
use crate::process::jit::Jit;
use crate::text;
use crate::warnings::Warnings;

const RECENT_BITS: u32 = 12;

/// One sample, and all that its frames depend on.
pub struct SampleContext<'a> {
    pub sample: &'a Sample<'a>,
    pub time: Time,
    pub memory: &'a Memory,
    pub jit: Option<&'a Rc<Jit>>,
    pub binaries: &'a Binaries,
    pub warnings: &'a Warnings,
}

/// Where a user frame points.
enum Place<'a> {
    /// At an offset in one of these mappings' files.
    Files(&'a [Arc<Search>], u64),
    /// In a file with this ID, of whose mapping nothing is known.
    Unseen(PaddedId, u64),
    Generated(u64),
    /// Not at code. The address is 0 if it is not known.
    Nowhere(u64),
}

/// False for the offsets that a stock kernel makes of junk return addresses.
fn may_have_code_at(search: &Search, offset: u64) -> bool {
    match search
        .binary()
        .map_or(&[][..], |binary| &binary.elf.segments)
    {
        [] => offset < 1 << 40,
        // A return address can be just past the end.
        segments => segments.iter().any(|it| {
            offset
                .checked_sub(it.offset)
                .is_some_and(|far| far <= it.size)
        }),
    }
}

impl<'a> Place<'a> {
    fn of(frame: UserFrame, memory: &'a Memory, by_id: &'a ById) -> Self {
        let offset = frame.offset;
        match frame.id().map(|id| (id, by_id.get(&id))) {
            Some((_, Some(files))) if files.iter().any(|it| may_have_code_at(it, offset)) => {
                Self::Files(files, offset)
            }
            Some((id, None)) if offset < 1 << 40 => Self::Unseen(id, offset),
            Some(_) => Self::Nowhere(0),
            None => match memory.space.find(offset) {
                Some((Some(search), offset)) => Self::Files(slice::from_ref(search), offset),
                Some((None, _)) => Self::Generated(offset),
                None => Self::Nowhere(offset),
            },
        }
    }
}

/// Linkers make IDs of 8, 16 or 20 bytes.
fn unpad(id: &PaddedId) -> Option<BuildId> {
    let ends_at = |&length: &usize| id[length..].iter().all(|&byte| byte == 0);
    BuildId::new(&id[..[8, 16].into_iter().find(ends_at).unwrap_or(id.len())])
}

/// All that decides which frame of the recording a user frame is, unless its code is generated.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    frame: UserFrame,
    /// Bit 0 marks a return address. Above it are the memory's version, and whether it is known.
    context: u64,
}

#[derive(Clone, Copy)]
struct Recent {
    key: Key,
    index: u32,
    raw: bool,
    is_code: bool,
}

impl Key {
    fn none() -> Self {
        Self {
            frame: UserFrame::default(),
            context: u64::MAX,
        }
    }

    #[inline]
    fn slot(self) -> usize {
        let mixed = self.frame.offset.wrapping_add(self.context << 7);
        (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS)) as usize
    }
}

pub struct UserFrames {
    /// Most frames are found here, with no search for their file.
    recent: Box<[Recent; 1 << RECENT_BITS]>,
}

impl UserFrames {
    pub fn new() -> Self {
        let none = Recent {
            key: Key::none(),
            index: 0,
            raw: false,
            is_code: false,
        };
        Self {
            recent: Box::new([none; 1 << RECENT_BITS]),
        }
    }

    /// Appends the index of each frame to `out`. Returns how many of them are raw.
    pub fn append(
        &mut self,
        scene: &SampleContext<'_>,
        recording: &mut Recording,
        out: &mut Vec<u32>,
    ) -> u64 {
        let raw = match scene.sample.user() {
            UserStack::LookedUp(bytes) => {
                let frames = bytes.chunks_exact(LOOKED_UP_SIZE).map(UserFrame::looked_up);
                self.append_each(frames, scene, recording, out)
            }
            UserStack::Addresses(bytes) => {
                let frames = bytes.chunks_exact(ADDRESS_SIZE).map(UserFrame::address);
                self.append_each(frames, scene, recording, out)
            }
        };
        if !matches!(scene.sample.head.end, StackEnd::Unknown | StackEnd::Whole) {
            out.push(recording.gap());
        }
        raw
    }

    fn append_each(
        &mut self,
        frames: impl ExactSizeIterator<Item = UserFrame> + DoubleEndedIterator + Clone,
        scene: &SampleContext<'_>,
        recording: &mut Recording,
        out: &mut Vec<u32>,
    ) -> u64 {
        let memory = scene.memory;
        let by_id = memory
            .by_id()
            .map_or_else(|| Cow::Owned(memory.by_id_so_far()), Cow::Borrowed);
        let mut context =
            (memory.space.version() << 2) | (u64::from(matches!(by_id, Cow::Borrowed(_))) << 1);

        // Past code without frame pointers, a walk by them reads data as return addresses.
        let is_code = |frame| {
            let key = Key {
                frame,
                context: context | 1,
            };
            let recent = &self.recent[key.slot()];
            recent.key == key && recent.is_code
                || !matches!(Place::of(frame, memory, &by_id), Place::Nowhere(_))
        };
        let depth = match scene.sample.head.end {
            StackEnd::Whole => frames.len(),
            _ => frames.clone().rposition(is_code).unwrap_or(0) + 1,
        };
        let start = out.len();
        out.resize(start + depth.min(frames.len()), 0);

        let mut raw = 0;
        for (index, frame) in out[start..].iter_mut().zip(frames) {
            let key = Key { frame, context };
            let recent = &mut self.recent[key.slot()];
            if recent.key != key {
                *recent = find(key, scene, &by_id, recording);
            }
            *index = recent.index;
            raw += u64::from(recent.raw);
            context |= 1;
        }
        raw
    }
}

#[cold]
fn find(key: Key, scene: &SampleContext<'_>, by_id: &ById, recording: &mut Recording) -> Recent {
    let place = Place::of(key.frame, scene.memory, by_id);
    let is_code = !matches!(place, Place::Nowhere(_));
    let (object, offset) = match place {
        Place::Files(files, offset) => (file_object(files, scene, recording), offset),
        Place::Unseen(id, offset) => (unread_object(unpad(&id), None, recording), offset),
        Place::Generated(address) => (recording.plain_object(ObjectKey::Generated), address),
        Place::Nowhere(address) => (recording.plain_object(ObjectKey::Unmapped), address),
    };
    let (raw, return_address) = (key.frame.is_raw() || !is_code, key.context & 1 != 0);
    let frame = Frame {
        object,
        offset,
        raw,
        return_address,
        symbol: None,
    };
    let Place::Generated(_) = place else {
        return Recent {
            key,
            index: recording.frame(frame),
            raw,
            is_code,
        };
    };

    let index = match scene.jit {
        Some(jit) => recording.jit_frame(frame, jit, scene.time),
        None => recording.frame(frame),
    };
    Recent {
        key: Key::none(),
        index,
        raw,
        is_code,
    }
}

fn unread_object(id: Option<BuildId>, search: Option<&Search>, recording: &mut Recording) -> u32 {
    let mapping = search.map(|it| &it.mapped.mapping);
    let mut object = Object::new(ObjectKind::File, id, mapping.map_or(&[], |it| &it.path));
    object.key = search.map(Search::file_key);
    let key = ObjectKey::Unread(object.id.clone(), object.key.as_ref().map(|it| it.digest));
    recording.find_object(&key).unwrap_or_else(|| {
        object.mapped_offset = mapping.map(|it| it.offset);
        object.identity = Identity::Unread;
        recording.add_object(key, &object, Vec::new())
    })
}

fn file_object(files: &[Arc<Search>], scene: &SampleContext<'_>, recording: &mut Recording) -> u32 {
    let serial = |search: &Arc<Search>| search.binary().map_or(u64::MAX, |binary| binary.serial);
    let Some(first) = files.iter().find_map(|search| search.binary()) else {
        let search = &files[0];
        let cause = search.found.get().and_then(|it| it.as_ref().err());
        let cause = cause.map_or("its file system did not answer in time", String::as_str);
        scene.warnings.add(format!(
            "cannot read {}: {cause}",
            text::printable(&search.mapped.mapping.path)
        ));
        return unread_object(search.id().cloned(), Some(search), recording);
    };
    let key = ObjectKey::Binaries(files.iter().map(serial).collect());
    if let Some(index) = recording.find_object(&key) {
        return index;
    }

    let kind = if first.elf.id.is_some() {
        ObjectKind::File
    } else {
        ObjectKind::HashedFile
    };
    let mut object = Object::new(kind, first.elf.id.clone(), &first.path);
    object.mapped_offset = Some(files[0].mapped.mapping.offset);
    (object.segments, object.image) = (first.elf.segments.clone(), first.image.clone());
    let mut awaited = Vec::new();
    if object.image.is_empty() {
        object.identity = if files.len() > 1 {
            Identity::Ambiguous
        } else {
            object.key = Some(files[0].file_key());
            Identity::Unread
        };
        let all: Option<Vec<_>> = files
            .iter()
            .map(|search| search.binary().cloned())
            .collect();
        awaited = all.unwrap_or_default();
    }
    let head = &scene.sample.head;
    for (binary, search) in awaited.iter().zip(files) {
        // The search may have been for another process that has this file, or for an ancestor.
        let mut mapped = Mapped {
            pid: head.pid,
            tid: head.tid,
            ..search.mapped.clone()
        };
        let mut regions = scene.memory.space.regions();
        let own = regions.find(|(_, it)| it.as_ref().is_some_and(|it| Arc::ptr_eq(it, search)));
        mapped.mapping.addresses = own.map_or(mapped.mapping.addresses, |(addresses, _)| addresses);
        scene.binaries.keep(binary, mapped);
    }
    recording.add_object(key, &object, awaited)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_padded_id_finds_its_likely_length() {
        let mut padded = PaddedId::default();
        padded[..5].copy_from_slice(b"short");
        assert_eq!(unpad(&padded).unwrap().as_bytes(), b"short\0\0\0");
        padded[16] = 1;
        assert_eq!(unpad(&padded).unwrap().as_bytes(), padded);
    }
}
