// SPDX-License-Identifier: GPL-2.0

//! Turns the addresses of a user stack into ELF build IDs and file offsets.
//!
//! A frame is either right or raw, and nothing that runs in atomic context sleeps, allocates, waits
//! or panics. See `Documentation/bpf/build_id/`.
//!
//! Start at [`resolve`], the loop over the frames. It asks [`locate`] what is mapped at each
//! address, which takes the ID from [`cache`] or has [`file`] parse it. C meets Rust in [`ffi`].

mod backing;
#[cfg_attr(CONFIG_INODE_BUILD_ID, path = "cache/cache.rs")]
#[cfg_attr(not(CONFIG_INODE_BUILD_ID), path = "no_cache.rs")]
mod cache;
mod clock;
mod counter;
mod debugfs;
mod error;
mod ffi;
mod file;
mod frames;
mod locate;
mod mapping;
mod ranges;
mod resolve;
mod service;
mod stats;
mod streak;
#[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
#[path = "unwind/unwind.rs"]
mod unwind;
mod vdso;

use file::elf;
