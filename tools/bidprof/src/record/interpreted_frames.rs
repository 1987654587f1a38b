// SPDX-License-Identifier: GPL-2.0

//! Turns the calls in interpreted code into frames of one file, among the native ones.

use bidprof_format::StackEnd;
use foldhash::HashMap;

use super::pending::PendingSample;
use super::resolved_frame::ResolvedFrame;
use super::writer::{FileWriter, FrameHandle};
use crate::interpreter::{self, Call, MergedFrame, NativeFrame};
use crate::objects::binaries::Binaries;

/// A process can make up endless names. This much of a reader's memory is its share of one file.
const MAX_BYTES_OF_PROCESS: usize = 16 << 20;
/// The same for all processes, since a process can fork.
const MAX_BYTES: usize = 48 << 20;
const MAX_CACHED: usize = 1 << 16;

#[derive(Default)]
pub struct InterpretedFrames {
    /// The key is the ID of the function, and the line.
    cache: HashMap<(u64, u32), FrameHandle>,
    /// By process ID: what the frames take that it was the first to have.
    bytes: HashMap<u32, usize>,
    total_bytes: usize,
}

impl InterpretedFrames {
    /// Pushes the stack of a thread that runs an interpreter, and returns how it ends. `native`
    /// has an entry for each of the sample's user frames that is kept.
    pub fn push_merged(
        &mut self,
        native: &[ResolvedFrame],
        is_cut: bool,
        PendingSample { sample, memory, .. }: &PendingSample,
        binaries: &Binaries,
        writer: &mut FileWriter,
    ) -> StackEnd {
        let frames = sample.user_frames.iter().zip(native);
        let frames = Vec::from_iter(frames.map(|(frame, resolved)| NativeFrame {
            stack_pointer: frame.stack_pointer,
            role: resolved.role,
            is_guess: frame.is_guess(),
        }));
        let merged = interpreter::merge(&frames, is_cut, &sample.interpreted);
        if let Some(index) = merged.idle_evaluator {
            // The BPF programs may not know the process, or may know another of its interpreters.
            let interpreter = memory.interpreter_at(sample.user_frames[index].address);
            binaries.register(sample.pid, interpreter);
        }
        let mut end = sample.stack_end;
        for frame in merged.frames {
            let handle = match frame {
                MergedFrame::Native(index) => Some(native[index].handle),
                MergedFrame::Interpreted(call) => self.frame(call, sample.pid, binaries, writer),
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

    /// Finds or writes the frame. `None` past a limit.
    fn frame(
        &mut self,
        call: &Call,
        pid: u32,
        binaries: &Binaries,
        writer: &mut FileWriter,
    ) -> Option<FrameHandle> {
        let key = (call.function.id, call.line);
        if let Some(&handle) = self.cache.get(&key) {
            return Some(handle);
        }
        let bytes = self.bytes.entry(pid).or_default();
        if *bytes > MAX_BYTES_OF_PROCESS || self.total_bytes > MAX_BYTES {
            binaries.warnings.add(format!(
                "process {pid} has gaps, as interpreted functions and lines pass the limit of {} \
                 MiB for one process or of {} MiB for one file",
                MAX_BYTES_OF_PROCESS >> 20,
                MAX_BYTES >> 20
            ));
            return None;
        }
        let before = writer.table_bytes();
        let handle = writer.interpreted_frame(call);
        *bytes += writer.table_bytes() - before;
        self.total_bytes += writer.table_bytes() - before;
        if self.cache.len() == MAX_CACHED {
            self.cache.clear();
        }
        self.cache.insert(key, handle);
        Some(handle)
    }
}
