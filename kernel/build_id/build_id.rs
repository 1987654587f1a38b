// SPDX-License-Identifier: GPL-2.0

//! Turns the addresses of a user stack into ELF build IDs and file offsets.
//!
//! A frame is either right or raw, and nothing that runs in atomic context sleeps, allocates, waits
//! or panics. See `Documentation/bpf/build_id/`.
//!
//! [`stack`] drives a lookup. It takes the frames in the order that [`pending`] gives, has [`hold`]
//! lock each VMA, and has [`file`] name what is mapped, from [`cache`] or with [`elf`]. All of that
//! is safe code; C meets Rust in [`ffi`].

mod bounded;
#[cfg_attr(CONFIG_INODE_BUILD_ID, path = "cache/cache.rs")]
#[cfg_attr(not(CONFIG_INODE_BUILD_ID), path = "no_cache.rs")]
mod cache;
mod elf;
mod ffi;
mod file;
mod frames;
mod hold;
mod pending;
mod source;
mod stack;
mod stats;
mod vdso;

use kernel::{
    deferred::PerCpuSlot,
    fs::page_cache::DeferredPut,
    mm::nowait::DeferredUnlock,
    prelude::*,
    sync::SetOnce, //
};

/// Everything that a lookup needs and cannot allocate itself.
struct Service {
    unlocks: PerCpuSlot<DeferredUnlock>,
    folio_puts: PerCpuSlot<DeferredPut>,
    stats: stats::Stats,
    cache: cache::Cache,
}

static SERVICE: SetOnce<Service> = SetOnce::new();

impl Service {
    fn start(memory_pages: usize) -> Result {
        let service = Self {
            unlocks: PerCpuSlot::new()?,
            folio_puts: PerCpuSlot::new()?,
            stats: stats::Stats::new()?,
            cache: cache::Cache::new(memory_pages)?,
        };
        SERVICE.populate(service).then_some(()).ok_or(EEXIST)
    }

    /// Returns `None` early in boot, and for good if there was no memory then.
    #[inline]
    fn get() -> Option<&'static Self> {
        SERVICE.as_ref()
    }
}
