// SPDX-License-Identifier: GPL-2.0

//! Files and mappings for the examples.

use crate::{
    bindings,
    error::from_err_ptr,
    fs::LocalFile,
    page::PAGE_SIZE,
    prelude::*,
    sync::aref::ARef, //
};
use core::ptr::NonNull;

/// Returns an unlinked tmpfs file that holds `content`.
pub fn file(content: &[u8]) -> Result<ARef<LocalFile>> {
    let name = c"example".as_char_ptr();
    // SAFETY: The name is a C string.
    let file = from_err_ptr(unsafe { bindings::shmem_file_setup(name, 0, Default::default()) })?;
    let file = NonNull::new(file.cast::<LocalFile>()).ok_or(ENOMEM)?;
    // SAFETY: This takes over the new file's only reference.
    let file = unsafe { ARef::from_raw(file) };
    let (data, len) = (content.as_ptr().cast(), content.len());
    // SAFETY: The file is open for writing, and `data` is valid for `len` bytes.
    let written = unsafe { bindings::kernel_write(file.as_ptr(), data, len, &mut 0) };
    (written == len as isize).then_some(file).ok_or(EIO)
}

/// Maps one page of `file` for the running KUnit test, and returns its address.
pub fn map(file: &LocalFile, offset: usize) -> Result<usize> {
    const PROT_READ: usize = 1;
    const MAP_PRIVATE: usize = 2;

    // SAFETY: An FFI call with no requirements.
    let test = NonNull::new(unsafe { bindings::kunit_get_current_test() }).ok_or(ENOMEM)?;
    let (test, file) = (test.as_ptr(), file.as_ptr());
    // SAFETY: The test and the file are valid.
    match unsafe {
        bindings::kunit_vm_mmap(test, file, 0, PAGE_SIZE, PROT_READ, MAP_PRIVATE, offset)
    } {
        address if address != 0 && address % PAGE_SIZE == 0 => Ok(address),
        _ => Err(ENOMEM),
    }
}
