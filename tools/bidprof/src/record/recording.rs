// SPDX-License-Identifier: GPL-2.0

//! One file of a recording. Only this writes to it, and each string, frame and stack only once.

use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use bidprof_format::{
    BuildId, Digest, Frame, Identity, Info, Object, ObjectKind, Progress, Source, StackEnd, Task,
    Writer,
};
use foldhash::HashMap;

use super::sink::Sink;
use crate::capture::events::{Head, until_nul};
use crate::clock::Time;
use crate::objects::binaries::Binary;
use crate::objects::elf;
use crate::process::cgroups::CgroupPath;
use crate::process::jit::{Jit, Name, SampleGroup};

const GAP: &[u8] = b"[gap]";

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ObjectKey {
    /// The binaries, by serial, of which it is one.
    Binaries(Vec<u64>),
    /// A file that could not be read: its ID, and the digest of its key.
    Unread(Option<BuildId>, Option<Digest>),
    Kernel,
    Module(String),
    Generated,
    Unmapped,
    Gap,
}

#[derive(PartialEq, Eq, Hash)]
struct StackHead {
    source: u32,
    thread: u32,
    end: StackEnd,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TaskKey {
    pid: u32,
    tid: u32,
    cgroup: u64,
}

/// A frame in generated code. Its process's map may yet supply its name, or withdraw it.
struct JitFrame {
    index: u32,
    jit: Rc<Jit>,
    group: Rc<SampleGroup>,
    written_name: Option<Arc<Name>>,
}

pub struct Recording {
    writer: Writer<Sink>,
    pub start: Time,

    strings: HashMap<Vec<u8>, u32>,
    objects: HashMap<ObjectKey, u32>,
    frames: HashMap<Frame, u32>,
    /// The inner key is the frames.
    stacks: HashMap<StackHead, HashMap<Box<[u32]>, u32>>,
    tasks: HashMap<TaskKey, u32>,
    /// The last sample's thread name and task, each with its index.
    last_thread: Option<([u8; 16], u32)>,
    last_task: Option<(TaskKey, u32)>,

    /// Objects that await the fingerprints of their binaries.
    unidentified: Vec<(u32, Vec<Arc<Binary>>)>,
    /// By group, and whether it is a return address.
    jit_frames: HashMap<(*const SampleGroup, bool), JitFrame>,
}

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

impl Recording {
    pub fn new(sink: Sink, info: &Info, sources: &[Source], start: Time) -> Self {
        let mut writer = Writer::new(sink, info);
        sources.iter().for_each(|source| _ = writer.source(source));
        let mut recording = Self {
            writer,
            start,
            strings: HashMap::default(),
            objects: HashMap::default(),
            frames: HashMap::default(),
            stacks: HashMap::default(),
            tasks: HashMap::default(),
            last_thread: None,
            last_task: None,
            unidentified: Vec::new(),
            jit_frames: HashMap::default(),
        };
        recording.plain_object(ObjectKey::Kernel);
        recording
    }

