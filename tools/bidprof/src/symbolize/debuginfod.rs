// SPDX-License-Identifier: GPL-2.0

//! Asks debuginfod servers through elfutils' client, whose cache and settings gdb and perf share.
//!
//! The library is loaded on demand, so that bidprof runs where it is not installed.

use std::ffi::{c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::ptr::{self, NonNull};

use anyhow::{Context, Result};
use bidprof_format::BuildId;
use libloading::Library;

type Begin = unsafe extern "C" fn() -> *mut c_void;
type End = unsafe extern "C" fn(*mut c_void);
type Find = unsafe extern "C" fn(*mut c_void, *const u8, c_int, *mut *mut c_char) -> c_int;

#[derive(Clone, Copy)]
pub enum Artifact {
    DebugFile,
    Executable,
}

/// # Invariants
///
/// `client` came from `debuginfod_begin`, and the functions are those of `_library`.
pub struct Debuginfod {
    client: NonNull<c_void>,
    end: End,
    find_debug_file: Find,
    find_executable: Find,
    _library: Library,
}

impl Debuginfod {
    pub fn connect() -> Result<Self> {
        // SAFETY: The library's initializers have no preconditions, and the types are those in
        // <elfutils/debuginfod.h> for this soname.
        unsafe {
            let library = Library::new("libdebuginfod.so.1")?;
            let begin = *library.get::<Begin>(b"debuginfod_begin")?;
            Ok(Self {
                end: *library.get(b"debuginfod_end")?,
                find_debug_file: *library.get(b"debuginfod_find_debuginfo")?,
                find_executable: *library.get(b"debuginfod_find_executable")?,
                client: NonNull::new(begin()).context("debuginfod_begin failed")?,
                _library: library,
            })
        }
    }

    pub fn fetch(&mut self, id: &BuildId, artifact: Artifact) -> io::Result<File> {
        let find = match artifact {
            Artifact::DebugFile => self.find_debug_file,
            Artifact::Executable => self.find_executable,
        };
        let (client, id) = (self.client.as_ptr(), id.as_bytes());
        // SAFETY: The client is live, `id` has the stated length, and the path is optional.
        let fd = unsafe { find(client, id.as_ptr(), id.len() as c_int, ptr::null_mut()) };
        if fd < 0 {
            return Err(io::Error::from_raw_os_error(-fd));
        }
        // SAFETY: The library hands the descriptor over to its caller.
        Ok(unsafe { File::from_raw_fd(fd) })
    }
}

impl Drop for Debuginfod {
    fn drop(&mut self) {
        // SAFETY: The client is live and not used again, and the library is still loaded.
        unsafe { (self.end)(self.client.as_ptr()) }
    }
}
