// SPDX-License-Identifier: GPL-2.0

//! The hooks that mm, the VFS and boot code call. Each passes its event to the modules concerned.

use crate::{
    build_id,
    content,
    debugfs,
    stats,
    vma, //
};
use kernel::prelude::*;
#[cfg(CONFIG_INODE_BUILD_ID)]
use kernel::{
    bindings,
    fs::LocalFile, //
};

fn init(memory_pages: usize) -> Result {
    stats::init()?;
    content::init()?;
    vma::init()?;
    build_id::init(memory_pages)?;
    #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
    crate::unwind::init()?;
    debugfs::init()
}

/// Allocates what the crate needs. Until it has, every frame is raw.
///
/// # Safety
///
/// The caller must be able to sleep.
#[export]
pub(crate) unsafe extern "C" fn user_stack_init(memory_pages: c_ulong) -> c_int {
    init(memory_pages).map_or_else(Error::to_errno, |()| 0)
}

/// A file was just mapped executable. This starts no I/O in the caller.
///
/// # Safety
///
/// `file` must be open throughout the call. The caller must be able to sleep.
#[cfg(CONFIG_INODE_BUILD_ID)]
#[export]
pub(crate) unsafe extern "C" fn user_stack_file_mapped(file: *mut bindings::file) {
    // SAFETY: By the safety requirement. The file's position is not used.
    let file = unsafe { LocalFile::from_raw_file(file) };
    build_id::cache::fill_from_memory(file.inode());
    #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
    crate::unwind::prefetch(file);
}

/// A file's content may change although nobody has write access, as after a writeback error.
///
/// The pointer is not dereferenced.
///
/// # Safety
///
/// Always safe; `#[export]` needs the signature of a C function.
#[cfg(CONFIG_INODE_BUILD_ID)]
#[export]
pub(crate) unsafe extern "C" fn user_stack_content_changed(inode: *const bindings::inode) {
    content::version::invalidate(content::FileKey::new(inode));
}

/// A file with `IOP_BUILD_ID` set is opened for writing, or its inode is destroyed.
///
/// The pointer is not dereferenced.
///
/// # Safety
///
/// The caller must be a task.
#[cfg(CONFIG_INODE_BUILD_ID)]
#[export]
pub(crate) unsafe extern "C" fn user_stack_forget_inode(inode: *const bindings::inode) {
    let file = content::FileKey::new(inode);
    build_id::cache::remove(file);
    #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
    crate::unwind::forget_file(file);
    // Last, so that whoever sees the new version does not find the entries removed above.
    content::version::invalidate(file);
}

/// Ends the background reads on a superblock. The pointer is only compared.
///
/// # Safety
///
/// The caller must be able to sleep.
#[cfg(CONFIG_INODE_BUILD_ID)]
#[export]
pub(crate) unsafe extern "C" fn user_stack_flush_reads(sb: *const bindings::super_block) {
    content::reader::flush(sb as usize);
}

/// Turns the cache of IDs on, or empties it and turns it off.
///
/// # Safety
///
/// The caller must be able to sleep, and keep two calls from overlapping.
#[cfg(CONFIG_INODE_BUILD_ID)]
#[export]
pub(crate) unsafe extern "C" fn build_id_cache_enable(on: bool) {
    build_id::cache::enable(on);
}
