// SPDX-License-Identifier: GPL-2.0

//! Decodes the records of a block, of any version.

use crate::model::{
    Boot, BuildId, Digest, Ending, FileKey, Fingerprint, Frame, Identity, Object, ObjectKind,
    Progress, Recording, Sample, Segment, Source, SourceKind, Stack, StackEnd, Task, ThreadStatus,
    Unit,
};
use crate::wire::{Fields, after_step};
use crate::{
    MAX_DEPTH, MAX_SAMPLES, MAX_TABLE_BYTES, MAX_WEIGHT, TICK_NS, frame_flag, object_flag, tag,
};

/// What an allocator adds to a small allocation, at most.
pub(crate) const ALLOCATION_OVERHEAD: usize = 32;

/// Limits the memory of a recording's tables, since a few bytes of a file can ask for thousands.
#[derive(Default)]
pub(crate) struct MemoryBudget {
    used: usize,
    pub is_exhausted: bool,
}

impl MemoryBudget {
    fn reserve<T>(&mut self, table: &mut Vec<T>, more: usize) -> Option<()> {
        self.used += more * size_of::<T>();
        self.is_exhausted = self.used > MAX_TABLE_BYTES || table.try_reserve(more).is_err();
        (!self.is_exhausted).then_some(())
    }

    fn push<T>(&mut self, table: &mut Vec<T>, entry: T) -> Option<()> {
        self.reserve(table, 1)?;
        table.push(entry);
        Some(())
    }

    fn text(&mut self, fields: &mut Fields<'_>) -> Option<Vec<u8>> {
        let (bytes, mut text) = (fields.bytes()?, Vec::new());
        self.used += ALLOCATION_OVERHEAD;
        self.reserve(&mut text, bytes.len())?;
        text.extend_from_slice(bytes);
        Some(text)
    }
}

/// Each method gives `None` for malformed input, or when the budget is exhausted.
#[derive(Default)]
pub(crate) struct Decoder {
    pub recording: Recording,
    pub samples: Vec<Sample>,
    pub budget: MemoryBudget,
    /// The task and the time of the last sample.
    task: Option<u32>,
    ticks: u64,
}

impl Decoder {
    pub fn new(version: u32) -> Self {
        let mut decoder = Self::default();
        decoder.recording.version = version;
        decoder
    }

    fn is_first_version(&self) -> bool {
        self.recording.version == 1
    }

    pub fn block(&mut self, block: &[u8]) -> Option<()> {
        let mut records = Fields(block);
        while !records.is_empty() {
            let tag = records.number()?;
            self.record(tag, &mut Fields(records.bytes()?))?;
        }
        Some(())
    }

    fn record(&mut self, tag: u64, fields: &mut Fields<'_>) -> Option<()> {
        let is_first_version = self.is_first_version();
        let (recording, budget) = (&mut self.recording, &mut self.budget);
        match tag {
            tag::INFO => self.info(fields)?,
            tag::SOURCE => self.source(fields)?,
            tag::STRING => {
                let text = budget.text(fields)?;
                budget.push(&mut recording.strings, text)?;
            }
            tag::OBJECT => self.object(fields)?,
            tag::SEGMENTS => self.segments(fields)?,
            tag::IMAGE => {
                let object = entry(&mut recording.objects, fields)?;
                object.image = budget.text(fields)?;
            }
            tag::FRAME => self.frame(fields)?,
            tag::STACK => self.stack(fields)?,
            tag::SAMPLES if is_first_version => self.counts(fields)?,
            tag::SAMPLES => self.timed_samples(fields)?,
            tag::PROGRESS => recording.progress = progress(fields)?,
            tag::END => recording.ending = Ending::Complete,
            tag::PACKED_NAMES => {
                let part = fields.bytes()?;
                budget.reserve(&mut recording.packed_names, part.len())?;
                recording.packed_names.extend_from_slice(part);
            }
            _ if is_first_version => {}
            tag::LABEL => {
                let label = (budget.text(fields)?, budget.text(fields)?);
                budget.push(&mut recording.info.labels, label)?;
            }
            tag::BOOT => {
                let (id, start) = (digest(fields)?, fields.number()?);
                recording.info.boot = Some(Boot { id, start });
            }
            tag::FILE_KEY => {
                let object = entry(&mut recording.objects, fields)?;
                object.key = Some(FileKey {
                    digest: digest(fields)?,
                    ctime: fields.number()?..=fields.number()?,
                });
            }
            tag::TASK => {
                let task = Task {
                    pid: fields.number()?.try_into().ok()?,
                    tid: fields.number()?.try_into().ok()?,
                    cgroup: fields.optional_index(recording.strings.len())?,
                    status: if fields.is_empty() {
                        None
                    } else {
                        Some(thread_status(fields)?)
                    },
                };
                budget.push(&mut recording.tasks, task)?;
            }
            tag::IDENTITY => self.identity(fields)?,
            tag::NAME => {
                let frame = entry(&mut recording.frames, fields)?;
                frame.symbol = fields.optional_index(recording.strings.len())?;
            }
            tag::WARNING => {
                let text = budget.text(fields)?;
                budget.push(&mut recording.warnings, text)?;
            }
            _ => {}
        }
        Some(())
    }

