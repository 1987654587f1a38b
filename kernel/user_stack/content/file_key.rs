// SPDX-License-Identifier: GPL-2.0

//! The key under which anything about a file is cached.

use kernel::fs::Inode;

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
