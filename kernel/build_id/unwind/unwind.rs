// SPDX-License-Identifier: GPL-2.0

//! Unwinds the user stack of `current` by `.eh_frame`, in any context.
//!
//! Start at [`walk`], the loop over the frames. It takes each frame's rule from [`rules`] or has
//! [`dwarf`] work it out from the page cache. See `Documentation/bpf/build_id/unwinding.rst`.

mod content;
mod dwarf;
mod ffi;
mod output;
mod readahead;
mod rules;
mod stats;
mod unwinder;
mod walk;

pub(crate) use {
    content::forget,
    unwinder::Unwinder, //
};

#[cfg(CONFIG_ARM64)]
type Native = dwarf::Arm64;
#[cfg(CONFIG_X86_64)]
type Native = dwarf::X86_64;