    fn info(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let has_host = !self.is_first_version();
        let info = &mut self.recording.info;
        info.start_time = fields.number()?;
        info.page_size = fields.number()?;
        info.subject = self.budget.text(fields)?;
        info.kernel_release = self.budget.text(fields)?;
        if has_host {
            info.host = self.budget.text(fields)?;
        }
        Some(())
    }

    fn source(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        use SourceKind::{CpuClock, Cycles, OffCpu, Probe, Running, Snapshot, Waiting};
        let kinds: &[_] = match self.recording.version {
            1 => &[CpuClock, Cycles, Probe],
            2 => &[CpuClock, Cycles, Probe, OffCpu],
            _ => &[CpuClock, Cycles, Probe, OffCpu, Snapshot, Running, Waiting],
        };
        let source = Source {
            kind: fields.one_of(kinds)?,
            frequency: fields.number()?,
            name: self.budget.text(fields)?,
        };
        if !self.recording.sources.is_empty() && source.kind.unit() != self.recording.unit() {
            return None;
        }
        self.budget.push(&mut self.recording.sources, source)
    }

    fn object(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        use ObjectKind::{Anonymous, File, Gap, HashedFile, Kernel, Python};
        let kind = fields.one_of(&[File, HashedFile, Kernel, Anonymous, Gap, Python])?;
        if matches!(kind, Gap | Python) && self.recording.version < 3 {
            return None;
        }
        let id = match &self.budget.text(fields)?[..] {
            [] => None,
            bytes => Some(BuildId::new(bytes)?),
        };
        let mut object = Object::new(kind, id, b"");
        object.path = self.budget.text(fields)?;
        object.mapped_offset = fields.number()?.checked_sub(1);
        object.is_interpreter =
            !fields.is_empty() && fields.number()? & object_flag::INTERPRETER != 0;
        self.budget.push(&mut self.recording.objects, object)
    }

    fn identity(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let object = entry(&mut self.recording.objects, fields)?;
        object.identity = match fields.number()? {
            0 => Identity::Unread,
            1 => Identity::Ambiguous,
            2 => {
                let (file, code) = (digest(fields)?, digest(fields)?);
                if object.kind == ObjectKind::HashedFile {
                    object.id = BuildId::new(&file.0);
                }
                let size = fields.number()?;
                Identity::Known(Fingerprint { file, code, size })
            }
            _ => return None,
        };
        Some(())
    }

    fn segments(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let object = entry(&mut self.recording.objects, fields)?;
        let mut segments = Vec::new();
        while !fields.is_empty() {
            let segment = Segment {
                offset: fields.number()?,
                address: fields.number()?,
                size: fields.number()?,
            };
            self.budget.push(&mut segments, segment)?;
        }
        segments.shrink_to_fit();
        object.segments = segments;
        Some(())
    }

