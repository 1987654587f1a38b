// SPDX-License-Identifier: GPL-2.0

//! Where C meets Rust.
//!
//! C header: [`include/linux/build_id_rust.h`](srctree/include/linux/build_id_rust.h)

use crate::{
    elf::{
        BuildId,
        ID_SIZE_MAX, //
    },
    file::{
        self,
        Caller, //
    },
    frames::Frames,
    hold,
    source::Budget,
    stack,
    stats::{
        self,
        Origin,
        Raw, //
    },
    vdso,
    Service, //
};
use kernel::{
    bindings,
    fs::LocalFile,
    mm::{
        virt::VmaRef,
        MmWithUser, //
    },
    prelude::*,
    seq_file::SeqFile,
    sync::rcu,
    task::CurrentTask, //
};

static_assert!(ID_SIZE_MAX == bindings::BUILD_ID_SIZE_MAX as usize);

/// Returns the mm in which the stack of `owner` makes sense.
///
/// This is the crate's only way to an mm. `owner` is compared and never followed, so that is
/// `current`'s or none.
#[inline(always)]
fn own_mm(current: &CurrentTask, owner: *const bindings::task_struct) -> Result<&MmWithUser, Raw> {
    let task = current.as_ptr();
    if owner != task {
        return Err(if owner.is_null() {
            Raw::NoMm
        } else {
            Raw::OtherTask
        });
    }
    // SAFETY: `task` is `current`. Only `current` writes the word that holds this bit, and it is
    // here, or was interrupted by the caller.
    if unsafe { bindings::task_struct::stale_user_regs_raw(task) } != 0 {
        return Err(Raw::Exec);
    }
    current.mm().ok_or(Raw::NoMm)
}

/// Turns each frame's address into an ID and an offset, or marks it raw and zeroes its ID.
///
/// `owner` is the task whose user stack this is, or null for a kernel stack. Unless it is
/// `current`, every frame stays raw.
///
/// # Safety
///
/// `frames` must be valid for reading and writing `nr` frames, each with its `ip` set. It need not
/// be aligned. If `may_fault` is set, the caller must be able to sleep.
#[export]
pub(crate) unsafe extern "C" fn build_id_resolve_stack(
    frames: *mut bindings::bpf_stack_build_id,
    nr: u32,
    owner: *const bindings::task_struct,
    may_fault: bool,
) {
    // SAFETY: By the safety requirement. `frames` does not outlive this call.
    let frames = unsafe { Frames::new(frames, nr as usize) };
    let Some(service) = Service::get() else {
        return frames.set_all_raw();
    };
    match (own_mm(current!(), owner), frames.aligned()) {
        (Err(reason), _) => stack::refuse(service, frames, reason),
        (Ok(mm), _) if may_fault => stack::resolve_sleepable(service, mm, frames),
        (Ok(mm), Some(aligned)) => stack::resolve(service, mm, aligned),
        (Ok(mm), None) => stack::resolve(service, mm, frames),
    }
}

fn errno(reason: Raw) -> Error {
    match reason {
        Raw::NoId => ENOENT,
        Raw::NotElf | Raw::Truncated | Raw::Malformed => ENOEXEC,
        Raw::IdTooLong => EOVERFLOW,
        Raw::FileBudget | Raw::StackBudget => E2BIG,
        Raw::SpecialFile => EINVAL,
        Raw::ReadFailed => EIO,
        _ => EAGAIN,
    }
}

/// # Safety
///
/// `file` must be open throughout the call, and `id` valid for writing [`ID_SIZE_MAX`] bytes.
unsafe fn answer(
    file: *mut bindings::file,
    id: *mut u8,
    name: impl FnOnce(&'static Service, &LocalFile) -> Result<(BuildId, Origin), Raw>,
) -> c_int {
    // SAFETY: The file stays open, and its position is not used.
    let file = unsafe { LocalFile::from_raw_file(file) };
    let service = Service::get().ok_or(Raw::SlotBusy);
    match service.and_then(|service| name(service, file)) {
        Ok((found, _)) => {
            // SAFETY: By the safety requirement.
            unsafe { id.cast::<[u8; ID_SIZE_MAX]>().write(*found.padded()) };
            found.bytes().len() as c_int
        }
        Err(reason) => errno(reason).to_errno(),
    }
}

/// Writes a file's ID, padded with zeros, and returns its length or an error. May sleep.
///
/// # Safety
///
/// `file` must be open throughout the call, and `id` valid for writing `BUILD_ID_SIZE_MAX` bytes.
#[export]
pub(crate) unsafe extern "C" fn build_id_of_file(file: *mut bindings::file, id: *mut u8) -> c_int {
    let name = |service, file: &_| {
        file::name_sleepable(service, file, Caller::Syscall, &mut Budget::for_stack())
    };
    // SAFETY: By the safety requirement.
    unsafe { answer(file, id, name) }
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
    let name = |service, file: &LocalFile| {
        let (budget, rcu) = (&mut Budget::for_stack(), rcu::read_lock());
        file::name(service, file.inode(), budget, &rcu, || read_later)
    };
    // SAFETY: By the safety requirement.
    unsafe { answer(file, id, name) }
}

/// Learns the ID of a vDSO image. May be called before [`build_id_init`].
///
/// # Safety
///
/// `image` must be valid for reading `size` bytes, which do not change during the call.
#[export]
pub(crate) unsafe extern "C" fn build_id_add_vdso(image: *const c_void, size: usize) {
    // SAFETY: By the safety requirement.
    vdso::add(unsafe { core::slice::from_raw_parts(image.cast(), size) });
}

/// Returns the address of the vDSO image that `vma` maps.
pub(crate) fn vdso_image(vma: &VmaRef) -> Option<usize> {
    // SAFETY: A `VmaRef` is read-locked.
    let image = unsafe { bindings::arch_vma_vdso_image(vma.as_ptr()) };
    (!image.is_null()).then_some(image as usize)
}

/// Allocates what lookups need. Until it has, every frame is raw.
///
/// # Safety
///
/// The caller must be able to sleep.
#[export]
pub(crate) unsafe extern "C" fn build_id_init(memory_pages: c_ulong) -> c_int {
    Service::start(memory_pages).map_or_else(Error::to_errno, |()| 0)
}

/// Prints the `stats` file.
///
/// # Safety
///
/// `m` must be valid, and used by no other thread during the call.
#[export]
pub(crate) unsafe extern "C" fn build_id_show_stats(m: *mut bindings::seq_file) {
    if let Some(service) = Service::get() {
        // SAFETY: By the safety requirement.
        stats::show(service, unsafe { SeqFile::from_raw(m) });
    }
}

/// Returns whether lookups try a VMA's own lock before `mmap_lock`.
///
/// # Safety
///
/// Always safe; `#[export]` needs the signature of a C function.
#[export]
pub(crate) unsafe extern "C" fn build_id_vma_lock() -> bool {
    hold::vma_lock()
}

/// Sets what [`build_id_vma_lock`] returns.
///
/// # Safety
///
/// As for [`build_id_vma_lock`].
#[export]
pub(crate) unsafe extern "C" fn build_id_set_vma_lock(on: bool) {
    hold::set_vma_lock(on);
}
