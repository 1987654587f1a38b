// SPDX-License-Identifier: GPL-2.0

//! `sudo bidprof record`, then a plain `bidprof report`, must agree on the store.

use std::env;
use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;

/// The user who ran sudo.
#[derive(Clone)]
pub struct Invoker {
    uid: libc::uid_t,
    gid: libc::gid_t,
    pub home: PathBuf,
}

impl Invoker {
    pub fn find() -> Option<Self> {
        let uid = env::var("SUDO_UID").ok()?.parse().ok()?;
        if uid == 0 || !rustix::process::geteuid().is_root() {
            return None;
        }
        let mut entry = MaybeUninit::uninit();
        let mut strings = [0; 16384];
        let mut found = ptr::null_mut();
        let (buffer, length) = (strings.as_mut_ptr(), strings.len());
        // SAFETY: All pointers are valid for writes, `buffer` for `length` bytes.
        unsafe { libc::getpwuid_r(uid, entry.as_mut_ptr(), buffer, length, &mut found) };
        // SAFETY: `found` is null, or points to `entry`, which is then filled in.
        let entry = unsafe { found.as_ref() }.filter(|entry| !entry.pw_dir.is_null())?;
        // SAFETY: `pw_dir` points to a C string in `strings`.
        let home = unsafe { CStr::from_ptr(entry.pw_dir) };
        Some(Self {
            uid,
            gid: entry.pw_gid,
            home: OsStr::from_bytes(home.to_bytes()).into(),
        })
    }

    /// From now on the calling thread opens and creates files as this user, not as root.
    pub fn become_for_files(&self) {
        // SAFETY: Both calls take only numbers, and change only this thread's credentials.
        unsafe {
            libc::setfsgid(self.gid);
            libc::setfsuid(self.uid);
        }
    }
}
