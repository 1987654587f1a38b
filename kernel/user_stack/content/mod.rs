// SPDX-License-Identifier: GPL-2.0

//! A file's bytes: reading them, with or without waiting, and telling when they change.

#[cfg(CONFIG_INODE_BUILD_ID)]
pub(crate) mod backoff;
pub(crate) mod elf;
mod file_key;
#[cfg(CONFIG_INODE_BUILD_ID)]
pub(crate) mod held_file;
#[cfg(CONFIG_INODE_BUILD_ID)]
pub(crate) mod reader;
pub(crate) mod resident;
pub(crate) mod version;
#[cfg(CONFIG_INODE_BUILD_ID)]
pub(crate) mod watch;

pub(crate) use file_key::FileKey;
use kernel::prelude::*;

pub(crate) fn init() -> Result {
    #[cfg(CONFIG_INODE_BUILD_ID)]
    reader::init()?;
    resident::init()
}
