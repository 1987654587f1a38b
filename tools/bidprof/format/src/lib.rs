// SPDX-License-Identifier: GPL-2.0

//! bidprof's recording format, as `docs/bidprof-format.md` defines it.

#![forbid(unsafe_code)]

mod model;
mod reader;
pub mod wire;
mod writer;

pub use model::{
    BuildId, Ending, Frame, Info, Object, ObjectKind, Progress, Recording, Segment, Source,
    SourceKind, Stack,
};
pub use reader::{ReadError, read};
pub use writer::Writer;

pub const MAGIC: [u8; 8] = *b"BIDPROF\0";
pub const VERSION: u32 = 1;

/// Bytes in one block, without its length and checksum.
pub const MAX_BLOCK: usize = 1 << 20;
/// Frames in one stack.
pub const MAX_DEPTH: usize = 1024;
/// Samples in one recording. Sums over frames then still fit in 64 bits.
pub const MAX_SAMPLES: u64 = 1 << 48;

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
}

mod frame_flag {
    pub const RAW: u64 = 1;
    pub const RETURN_ADDRESS: u64 = 2;
}
