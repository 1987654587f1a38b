// SPDX-License-Identifier: GPL-2.0

//! Reads the bytes of a file or a vDSO that are in memory, and checks that they did not change.
//!
//! Context: any.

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

/// Returns whether the file's version changes before what is read after this call can change.
pub(super) fn is_watched(backing: Backing<'_>) -> bool {
    match backing {
        // SAFETY: The inode is valid.
        Backing::File(file) => unsafe {
            bindings::unwind_eh_frame_is_watched(file.inode().as_ptr())
        },
        _ => true,
    }
}

/// One type for a file and a vDSO, so that the interpreter is compiled once.
pub(super) enum FileBytes<'a, 'p> {
    Pages(&'a mut PageCacheReader<'p>),
    Image(&'static [u8]),
}

impl Source for FileBytes<'_, '_> {
    type Error = RawReason;

    fn size(&self) -> u64 {
        match self {
            Self::Pages(pages) => pages.size(),
            Self::Image(image) => image.size(),
        }
    }

    // The interpreter reads in one place, with a constant length.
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

/// What was worked out from one state of a file's content.
pub(super) struct ReadResult<T> {
    pub(super) result: T,
    /// False if a device may still store into the pages.
    pub(super) may_cache: bool,
}

/// Lets `read` see what is in memory, and fails if that has changed meanwhile.
///
/// `watched` is the version at which the file was found to be watched, if it was.
#[inline]
pub(super) fn read<T>(
    backing: Backing<'_>,
    watched: Option<u64>,
    read: impl FnOnce(&mut FileBytes<'_, '_>) -> T,
) -> Result<ReadResult<T>, RawReason> {
    let inode = match backing {
        Backing::File(file) => file.inode(),
        Backing::Vdso(image) => {
            return Ok(ReadResult {
                result: read(&mut FileBytes::Image(image.bytes)),
                may_cache: true,
            })
        }
        Backing::Anonymous | Backing::Device => return Err(RawReason::SpecialFile),
    };
    let stamp = match watched {
        Some(_) => None,
        None => Some(inode.begin_read().ok_or(RawReason::Changed)?),
    };
    let read_result = resident::with_pages(inode, |pages| ReadResult {
        result: read(&mut FileBytes::Pages(pages)),
        may_cache: !pages.saw_dma_pin(),
    })?;
    // Pairs with `version::invalidate`.
    smp_mb(Read);
    let unchanged = match stamp {
        Some(stamp) => inode.unchanged_since(stamp),
        None => watched == Some(version::of(backing.key())),
    };
    unchanged.then_some(read_result).ok_or(RawReason::Changed)
}
