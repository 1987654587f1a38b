// SPDX-License-Identifier: GPL-2.0

//! Unwinds a user stack in any context.
//!
//! Start at [`walk`], the loop over the frames. It asks [`lookup`] for each frame's rule, which is
//! cached, or comes from the file's tables ([`cfi`]) or from its instructions ([`code`]). [`step`]
//! applies the rule. See `Documentation/bpf/build_id/unwinding.rst`.

mod arch;
mod budget;
mod built_index;
mod cache_sets;
mod cfi;
mod code;
mod error;
mod ffi;
mod file_bytes;
mod lookup;
mod output;
mod process;
mod readahead;
mod rule_cache;
mod stats;
mod step;
mod target;
mod walk;

use crate::content::FileKey;
use kernel::prelude::*;
pub(crate) use {
    output::Output,
    readahead::prefetch,
    stats::{
        StopReason,
        UnwindEvent, //
    },
    target::{
        End,
        Target, //
    },
};

pub(crate) fn init() -> Result {
    built_index::init()?;
    rule_cache::init()?;
    walk::init()
}

/// Drops what is kept for a file that gets a writer, or whose inode is freed. Task context only.
pub(crate) fn forget_file(file: FileKey) {
    built_index::remove(file);
    readahead::BACKOFF.forget(file);
}

pub(crate) fn gauges() -> [(&'static str, usize); 3] {
    [
        ("unwind_slots_busy", walk::busy_slots()),
        (
            "unwind_bytes_per_cpu",
            rule_cache::BYTES_PER_CPU + crate::vma::BYTES_PER_CPU,
        ),
        ("unwind_indexes", built_index::count()),
    ]
}
