// SPDX-License-Identifier: GPL-2.0

//! bidprof's recording format, as `docs/bidprof-format.md` defines it.

#![forbid(unsafe_code)]

mod model;
mod pack;
mod reader;
mod records;
pub mod wire;
mod writer;

pub use model::{
    Boot, BuildId, Digest, Ending, FileKey, Fingerprint, Frame, Identity, Info, Object, ObjectKind,
    Progress, Recording, Sample, Segment, Source, SourceKind, Stack, StackEnd, Task, ThreadStatus,
    Unit,
};
pub use pack::copy_with_names;
pub use reader::{ReadError, Reader, read};
pub use writer::Writer;

pub const MAGIC: [u8; 8] = *b"BIDPROF\0";
/// The version that is written. Every earlier one is read too.
pub const VERSION: u32 = 3;

/// Bytes in one block, without its length and checksum.
pub const MAX_BLOCK: usize = 1 << 20;
/// Frames in one stack.
pub const MAX_DEPTH: usize = 1 << 15;
/// Samples in one recording. Sums over frames then still fit in 64 bits.
pub const MAX_SAMPLES: u64 = 1 << 48;
/// The sum of all weights in one recording.
pub const MAX_WEIGHT: u64 = 1 << 62;
/// The memory that a recording's tables may take once they are read. Samples take none.
pub const MAX_TABLE_BYTES: usize = 1 << 30;

/// In a recording of wall time, one of these kernel frames lies between each wait's two stacks.
pub const WAITING: &str = "[waiting]";
pub const WAITING_FOR_CPU: &str = "[waiting for a CPU]";

/// Times and waits are written in microseconds.
const TICK_NS: u64 = 1000;

mod tag {
    pub const INFO: u64 = 1;
    pub const SOURCE: u64 = 2;
    pub const STRING: u64 = 3;
    pub const OBJECT: u64 = 4;
    pub const SEGMENTS: u64 = 5;
    pub const IMAGE: u64 = 6;
    pub const FRAME: u64 = 7;
    pub const STACK: u64 = 8;
    pub const SAMPLES: u64 = 9;
    pub const PROGRESS: u64 = 10;
    pub const END: u64 = 11;
    pub const LABEL: u64 = 12;
    pub const TASK: u64 = 13;
    pub const IDENTITY: u64 = 14;
    pub const NAME: u64 = 15;
    pub const WARNING: u64 = 16;
    pub const PACKED_NAMES: u64 = 17;
    pub const BOOT: u64 = 18;
    pub const FILE_KEY: u64 = 19;
    pub const LAST: u64 = FILE_KEY;
}

mod object_flag {
    pub const INTERPRETER: u64 = 1;
}

mod frame_flag {
    pub const RAW: u64 = 1;
    pub const RETURN_ADDRESS: u64 = 2;
}
