// SPDX-License-Identifier: GPL-2.0

//! Turns the calls in interpreted code into frames of one file.

use foldhash::HashMap;

use super::writer::{FileWriter, FrameHandle};
use crate::interpreter::Call;
use crate::warnings::Warnings;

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
    /// Finds or writes the frame. `None` past a limit.
    pub fn frame(
        &mut self,
        call: &Call,
        pid: u32,
        writer: &mut FileWriter,
        warnings: &Warnings,
    ) -> Option<FrameHandle> {
        let key = (call.function.id, call.line);
        if let Some(&handle) = self.cache.get(&key) {
            return Some(handle);
        }
        let bytes = self.bytes.entry(pid).or_default();
        if *bytes > MAX_BYTES_OF_PROCESS || self.total_bytes > MAX_BYTES {
            warnings.add(format!(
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
