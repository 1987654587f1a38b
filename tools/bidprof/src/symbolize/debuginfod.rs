// SPDX-License-Identifier: GPL-2.0

//! Asks debuginfod servers through elfutils' client, whose cache and settings gdb and perf share.
//!
//! The library is loaded on demand, so that bidprof runs where it is not installed.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::{self, NonNull};

use anyhow::{Context, Result};
use bidprof_format::BuildId;
use libloading::Library;

type BeginFn = unsafe extern "C" fn() -> *mut c_void;
type EndFn = unsafe extern "C" fn(*mut c_void);
type FindFn = unsafe extern "C" fn(*mut c_void, *const u8, c_int, *mut *mut c_char) -> c_int;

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
    end: EndFn,
    find_debug_file: FindFn,
    find_executable: FindFn,
    _library: Library,
}

impl Debuginfod {
    /// `None` if no server is set, or if the library cannot be loaded.
    pub fn from_environment() -> Option<Self> {
        if std::env::var("DEBUGINFOD_URLS").ok()?.trim().is_empty() {
            return None;
        }
        let advice = "DEBUGINFOD_URLS is set, but to use it you must install libdebuginfod";
        let warn = |error: &_| crate::text::say!("warning: {advice}: {error}");
        Self::load_library().inspect_err(warn).ok()
    }

    fn load_library() -> Result<Self> {
        // SAFETY: The library's initializers have no preconditions, and the types are those in
        // <elfutils/debuginfod.h> for this soname.
        unsafe {
            let library = Library::new("libdebuginfod.so.1")?;
            let begin = *library.get::<BeginFn>(b"debuginfod_begin")?;
            Ok(Self {
                end: *library.get(b"debuginfod_end")?,
                find_debug_file: *library.get(b"debuginfod_find_debuginfo")?,
                find_executable: *library.get(b"debuginfod_find_executable")?,
                client: NonNull::new(begin()).context("debuginfod_begin failed")?,
                _library: library,
            })
        }
    }

    /// Returns the file's path in the client's cache.
    pub fn fetch(&mut self, id: &BuildId, artifact: Artifact) -> io::Result<PathBuf> {
        let find = match artifact {
            Artifact::DebugFile => self.find_debug_file,
            Artifact::Executable => self.find_executable,
        };
        let (client, id) = (self.client.as_ptr(), id.as_bytes());
        let mut path = ptr::null_mut();
        // SAFETY: The client is live, `id` has the stated length, and `path` is valid for a write.
        let fd = unsafe { find(client, id.as_ptr(), id.len() as c_int, &mut path) };
        if fd < 0 {
            return Err(io::Error::from_raw_os_error(-fd));
        }
        // SAFETY: On success the library hands over a descriptor, and a C string from `malloc`.
        unsafe {
            let cached = OsStr::from_bytes(CStr::from_ptr(path).to_bytes()).into();
            libc::free(path.cast());
            libc::close(fd);
            Ok(cached)
        }
    }
}

impl Drop for Debuginfod {
    fn drop(&mut self) {
        // SAFETY: The client is live and not used again, and the library is still loaded.
        unsafe { (self.end)(self.client.as_ptr()) }
    }
}
