// SPDX-License-Identifier: GPL-2.0

//! User stacks: unwinding them, and turning their addresses into ELF build IDs and file offsets.
//!
//! Nothing that runs in atomic context sleeps, allocates, waits or panics. Each folder uses only
//! those before it:
//!
//! 1. [`content`]: a file's bytes, and when they change.
//! 2. [`vma`]: what is mapped at an address.
//! 3. [`build_id`]: the ID of that file.
//! 4. `unwind`: the callers of a frame.
//! 5. `task`: the stack of any task, for a caller that may sleep.
//!
//! See `Documentation/bpf/build_id/`.

mod build_id;
mod clock;
mod content;
mod counter;
mod debugfs;
mod hooks;
mod raw_reason;
mod stats;
#[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
mod task;
#[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
mod unwind;
mod vma;
