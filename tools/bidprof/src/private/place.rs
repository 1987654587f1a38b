// SPDX-License-Identifier: GPL-2.0

//! Walks a path one name at a time, and follows no link that another user placed.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::files::HANDLE;
use crate::text;

const MAX_LINKS: usize = 40;

/// Where a path leads. Nobody can redirect it, since the folder is open and `name` is no link.
pub struct Place {
    pub folder: OwnedFd,
    pub name: OsString,
    /// What is there now.
    pub found: Option<OwnedFd>,
    /// It was reached through /proc, as /dev/stdout is, and so is not really in `folder`.
    pub is_open_file: bool,
}

pub fn kind(status: &Stat) -> FileType {
    FileType::from_raw_mode(status.st_mode)
}

pub fn is_trusted(status: &Stat) -> bool {
    [0, geteuid().as_raw()].contains(&status.st_uid)
}

pub fn refusal(name: &OsStr, what: &str, status: &Stat) -> io::Error {
    let message = format!(
        "{} is {what} that belongs to user {}",
        text::printable(name.as_bytes()),
        status.st_uid
    );
    io::Error::new(io::ErrorKind::PermissionDenied, message)
}

/// The last name first.
fn names(path: &Path) -> impl Iterator<Item = OsString> {
    path.components()
        .rev()
        .map(|name| name.as_os_str().to_owned())
}

fn entry(folder: impl AsFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    fs::openat(folder, name, HANDLE | OFlags::NOFOLLOW, Mode::empty())
}

impl Place {
    /// With `make_folders`, each name that is missing becomes a private folder, the last one too.
    pub fn find(path: &Path, make_folders: bool) -> io::Result<Self> {
        let mut left: Vec<_> = names(path).collect();
        let mut folder = fs::open(
            if path.is_absolute() { "/" } else { "." },
            HANDLE,
            Mode::empty(),
        )?;
        let mut links = 0;
        loop {
            let name = left.pop().ok_or(Errno::NOENT)?;
            let mut found = match entry(&folder, &name) {
                Err(Errno::NOENT) if make_folders => {
                    match fs::mkdirat(&folder, &name, Mode::RWXU) {
                        Ok(()) | Err(Errno::EXIST) => entry(&folder, &name)?,
                        Err(error) => return Err(error.into()),
                    }
                }
                Err(Errno::NOENT) if left.is_empty() => {
                    return Ok(Self {
                        folder,
                        name,
                        found: None,
                        is_open_file: false,
                    });
                }
                found => found?,
            };

            let status = fs::fstat(&found)?;
            let is_link = kind(&status) == FileType::Symlink;
            if is_link {
                if !is_trusted(&status) {
                    return Err(refusal(&name, "a symbolic link", &status));
                }
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP.into());
                }
                if fs::fstatfs(&found)?.f_type != fs::PROC_SUPER_MAGIC {
                    let target = fs::readlinkat(&found, "", Vec::new())?;
                    left.extend(names(Path::new(OsStr::from_bytes(target.as_bytes()))));
                    continue;
                }
                found = fs::openat(&folder, &name, HANDLE, Mode::empty())?;
            }
            if left.is_empty() {
                return Ok(Self {
                    folder,
                    name,
                    found: Some(found),
                    is_open_file: is_link,
                });
            }
            folder = found;
        }
    }
}
