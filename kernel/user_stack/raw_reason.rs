// SPDX-License-Identifier: GPL-2.0

//! Why a frame is *raw*: it has only its address, and no build ID.

use crate::counter::counters;
use kernel::{
    fs::page_cache::ReadError,
    mm::nowait::TryLockError,
    prelude::*, //
};

counters! {
    /// Why a frame stays raw. `Documentation/bpf/build_id/contexts.rst` explains each.
    enum RawReason starts_at 0usize;
    NoMm = "raw_no_mm",
    Exec = "raw_exec",
    SlotBusy = "raw_slot_busy",
    LockTaken = "raw_lock_taken",
    LockForbidden = "raw_lock_forbidden",
    Unmapped = "raw_unmapped",
    Anonymous = "raw_anonymous",
    SpecialFile = "raw_special_file",
    NotResident = "raw_not_resident",
    ReadFailed = "raw_read_failed",
    Changed = "raw_changed",
    NotElf = "raw_not_elf",
    Truncated = "raw_truncated",
    Malformed = "raw_malformed",
    NoId = "raw_no_id",
    IdTooLong = "raw_id_too_long",
    FileBudget = "raw_file_budget",
    StackBudget = "raw_stack_budget",
}

impl From<TryLockError> for RawReason {
    fn from(error: TryLockError) -> Self {
        match error {
            TryLockError::Contended => Self::LockTaken,
            TryLockError::SlotFull => Self::SlotBusy,
            TryLockError::Forbidden => Self::LockForbidden,
        }
    }
}

impl From<ReadError> for RawReason {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Absent => Self::NotResident,
            // Readers stay within the size that they first saw, so the file has shrunk.
            ReadError::PastEnd => Self::Changed,
            ReadError::SlotFull => Self::SlotBusy,
        }
    }
}

impl RawReason {
    /// What a caller that asked about one file is told.
    pub(crate) fn to_error(self) -> Error {
        match self {
            Self::NoId => ENOENT,
            Self::NotElf | Self::Truncated | Self::Malformed => ENOEXEC,
            Self::IdTooLong => EOVERFLOW,
            Self::FileBudget | Self::StackBudget => E2BIG,
            Self::SpecialFile => EINVAL,
            Self::ReadFailed => EIO,
            _ => EAGAIN,
        }
    }
}
