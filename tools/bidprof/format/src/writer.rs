// SPDX-License-Identifier: GPL-2.0

//! Writes a recording so that every prefix of the file is a valid recording too.

use std::io::{self, Write};

use crate::model::{
    Frame, Identity, Info, Object, Progress, Segment, Source, Stack, StackEnd, Task, Unit,
};
use crate::records::ALLOCATION_OVERHEAD;
use crate::wire::{put_block, put_bytes, put_number, step};
use crate::{MAGIC, MAX_BLOCK, MAX_TABLE_BYTES, TICK_NS, VERSION, frame_flag, object_flag, tag};

/// A file that is cut off loses its last block, so blocks are small.
const BLOCK_TARGET: usize = 512;
/// Longer strings and images are cut or left out, so that no block outgrows the limit.
const MAX_FIELD: usize = MAX_BLOCK / 4;

/// Each method that defines something returns its index. Only `flush` and `finish` do I/O.
pub struct Writer<W> {
    output: W,
    /// Whole blocks that are not written yet.
    sealed: Vec<u8>,
    /// The records of the unfinished block.
    block: Vec<u8>,
    /// A buffer for the fields of one record.
    fields: Vec<u8>,
    /// For each tag, how many records have it.
    defined: [u32; tag::LAST as usize + 1],
    /// The samples that are in no block yet.
    samples: Vec<u8>,
    unit: Unit,
    last_stack: Vec<u32>,
    last_task: Option<u32>,
    last_ticks: u64,
    table_bytes: usize,
    written: u64,
}

fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    put_bytes(out, &text[..text.len().min(MAX_FIELD)]);
}

