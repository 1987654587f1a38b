// SPDX-License-Identifier: GPL-2.0

//! Where C meets the cache.
//!
//! C header: [`include/linux/build_id_cache.h`](srctree/include/linux/build_id_cache.h)

use crate::{
    service::Service,
    stats::CacheEvent, //
};
use kernel::{
    bindings,
    fs::Inode,
    prelude::*, //
};

/// Caches the ID of a file that was just mapped executable, if its header is in memory.
///
/// # Safety
///
/// `inode` must be that of a file that is open throughout the call. The caller must be able to
/// sleep.
#[export]
pub(super) unsafe extern "C" fn build_id_cache_fill(inode: *mut bindings::inode) {
    if let Some(Service { cache, stats, .. }) = Service::get() {
        // SAFETY: An open file keeps its inode and its mount alive.
        let inode = unsafe { Inode::from_raw(inode) };
        cache.fill(stats, inode, None, CacheEvent::FillAtMmap);
    }
}

/// Removes an inode's entry, and voids any fill in progress. The pointer is only compared.
///
/// # Safety
///
/// The caller must be a task.
#[export]
pub(super) unsafe extern "C" fn build_id_cache_forget(inode: *const bindings::inode) {
    if let Some(Service { cache, stats, .. }) = Service::get() {
        cache.forget(stats, inode as usize);
    }
    #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
    crate::unwind::forget_file(inode as usize);
}

/// Voids what is remembered about a file that just got `AS_DIVERGED`. The pointer is not followed.
///
/// # Safety
///
/// Always safe; `#[export]` needs the signature of a C function.
#[export]
pub(super) unsafe extern "C" fn build_id_cache_distrust(_inode: *const bindings::inode) {
    if let Some(service) = Service::get() {
        service.cache.table.void_copies();
    }
    #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
    crate::unwind::void_rules(_inode as usize);
}

/// Ends the background reads on a superblock. The pointer is only compared.
///
/// # Safety
///
/// The caller must be able to sleep.
#[export]
pub(super) unsafe extern "C" fn build_id_cache_flush(sb: *const bindings::super_block) {
    if let Some(service) = Service::get() {
        service.cache.reader.flush(sb as usize);
    }
}

/// Turns the cache on, or empties it and turns it off.
///
/// # Safety
///
/// The caller must be able to sleep.
#[export]
pub(super) unsafe extern "C" fn build_id_cache_enable(on: bool) {
    if let Some(service) = Service::get() {
        service.cache.enable(on);
    }
}
