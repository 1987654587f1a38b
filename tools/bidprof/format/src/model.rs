// SPDX-License-Identifier: GPL-2.0

//! What a recording holds. A `u32` is an index into one of [`Recording`]'s tables.

use std::fmt;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BuildId(Box<[u8]>);

impl BuildId {
    /// The longest ID whose hexadecimal form still makes a file name.
    pub const MAX_LENGTH: usize = 120;

    pub fn new(bytes: &[u8]) -> Option<Self> {
        (1..=Self::MAX_LENGTH)
            .contains(&bytes.len())
            .then(|| Self(bytes.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info {
    /// Nanoseconds since 1970.
    pub start_time: u64,
    pub page_size: u64,
    /// What was recorded, for people to read.
    pub subject: Vec<u8>,
    pub kernel_release: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceKind {
    CpuClock = 0,
    Cycles = 1,
    Probe = 2,
}

/// What made the kernel take a sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub kind: SourceKind,
    /// Samples a second on each CPU; 0 for a probe.
    pub frequency: u64,
    pub name: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    File = 0,
    /// A file with no build ID. Its ID is the SHA-1 of its content.
    HashedFile = 1,
    Kernel = 2,
    /// Memory that no file backs. Offsets are addresses.
    Anonymous = 3,
}

/// An executable `PT_LOAD` segment of the file that was run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

impl Segment {
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let distance = offset.checked_sub(self.offset)?;
        self.address
            .checked_add(distance)
            .filter(|_| distance < self.size)
    }
}

/// Something that holds code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub kind: ObjectKind,
    pub id: Option<BuildId>,
    /// Where it was first seen. Only a label: it is never opened.
    pub path: Vec<u8>,
    /// The file offset of its first executable mapping.
    pub mapped_offset: Option<u64>,
    /// Empty if the recorder could not open the file.
    pub segments: Vec<Segment>,
    /// The whole ELF image of a vDSO, else empty.
    pub image: Vec<u8>,
}

impl Object {
    pub fn new(kind: ObjectKind, id: Option<BuildId>, path: &[u8]) -> Self {
        Self {
            kind,
            id,
            path: path.to_vec(),
            mapped_offset: None,
            segments: Vec::new(),
            image: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub object: u32,
    pub offset: u64,
    /// The kernel gave an address, not a build ID.
    pub raw: bool,
    /// The offset is just past a call, so the call itself is one byte earlier.
    pub return_address: bool,
    /// The string that names it, for kernel frames.
    pub symbol: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    pub source: u32,
    /// The string that names the thread.
    pub thread: u32,
    pub samples: u64,
    pub(crate) frames: Range<usize>,
}

/// Totals since the recording began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Nanoseconds.
    pub duration: u64,
    pub lost_samples: u64,
    /// Records of mappings, forks and exits that the kernel dropped.
    pub lost_events: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    Complete,
    #[default]
    CutOff,
    /// The block at this byte of the file is malformed. Nothing after it was read.
    Damaged(u64),
}

/// # Invariants
///
/// As [`read`](crate::read) returns it, every index is in range, and `samples` is the sum over
/// `stacks` and at most [`MAX_SAMPLES`](crate::MAX_SAMPLES).
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Recording {
    pub info: Info,
    pub sources: Vec<Source>,
    pub strings: Vec<Vec<u8>>,
    pub objects: Vec<Object>,
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    pub samples: u64,
    pub progress: Progress,
    pub ending: Ending,
    pub(crate) stack_frames: Vec<u32>,
}

impl Recording {
    /// Innermost first.
    pub fn frames_of(&self, stack: &Stack) -> &[u32] {
        &self.stack_frames[stack.frames.clone()]
    }

    pub fn object_of(&self, frame: u32) -> &Object {
        &self.objects[self.frames[frame as usize].object as usize]
    }

    /// A cut can fall between a stack and its first sample.
    pub fn sampled_stacks(&self) -> impl Iterator<Item = &Stack> {
        self.stacks.iter().filter(|stack| stack.samples > 0)
    }
}
