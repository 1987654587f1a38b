// SPDX-License-Identifier: GPL-2.0

//! Where C meets Rust.
//!
//! C header: [`include/linux/build_id_rust.h`](srctree/include/linux/build_id_rust.h)

use crate::{
    debugfs,
    elf::{
        BuildId,
        ID_SIZE_MAX, //
    },
    error::RawReason,
    file::{
        self,
        source::Budget,
        Caller, //
    },
    frames::Frames,
    locate::own_mm,
    resolve,
    service::Service,
    vdso, //
};
use kernel::{
    bindings,
    fs::LocalFile,
    prelude::*,
    sync::rcu, //
};

static_assert!(ID_SIZE_MAX == bindings::BUILD_ID_SIZE_MAX as usize);

/// Turns each frame's address into an ID and an offset, or marks it raw and zeroes its ID.
///
/// If `user` is set, the stack is `current`'s user stack. The frames of any other stay raw.
///
/// # Safety
///
/// `frames` must be valid for reading and writing `nr` frames, each with its `ip` set. It need not
/// be aligned. If `may_fault` is set, the caller must be able to sleep.
#[export]
pub(crate) unsafe extern "C" fn build_id_resolve_stack(
    frames: *mut bindings::bpf_stack_build_id,
    nr: u32,
    user: bool,
    may_fault: bool,
) {
    // SAFETY: By the safety requirement. `frames` does not outlive this call.
    let frames = unsafe { Frames::new(frames, nr as usize) };
    let Some(service) = Service::get() else {
        return frames.iter().for_each(|frame| frame.set_raw());
    };
    let task = current!();
    let mm = if user {
        own_mm(task)
    } else {
        Err(RawReason::NoMm)
    };
    match mm {
        Ok(mm) if may_fault => resolve::resolve_sleepable(service, mm, frames),
        Ok(mm) => resolve::resolve(service, mm, frames),
        Err(reason) => resolve::refuse(service, frames, reason),
    }
}

/// # Safety
///
/// `file` must be open throughout the call, and `id` valid for writing [`ID_SIZE_MAX`] bytes.
unsafe fn write_file_id(
    file: *mut bindings::file,
    id: *mut u8,
    find: impl FnOnce(&'static Service, &LocalFile) -> Result<BuildId, RawReason>,
) -> c_int {
    // SAFETY: The file stays open, and its position is not used.
    let file = unsafe { LocalFile::from_raw_file(file) };
    let service = Service::get().ok_or(RawReason::SlotBusy);
    match service.and_then(|service| find(service, file)) {
        Ok(found) => {
            // SAFETY: By the safety requirement.
            unsafe { id.cast::<[u8; ID_SIZE_MAX]>().write(*found.padded()) };
            found.bytes().len() as c_int
        }
        Err(reason) => reason.to_error().to_errno(),
    }
}

/// Writes a file's ID, padded with zeros, and returns its length or an error. May sleep.
///
/// # Safety
///
/// `file` must be open throughout the call, and `id` valid for writing `BUILD_ID_SIZE_MAX` bytes.
#[export]
pub(crate) unsafe extern "C" fn build_id_of_file(file: *mut bindings::file, id: *mut u8) -> c_int {
    let find = |service, file: &_| {
        file::read_id(service, file, Caller::Syscall, &mut Budget::for_stack()).map(|(id, _)| id)
    };
    // SAFETY: By the safety requirement.
    unsafe { write_file_id(file, id, find) }
}

/// Like [`build_id_of_file`], for any context. With `read_later`, a miss fills the cache soon.
///
/// # Safety
///
/// As for [`build_id_of_file`].
#[export]
pub(crate) unsafe extern "C" fn build_id_of_file_nofault(
    file: *mut bindings::file,
    id: *mut u8,
    read_later: bool,
) -> c_int {
    let find = |service: &'static Service, file: &LocalFile| {
        let (inode, rcu) = (file.inode(), rcu::read_lock());
        match service.cache.get(inode, &rcu) {
            Some(&cached) => Ok(cached?),
            None => file::parse_resident(service, inode, &mut Budget::for_stack(), read_later),
        }
    };
    // SAFETY: By the safety requirement.
    unsafe { write_file_id(file, id, find) }
}

/// Learns the ID of a vDSO image. May be called before [`build_id_init`].
///
/// # Safety
///
/// `image` must be valid for reading `size` bytes, which never change or go away.
#[export]
pub(crate) unsafe extern "C" fn build_id_add_vdso(image: *const c_void, size: usize) {
    // SAFETY: By the safety requirement.
    vdso::add(unsafe { core::slice::from_raw_parts(image.cast(), size) });
}

/// Allocates what lookups need. Until it has, every frame is raw.
///
/// # Safety
///
/// The caller must be able to sleep.
#[export]
pub(crate) unsafe extern "C" fn build_id_init(memory_pages: c_ulong) -> c_int {
    let started = Service::start(memory_pages).and_then(|service| {
        #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
        crate::unwind::Unwinder::start()?;
        debugfs::create(service)
    });
    started.map_or_else(Error::to_errno, |()| 0)
}
