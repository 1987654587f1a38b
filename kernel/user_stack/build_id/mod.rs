// SPDX-License-Identifier: GPL-2.0

//! Turns addresses into ELF build IDs and file offsets. A frame is either right or raw.
//!
//! Start at [`resolve`], the loop over the frames. It takes each file's ID from the [`cache`], or
//! searches the file's [`notes`].

#[cfg(CONFIG_INODE_BUILD_ID)]
pub(crate) mod cache;
#[cfg(not(CONFIG_INODE_BUILD_ID))]
#[path = "no_cache.rs"]
mod cache;
mod ffi;
mod file;
pub(crate) mod frames;
mod notes;
pub(crate) mod resolve;
pub(crate) mod source;

use kernel::prelude::*;
pub(crate) use resolve::busy_slots;

pub(crate) fn init(memory_pages: usize) -> Result {
    cache::init(memory_pages)?;
    resolve::init()
}
