// SPDX-License-Identifier: GPL-2.0

//! Where C meets the unwinder.
//!
//! C header: [`include/linux/unwind_eh_frame.h`](srctree/include/linux/unwind_eh_frame.h)

use super::{
    output::Output,
    stats::UnwindEvent,
    walk, //
};
use crate::stats;
use kernel::{
    bindings,
    prelude::*, //
};

/// Stores the frames of `current`'s user stack, and returns how many. Safe in any context.
///
/// # Safety
///
/// `start` must be valid for reading. `trace` must be valid for reading and writing, and the buffer
/// that it describes for writing.
#[export]
pub(super) unsafe extern "C" fn unwind_eh_frame_walk(
    start: *const bindings::unwind_eh_frame_start,
    trace: *mut bindings::unwind_eh_frame_trace,
) -> u32 {
    // SAFETY: By the safety requirement.
    let (start, trace) = unsafe { (&*start, &mut *trace) };
    // SAFETY: By the safety requirement. `output` does not outlive this call.
    let mut output = unsafe { Output::new(trace) };
    let reason = walk::unwind(start, trace, &mut output);
    stats::add(UnwindEvent::Stacks, 1);
    stats::add(UnwindEvent::Frames, output.len());
    stats::add(reason, 1);
    trace.end = reason.for_bpf();
    output.len() as u32
}
