// SPDX-License-Identifier: GPL-2.0

//! What a VMA shows.
//!
//! Context: any.

use crate::vdso;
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
    Vdso(&'static vdso::Image),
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

    /// Returns a number that nothing else has while this is mapped, or 0 if there is no ELF file.
    pub(crate) fn key(self) -> usize {
        match self {
            Self::File(file) => file.inode().as_ptr() as usize,
            Self::Vdso(image) => image.bytes.as_ptr() as usize,
            Self::Anonymous | Self::Device => 0,
        }
    }
}
