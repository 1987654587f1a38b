// SPDX-License-Identifier: GPL-2.0

//! What a recording holds. A `u32` is an index into one of [`Recording`]'s tables.

use std::fmt;
use std::ops::{Range, RangeInclusive};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BuildId(Box<[u8]>);

impl BuildId {
    /// The longest ID whose hexadecimal form still makes a file name.
    pub const MAX_LENGTH: usize = 120;

    pub fn new(bytes: &[u8]) -> Option<Self> {
        matches!(bytes.len(), 1..=Self::MAX_LENGTH).then(|| Self(bytes.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
    }
}

/// A SHA-1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 20]);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// What tells two files with one build ID apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    /// The digest of the whole file.
    pub file: Digest,
    /// The digest of its machine code and of its addresses. Stripping does not change it.
    pub code: Digest,
    /// The file's size in bytes.
    pub size: u64,
}

/// Which of the files that have an object's ID was mapped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Identity {
    /// The recording does not say: it has version 1, or the object is no file.
    #[default]
    Unstated,
    /// The recorder did not get to read the file. A stored file with its ID may be another one.
    Unread,
    /// The process had mapped different files with this ID, and a frame may be in any of them.
    Ambiguous,
    Known(Fingerprint),
}

/// Tells whether two recordings overlap, which the wall clock and the host's name cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Boot {
    /// The same for all recordings of one boot and one PID namespace.
    pub id: Digest,
    /// When the recording began, in nanoseconds of the monotonic clock.
    pub start: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info {
    /// Nanoseconds since 1970.
    pub start_time: u64,
    pub page_size: u64,
    /// What was recorded, for people to read.
    pub subject: Vec<u8>,
    pub kernel_release: Vec<u8>,
    /// Empty in version 1.
    pub host: Vec<u8>,
    /// Keys and values.
    pub labels: Vec<(Vec<u8>, Vec<u8>)>,
    /// `None` before version 3.
    pub boot: Option<Boot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceKind {
    CpuClock = 0,
    Cycles = 1,
    Probe = 2,
    /// Each sample is one wait, or the part of it that falls in the recording.
    OffCpu = 3,
    /// Each sample is one thread, as it was when the recording was made.
    Snapshot = 4,
    /// Half of a recording of wall time: each sample is a time that a thread has run.
    Running = 5,
    /// The other half: as `OffCpu`, but with the waits of preempted threads too.
    Waiting = 6,
}

/// What weights count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Samples,
    Nanoseconds,
}

impl SourceKind {
    pub fn unit(self) -> Unit {
        match self {
            Self::OffCpu | Self::Running | Self::Waiting => Unit::Nanoseconds,
            Self::CpuClock | Self::Cycles | Self::Probe | Self::Snapshot => Unit::Samples,
        }
    }

    pub fn is_wait(self) -> bool {
        matches!(self, Self::OffCpu | Self::Waiting)
    }
}

/// What made the kernel take a sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub kind: SourceKind,
    /// Samples a second on each CPU; 0 if the source is no clock.
    pub frequency: u64,
    pub name: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    File = 0,
    /// A file with no build ID. Its ID is the SHA-1 of its content.
    HashedFile = 1,
    /// The kernel, or one of its modules.
    Kernel = 2,
    /// Memory that no file backs. Offsets are addresses.
    Anonymous = 3,
    /// No code: its frame, `[gap]`, stands where callers may be missing.
    Gap = 4,
    /// A file of Python source. A frame's offset is its line, and its name is its function's.
    Python = 5,
}

impl ObjectKind {
    pub fn is_interpreted(self) -> bool {
        self == Self::Python
    }
}

/// An executable `PT_LOAD` segment of the file that was run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Segment {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

impl Segment {
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let distance = offset.checked_sub(self.offset)?;
        (distance < self.size).then(|| self.address.checked_add(distance))?
    }

    /// The address after its last byte.
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.size)
    }
}

/// Finds the fingerprint of an unread file in a store, once a later recorder has read it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileKey {
    /// The digest of the file's host, device, inode and path.
    pub digest: Digest,
    /// The file's ctime lay in this range, in nanoseconds since 1970. A file whose ctime lies
    /// outside it has changed.
    pub ctime: RangeInclusive<u64>,
}

/// Something that holds code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub kind: ObjectKind,
    pub id: Option<BuildId>,
    /// The path at which it was first seen. The file at this path is never opened.
    pub path: Vec<u8>,
    /// The file offset of its first executable mapping.
    pub mapped_offset: Option<u64>,
    /// Empty if the recorder could not open the file.
    pub segments: Vec<Segment>,
    /// The whole ELF image of a vDSO, else empty.
    pub image: Vec<u8>,
    pub identity: Identity,
    pub key: Option<FileKey>,
    /// Stacks have the interpreted frames that this file runs, besides its own.
    pub is_interpreter: bool,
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
            identity: Identity::Unstated,
            key: None,
            is_interpreter: false,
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
    /// The index of the string that names it, for all but the code of ELF files.
    pub symbol: Option<u32>,
}

