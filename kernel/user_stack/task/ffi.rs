// SPDX-License-Identifier: GPL-2.0

//! Where C asks for a task's stack.
//!
//! C header: [`include/linux/user_stack_task.h`](srctree/include/linux/user_stack_task.h)

use super::TaskStack;
use crate::unwind::Output;
use kernel::{
    bindings,
    fs::LocalFile,
    prelude::*,
    task::Task, //
};

/// Stores up to `room` frames of the user stack of `task`, and sets `end` to why there are no more.
///
/// Returns how many, or `-EACCES` (whoever opened `reader` may not see stacks), `-EPERM` (`current`
/// may not see this one) or `-EINTR`.
///
/// # Safety
///
/// `reader` and `task` must be valid throughout the call. `frames` must be valid for reading and
/// writing `room` of `struct bpf_user_frame`, and `end` for writing. The caller must be able to
/// sleep.
#[export]
pub(super) unsafe extern "C" fn user_stack_of_task(
    reader: *const bindings::file,
    task: *mut bindings::task_struct,
    frames: *mut c_void,
    room: u32,
    end: *mut u32,
) -> c_int {
    // SAFETY: By the safety requirement. The file's position is not used. `Task` is transparent.
    let (reader, task) = unsafe { (LocalFile::from_raw_file(reader), &*task.cast::<Task>()) };
    // SAFETY: By the safety requirement. `frames` does not outlive this call.
    let frames = unsafe { Output::for_records(frames.cast(), room as usize) };
    let stack = match TaskStack::take(reader, task, frames) {
        Ok(stack) => stack,
        Err(error) => return error.to_errno(),
    };
    // SAFETY: By the safety requirement.
    unsafe { end.write_unaligned(stack.end) };
    stack.frames.len() as c_int
}
