// SPDX-License-Identifier: GPL-2.0

//! The vDSO images, which have no file.
//!
//! Context: [`add`] runs at boot, [`image`] in any context.

use crate::content::{
    elf::BuildId,
    FileKey, //
};
use kernel::{
    bindings,
    mm::virt::VmaRef,
    sync::SetOnce, //
};

pub(crate) struct VdsoImage {
    pub(crate) bytes: &'static [u8],
    pub(crate) id: Option<BuildId>,
}

/// x86 has the most: 64-bit, 32-bit and x32.
static IMAGES: [SetOnce<VdsoImage>; 3] = [const { SetOnce::new() }; 3];

pub(crate) fn add(bytes: &'static [u8], id: Option<BuildId>) {
    let _ = IMAGES
        .iter()
        .any(|place| place.populate(VdsoImage { bytes, id }));
}

/// Returns the image that a VMA maps, if it is a vDSO's.
pub(crate) fn image(vma: &VmaRef) -> Option<&'static VdsoImage> {
    // SAFETY: A `VmaRef` is read-locked.
    with_key(FileKey::new(unsafe {
        bindings::arch_vma_vdso_image(vma.as_ptr())
    }))
}

pub(crate) fn with_key(key: FileKey) -> Option<&'static VdsoImage> {
    let mut known = IMAGES.iter().filter_map(SetOnce::as_ref);
    known.find(|image| FileKey::new(image.bytes.as_ptr()) == key)
}
