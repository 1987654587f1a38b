// SPDX-License-Identifier: GPL-2.0

//! Where C meets the unwinder.
//!
//! C header: [`include/linux/unwind_eh_frame.h`](srctree/include/linux/unwind_eh_frame.h)

use super::{
    output::Output,
    walk, //
};
use kernel::{
    bindings,
    prelude::*, //
};

/// Stores the frames of `current`'s user stack, and returns how many. Safe in any context.
///
/// # Safety
///
/// `start` must be valid for reading. `trace` must be valid for reading and writing, and so must
/// the buffer that it describes.
#[export]
pub(super) unsafe extern "C" fn unwind_eh_frame_walk(
    start: *const bindings::unwind_eh_frame_start,
    trace: *mut bindings::unwind_eh_frame_trace,
) -> u32 {
    // SAFETY: By the safety requirement.
    let (start, trace) = unsafe { (&*start, &mut *trace) };
    // SAFETY: By the safety requirement. `output` does not outlive this call.
    let mut output = unsafe { Output::new(trace) };
    walk::unwind(start, None, None, trace, &mut output);
    output.len() as u32
}
