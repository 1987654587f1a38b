// SPDX-License-Identifier: GPL-2.0

//! The IDs of the vDSO images, which have no file.
//!
//! Context: [`add`] runs at boot, [`build_id`] in any.

use crate::{
    elf::{
        self,
        BuildId, //
    },
    ffi,
    stats::Raw,
};
use kernel::{
    mm::virt::VmaRef,
    sync::SetOnce, //
};

/// The address and ID of each image. x86 has the most: 64-bit, 32-bit and x32.
static IMAGES: [SetOnce<(usize, BuildId)>; 3] = [const { SetOnce::new() }; 3];

/// Parses an image. If it has no ID, its frames stay raw.
pub(crate) fn add(mut image: &[u8]) {
    if let Ok(found) = elf::find_build_id(&mut image) {
        let entry = (image.as_ptr() as usize, found.id);
        let _ = IMAGES.iter().any(|place| place.populate(entry));
    }
}

/// Returns the ID for a VMA that has no file.
#[inline(never)]
pub(crate) fn build_id(vma: &VmaRef) -> Result<BuildId, Raw> {
    let image = ffi::vdso_image(vma).ok_or(Raw::Anonymous)?;
    let mut known = IMAGES.iter().filter_map(SetOnce::as_ref);
    let (_, id) = known.find(|(at, _)| *at == image).ok_or(Raw::NoId)?;
    Ok(*id)
}
