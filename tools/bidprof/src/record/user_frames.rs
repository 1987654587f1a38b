// SPDX-License-Identifier: GPL-2.0

//! Turns the user stacks of samples into frames of one file.

use std::sync::Arc;

use bidprof_format::{Frame, StackEnd};

use super::file_objects::{file_object, unpad, unread_object};
use super::frame_target::{FrameTarget, may_have_code_at, role_of, target_of};
use super::interpreted_frames::InterpretedFrames;
use super::pending::PendingSample;
use super::resolved_frame::ResolvedFrame;
use super::writer::{FileWriter, ObjectHandle, ObjectKey};
use crate::capture::sample::{FileOffset, PaddedId, UserFrame};
use crate::interpreter::NativeRole;
use crate::objects::binaries::{Binaries, FileLookup};

const CACHE_BITS: u32 = 12;

/// These leave out gaps.
#[derive(Default)]
pub struct FrameCounts {
    pub all: u64,
    pub raw: u64,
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
        if sample.has_stack_pointers() && (!sample.interpreted.is_empty() || has_evaluator()) {
            let (native, binaries) = (&self.resolved, &self.binaries);
            return self
                .interpreted
                .push_merged(native, is_cut, pending, binaries, writer);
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