/// Whether a stack is whole, or else the cause of its outermost gap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum StackEnd {
    /// It has no user frames, or they were found by frame pointers alone.
    #[default]
    Unknown = 0,
    /// It reaches the start of its thread, with no gap.
    Whole = 1,
    TooDeep = 2,
    /// The unwinder needed a part of a file that was not in memory yet.
    TablesUnread = 3,
    /// The unwinder stopped, and gave no cause.
    Stopped = 4,
    /// It reaches the start, but by a frame pointer that may have skipped callers.
    Guessed = 5,
    /// The process's mappings were locked or changing.
    Busy = 6,
    /// The code has no tables and no frame pointer, and could not be followed.
    NoRule = 7,
    BadTables = 8,
    /// A page of the stack was not in memory.
    Unreadable = 9,
    /// The kernel was saving or replacing the thread's user registers.
    NoRegisters = 10,
    /// This and those up to `Denied` are why a snapshot has no user frames. The thread ran during every try.
    Ran = 11,
    KernelThread = 12,
    Exited = 13,
    /// The program is 32-bit.
    Compat = 14,
    InExecve = 15,
    /// The recorder was not allowed to trace the thread.
    Denied = 16,
    /// The native frames are whole, but interpreted ones are missing.
    Interpreted = 17,
}

impl StackEnd {
    /// In the order of their numbers.
    pub const ALL: [Self; 18] = [
        Self::Unknown,
        Self::Whole,
        Self::TooDeep,
        Self::TablesUnread,
        Self::Stopped,
        Self::Guessed,
        Self::Busy,
        Self::NoRule,
        Self::BadTables,
        Self::Unreadable,
        Self::NoRegisters,
        Self::Ran,
        Self::KernelThread,
        Self::Exited,
        Self::Compat,
        Self::InExecve,
        Self::Denied,
        Self::Interpreted,
    ];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    pub source: u32,
    /// The string that names the thread.
    pub thread: u32,
    pub end: StackEnd,
    /// The sums over the samples that have been read.
    pub samples: u64,
    pub weight: u64,
    /// Where its frames are in [`Recording::stack_frames`].
    pub frames: Range<usize>,
}

/// What a snapshot found a thread doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadStatus {
    /// The letter that ps shows, such as `D`.
    pub state: u8,
    /// Nanoseconds since it last ran.
    pub waited: Option<u64>,
}

/// A thread, while it is in one cgroup. The IDs are those of the recorder's PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
    /// The string that holds its path in the cgroup2 hierarchy, such as `/system.slice`.
    pub cgroup: Option<u32>,
    /// Only in a snapshot.
    pub status: Option<ThreadStatus>,
}

/// Version 1 has only counts, so its samples come in batches, with no task and no time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub stack: u32,
    pub task: Option<u32>,
    /// Nanoseconds from [`Info::start_time`] to the sample, or to the start of its time.
    /// Samples are not in the order of time.
    pub time: Option<u64>,
    pub count: u64,
    /// The count, or nanoseconds: see [`Recording::unit`].
    pub weight: u64,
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
/// As a [`Reader`](crate::Reader) gives it, every index is in range, and all sources have one
/// unit. `samples` and `weight` are the sums over `stacks`, and at most
/// [`MAX_SAMPLES`](crate::MAX_SAMPLES) and [`MAX_WEIGHT`](crate::MAX_WEIGHT).
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Recording {
    pub version: u32,
    pub info: Info,
    pub sources: Vec<Source>,
    pub strings: Vec<Vec<u8>>,
    pub objects: Vec<Object>,
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    pub tasks: Vec<Task>,
    pub samples: u64,
    pub weight: u64,
    /// What the recorder warned of, for people to read.
    pub warnings: Vec<Vec<u8>>,
    /// What [`copy_with_names`](crate::copy_with_names) added, or empty.
    pub packed_names: Vec<u8>,
    pub progress: Progress,
    pub ending: Ending,
    /// The frames of all stacks, one stack after another.
    pub stack_frames: Vec<u32>,
}

impl Recording {
    pub fn unit(&self) -> Unit {
        let source = self.sources.first();
        source.map_or(Unit::Samples, |it| it.kind.unit())
    }

    /// Innermost first.
    pub fn frames_of(&self, stack: &Stack) -> &[u32] {
        &self.stack_frames[stack.frames.clone()]
    }

    pub fn object_of(&self, frame: u32) -> &Object {
        &self.objects[self.frames[frame as usize].object as usize]
    }

    pub fn string(&self, index: u32) -> &[u8] {
        &self.strings[index as usize]
    }

    pub fn source_of(&self, sample: &Sample) -> &Source {
        &self.sources[self.stacks[sample.stack as usize].source as usize]
    }
}
