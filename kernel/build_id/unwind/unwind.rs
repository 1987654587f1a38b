// SPDX-License-Identifier: GPL-2.0

//! Unwinds the user stack of `current` by `.eh_frame`, in any context.
//!
//! Start at [`walk`], the loop over the frames. It asks [`lookup`] for each frame's rule, which
//! is cached, or comes from the file's tables ([`dwarf`]) or from its instructions ([`code`]).
//! See `Documentation/bpf/build_id/unwinding.rst`.

mod code;
mod code_rules;
mod content;
mod dwarf;
mod ffi;
mod lookup;
mod output;
mod process;
mod readahead;
mod rules;
mod stats;
mod unwinder;
mod walk;

pub(crate) use {
    content::void_rules,
    unwinder::Unwinder, //
};

/// Drops all that is known about a file that gets a writer, or whose inode ends. Task context.
pub(crate) fn forget_file(key: usize) {
    if let Some(unwinder) = Unwinder::get() {
        unwinder.indexes.remove(key);
    }
    readahead::BACKOFF.forget(key);
    void_rules(key);
}

#[cfg(CONFIG_ARM64)]
type Native = dwarf::Arm64;
#[cfg(CONFIG_X86_64)]
type Native = dwarf::X86_64;
