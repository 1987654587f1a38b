// SPDX-License-Identifier: GPL-2.0

//! Turns the user stacks of samples into frames of one file.

use std::sync::Arc;

use bidprof_format::{BuildId, Frame, Identity, Object, ObjectKind, StackEnd};

use super::pending::PendingSample;
use super::writer::{FileWriter, FrameHandle, GAP, ObjectHandle, ObjectKey};
use crate::capture::sample::{FileOffset, PaddedId, Sample, UserFrame};
use crate::objects::binaries::{Binaries, FileLookup};
use crate::objects::memory::{FileRegion, ProcessMemory, is_generated};
use crate::text;

const CACHE_BITS: u32 = 12;
/// No file has code at a larger offset. A stock kernel makes such offsets of junk addresses.
const MAX_CODE_OFFSET: u64 = 1 << 40;

/// These leave out gaps.
#[derive(Default)]
pub struct FrameCounts {
    pub all: u64,
    pub raw: u64,
}

/// Where a user frame points. Each variant has an offset in a file, or else an address.
enum FrameTarget<'a> {
    /// Into the file of one of these mappings. There are several if they share a build ID.
    Files(Vec<FileRegion<'a>>, u64),
    /// Into a file with this ID that was not read. There is no lookup if no mapping was reported.
    UnknownFile(PaddedId, u64, Option<&'a FileLookup>),
    Generated(u64),
    /// At no code. The address is 0 if the kernel gave none.
    NoCode(u64),
}

fn may_have_code_at(lookup: &FileLookup, offset: u64) -> bool {
    let segments = lookup.binary().map_or(&[][..], |it| &it.elf.segments);
    // A return address can be just past the end of its segment.
    let mut ranges = segments
        .iter()
        .map(|it| it.offset..=it.offset.saturating_add(it.size));
    ranges.any(|it| it.contains(&offset)) || segments.is_empty() && offset < MAX_CODE_OFFSET
}

fn target_of<'a>(frame: &UserFrame, memory: &'a ProcessMemory) -> FrameTarget<'a> {
    let instruction = frame.instruction();
    let region = instruction.and_then(|it| memory.file_at(it));
    if let Some(FileOffset { id, offset }) = frame.file() {
        let lookup = region.as_ref().map(|it| &**it.lookup);
        if let Some(region) = region.filter(|it| it.lookup.padded_id() == Some(id)) {
            return FrameTarget::Files(vec![region], offset);
        }
        // A walk by frame pointers gives no address, and a mapping may not have been reported.
        let files = memory.files_with_id(id);
        return if files.iter().any(|it| may_have_code_at(it.lookup, offset)) {
            FrameTarget::Files(files, offset)
        } else if files.is_empty() && offset < MAX_CODE_OFFSET {
            let unread = lookup.filter(|it| it.binary().is_none() && it.id().is_none());
            FrameTarget::UnknownFile(id, offset, unread)
        } else {
            FrameTarget::NoCode(0)
        };
    }
    let address = frame.address;
    match (instruction.and_then(|it| memory.space.find(it)), region) {
        (Some((code, offset)), Some(region)) if !is_generated(code) => {
            let offset = offset.wrapping_add(frame.is_return_address().into());
            FrameTarget::Files(vec![region], offset)
        }
        (Some(_), _) => FrameTarget::Generated(address),
        (None, _) => FrameTarget::NoCode(address),
    }
}

/// Guesses the length of a padded ID. Linkers make IDs of 8, 16 or 20 bytes.
fn unpad(id: &PaddedId) -> Option<BuildId> {
    let ends_at = |&length: &usize| id[length..].iter().all(|&byte| byte == 0);
    BuildId::new(&id[..[8, 16].into_iter().find(ends_at).unwrap_or(id.len())])
}

/// All that decides which frame is written for a user frame, unless its code is generated.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct FrameCacheKey {
    frame: UserFrame,
    memory_version: u64,
    is_memory_resolved: bool,
}

/// The default value matches no frame.
#[derive(Clone, Copy, Default)]
struct CachedFrame {
    key: FrameCacheKey,
    handle: FrameHandle,
    is_raw: bool,
    is_code: bool,
}

