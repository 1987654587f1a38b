// SPDX-License-Identifier: GPL-2.0

//! What is known about a VMA.
//!
//! Nothing here points into the mm or a file, so it can outlive both.

use crate::{
    content::{
        elf::{
            BuildId,
            ID_SIZE_MAX, //
        },
        FileKey,
    },
    raw_reason::RawReason,
    stats::{
        FrameCounters,
        IdSource,
        LockUsed, //
    },
};
use kernel::bindings::{
    bpf_stack_build_id_status_BPF_STACK_BUILD_ID_IP as STATUS_RAW,
    bpf_stack_build_id_status_BPF_STACK_BUILD_ID_VALID as STATUS_VALID, //
};

/// A file's ID or why it has none, and where that was found.
pub(crate) struct FileId {
    pub(crate) id: Result<BuildId, RawReason>,
    pub(crate) source: IdSource,
}

/// The start of a `struct bpf_stack_build_id`.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct StatusAndId {
    status: u32,
    id: [u8; ID_SIZE_MAX],
}

impl StatusAndId {
    /// Returns the ID of a valid frame.
    #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
    pub(crate) fn id(self) -> Option<[u8; ID_SIZE_MAX]> {
        (self.status == STATUS_VALID).then_some(self.id)
    }
}

/// The result for all frames in one VMA: the ID, how to get the offset, and what to count.
#[derive(Clone, Copy)]
pub(crate) struct Resolution {
    pub(crate) status_and_id: StatusAndId,
    /// Added to an address, this gives the file offset. It is zero for a raw frame.
    pub(crate) bias: u64,
    pub(crate) counters: FrameCounters,
}

impl Resolution {
    /// The file's ID has not been looked for.
    pub(crate) const PENDING: Self = Self {
        status_and_id: StatusAndId {
            status: STATUS_RAW,
            id: [0; ID_SIZE_MAX],
        },
        bias: 0,
        counters: FrameCounters::NONE,
    };

    pub(crate) fn raw(reason: RawReason) -> Self {
        Self {
            counters: FrameCounters::raw(reason),
            ..Self::PENDING
        }
    }

    #[inline]
    pub(crate) fn new(file: FileId, lock: LockUsed, bias: u64) -> Self {
        file.id.map_or_else(Self::raw, |id| Self {
            status_and_id: StatusAndId {
                status: STATUS_VALID,
                id: id.padded,
            },
            bias,
            counters: FrameCounters::valid(file.source, lock),
        })
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.counters.is_none()
    }
}

#[derive(Clone, Copy)]
#[cfg_attr(not(CONFIG_UNWIND_USER_EH_FRAME), allow(dead_code))]
pub(crate) struct Mapping {
    pub(crate) resolution: Resolution,
    /// Added to an address, this gives the file offset.
    pub(crate) bias: u64,
    pub(crate) file: FileKey,
    pub(crate) executable: bool,
    /// The ID did not come from the cache of IDs, so a change would go unreported: use it once.
    pub(super) is_id_parsed: bool,
}