    pub fn string(&mut self, text: &[u8]) -> u32 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            let index = self.writer.string(text);
            self.strings.insert(text.to_vec(), index);
            index
        })
    }

    pub fn find_object(&self, key: &ObjectKey) -> Option<u32> {
        self.objects.get(key).copied()
    }

    /// It gets its identity when `binaries`, if there are any, have their fingerprints.
    pub fn add_object(
        &mut self,
        key: ObjectKey,
        object: &Object,
        binaries: Vec<Arc<Binary>>,
    ) -> u32 {
        let index = self.writer.object(object);
        self.objects.insert(key, index);
        if !binaries.is_empty() {
            self.unidentified.push((index, binaries));
        }
        index
    }

    /// One that is no file.
    pub fn plain_object(&mut self, key: ObjectKey) -> u32 {
        static KERNEL_ID: LazyLock<Option<BuildId>> = LazyLock::new(|| elf::kernel_id().ok());
        self.find_object(&key).unwrap_or_else(|| {
            let object = match &key {
                ObjectKey::Kernel => {
                    Object::new(ObjectKind::Kernel, KERNEL_ID.clone(), b"[kernel]")
                }
                ObjectKey::Module(name) => {
                    Object::new(ObjectKind::Kernel, None, format!("[{name}]").as_bytes())
                }
                ObjectKey::Generated => Object::new(ObjectKind::Anonymous, None, b"[jit]"),
                ObjectKey::Gap => Object::new(ObjectKind::Gap, None, GAP),
                _ => Object::new(ObjectKind::Anonymous, None, b"[anon]"),
            };
            self.add_object(key, &object, Vec::new())
        })
    }

    pub fn frame(&mut self, frame: Frame) -> u32 {
        *self
            .frames
            .entry(frame)
            .or_insert_with(|| self.writer.frame(&frame))
    }

    /// A frame that only has a name.
    pub fn named_frame(&mut self, object: ObjectKey, name: &[u8]) -> u32 {
        let frame = Frame {
            object: self.plain_object(object),
            offset: 0,
            raw: false,
            return_address: false,
            symbol: Some(self.string(name)),
        };
        self.frame(frame)
    }

    /// The frame that stands where callers may be missing.
    pub fn gap(&mut self) -> u32 {
        self.named_frame(ObjectKey::Gap, GAP)
    }

    /// A frame in the code that `jit` had generated by `time`.
    pub fn jit_frame(&mut self, mut frame: Frame, jit: &Rc<Jit>, time: Time) -> u32 {
        let address = frame.offset.saturating_sub(frame.return_address.into());
        let Some(group) = jit.sample(address, time) else {
            return self.frame(frame);
        };
        let key = (Rc::as_ptr(&group), frame.return_address);
        if let Some(known) = self.jit_frames.get(&key) {
            return known.index;
        }
        let written_name = jit.name(&group);
        frame.symbol = written_name.as_ref().map(|it| self.string(&it.0));
        let index = self.writer.frame(&frame);
        let new = JitFrame {
            index,
            jit: jit.clone(),
            group,
            written_name,
        };
        self.jit_frames.insert(key, new);
        index
    }

    /// `frames` has the innermost first.
    pub fn sample(
        &mut self,
        head: &Head,
        cgroup: Option<&CgroupPath>,
        frames: &[u32],
        time: Time,
        wait: u64,
    ) {
        let thread = match self.last_thread {
            Some((name, index)) if name == head.thread => index,
            _ => self.string(until_nul(&head.thread)),
        };
        self.last_thread = Some((head.thread, thread));
        let key = TaskKey {
            pid: head.pid,
            tid: head.tid,
            cgroup: head.cgroup,
        };
        let task = match self.last_task {
            Some((last, index)) if last == key => index,
            _ => self.tasks.get(&key).copied().unwrap_or_else(|| {
                let cgroup = cgroup.map(|path| self.string(path));
                let index = self.writer.task(&Task {
                    pid: head.pid,
                    tid: head.tid,
                    cgroup,
                });
                self.tasks.insert(key, index);
                index
            }),
        };
        self.last_task = Some((key, task));

        let (source, end) = (head.source.into(), head.end);
        let stacks = self
            .stacks
            .entry(StackHead {
                source,
                thread,
                end,
            })
            .or_default();
        let index = stacks.get(frames).copied().unwrap_or_else(|| {
            let index = self.writer.stack(source, thread, end, frames);
            stacks.insert(frames.into(), index);
            index
        });
        self.writer
            .sample(index, task, time.saturating_sub(self.start), wait);
    }

    pub fn warn(&mut self, warning: &str) {
        self.writer.warning(warning.as_bytes());
    }

    /// Adds the fingerprints and the names that have turned up.
    pub fn catch_up(&mut self) {
        self.unidentified.retain(|(object, binaries)| {
            identity(binaries)
                .map(|it| self.writer.identity(*object, it))
                .is_none()
        });

        let mut renamed = Vec::new();
        self.jit_frames.retain(|_, frame| {
            let name = frame.jit.name(&frame.group);
            if name != frame.written_name {
                frame.written_name.clone_from(&name);
                renamed.push((frame.index, name));
            }
            !frame.jit.has_ended()
        });
        for (frame, name) in renamed {
            let name = name.map(|it| self.string(&it.0));
            self.writer.name(frame, name);
        }
    }

    pub fn awaits_fingerprints(&self) -> bool {
        !self.unidentified.is_empty()
    }

    pub fn is_nearly_full(&self) -> bool {
        self.writer.is_nearly_full()
    }

    pub fn bytes_written(&self) -> u64 {
        self.writer.bytes_written()
    }

    pub fn flush(&mut self, progress: &Progress) -> std::io::Result<()> {
        self.writer.flush(progress)
    }

    pub fn finish(mut self, progress: &Progress) -> std::io::Result<(u64, Sink)> {
        self.writer.finish(progress)?;
        Ok((self.writer.bytes_written(), self.writer.into_output()))
    }
}