impl FrameCacheKey {
    #[inline]
    fn slot(&self) -> usize {
        let sum = self
            .frame
            .quick_hash()
            .wrapping_add(self.memory_version << 9);
        (sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS)) as usize
    }
}

/// The file that a search by build ID last found, for frames that have no address.
struct LastFile {
    id: PaddedId,
    memory_version: u64,
    lookup: Arc<FileLookup>,
    object: ObjectHandle,
}

impl LastFile {
    fn frame_for(&self, key: &FrameCacheKey) -> Option<Frame> {
        let FileOffset { id, offset } = key.frame.file()?;
        let is_same = (id, key.memory_version) == (self.id, self.memory_version)
            && key.frame.instruction().is_none();
        (is_same && may_have_code_at(&self.lookup, offset)).then(|| self.object.frame_at(offset))
    }
}

pub struct UserFrames {
    /// A direct-mapped cache. It spares most frames the search for their mapping.
    cache: Box<[CachedFrame; 1 << CACHE_BITS]>,
    last_file: Option<LastFile>,
    binaries: Arc<Binaries>,
}

impl UserFrames {
    pub fn new(binaries: Arc<Binaries>) -> Self {
        let cache = Box::new([CachedFrame::default(); 1 << CACHE_BITS]);
        Self {
            cache,
            last_file: None,
            binaries,
        }
    }

    /// Pushes the sample's user frames and gaps onto the writer's stack, and adds to `counts`.
    pub fn push(
        &mut self,
        pending: &PendingSample,
        writer: &mut FileWriter,
        counts: &mut FrameCounts,
    ) {
        let PendingSample { sample, memory, .. } = pending;
        if let Some(jit) = &pending.jit {
            jit.apply_updates();
        }
        let (memory_version, is_memory_resolved) = (memory.space.version(), memory.is_resolved());
        let key_of = |frame| FrameCacheKey {
            frame,
            memory_version,
            is_memory_resolved,
        };

        // After a function without a frame pointer, a walk reads data as return addresses. So drop
        // the outermost frames that point at no code.
        let is_code = |frame: &UserFrame| {
            let key = key_of(*frame);
            let cached = &self.cache[key.slot()];
            cached.key == key && cached.is_code
                || !matches!(target_of(frame, memory), FrameTarget::NoCode(_))
        };
        let mut frames = &sample.user_frames[..];
        if !sample.reaches_start && !frames.is_empty() {
            frames = &frames[..=frames.iter().rposition(is_code).unwrap_or(0)];
        }

        for frame in frames {
            if frame.is_guess() {
                writer.push_label(ObjectKey::Gap, GAP);
            }
            let key = key_of(*frame);
            let cached = &mut self.cache[key.slot()];
            if cached.key != key {
                *cached = resolve(key, pending, &mut self.last_file, &self.binaries, writer);
            }
            writer.push_frame(cached.handle);
            counts.raw += u64::from(cached.is_raw);
        }
        counts.all += frames.len() as u64;
        if !sample.reaches_start && sample.stack_end != StackEnd::Unknown {
            writer.push_label(ObjectKey::Gap, GAP);
        }
    }
}

/// Finds or writes the frame for a cache miss.
#[cold]
fn resolve(
    mut key: FrameCacheKey,
    pending: &PendingSample,
    last_file: &mut Option<LastFile>,
    binaries: &Arc<Binaries>,
    writer: &mut FileWriter,
) -> CachedFrame {
    use FrameTarget::{Files, Generated, NoCode, UnknownFile};
    if let Some(mut frame) = last_file.as_ref().and_then(|it| it.frame_for(&key)) {
        frame.return_address = key.frame.is_return_address();
        return CachedFrame {
            key,
            handle: writer.frame(frame),
            is_raw: false,
            is_code: true,
        };
    }
    let (target, sample) = (target_of(&key.frame, &pending.memory), &pending.sample);
    let mut frame = match target {
        Files(ref files, offset) => {
            let object = file_object(files, sample, binaries, writer);
            let is_by_id = key.is_memory_resolved && key.frame.instruction().is_none();
            if let (Some(FileOffset { id, .. }), true) = (key.frame.file(), is_by_id) {
                *last_file = Some(LastFile {
                    id,
                    memory_version: key.memory_version,
                    lookup: files[0].lookup.clone(),
                    object,
                });
            }
            object.frame_at(offset)
        }
        UnknownFile(id, offset, lookup) => {
            unread_object(unpad(&id), lookup, binaries, writer).frame_at(offset)
        }
        Generated(address) => writer
            .fileless_object(ObjectKey::Generated)
            .frame_at(address),
        NoCode(address) => writer
            .fileless_object(ObjectKey::Unmapped)
            .frame_at(address),
    };
    let is_code = !matches!(target, NoCode(_));
    frame.raw = key.frame.file().is_none() || !is_code;
    frame.return_address = key.frame.is_return_address();
    let handle = match (&target, &pending.jit) {
        (Generated(_), Some(jit)) => writer.jit_frame(frame, jit, pending.time),
        _ => writer.frame(frame),
    };
    // The name of generated code depends on the sample's time, so it must not be cached.
    if matches!(target, Generated(_)) {
        key = FrameCacheKey::default();
    }
    CachedFrame {
        key,
        handle,
        is_raw: frame.raw,
        is_code,
    }
}

