// SPDX-License-Identifier: GPL-2.0

//! The functions that C calls for build IDs.
//!
//! C header: [`include/linux/build_id_rust.h`](srctree/include/linux/build_id_rust.h)

use super::{
    file::{
        self,
        Requester, //
    },
    frames::BuildIdFrames,
    notes, resolve,
    source::ReadBudget,
};
use crate::{
    content::elf::ID_SIZE_MAX,
    raw_reason::RawReason,
    vma::{
        self,
        vdso,
        FileId, //
    },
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
    let frames = unsafe { BuildIdFrames::new(frames, nr as usize) };
    let task = current!();
    let mm = if user {
        vma::own_mm(task)
    } else {
        Err(RawReason::NoMm)
    };
    match mm {
        Ok(mm) if may_fault => resolve::resolve_sleepable(mm, frames),
        Ok(mm) => resolve::resolve(mm, frames),
        Err(reason) => resolve::leave_raw(frames, reason),
    }
}

/// # Safety
///
/// `file` must be open throughout the call, and `id` valid for writing [`ID_SIZE_MAX`] bytes.
unsafe fn write_file_id(
    file: *mut bindings::file,
    id: *mut u8,
    find: impl FnOnce(&LocalFile) -> FileId,
) -> c_int {
    // SAFETY: The file stays open, and its position is not used.
    let file = unsafe { LocalFile::from_raw_file(file) };
    match find(file).id {
        Ok(found) => {
            // SAFETY: By the safety requirement.
            unsafe { id.cast::<[u8; ID_SIZE_MAX]>().write(found.padded) };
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
    let find = |file: &_| file::read_id(file, Requester::Syscall, &mut ReadBudget::for_stack());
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
    let find = |file: &LocalFile| {
        let mut budget = ReadBudget::for_stack();
        file::id_without_waiting(file.inode(), read_later, &mut budget, &rcu::read_lock())
    };
    // SAFETY: By the safety requirement.
    unsafe { write_file_id(file, id, find) }
}

/// Registers a vDSO image. May be called before the crate has started.
///
/// # Safety
///
/// `image` must be valid for reading `size` bytes, which never change or go away.
#[export]
pub(crate) unsafe extern "C" fn build_id_add_vdso(image: *const c_void, size: usize) {
    // SAFETY: By the safety requirement.
    let bytes = unsafe { core::slice::from_raw_parts(image.cast(), size) };
    let found = notes::find_build_id(&mut { bytes });
    vdso::add(bytes, found.ok().map(|found| found.id));
}
