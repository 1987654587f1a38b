// SPDX-License-Identifier: GPL-2.0

//! The vDSO images, which have no file.
//!
//! Context: [`add`] runs at boot, [`image`] in any.

use crate::elf::{
    self,
    BuildId, //
};
use kernel::{
    bindings,
    mm::virt::VmaRef,
    sync::SetOnce, //
};

pub(crate) struct Image {
    pub(crate) bytes: &'static [u8],
    pub(crate) id: Option<BuildId>,
}

/// x86 has the most: 64-bit, 32-bit and x32.
static IMAGES: [SetOnce<Image>; 3] = [const { SetOnce::new() }; 3];

pub(crate) fn add(bytes: &'static [u8]) {
    let id = elf::find_build_id(&mut { bytes })
        .ok()
        .map(|found| found.id);
    let _ = IMAGES
        .iter()
        .any(|place| place.populate(Image { bytes, id }));
}

/// Returns the image that a VMA maps, if it is a vDSO's.
#[inline(never)]
pub(crate) fn image(vma: &VmaRef) -> Option<&'static Image> {
    // SAFETY: A `VmaRef` is read-locked.
    at(unsafe { bindings::arch_vma_vdso_image(vma.as_ptr()) } as usize)
}

/// Returns the image whose bytes start at this kernel address.
pub(crate) fn at(address: usize) -> Option<&'static Image> {
    let mut known = IMAGES.iter().filter_map(SetOnce::as_ref);
    known.find(|image| image.bytes.as_ptr() as usize == address)
}
