// SPDX-License-Identifier: GPL-2.0

//! What the unwinder counts, which includes why each stack ends.

use super::error::StepError;
use crate::{
    counter::{
        counters,
        Counter, //
    },
    raw_reason::RawReason,
    stats::{
        CacheEvent,
        COUNTERS_MAX, //
    },
};
use kernel::{
    bindings,
    prelude::*, //
};

counters! {
    /// Work done.
    enum UnwindEvent starts_at CacheEvent::END;
    Stacks = "unwind_stacks",
    Frames = "unwind_frames",
    TableReads = "unwind_rule_misses",
    CodeAnalyses = "unwind_code_misses",
    Readaheads = "unwind_readaheads",
}

counters! {
    /// Why a stack ends. `Documentation/bpf/build_id/unwinding.rst` explains each.
    enum StopReason starts_at UnwindEvent::END;
    Whole = "unwind_whole",
    Gap = "unwind_gap",
    NoRoom = "unwind_stop_no_room",
    NotResident = "unwind_stop_not_resident",
    BadTables = "unwind_stop_bad_tables",
    OverBudget = "unwind_stop_budget",
    Unreadable = "unwind_stop_unreadable",
    UnknownRegister = "unwind_stop_unknown_register",
    NoProgress = "unwind_stop_no_progress",
    NoFramePointer = "unwind_stop_no_frame_pointer",
    NotCode = "unwind_stop_not_code",
    SpecialFile = "unwind_stop_special_file",
    Changed = "unwind_stop_changed",
    Busy = "unwind_stop_busy",
    NoRegisters = "unwind_stop_no_registers",
    Uprobe = "unwind_stop_uprobe",
}

static_assert!(StopReason::END <= COUNTERS_MAX);

impl StopReason {
    pub(super) fn for_bpf(self) -> bindings::bpf_unwind_end {
        match self {
            Self::Whole => bindings::bpf_unwind_end_BPF_UNWIND_WHOLE,
            Self::Gap => bindings::bpf_unwind_end_BPF_UNWIND_GAP,
            Self::NoRoom => bindings::bpf_unwind_end_BPF_UNWIND_NO_ROOM,
            Self::NotResident => bindings::bpf_unwind_end_BPF_UNWIND_NOT_RESIDENT,
            Self::Busy | Self::Changed => bindings::bpf_unwind_end_BPF_UNWIND_BUSY,
            Self::NoFramePointer | Self::SpecialFile => bindings::bpf_unwind_end_BPF_UNWIND_NO_RULE,
            Self::BadTables | Self::OverBudget => bindings::bpf_unwind_end_BPF_UNWIND_BAD_TABLES,
            Self::Unreadable => bindings::bpf_unwind_end_BPF_UNWIND_UNREADABLE,
            Self::NoRegisters => bindings::bpf_unwind_end_BPF_UNWIND_NO_REGISTERS,
            Self::UnknownRegister | Self::NoProgress | Self::NotCode | Self::Uprobe => {
                bindings::bpf_unwind_end_BPF_UNWIND_STOPPED
            }
        }
    }
}

impl From<StepError> for StopReason {
    fn from(error: StepError) -> Self {
        match error {
            StepError::BadTables => Self::BadTables,
            StepError::OverBudget => Self::OverBudget,
            StepError::Unreadable => Self::Unreadable,
            StepError::UnknownRegister => Self::UnknownRegister,
            StepError::NoProgress => Self::NoProgress,
            StepError::NoFramePointer => Self::NoFramePointer,
        }
    }
}

impl From<RawReason> for StopReason {
    fn from(reason: RawReason) -> Self {
        match reason {
            RawReason::NoMm | RawReason::Exec => Self::NoRegisters,
            RawReason::Unmapped => Self::NotCode,
            RawReason::SpecialFile => Self::SpecialFile,
            RawReason::NotResident => Self::NotResident,
            RawReason::Changed => Self::Changed,
            // The unwinder parses no build ID, so the other reasons are busy locks and slots.
            _ => Self::Busy,
        }
    }
}
