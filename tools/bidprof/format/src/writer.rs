// SPDX-License-Identifier: GPL-2.0

//! Writes a recording so that every prefix of the file is one too.

use std::io::{self, Write};

use crate::model::{Frame, Info, Object, Progress, Segment, Source};
use crate::wire::{put_bytes, put_number};
use crate::{MAGIC, MAX_BLOCK, VERSION, frame_flag, tag};

/// A cut loses the block that it falls in, so blocks are small.
const BLOCK_TARGET: usize = 512;
/// Stacks counted in one record.
const MAX_COUNTED: usize = 256;
/// Longer strings and images are cut or left out, so that no block outgrows the limit.
const MAX_FIELD: usize = MAX_BLOCK / 4;

/// Each method that defines something returns its index. Only `flush` and `finish` do I/O.
pub struct Writer<W> {
    output: W,
    /// Whole blocks that are not written yet.
    sealed: Vec<u8>,
    block: Vec<u8>,
    fields: Vec<u8>,
    defined: [u32; tag::END as usize + 1],
    /// By stack, the samples that are in no block yet; `counted` lists those above 0.
    counts: Vec<u64>,
    counted: Vec<u32>,
    written: u64,
}

fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    put_bytes(out, &text[..text.len().min(MAX_FIELD)]);
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, info: &Info) -> Self {
        let mut writer = Self {
            output,
            sealed: [&MAGIC[..], &VERSION.to_le_bytes()].concat(),
            block: Vec::new(),
            fields: Vec::new(),
            defined: Default::default(),
            counts: Vec::new(),
            counted: Vec::new(),
            written: 0,
        };
        writer.record(tag::INFO, |out| {
            put_number(out, info.start_time);
            put_number(out, info.page_size);
            put_text(out, &info.subject);
            put_text(out, &info.kernel_release);
        });
        writer
    }

    pub fn source(&mut self, source: &Source) -> u32 {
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
        });
        self.segments(index, &object.segments);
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

    pub fn frame(&mut self, frame: &Frame) -> u32 {
        let flags = (u64::from(frame.raw) * frame_flag::RAW)
            | (u64::from(frame.return_address) * frame_flag::RETURN_ADDRESS);
        self.record(tag::FRAME, |out| {
            put_number(out, frame.object.into());
            put_number(out, frame.offset);
            put_number(out, flags);
            put_number(out, frame.symbol.map_or(0, |name| u64::from(name) + 1));
        })
    }

    /// `frames` has the innermost first.
    pub fn stack(&mut self, source: u32, thread: u32, frames: &[u32]) -> u32 {
        self.counts.push(0);
        self.record(tag::STACK, |out| {
            for &index in [source, thread].iter().chain(frames) {
                put_number(out, index.into());
            }
        })
    }

    /// # Panics
    ///
    /// If `stack` did not come from [`Self::stack`].
    pub fn sample(&mut self, stack: u32) {
        let count = &mut self.counts[stack as usize];
        *count += 1;
        if *count == 1 {
            self.counted.push(stack);
            if self.counted.len() == MAX_COUNTED {
                self.seal();
            }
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

    fn write_out(&mut self) -> io::Result<()> {
        self.seal();
        self.output.write_all(&self.sealed)?;
        self.written += self.sealed.len() as u64;
        self.sealed.clear();
        self.output.flush()
    }

    fn record(&mut self, tag: u64, put_fields: impl FnOnce(&mut Vec<u8>)) -> u32 {
        if self.block.len() >= BLOCK_TARGET {
            self.seal();
        }
        self.fields.clear();
        put_fields(&mut self.fields);
        self.append(tag);
        let defined = &mut self.defined[tag as usize];
        std::mem::replace(defined, defined.wrapping_add(1))
    }

    fn append(&mut self, tag: u64) {
        put_number(&mut self.block, tag);
        put_bytes(&mut self.block, &self.fields);
    }

    fn seal(&mut self) {
        if !self.counted.is_empty() {
            self.fields.clear();
            for stack in self.counted.drain(..) {
                let count = std::mem::take(&mut self.counts[stack as usize]);
                put_number(&mut self.fields, stack.into());
                put_number(&mut self.fields, count);
            }
            self.append(tag::SAMPLES);
        }
        if !self.block.is_empty() {
            self.sealed.extend((self.block.len() as u32).to_le_bytes());
            self.sealed
                .extend(crc32fast::hash(&self.block).to_le_bytes());
            self.sealed.append(&mut self.block);
        }
    }
}