fn put_optional(out: &mut Vec<u8>, index: Option<u32>) {
    put_number(out, index.map_or(0, |index| u64::from(index) + 1));
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, info: &Info) -> Self {
        let mut writer = Self {
            output,
            sealed: [&MAGIC[..], &VERSION.to_le_bytes()].concat(),
            block: Vec::new(),
            fields: Vec::new(),
            defined: Default::default(),
            samples: Vec::new(),
            unit: Unit::Samples,
            last_stack: Vec::new(),
            last_task: None,
            last_ticks: 0,
            table_bytes: 0,
            written: 0,
        };
        writer.record(tag::INFO, |out| {
            put_number(out, info.start_time);
            put_number(out, info.page_size);
            put_text(out, &info.subject);
            put_text(out, &info.kernel_release);
            put_text(out, &info.host);
        });
        if let Some(boot) = info.boot {
            writer.record(tag::BOOT, |out| {
                put_bytes(out, &boot.id.0);
                put_number(out, boot.start);
            });
        }
        for (key, value) in &info.labels {
            writer.record(tag::LABEL, |out| {
                put_text(out, key);
                put_text(out, value);
            });
        }
        writer
    }

    /// All sources must have one unit.
    pub fn source(&mut self, source: &Source) -> u32 {
        self.unit = source.kind.unit();
        self.record(tag::SOURCE, |out| {
            put_number(out, source.kind as u64);
            put_number(out, source.frequency);
            put_text(out, &source.name);
        })
    }

    pub fn string(&mut self, text: &[u8]) -> u32 {
        self.record(tag::STRING, |out| put_text(out, text))
    }

    pub fn object(&mut self, object: &Object) -> u32 {
        let index = self.record(tag::OBJECT, |out| {
            put_number(out, object.kind as u64);
            put_bytes(out, object.id.as_ref().map_or(&[], |id| id.as_bytes()));
            put_text(out, &object.path);
            put_number(out, object.mapped_offset.map_or(0, |at| at.wrapping_add(1)));
            put_number(
                out,
                u64::from(object.is_interpreter) * object_flag::INTERPRETER,
            );
        });
        self.segments(index, &object.segments);
        self.identity(index, object.identity);
        if let Some(key) = &object.key {
            self.record(tag::FILE_KEY, |out| {
                put_number(out, index.into());
                put_bytes(out, &key.digest.0);
                put_number(out, *key.ctime.start());
                put_number(out, *key.ctime.end());
            });
        }
        if (1..=MAX_FIELD).contains(&object.image.len()) {
            self.record(tag::IMAGE, |out| {
                put_number(out, index.into());
                put_bytes(out, &object.image);
            });
        }
        index
    }

    /// For an object whose file turned up after the object was written.
    pub fn segments(&mut self, object: u32, segments: &[Segment]) {
        if segments.is_empty() {
            return;
        }
        self.record(tag::SEGMENTS, |out| {
            put_number(out, object.into());
            for segment in segments.iter().take(MAX_FIELD / size_of::<Segment>()) {
                put_number(out, segment.offset);
                put_number(out, segment.address);
                put_number(out, segment.size);
            }
        });
    }

    /// Replaces the object's identity. A file without a build ID gets its ID by this.
    pub fn identity(&mut self, object: u32, identity: Identity) {
        let (kind, known) = match identity {
            Identity::Unstated => return,
            Identity::Unread => (0, None),
            Identity::Ambiguous => (1, None),
            Identity::Known(it) => (2, Some(it)),
        };
        self.record(tag::IDENTITY, |out| {
            put_number(out, object.into());
            put_number(out, kind);
            if let Some(known) = known {
                put_bytes(out, &known.file.0);
                put_bytes(out, &known.code.0);
                put_number(out, known.size);
            }
        });
    }

    /// Replaces the name of a frame that has been written.
    pub fn name(&mut self, frame: u32, string: Option<u32>) {
        self.record(tag::NAME, |out| {
            put_number(out, frame.into());
            put_optional(out, string);
        });
    }

    pub fn warning(&mut self, text: &[u8]) {
        self.record(tag::WARNING, |out| put_text(out, text));
    }

    pub fn task(&mut self, task: &Task) -> u32 {
        self.record(tag::TASK, |out| {
            put_number(out, task.pid.into());
            put_number(out, task.tid.into());
            put_optional(out, task.cgroup);
            if let Some(status) = task.status {
                put_number(out, status.state.into());
                put_number(out, status.waited.map_or(0, |it| it / TICK_NS + 1));
            }
        })
    }

    pub fn frame(&mut self, frame: &Frame) -> u32 {
        let flags = (u64::from(frame.raw) * frame_flag::RAW)
            | (u64::from(frame.return_address) * frame_flag::RETURN_ADDRESS);
        self.record(tag::FRAME, |out| {
            put_number(out, frame.object.into());
            put_number(out, frame.offset);
            put_number(out, flags);
            put_optional(out, frame.symbol);
        })
    }

    /// `frames` has the innermost first.
    pub fn stack(&mut self, source: u32, thread: u32, end: StackEnd, frames: &[u32]) -> u32 {
        let pairs = frames.iter().rev().zip(self.last_stack.iter().rev());
        let shared = pairs.take_while(|(a, b)| a == b).count();
        frames.clone_into(&mut self.last_stack);
        self.record(tag::STACK, |out| {
            for number in [source, thread, end as u32, shared as u32] {
                put_number(out, number.into());
            }
            for &frame in &frames[..frames.len() - shared] {
                put_number(out, frame.into());
            }
        })
    }

    /// `time` is in nanoseconds since the start, and so is `wait`, which counts only where the
    /// sources' unit is time. A wait lasts from `time` on.
    pub fn sample(&mut self, stack: u32, task: u32, time: u64, wait: u64) {
        self.seal_if_full();
        let out = &mut self.samples;
        let is_new_task = self.last_task.replace(task) != Some(task);
        put_number(out, (u64::from(stack) << 1) | u64::from(is_new_task));
        if is_new_task {
            put_number(out, task.into());
        }
        // Waits come in the order of their ends, so the end is stored: its steps are smaller.
        let is_wait = self.unit == Unit::Nanoseconds;
        let ticks = time.saturating_add(if is_wait { wait } else { 0 }) / TICK_NS;
        put_number(out, step(self.last_ticks, ticks));
        self.last_ticks = ticks;
        if is_wait {
            put_number(out, ticks - time / TICK_NS);
        }
    }

    /// After an error the file may end within a block: write no more.
    pub fn flush(&mut self, progress: &Progress) -> io::Result<()> {
        self.record(tag::PROGRESS, |out| {
            put_number(out, progress.duration);
            put_number(out, progress.lost_samples);
            put_number(out, progress.lost_events);
        });
        self.write_out()
    }

    /// Marks the recording as whole.
    pub fn finish(&mut self, progress: &Progress) -> io::Result<()> {
        self.flush(progress)?;
        self.record(tag::END, |_| {});
        self.write_out()
    }

    pub fn bytes_written(&self) -> u64 {
        self.written
    }

    /// An upper bound on the memory that a reader's tables will take.
    pub fn table_bytes(&self) -> usize {
        self.table_bytes
    }

    /// Whether a reader would soon refuse the recording as too large.
    pub fn is_near_format_limit(&self) -> bool {
        self.table_bytes > MAX_TABLE_BYTES / 8 * 7
    }

    pub fn into_output(self) -> W {
        self.output
    }

    fn write_out(&mut self) -> io::Result<()> {
        self.seal();
        self.output.write_all(&self.sealed)?;
        self.written += self.sealed.len() as u64;
        self.sealed.clear();
        self.output.flush()
    }

    fn record(&mut self, tag: u64, put_fields: impl FnOnce(&mut Vec<u8>)) -> u32 {
        self.seal_if_full();
        self.fields.clear();
        put_fields(&mut self.fields);
        self.table_bytes += match tag {
            tag::FRAME => size_of::<Frame>(),
            tag::STACK => size_of::<Stack>() + size_of_val(&self.last_stack[..]),
            tag::TASK => size_of::<Task>(),
            tag::PROGRESS => 0,
            tag::SEGMENTS => size_of::<u64>() * self.fields.len(),
            _ => size_of::<Object>() + 3 * ALLOCATION_OVERHEAD + self.fields.len(),
        };
        put_number(&mut self.block, tag);
        put_bytes(&mut self.block, &self.fields);
        let defined = &mut self.defined[tag as usize];
        std::mem::replace(defined, defined.wrapping_add(1))
    }

    fn seal_if_full(&mut self) {
        if self.block.len() + self.samples.len() >= BLOCK_TARGET {
            self.seal();
        }
    }

    fn seal(&mut self) {
        if !self.samples.is_empty() {
            put_number(&mut self.block, tag::SAMPLES);
            put_bytes(&mut self.block, &self.samples);
            self.samples.clear();
        }
        if !self.block.is_empty() {
            put_block(&mut self.sealed, &self.block);
            self.block.clear();
        }
    }
}
