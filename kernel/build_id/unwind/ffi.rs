// SPDX-License-Identifier: GPL-2.0

//! Where C meets the unwinder.
//!
//! C header: [`include/linux/unwind_eh_frame.h`](srctree/include/linux/unwind_eh_frame.h)

use super::{
    content,
    output::Output,
    readahead::{
        self,
        PagedFile, //
    },
    stats::{
        End,
        Work, //
    },
    unwinder::Unwinder,
    walk,
};
use crate::service::Service;
use kernel::{
    bindings,
    fs::LocalFile,
    prelude::*, //
};

/// Stores the addresses of `current`'s user stack, and returns how many. Safe in any context.
///
/// If reading user memory is what stopped it, `unreadable` gets the address, and otherwise 0.
///
/// # Safety
///
/// `start` must be valid for reading, and `end` for writing. `unreadable` must be null, or valid
/// for writing. `room` words must be valid for writing, aligned or not: at `first`, and every
/// `stride` bytes from there.
#[export]
pub(super) unsafe extern "C" fn unwind_eh_frame_walk(
    start: *const bindings::unwind_eh_frame_start,
    first: *mut c_void,
    stride: u32,
    room: u32,
    end: *mut bindings::unwind_eh_frame_end,
    unreadable: *mut u64,
) -> u32 {
    // SAFETY: By the safety requirement.
    let (start, mut output) =
        unsafe { (&*start, Output::new(first.cast(), stride as usize, room)) };
    let (mut why, mut failed_read) = (End::Busy, 0);
    if let (Some(service), Some(unwinder)) = (Service::get(), Unwinder::get()) {
        let stop = walk::unwind(service, unwinder, start, &mut output, &mut failed_read).err();
        why = stop.unwrap_or(End::Whole);
        unwinder.count(Work::Stacks, 1);
        unwinder.count(Work::Frames, room.wrapping_sub(output.room()) as usize);
        unwinder.count(why, 1);
    }
    if !unreadable.is_null() {
        let is_cause = matches!(why, End::Unreadable | End::NoFramePointer);
        // SAFETY: By the safety requirement.
        unsafe { unreadable.write(if is_cause { failed_read } else { 0 }) };
    }
    let why = match why {
        End::Whole => bindings::unwind_eh_frame_end_UNWIND_EH_FRAME_WHOLE,
        End::NoRoom => bindings::unwind_eh_frame_end_UNWIND_EH_FRAME_NO_ROOM,
        End::NotResident => bindings::unwind_eh_frame_end_UNWIND_EH_FRAME_NOT_RESIDENT,
        _ => bindings::unwind_eh_frame_end_UNWIND_EH_FRAME_STOPPED,
    };
    // SAFETY: By the safety requirement.
    unsafe { end.write(why) };
    room.wrapping_sub(output.room())
}

/// Starts reading a file's unwind tables or, with `wait`, reads them.
///
/// # Safety
///
/// The caller must be able to sleep, and hold a reference to `file`. Its `f_mapping` must be its
/// inode's own, and have pages that the kernel may read.
#[export]
pub(super) unsafe extern "C" fn unwind_eh_frame_read_tables(file: *mut bindings::file, wait: bool) {
    // SAFETY: By the safety requirement. The file's position is not used.
    let file = unsafe { PagedFile::new(LocalFile::from_raw_file(file)) };
    readahead::read_tables(file, wait);
    if let Some(unwinder) = Unwinder::get() {
        unwinder.count(Work::Readaheads, 1);
    }
}

/// Voids the rules that were read from a file. The pointer is only hashed.
///
/// # Safety
///
/// Always safe; `#[export]` needs the signature of a C function.
#[export]
pub(super) unsafe extern "C" fn unwind_eh_frame_forget(inode: *const bindings::inode) {
    content::forget(inode as usize);
}
