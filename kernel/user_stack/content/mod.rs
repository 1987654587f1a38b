// SPDX-License-Identifier: GPL-2.0

//! A file's bytes: reading them, with or without waiting, and telling when they change.

#[cfg(CONFIG_INODE_BUILD_ID)]
pub(crate) mod backoff;
pub(crate) mod elf;
#[cfg(CONFIG_INODE_BUILD_ID)]
pub(crate) mod held_file;
#[cfg(CONFIG_INODE_BUILD_ID)]
pub(crate) mod reader;
pub(crate) mod resident;
pub(crate) mod version;
#[cfg(CONFIG_INODE_BUILD_ID)]
pub(crate) mod watch;

use kernel::{
    fs::Inode,
    prelude::*, //
};

pub(crate) fn init() -> Result {
    #[cfg(CONFIG_INODE_BUILD_ID)]
    reader::init()?;
    resident::init()
}

/// Identifies a file without holding a reference: the address of an inode or of a vDSO image.
///
/// What is cached under a key is invalidated before the address can be reused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileKey(pub(crate) usize);

impl FileKey {
    /// For memory that no file backs.
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn new<T>(address: *const T) -> Self {
        Self(address as usize)
    }

    pub(crate) fn of(inode: &Inode) -> Self {
        Self::new(inode.as_ptr())
    }
}
