// SPDX-License-Identifier: GPL-2.0

//! Turns the user stacks of samples into frames of one file.

use std::sync::Arc;

use bidprof_format::{BuildId, Frame, Identity, Object, ObjectKind, StackEnd};

use super::interpreted_frames::InterpretedFrames;
use super::pending::PendingSample;
use super::writer::{FileWriter, FrameHandle, ObjectHandle, ObjectKey};
use crate::capture::sample::{FileOffset, PaddedId, Sample, UserFrame};
use crate::interpreter::{self, MergedFrame, NativeFrame, NativeRole};
use crate::objects::binaries::{Binaries, Binary, FileLookup};
use crate::objects::memory::{FileRegion, ProcessMemory, is_generated};
use crate::text;
use crate::warnings::Warnings;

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

/// The default value matches no frame.
#[derive(Clone, Copy, Default)]
struct CachedFrame {
    frame: UserFrame,
    memory: MemoryState,
    resolved: ResolvedFrame,
}

/// With the frame itself, this decides what is written for it, unless its code is generated.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct MemoryState {
    version: u64,
    is_resolved: bool,
}

#[derive(Clone, Copy, Default)]
struct ResolvedFrame {
    handle: FrameHandle,
    is_raw: bool,
    is_code: bool,
    role: NativeRole,
}

impl CachedFrame {
    #[inline]
    fn slot(frame: &UserFrame, memory: MemoryState) -> usize {
        let sum = frame.quick_hash().wrapping_add(memory.version << 9);
        (sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS)) as usize
    }

    #[inline]
    fn matches(&self, frame: &UserFrame, memory: MemoryState) -> bool {
        self.memory == memory && self.frame.has_same_place(frame)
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
    fn frame_for(&self, frame: &UserFrame, memory: MemoryState) -> Option<Frame> {
        let FileOffset { id, offset } = frame.file()?;
        let is_same =
            (id, memory.version) == (self.id, self.memory_version) && frame.instruction().is_none();
        (is_same && may_have_code_at(&self.lookup, offset)).then(|| self.object.frame_at(offset))
    }
}

pub struct UserFrames {
    /// A direct-mapped cache. It spares most frames the search for their mapping.
    cache: Box<[CachedFrame; 1 << CACHE_BITS]>,
    last_file: Option<LastFile>,
    /// One for each frame of the sample that is being pushed.
    resolved: Vec<ResolvedFrame>,
    interpreted: InterpretedFrames,
    binaries: Arc<Binaries>,
}

impl UserFrames {
    pub fn new(binaries: Arc<Binaries>) -> Self {
        let cache = vec![CachedFrame::default(); 1 << CACHE_BITS].try_into();
        Self {
            cache: cache.unwrap_or_else(|_| unreachable!("it has that length")),
            last_file: None,
            resolved: Vec::new(),
            interpreted: InterpretedFrames::default(),
            binaries,
        }
    }

    /// Pushes the sample's user frames and gaps onto the writer's stack, and adds to `counts`.
    /// Returns how the stack ends.
    pub fn push(
        &mut self,
        pending: &PendingSample,
        writer: &mut FileWriter,
        counts: &mut FrameCounts,
    ) -> StackEnd {
        let PendingSample { sample, memory, .. } = pending;
        if let Some(jit) = &pending.jit {
            jit.apply_updates();
        }
        let state = MemoryState {
            version: memory.space.version(),
            is_resolved: memory.is_resolved(),
        };

        // After a function without a frame pointer, a walk reads data as return addresses. So drop
        // the outermost frames that point at no code.
        let is_code = |frame: &UserFrame| {
            let cached = &self.cache[CachedFrame::slot(frame, state)];
            cached.matches(frame, state) && cached.resolved.is_code
                || !matches!(target_of(frame, memory), FrameTarget::NoCode(_))
        };
        let mut frames = &sample.user_frames[..];
        if !sample.reaches_start && !frames.is_empty() {
            frames = &frames[..=frames.iter().rposition(is_code).unwrap_or(0)];
        }

        self.resolved.clear();
        self.resolved.extend(frames.iter().map(|frame| {
            let cached = &mut self.cache[CachedFrame::slot(frame, state)];
            if !cached.matches(frame, state) {
                *cached = resolve(
                    frame,
                    state,
                    pending,
                    &mut self.last_file,
                    &self.binaries,
                    writer,
                );
            }
            counts.raw += u64::from(cached.resolved.is_raw);
            cached.resolved
        }));
        counts.all += frames.len() as u64;

        let is_cut = !sample.reaches_start && sample.stack_end != StackEnd::Unknown;
        let has_evaluator = || {
            self.resolved
                .iter()
                .any(|it| it.role == NativeRole::Evaluator)
        };
        if has_stack_pointers(sample) && (!sample.interpreted.is_empty() || has_evaluator()) {
            return self.push_merged(frames, is_cut, pending, writer);
        }
        for (frame, resolved) in frames.iter().zip(&self.resolved) {
            if frame.is_guess() {
                writer.push_gap();
            }
            writer.push_frame(resolved.handle);
        }
        if is_cut {
            writer.push_gap();
        }
        sample.stack_end
    }

