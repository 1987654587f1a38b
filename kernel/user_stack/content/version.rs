// SPDX-License-Identifier: GPL-2.0

//! Version numbers, which tell whether what was cached about a file is still valid.
//!
//! Context: any, NMI included.
//!
//! Read the version first, and then the file. The result is valid while the version stays the same,
//! provided that `watch::start()` was called: only then does a change call [`invalidate`].

#[cfg(CONFIG_INODE_BUILD_ID)]
use super::file_key::FileKey;
use kernel::sync::atomic::{
    self,
    Atomic, //
};

static GENERATION: Atomic<usize> = Atomic::new(0);

/// Returns a number that changes before the content of any watched file can.
#[inline]
pub(crate) fn of_all_files() -> usize {
    GENERATION.load(atomic::Acquire)
}

/// Makes every CPU drop the IDs that it has cached with VMAs.
#[cfg(CONFIG_INODE_BUILD_ID)]
pub(crate) fn invalidate_ids() {
    GENERATION.fetch_add(1, atomic::Release);
}

/// Makes every CPU drop what it has cached about a file.
#[cfg(CONFIG_INODE_BUILD_ID)]
pub(crate) fn invalidate(_file: FileKey) {
    invalidate_ids();
    // After the removal of a folio, and before a writer's stores.
    #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
    bucket(_file).fetch_add(1, atomic::Full);
}

/// Returns a number that changes before the content of this file can, and seldom otherwise.
#[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
pub(crate) fn of(file: FileKey) -> u64 {
    bucket(file).load(atomic::Acquire)
}

/// Files share the versions by a hash, so that no inode grows.
#[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
fn bucket(file: FileKey) -> &'static Atomic<u64> {
    const BUCKETS: usize = 1024;
    static VERSIONS: [Atomic<u64>; BUCKETS] = [const { Atomic::new(0) }; BUCKETS];
    &VERSIONS[kernel::hash::bucket(file.0 as u64, BUCKETS)]
}
