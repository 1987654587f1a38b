// SPDX-License-Identifier: GPL-2.0

//! Reads the bytes of a file or a vDSO that are in memory, and checks that they did not change.
//!
//! Context: any, NMI included.

use crate::{
    content::{
        elf::Source,
        resident,
        version, //
    },
    raw_reason::RawReason,
    vma::Backing,
};
use kernel::{
    bindings,
    fs::page_cache::PageCacheReader,
    sync::barrier::{
        smp_mb,
        Read, //
    },
};

/// Whether any change to the bytes that are read after this call will first raise the file's
/// [`version`].
pub(super) fn reports_changes(backing: Backing<'_>) -> bool {
    match backing {
        // SAFETY: The inode is valid.
        Backing::File(file) => unsafe {
            bindings::unwind_eh_frame_is_watched(file.inode().as_ptr())
        },
        _ => true,
    }
}

/// One type for a file and a vDSO, so that the parser of the tables is compiled once.
pub(super) enum FileBytes<'a, 'p> {
    Pages(&'a mut PageCacheReader<'p>),
    Image(&'static [u8]),
}

impl FileBytes<'_, '_> {
    /// Returns the 8 bytes at `offset`, or `None` if the file ends before they do.
    #[inline]
    pub(super) fn word(&mut self, offset: u64) -> Result<Option<u64>, RawReason> {
        if offset.saturating_add(8) > self.size() {
            return Ok(None);
        }
        let mut word = [0; 8];
        self.read(offset, &mut word)?;
        Ok(Some(u64::from_le_bytes(word)))
    }
}

impl Source for FileBytes<'_, '_> {
    type Error = RawReason;

    fn size(&self) -> u64 {
        match self {
            Self::Pages(pages) => pages.size(),
            Self::Image(image) => image.size(),
        }
    }

    // The parser calls this in one place, with a constant length.
    #[inline(always)]
    fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), RawReason> {
        match self {
            Self::Pages(pages) => {
                if pages.read_in_page(offset, buf) {
                    return Ok(());
                }
                // A copy of a constant length is quicker than `read`'s.
                if pages.seek(offset).is_ok() && pages.read_in_page(offset, buf) {
                    return Ok(());
                }
                Ok(pages.read(offset, buf)?)
            }
            Self::Image(image) => image.read(offset, buf).map_err(|()| RawReason::Changed),
        }
    }
}

/// Lets `read` see the bytes that are in memory, and fails if they have changed meanwhile.
///
/// Also returns whether the result may be cached. It may not if a device can still write to the
/// pages. `known_version` is the file's version, if [`reports_changes`] was true at that version.
#[inline]
pub(super) fn read<T>(
    backing: Backing<'_>,
    known_version: Option<u64>,
    read: impl FnOnce(&mut FileBytes<'_, '_>) -> T,
) -> Result<(T, bool), RawReason> {
    let inode = match backing {
        Backing::File(file) => file.inode(),
        Backing::Vdso(image) => return Ok((read(&mut FileBytes::Image(image.bytes)), true)),
        Backing::Anonymous | Backing::Device => return Err(RawReason::SpecialFile),
    };
    let stamp = match known_version {
        Some(_) => None,
        None => Some(inode.begin_read().ok_or(RawReason::Changed)?),
    };
    let outcome = resident::with_pages(inode, |pages| {
        (read(&mut FileBytes::Pages(pages)), !pages.saw_dma_pin())
    })?;
    // Pairs with `version::invalidate`.
    smp_mb(Read);
    let unchanged = match stamp {
        Some(stamp) => inode.unchanged_since(stamp),
        None => known_version == Some(version::of(backing.key())),
    };
    unchanged.then_some(outcome).ok_or(RawReason::Changed)
}