    /// The end of `push`, for a thread that runs an interpreter.
    fn push_merged(
        &mut self,
        frames: &[UserFrame],
        is_cut: bool,
        PendingSample { sample, memory, .. }: &PendingSample,
        writer: &mut FileWriter,
    ) -> StackEnd {
        let native = frames.iter().zip(&self.resolved);
        let native = Vec::from_iter(native.map(|(frame, resolved)| NativeFrame {
            stack_pointer: frame.stack_pointer,
            role: resolved.role,
            is_guess: frame.is_guess(),
        }));
        let merged = interpreter::merge(&native, is_cut, &sample.interpreted);
        if let Some(index) = merged.idle_evaluator {
            // The BPF programs may not know the process, or may know another of its interpreters.
            let interpreter = memory.interpreter_at(frames[index].address);
            self.binaries.register(sample.pid, interpreter);
        }
        let (mut end, warnings) = (sample.stack_end, &self.binaries.warnings);
        for frame in merged.frames {
            let handle = match frame {
                MergedFrame::Native(index) => Some(self.resolved[index].handle),
                MergedFrame::Interpreted(call) => {
                    self.interpreted.frame(call, sample.pid, writer, warnings)
                }
                MergedFrame::Gap => None,
            };
            match handle {
                Some(handle) => writer.push_frame(handle),
                None => writer.push_gap(),
            }
            if handle.is_none() && end == StackEnd::Whole {
                end = StackEnd::Interpreted;
            }
        }
        end
    }
}

fn has_stack_pointers(sample: &Sample) -> bool {
    let innermost = sample.user_frames.first();
    innermost.is_some_and(|it| it.stack_pointer != 0)
}

fn role_of(target: &FrameTarget<'_>, is_return_address: bool) -> NativeRole {
    match target {
        FrameTarget::Files(files, offset) => {
            let instruction = offset.saturating_sub(is_return_address.into());
            match files[0].lookup.interpreter() {
                Some(it) if it.evaluator.contains(&instruction) => NativeRole::Evaluator,
                Some(_) => NativeRole::Interpreter,
                None => NativeRole::Other,
            }
        }
        FrameTarget::Generated(_) => NativeRole::Generated,
        FrameTarget::UnknownFile(..) | FrameTarget::NoCode(_) => NativeRole::Other,
    }
}

/// Finds or writes the frame for a cache miss.
#[cold]
fn resolve(
    user_frame: &UserFrame,
    memory: MemoryState,
    pending: &PendingSample,
    last_file: &mut Option<LastFile>,
    binaries: &Arc<Binaries>,
    writer: &mut FileWriter,
) -> CachedFrame {
    use FrameTarget::{Files, Generated, NoCode, UnknownFile};
    let mut cached = CachedFrame {
        frame: *user_frame,
        memory,
        resolved: ResolvedFrame::default(),
    };
    if let Some(mut frame) = last_file
        .as_ref()
        .and_then(|it| it.frame_for(user_frame, memory))
    {
        frame.return_address = user_frame.is_return_address();
        (cached.resolved.handle, cached.resolved.is_code) = (writer.frame(frame), true);
        return cached;
    }
    let (target, sample) = (target_of(user_frame, &pending.memory), &pending.sample);
    let mut frame = match target {
        Files(ref files, offset) => {
            let object = file_object(files, sample, binaries, writer);
            let is_by_id = memory.is_resolved && user_frame.instruction().is_none();
            if let (Some(FileOffset { id, .. }), true) = (user_frame.file(), is_by_id) {
                *last_file = Some(LastFile {
                    id,
                    memory_version: memory.version,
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
    frame.raw = user_frame.file().is_none() || !is_code;
    frame.return_address = user_frame.is_return_address();
    let handle = match (&target, &pending.jit) {
        (Generated(_), Some(jit)) => writer.jit_frame(frame, jit, pending.time),
        _ => writer.frame(frame),
    };
    cached.resolved = ResolvedFrame {
        handle,
        is_raw: frame.raw,
        is_code,
        role: role_of(&target, frame.return_address),
    };
    // The name of generated code depends on the sample's time, so it must not be cached.
    if matches!(target, Generated(_)) {
        cached.memory.version = u64::MAX;
    }
    cached
}

/// Says why, if the binary is an interpreter whose frames the sample cannot have.
fn warn_of_interpreter(binary: &Binary, sample: &Sample, warnings: &Warnings) {
    let cause = match &binary.interpreter {
        Some(Err(cause)) => cause.clone(),
        Some(Ok(interpreter)) if !has_stack_pointers(sample) => format!(
            "{} frames need a kernel with CONFIG_UNWIND_USER_EH_FRAME=y, and no --frame-pointers",
            interpreter.language
        ),
        Some(Ok(_)) | None => return,
    };
    let name = text::printable(&binary.path);
    warnings.add(format!("{name} has only native frames: {cause}"));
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
    object.is_interpreter = lookup.interpreter().is_some();
    warn_of_interpreter(first, sample, &binaries.warnings);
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
