// SPDX-License-Identifier: GPL-2.0

//! Acts as the user who ran sudo, so that `bidprof report` can read the files without sudo.

use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, io, panic, ptr, thread};

use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

const MAX_GROUPS: usize = 4096;

/// The user who ran sudo.
pub struct Invoker {
    pub uid: Uid,
    pub gid: Gid,
    groups: Vec<Gid>,
    pub home: Option<PathBuf>,
}

fn id_from_env(name: &str) -> Option<u32> {
    env::var(name)
        .ok()?
        .parse()
        .ok()
        .filter(|&id| id != u32::MAX)
}

fn groups(name: &CStr, gid: libc::gid_t) -> Vec<Gid> {
    let (mut groups, mut count) = (vec![gid; MAX_GROUPS], MAX_GROUPS as libc::c_int);
    // SAFETY: `name` is a C string, and `groups` has room for `count` entries.
    unsafe { libc::getgrouplist(name.as_ptr(), gid, groups.as_mut_ptr(), &mut count) };
    groups.truncate(count as usize);
    groups.into_iter().map(Gid::from_raw).collect()
}

impl Invoker {
    pub fn find() -> Option<&'static Self> {
        static FOUND: LazyLock<Option<Invoker>> = LazyLock::new(|| {
            let uid = id_from_env("SUDO_UID")
                .filter(|&uid| uid != 0 && rustix::process::geteuid().is_root())?;
            Some(Invoker::from_passwd(uid).unwrap_or_else(|| Invoker {
                uid: Uid::from_raw(uid),
                gid: Gid::from_raw(id_from_env("SUDO_GID").unwrap_or(uid)),
                groups: Vec::new(),
                home: None,
            }))
        });
        FOUND.as_ref()
    }

    fn from_passwd(uid: u32) -> Option<Self> {
        let mut entry = MaybeUninit::uninit();
        let mut strings = [0; 16384];
        let mut found = ptr::null_mut();
        let (buffer, length) = (strings.as_mut_ptr(), strings.len());
        // SAFETY: All pointers are valid for writes, `buffer` for `length` bytes.
        unsafe { libc::getpwuid_r(uid, entry.as_mut_ptr(), buffer, length, &mut found) };
        // SAFETY: `found` is null, or points to `entry`, which is then filled in.
        let entry = unsafe { found.as_ref() }?;
        if entry.pw_dir.is_null() || entry.pw_name.is_null() {
            return None;
        }
        // SAFETY: Both point to C strings in `strings`.
        let (name, home) = unsafe { (CStr::from_ptr(entry.pw_name), CStr::from_ptr(entry.pw_dir)) };
        Some(Self {
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(entry.pw_gid),
            groups: groups(name, entry.pw_gid),
            home: Some(OsStr::from_bytes(home.to_bytes()).into()),
        })
    }
}

/// Runs `action` with only the rights of `user`, in a thread of its own. With no `user`, runs it
/// with bidprof's rights.
pub fn act_as<T: Send>(
    user: Option<&Invoker>,
    action: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let Some(user) = user else {
        return action();
    };
    let as_user = || {
        set_thread_groups(&user.groups)?;
        set_thread_res_gid(Gid::ROOT, user.gid, Gid::ROOT)?;
        set_thread_res_uid(Uid::ROOT, user.uid, Uid::ROOT)?;
        action()
    };
    thread::scope(|scope| {
        let result = thread::Builder::new().spawn_scoped(scope, as_user)?.join();
        result.unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

/// Tries `action` as the user who ran sudo, and as bidprof itself if that is not allowed.
/// Also returns that user, if the first try succeeded.
pub fn invoker_first<T: Send>(
    action: impl Fn() -> io::Result<T> + Sync,
) -> io::Result<(T, Option<&'static Invoker>)> {
    if let Some(invoker) = Invoker::find() {
        match act_as(Some(invoker), &action) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            result => return Ok((result?, Some(invoker))),
        }
    }
    Ok((action()?, None))
}
