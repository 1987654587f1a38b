// SPDX-License-Identifier: GPL-2.0

//! What a VMA maps.
//!
//! Context: any, NMI included.

use super::vdso;
use crate::content::FileKey;
use kernel::{
    fs::LocalFile,
    mm::virt::{
        flags,
        VmaRef, //
    },
};

#[derive(Clone, Copy)]
pub(crate) enum Backing<'a> {
    File(&'a LocalFile),
    Vdso(&'static vdso::VdsoImage),
    /// Memory with no file, such as a JIT compiler's.
    Anonymous,
    /// Device memory, which is not what its file holds.
    Device,
}

impl<'a> Backing<'a> {
    #[inline]
    pub(crate) fn of(vma: &'a VmaRef) -> Self {
        match vma.file() {
            Some(_) if vma.flags() & (flags::IO | flags::PFNMAP) != 0 => Self::Device,
            Some(file) => Self::File(file),
            None => vdso::image(vma).map_or(Self::Anonymous, Self::Vdso),
        }
    }

    pub(crate) fn key(self) -> FileKey {
        match self {
            Self::File(file) => FileKey::of(file.inode()),
            Self::Vdso(image) => FileKey::new(image.bytes.as_ptr()),
            Self::Anonymous | Self::Device => FileKey::NONE,
        }
    }
}

/// Added to an address in `vma`, this gives the file offset.
pub(crate) fn bias(vma: &VmaRef) -> u64 {
    vma.file_offset().wrapping_sub(vma.start() as u64)
}
