// SPDX-License-Identifier: GPL-2.0

//! Turns the user frames of samples into frames of one recording.

use std::rc::Rc;

use bidprof_format::{BuildId, Frame, Identity, Object, ObjectKind, StackEnd};

use super::recording::{ObjectKey, Recording};
use crate::capture::events::{PaddedId, Sample};
use crate::capture::user_stack::{FileOffset, UserFrame};
use crate::clock::Time;
use crate::objects::binaries::{Binaries, Search};
use crate::objects::mapped_file::Mapped;
use crate::objects::memory::{FileRegion, Memory, is_generated};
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

/// Gaps do not count.
pub struct FrameCounts {
    pub all: u64,
    pub raw: u64,
}

/// Where a user frame points.
enum Place<'a> {
    /// At an offset in one of these mappings' files.
    Files(Vec<FileRegion<'a>>, u64),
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

fn place_of<'a>(frame: &UserFrame, memory: &'a Memory) -> Place<'a> {
    let instruction = frame.instruction();
    let region = instruction.and_then(|it| memory.file_at(it));
    if let Some(FileOffset { id, offset }) = frame.file() {
        if let Some(region) = region.filter(|it| it.search.padded_id() == Some(id)) {
            return Place::Files(vec![region], offset);
        }
        // A walk by frame pointers gives no address, and a mapping may not have been reported.
        let files = memory.files_with_id(id);
        return if files.iter().any(|it| may_have_code_at(it.search, offset)) {
            Place::Files(files, offset)
        } else if files.is_empty() && offset < 1 << 40 {
            Place::Unseen(id, offset)
        } else {
            Place::Nowhere(0)
        };
    }
    let address = frame.address;
    match (instruction.and_then(|it| memory.space.find(it)), region) {
        (Some((code, offset)), Some(region)) if !is_generated(code) => {
            let offset = offset.wrapping_add(frame.is_return_address().into());
            Place::Files(vec![region], offset)
        }
        (Some(_), _) => Place::Generated(address),
        (None, _) => Place::Nowhere(address),
    }
}

/// Linkers make IDs of 8, 16 or 20 bytes.
fn unpad(id: &PaddedId) -> Option<BuildId> {
    let ends_at = |&length: &usize| id[length..].iter().all(|&byte| byte == 0);
    BuildId::new(&id[..[8, 16].into_iter().find(ends_at).unwrap_or(id.len())])
}

/// All that decides which frame of the recording a user frame is, unless its code is generated.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Key {
    frame: UserFrame,
    memory_version: u64,
    is_memory_resolved: bool,
}

/// The default matches no frame.
#[derive(Clone, Copy, Default)]
struct Recent {
    key: Key,
    index: u32,
    raw: bool,
    is_code: bool,
}

impl Key {
    #[inline]
    fn slot(&self) -> usize {
        let place = self.frame.quick_hash();
        let mixed = place.wrapping_add(self.memory_version << 9);
        (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS)) as usize
    }
}

pub struct UserFrames {
    /// Most frames are found here, with no search for their file.
    recent: Box<[Recent; 1 << RECENT_BITS]>,
}

impl UserFrames {
    pub fn new() -> Self {
        Self {
            recent: Box::new([Recent::default(); 1 << RECENT_BITS]),
        }
    }

    /// Appends the index of each frame and each gap to `out`.
    pub fn append(
        &mut self,
        context: &SampleContext<'_>,
        recording: &mut Recording,
        out: &mut Vec<u32>,
    ) -> FrameCounts {
        let SampleContext { sample, memory, .. } = *context;
        let (memory_version, is_memory_resolved) = (memory.space.version(), memory.is_resolved());
        let key_of = |frame| Key {
            frame,
            memory_version,
            is_memory_resolved,
        };

        // Past code without frame pointers, a walk by them reads data as return addresses.
        let is_code = |frame| {
            let key = key_of(frame);
            let recent = &self.recent[key.slot()];
            recent.key == key && recent.is_code
                || !matches!(place_of(&frame, memory), Place::Nowhere(_))
        };
        let mut depth = sample.user().len();
        if !sample.head.reaches_start {
            depth = depth.min(sample.user().frames().rposition(is_code).unwrap_or(0) + 1);
        }

        let mut raw = 0;
        for frame in sample.user().frames().take(depth) {
            if frame.is_guess() {
                out.push(recording.gap());
            }
            let key = key_of(frame);
            let recent = &mut self.recent[key.slot()];
            if recent.key != key {
                *recent = find(key, place_of(&frame, memory), context, recording);
            }
            out.push(recent.index);
            raw += u64::from(recent.raw);
        }
        if !sample.head.reaches_start && sample.head.end != StackEnd::Unknown {
            out.push(recording.gap());
        }
        FrameCounts {
            all: depth as u64,
            raw,
        }
    }
}

#[cold]
fn find(
    key: Key,
    place: Place<'_>,
    context: &SampleContext<'_>,
    recording: &mut Recording,
) -> Recent {
    let is_code = !matches!(place, Place::Nowhere(_));
    let (object, offset) = match place {
        Place::Files(ref files, offset) => (file_object(files, context, recording), offset),
        Place::Unseen(id, offset) => (unread_object(unpad(&id), None, recording), offset),
        Place::Generated(address) => (recording.plain_object(ObjectKey::Generated), address),
        Place::Nowhere(address) => (recording.plain_object(ObjectKey::Unmapped), address),
    };
    let (raw, return_address) = (
        key.frame.file().is_none() || !is_code,
        key.frame.is_return_address(),
    );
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

    let index = match context.jit {
        Some(jit) => recording.jit_frame(frame, jit, context.time),
        None => recording.frame(frame),
    };
    Recent {
        key: Key::default(),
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

fn file_object(
    files: &[FileRegion<'_>],
    context: &SampleContext<'_>,
    recording: &mut Recording,
) -> u32 {
    let serial = |it: &FileRegion<'_>| it.search.binary().map_or(u64::MAX, |binary| binary.serial);
    let Some(first) = files.iter().find_map(|it| it.search.binary()) else {
        let search = files[0].search;
        let cause = search.found.get().and_then(|it| it.as_ref().err());
        let cause = cause.map_or("its file system did not answer in time", String::as_str);
        context.warnings.add(format!(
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
    object.mapped_offset = Some(files[0].search.mapped.mapping.offset);
    (object.segments, object.image) = (first.elf.segments.clone(), first.image.clone());
    let mut awaited = Vec::new();
    if object.image.is_empty() {
        object.identity = if files.len() > 1 {
            Identity::Ambiguous
        } else {
            object.key = Some(files[0].search.file_key());
            Identity::Unread
        };
        let all: Option<Vec<_>> = files.iter().map(|it| it.search.binary().cloned()).collect();
        awaited = all.unwrap_or_default();
    }
    let head = &context.sample.head;
    for (binary, FileRegion { addresses, search }) in awaited.iter().zip(files) {
        // The search may have been for another process that has this file, or for an ancestor.
        let mut mapped = Mapped {
            pid: head.pid,
            tid: head.tid,
            ..search.mapped.clone()
        };
        mapped.mapping.addresses = addresses.clone();
        context.binaries.keep(binary, mapped);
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