    fn frame(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let object = fields.index(self.recording.objects.len())?;
        let (offset, flags) = (fields.number()?, fields.number()?);
        let frame = Frame {
            object,
            offset,
            raw: flags & frame_flag::RAW != 0,
            return_address: flags & frame_flag::RETURN_ADDRESS != 0,
            symbol: fields.optional_index(self.recording.strings.len())?,
        };
        self.budget.push(&mut self.recording.frames, frame)
    }

    fn stack(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let is_first_version = self.is_first_version();
        let (recording, budget) = (&mut self.recording, &mut self.budget);
        let source = fields.index(recording.sources.len())?;
        let thread = fields.index(recording.strings.len())?;
        let (mut end, mut shared) = (StackEnd::Unknown, 0..0);
        if !is_first_version {
            end = fields.one_of(&StackEnd::ALL)?;
            // The outer frames can be shared with the stack before.
            let last = recording.stacks.last().map_or(0..0, |it| it.frames.clone());
            shared = last.end - fields.index(last.len() + 1)? as usize..last.end;
        }

        let start = recording.stack_frames.len();
        while !fields.is_empty() {
            if recording.stack_frames.len() - start + shared.len() == MAX_DEPTH {
                return None;
            }
            let frame = fields.index(recording.frames.len())?;
            budget.push(&mut recording.stack_frames, frame)?;
        }
        budget.reserve(&mut recording.stack_frames, shared.len())?;
        recording.stack_frames.extend_from_within(shared);
        let stack = Stack {
            source,
            thread,
            end,
            samples: 0,
            weight: 0,
            frames: start..recording.stack_frames.len(),
        };
        budget.push(&mut recording.stacks, stack)
    }

    /// The samples of version 1.
    fn counts(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        while !fields.is_empty() {
            let stack = fields.index(self.recording.stacks.len())?;
            let count = fields.number()?;
            if count > 0 {
                self.add(Sample {
                    stack,
                    task: None,
                    time: None,
                    count,
                    weight: count,
                })?;
            }
        }
        Some(())
    }

    fn timed_samples(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let are_waits = self.recording.unit() == Unit::Nanoseconds;
        while !fields.is_empty() {
            let stack_and_flag = fields.index(2 * self.recording.stacks.len())?;
            if stack_and_flag & 1 != 0 {
                self.task = Some(fields.index(self.recording.tasks.len())?);
            }
            self.ticks = after_step(self.ticks, fields.number()?);
            let end = self.ticks.checked_mul(TICK_NS)?;
            let wait = if are_waits {
                fields.number()?.checked_mul(TICK_NS)?
            } else {
                0
            };
            self.add(Sample {
                stack: stack_and_flag >> 1,
                task: Some(self.task?),
                time: Some(end.checked_sub(wait)?),
                count: 1,
                weight: if are_waits { wait } else { 1 },
            })?;
        }
        Some(())
    }

    fn add(&mut self, sample: Sample) -> Option<()> {
        let recording = &mut self.recording;
        if sample.count > MAX_SAMPLES - recording.samples
            || sample.weight > MAX_WEIGHT - recording.weight
        {
            return None;
        }
        recording.samples += sample.count;
        recording.weight += sample.weight;
        let stack = &mut recording.stacks[sample.stack as usize];
        stack.samples += sample.count;
        stack.weight += sample.weight;
        self.samples.push(sample);
        Some(())
    }
}

/// Reads an index into `table`.
fn entry<'a, T>(table: &'a mut [T], fields: &mut Fields<'_>) -> Option<&'a mut T> {
    table.get_mut(usize::try_from(fields.number()?).ok()?)
}

fn digest(fields: &mut Fields<'_>) -> Option<Digest> {
    fields.bytes()?.try_into().ok().map(Digest)
}

fn thread_status(fields: &mut Fields<'_>) -> Option<ThreadStatus> {
    let state = fields.number()?.try_into().ok()?;
    let waited = match fields.number()?.checked_sub(1) {
        Some(ticks) => Some(ticks.checked_mul(TICK_NS)?),
        None => None,
    };
    Some(ThreadStatus { state, waited })
}

fn progress(fields: &mut Fields<'_>) -> Option<Progress> {
    Some(Progress {
        duration: fields.number()?,
        lost_samples: fields.number()?,
        lost_events: fields.number()?,
    })
}
