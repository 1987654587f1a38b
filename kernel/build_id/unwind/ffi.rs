// SPDX-License-Identifier: GPL-2.0

//! Where C meets the unwinder.
//!
//! C header: [`include/linux/unwind_eh_frame.h`](srctree/include/linux/unwind_eh_frame.h)

use super::{
    content,
    output::Output,
    readahead,
    stats::{
        End,
        Work, //
    },
    unwinder::Unwinder,
    walk::{
        self,
        Missing, //
    },
};
use crate::service::Service;
use kernel::{
    bindings,
    fs::LocalFile,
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
    let (mut end, mut missing) = (End::Busy, Missing::default());
    if let (Some(service), Some(unwinder)) = (Service::get(), Unwinder::get()) {
        end = walk::unwind(service, unwinder, start, &mut output, &mut missing);
        unwinder.count(Work::Stacks, 1);
        unwinder.count(Work::Frames, output.len());
        unwinder.count(end, 1);
    }
    let is_cause = matches!(end, End::Unreadable | End::NoFramePointer);
    trace.unreadable = if is_cause { missing.address } else { 0 };
    trace.tables_due = missing.tables_due;
    trace.end = end.for_bpf();
    output.len() as u32
}

/// Asks for a file's unwind tables, and waits for nothing.
///
/// # Safety
///
/// `file` must be open throughout the call.
#[export]
pub(super) unsafe extern "C" fn unwind_eh_frame_prefetch(file: *mut bindings::file) {
    if let Some(service) = Service::get() {
        // SAFETY: By the safety requirement. The file's position is not used.
        readahead::request(service, unsafe { LocalFile::from_raw_file(file) });
    }
}

/// Voids the rules that were read from a file. The pointer is only hashed.
///
/// # Safety
///
/// Always safe; `#[export]` needs the signature of a C function.
#[export]
pub(super) unsafe extern "C" fn unwind_eh_frame_void_rules(inode: *const bindings::inode) {
    content::void_rules(inode as usize);
}