/// Finds or writes the object of a file that could not be read, and warns of its `lookup`.
fn unread_object(
    id: Option<BuildId>,
    lookup: Option<&FileLookup>,
    binaries: &Binaries,
    writer: &mut FileWriter,
) -> ObjectHandle {
    if let Some(lookup) = lookup {
        let cause = lookup.result.get().and_then(|it| it.as_ref().err());
        let cause = cause.map_or("its file system did not answer in time", String::as_str);
        let name = text::printable(&lookup.mapped.mapping.path);
        binaries
            .warnings
            .add(format!("cannot read {name}: {cause}"));
    }
    let mapping = lookup.map(|it| &it.mapped.mapping);
    let mut object = Object::new(ObjectKind::File, id, mapping.map_or(&[], |it| &it.path));
    object.key = lookup.map(FileLookup::file_key);
    let key = ObjectKey::Unread(object.id.clone(), object.key.as_ref().map(|it| it.digest));
    writer.find_object(&key).unwrap_or_else(|| {
        object.mapped_offset = mapping.map(|it| it.offset);
        object.identity = Identity::Unread;
        writer.add_object(key, &object, Vec::new())
    })
}

/// Finds or writes the object that stands for `files`. A new one has its binaries archived.
fn file_object(
    files: &[FileRegion<'_>],
    sample: &Sample,
    binaries: &Arc<Binaries>,
    writer: &mut FileWriter,
) -> ObjectHandle {
    let lookup = files[0].lookup;
    let Some(first) = files.iter().find_map(|it| it.lookup.binary()) else {
        return unread_object(lookup.id().cloned(), Some(lookup), binaries, writer);
    };
    let serial = |it: &FileRegion<'_>| it.lookup.binary().map_or(u64::MAX, |binary| binary.serial);
    let key = ObjectKey::Binaries(files.iter().map(serial).collect());
    if let Some(handle) = writer.find_object(&key) {
        return handle;
    }

    let kind = match first.elf.id {
        Some(_) => ObjectKind::File,
        None => ObjectKind::HashedFile,
    };
    let mut object = Object::new(kind, first.elf.id.clone(), &first.path);
    object.mapped_offset = Some(lookup.mapped.mapping.offset);
    (object.segments, object.image) = (first.elf.segments.clone(), first.image.clone());
    // A vDSO is kept whole in the recording.
    if !object.image.is_empty() {
        return writer.add_object(key, &object, Vec::new());
    }

    // This identity holds until the fingerprints are known.
    (object.identity, object.key) = match files {
        [_] => (Identity::Unread, Some(lookup.file_key())),
        _ => (Identity::Ambiguous, None),
    };
    let all: Option<Vec<_>> = files.iter().map(|it| it.lookup.binary().cloned()).collect();
    let all = all.unwrap_or_default();
    for (binary, file) in all.iter().zip(files) {
        // The lookup may have been for an ancestor, or for another process with the same file.
        let mut mapped = file.lookup.mapped.clone();
        (mapped.pid, mapped.tid) = (sample.pid, sample.tid);
        mapped.mapping.addresses = file.addresses.clone();
        binaries.archive(binary, mapped);
    }
    writer.add_object(key, &object, all)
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
