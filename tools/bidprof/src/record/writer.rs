// SPDX-License-Identifier: GPL-2.0

//! Writes one file of a recording. Each string, object, frame and stack is written only once.

use std::io;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use bidprof_format::{
    BuildId, Digest, Frame, Identity, Info, Object, ObjectKind, Progress, Source, StackEnd, Task,
    Writer,
};
use foldhash::HashMap;

use super::pending::PendingSample;
use super::sink::Sink;
use super::stack_table::{StackHead, StackTable};
use crate::capture::events::until_nul;
use crate::capture::sample::Sample;
use crate::clock::Time;
use crate::interpreter::Call;
use crate::objects::binaries::Binary;
use crate::objects::elf;
use crate::process::jit::{Jit, JitName, SampleGroup};

/// The name of the frame that stands where callers may be missing.
const GAP: &[u8] = b"[gap]";

/// A frame that has been written to the file.
#[derive(Clone, Copy, Default)]
pub struct FrameHandle(u32);

/// An object that has been written to the file.
#[derive(Clone, Copy)]
pub struct ObjectHandle(u32);

impl ObjectHandle {
    pub fn frame_at(self, offset: u64) -> Frame {
        Frame {
            object: self.0,
            offset,
            raw: false,
            return_address: false,
            symbol: None,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ObjectKey {
    /// One of these binaries, by serial number. There are several if they share a build ID.
    Binaries(Vec<u64>),
    /// A file that could not be read: its build ID, and the digest of its `FileKey`.
    Unread(Option<BuildId>, Option<Digest>),
    Kernel,
    Module(String),
    /// A source file of an interpreted language, by its path.
    Source(ObjectKind, Vec<u8>),
    Generated,
    Unmapped,
    Gap,
}

#[derive(PartialEq, Eq, Hash)]
struct TaskKey {
    pid: u32,
    tid: u32,
    cgroup_id: u64,
}

/// A frame in generated code. Its process's perf map may yet supply its name, or withdraw it.
struct JitFrame {
    handle: FrameHandle,
    jit: Rc<Jit>,
    group: Rc<SampleGroup>,
    written_name: Option<Arc<JitName>>,
}

#[derive(Default)]
struct WrittenStrings(HashMap<Vec<u8>, u32>);

impl WrittenStrings {
    fn index(&mut self, text: &[u8], writer: &mut Writer<Sink>) -> u32 {
        if let Some(&index) = self.0.get(text) {
            return index;
        }
        *self.0.entry(text.into()).or_insert(writer.string(text))
    }
}

/// Each map has what has been written so far, with its index in the file.
pub struct FileWriter {
    writer: Writer<Sink>,
    pub start: Time,
    strings: WrittenStrings,
    objects: HashMap<ObjectKey, ObjectHandle>,
    frames: HashMap<Frame, FrameHandle>,
    stacks: StackTable,
    tasks: HashMap<TaskKey, u32>,
    /// The key is a group, and whether its address is a return address.
    jit_frames: HashMap<(*const SampleGroup, bool), JitFrame>,
    /// Objects that wait for the fingerprints of their binaries.
    unidentified: Vec<(ObjectHandle, Vec<Arc<Binary>>)>,
    /// The frames of the next sample, innermost first.
    stack: Vec<u32>,
}

/// Returns `None` while a fingerprint is still being taken.
fn identity(binaries: &[Arc<Binary>]) -> Option<Identity> {
    let fingerprints: Option<Vec<_>> = binaries.iter().map(|it| it.fingerprint.get()).collect();
    Some(match &fingerprints?[..] {
        [None] => Identity::Unread,
        [Some(first), others @ ..] if others.iter().all(|it| **it == Some(*first)) => {
            Identity::Known(*first)
        }
        _ => Identity::Ambiguous,
    })
}

impl FileWriter {
    pub fn new(sink: Sink, info: &Info, sources: &[Source], start: Time) -> Self {
        let mut writer = Writer::new(sink, info);
        sources.iter().for_each(|source| _ = writer.source(source));
        let mut file = Self {
            writer,
            start,
            strings: WrittenStrings::default(),
            objects: HashMap::default(),
            frames: HashMap::default(),
            stacks: StackTable::default(),
            tasks: HashMap::default(),
            jit_frames: HashMap::default(),
            unidentified: Vec::new(),
            stack: Vec::new(),
        };
        // Every file has the kernel's build ID, even if no frame needs it.
        file.fileless_object(ObjectKey::Kernel);
        file
    }

    pub fn string(&mut self, text: &[u8]) -> u32 {
        self.strings.index(text, &mut self.writer)
    }

    pub fn find_object(&self, key: &ObjectKey) -> Option<ObjectHandle> {
        self.objects.get(key).copied()
    }

    /// If there are `binaries`, the object gets its identity once they have their fingerprints.
    pub fn add_object(
        &mut self,
        key: ObjectKey,
        object: &Object,
        binaries: Vec<Arc<Binary>>,
    ) -> ObjectHandle {
        let handle = ObjectHandle(self.writer.object(object));
        self.objects.insert(key, handle);
        if !binaries.is_empty() {
            self.unidentified.push((handle, binaries));
        }
        handle
    }

    /// Finds or adds an object that is no file of a process.
    pub fn fileless_object(&mut self, key: ObjectKey) -> ObjectHandle {
        static KERNEL_ID: LazyLock<Option<BuildId>> = LazyLock::new(|| elf::kernel_id().ok());
        self.find_object(&key).unwrap_or_else(|| {
            use ObjectKind::{Anonymous, Gap, Kernel};
            let object = match &key {
                ObjectKey::Kernel => Object::new(Kernel, KERNEL_ID.clone(), b"[kernel]"),
                ObjectKey::Module(it) => Object::new(Kernel, None, format!("[{it}]").as_bytes()),
                ObjectKey::Generated => Object::new(Anonymous, None, b"[jit]"),
                ObjectKey::Gap => Object::new(Gap, None, GAP),
                _ => Object::new(Anonymous, None, b"[anon]"),
            };
            self.add_object(key, &object, Vec::new())
        })
    }

    pub fn frame(&mut self, frame: Frame) -> FrameHandle {
        let write = || FrameHandle(self.writer.frame(&frame));
        *self.frames.entry(frame).or_insert_with(write)
    }

    pub fn interpreted_frame(&mut self, Call { function, line }: &Call) -> FrameHandle {
        let key = ObjectKey::Source(function.language, function.file.clone());
        let object = self.find_object(&key).unwrap_or_else(|| {
            let object = Object::new(function.language, None, &function.file);
            self.add_object(key, &object, Vec::new())
        });
        let mut frame = object.frame_at((*line).into());
        frame.symbol = Some(self.string(&function.name));
        self.frame(frame)
    }

    /// Finds or adds a frame in the code that `jit` had generated by `time`.
    pub fn jit_frame(&mut self, mut frame: Frame, jit: &Rc<Jit>, time: Time) -> FrameHandle {
        let address = frame.offset.saturating_sub(frame.return_address.into());
        let Some(group) = jit.sample(address, time) else {
            return self.frame(frame);
        };
        let key = (Rc::as_ptr(&group), frame.return_address);
        let entry = self.jit_frames.entry(key).or_insert_with(|| {
            let written_name = jit.name(&group);
            frame.symbol = written_name
                .as_ref()
                .map(|it| self.strings.index(&it.0, &mut self.writer));
            JitFrame {
                handle: FrameHandle(self.writer.frame(&frame)),
                jit: jit.clone(),
                group,
                written_name,
            }
        });
        entry.handle
    }

    /// Adds a frame to the outer end of the next sample's stack.
    pub fn push_frame(&mut self, frame: FrameHandle) {
        self.stack.push(frame.0);
    }

    /// As `push_frame`, for a frame that has only a name.
    pub fn push_label(&mut self, object: ObjectKey, name: &[u8]) {
        let mut frame = self.fileless_object(object).frame_at(0);
        frame.symbol = Some(self.string(name));
        let handle = self.frame(frame);
        self.push_frame(handle);
    }

    pub fn push_gap(&mut self) {
        self.push_label(ObjectKey::Gap, GAP);
    }

    /// Writes a sample whose stack is the frames that were pushed since the last one.
    pub fn sample(&mut self, pending: &PendingSample, end: StackEnd) {
        let Sample {
            pid,
            tid,
            cgroup_id,
            source,
            thread_name,
            ..
        } = pending.sample;
        let (strings, writer) = (&mut self.strings, &mut self.writer);
        let task = self.tasks.entry(TaskKey {
            pid,
            tid,
            cgroup_id,
        });
        let task = *task.or_insert_with(|| {
            let cgroup = pending.cgroup.as_ref().map(|it| strings.index(it, writer));
            let status = pending.status;
            writer.task(&Task {
                pid,
                tid,
                cgroup,
                status,
            })
        });
        let thread = strings.index(until_nul(&thread_name), writer);
        let head = StackHead {
            source,
            thread,
            end,
        };
        let write = || writer.stack(source.into(), thread, end, &self.stack);
        let stack = self.stacks.index(head, &self.stack, write);
        let time = pending.time.saturating_sub(self.start);
        match pending.ran.map(|it| it.min(time)) {
            Some(ran) => writer.sample(stack, task, time - ran, ran),
            None => writer.sample(stack, task, time, pending.wait.unwrap_or(0)),
        }
        self.stack.clear();
    }

    pub fn warn(&mut self, warning: &str) {
        self.writer.warning(warning.as_bytes());
    }

    /// Writes the fingerprints and the names of generated code that workers have found meanwhile.
    fn write_late_facts(&mut self) {
        self.unidentified.retain(|(object, binaries)| {
            let identity = identity(binaries);
            identity
                .inspect(|&it| self.writer.identity(object.0, it))
                .is_none()
        });
        self.jit_frames.retain(|_, frame| {
            let name = frame.jit.name(&frame.group);
            if name != frame.written_name {
                let string = name
                    .as_ref()
                    .map(|it| self.strings.index(&it.0, &mut self.writer));
                self.writer.name(frame.handle.0, string);
                frame.written_name = name;
            }
            !frame.jit.has_ended()
        });
    }

    pub fn awaits_fingerprints(&self) -> bool {
        !self.unidentified.is_empty()
    }

    /// An upper bound on the memory that a reader needs for what has been written.
    pub fn table_bytes(&self) -> usize {
        self.writer.table_bytes()
    }

    pub fn is_near_format_limit(&self) -> bool {
        self.writer.is_near_format_limit()
    }

    pub fn bytes_written(&self) -> u64 {
        self.writer.bytes_written()
    }

    pub fn flush(&mut self, progress: &Progress) -> io::Result<()> {
        self.write_late_facts();
        self.writer.flush(progress)
    }

    /// Marks the file as whole. Returns its size, and the sink, which may still be writing.
    pub fn finish(mut self, progress: &Progress) -> io::Result<(u64, Sink)> {
        self.write_late_facts();
        self.writer.finish(progress)?;
        Ok((self.writer.bytes_written(), self.writer.into_output()))
    }
}
