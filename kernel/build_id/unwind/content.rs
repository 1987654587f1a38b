// SPDX-License-Identifier: GPL-2.0

//! Reads the content of a file or a vDSO, and tells when it may have changed.
//!
//! Context: any.
//!
//! A rule is worked out from pages in the page cache. It stays right until a writer gets access to
//! the file or, on a network file system, one of those pages is removed. Both call [`void_rules`]
//! for a file that is watched, and so does the inode's destruction, before its address is reused.

use crate::{
    backing::Backing,
    elf::Source,
    error::RawReason,
    file,
    service::Service, //
};
use kernel::{
    bindings,
    fs::page_cache::PageCacheReader,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full, //
        },
        barrier::{
            smp_mb,
            Read, //
        },
        rcu_table::hash,
    },
};

const BUCKETS: usize = 1024;

/// Files share these by a hash of their key, so that no inode grows.
static VERSIONS: [Atomic<u64>; BUCKETS] = [const { Atomic::new(0) }; BUCKETS];

fn bucket(key: usize) -> &'static Atomic<u64> {
    &VERSIONS[(hash(key as u64) >> (u32::BITS - BUCKETS.ilog2())) as usize]
}

/// Returns a number that changes before the content of the file with this key can.
pub(super) fn version(key: usize) -> u64 {
    bucket(key).load(Acquire)
}

/// Voids the rules of the file with this [`Backing::key`], on every CPU.
pub(crate) fn void_rules(key: usize) {
    // After the removal of a folio, and before a writer's stores.
    bucket(key).fetch_add(1, Full);
}

/// Returns whether [`void_rules`] is called before what is read after this call can change.
pub(super) fn is_watched(backing: Backing<'_>) -> bool {
    match backing {
        // SAFETY: The inode is valid.
        Backing::File(file) => unsafe {
            bindings::unwind_eh_frame_is_watched(file.inode().as_ptr())
        },
        _ => true,
    }
}

/// One type for both, so that the interpreter is compiled once.
pub(super) enum Content<'a, 'p> {
    Pages(&'a mut PageCacheReader<'p>),
    Image(&'static [u8]),
}

impl Source for Content<'_, '_> {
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
                if pages.read_nearby(offset, buf) {
                    return Ok(());
                }
                // A copy of a constant length is quicker than `read`'s.
                match pages.seek(offset).is_ok() && pages.read_nearby(offset, buf) {
                    true => Ok(()),
                    false => Ok(pages.read(offset, buf)?),
                }
            }
            Self::Image(image) => image.read(offset, buf).map_err(|()| RawReason::Changed),
        }
    }
}

/// What was worked out from one state of a file's content.
pub(super) struct Reading<T> {
    pub(super) result: T,
    /// No device was about to store into the pages.
    pub(super) may_remember: bool,
}

/// Lets `read` see what is in memory, and fails if that has changed meanwhile.
///
/// `watched` is the [`version`] at which the file was found to be watched, if it was.
#[inline]
pub(super) fn read<T>(
    service: &Service,
    backing: Backing<'_>,
    watched: Option<u64>,
    read: impl FnOnce(&mut Content<'_, '_>) -> T,
) -> Result<Reading<T>, RawReason> {
    let inode = match backing {
        Backing::File(file) => file.inode(),
        Backing::Vdso(image) => {
            return Ok(Reading {
                result: read(&mut Content::Image(image.bytes)),
                may_remember: true,
            })
        }
        Backing::Anonymous | Backing::Device => return Err(RawReason::SpecialFile),
    };
    let stamp = match watched {
        Some(_) => None,
        None => Some(inode.begin_read().ok_or(RawReason::Changed)?),
    };
    let reading = file::with_resident_pages(service, inode, |pages| Reading {
        result: read(&mut Content::Pages(pages)),
        may_remember: !pages.saw_dma_pin(),
    })?;
    // Pairs with `void_rules`.
    smp_mb(Read);
    let unchanged = match stamp {
        Some(stamp) => inode.unchanged_since(stamp),
        None => watched == Some(version(backing.key())),
    };
    unchanged.then_some(reading).ok_or(RawReason::Changed)
}
