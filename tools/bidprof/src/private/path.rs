// SPDX-License-Identifier: GPL-2.0

//! Resolves a path one name at a time, and follows no link that another user placed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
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
pub struct ResolvedPath {
    pub folder: OwnedFd,
    pub name: OsString,
    /// The file that has this name now, if any.
    pub found: Option<OwnedFd>,
    /// The file was reached through /proc, as /dev/stdout is, and so is not really in `folder`.
    pub is_open_file: bool,
}

pub fn kind(status: &Stat) -> FileType {
    FileType::from_raw_mode(status.st_mode)
}

/// Whether the file belongs to root or to this user.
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

/// The path's components, the last one first.
fn names(path: &Path) -> impl Iterator<Item = OsString> {
    path.iter().rev().map(OsStr::to_owned)
}

fn entry(folder: impl AsFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    fs::openat(folder, name, HANDLE | OFlags::NOFOLLOW, Mode::empty())
}

/// Makes a private folder, unless the name exists.
pub fn make_folder(parent: impl AsFd, name: &OsStr) -> io::Result<()> {
    match fs::mkdirat(parent, name, Mode::RWXU) {
        Err(Errno::EXIST) => Ok(()),
        made => Ok(made?),
    }
}

/// Makes a private file for writing. Fails if the name exists, even as a link.
pub fn make_file(parent: impl AsFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(parent, name, flags, super::PRIVATE)?.into())
}

impl ResolvedPath {
    /// With `make_folders`, each name that is missing becomes a private folder, the last one too.
    pub fn find(path: &Path, make_folders: bool) -> io::Result<Self> {
        let mut left: Vec<_> = names(path).collect();
        let start = if path.is_absolute() { "/" } else { "." };
        let mut folder = fs::open(start, HANDLE, Mode::empty())?;
        let mut links = 0;
        let (name, found, is_open_file) = loop {
            let name = left.pop().ok_or(Errno::NOENT)?;
            let mut found = match entry(&folder, &name) {
                Err(Errno::NOENT) if make_folders => {
                    make_folder(&folder, &name)?;
                    entry(&folder, &name)?
                }
                Err(Errno::NOENT) if left.is_empty() => break (name, None, false),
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
                break (name, Some(found), is_link);
            }
            folder = found;
        };
        Ok(Self {
            folder,
            name,
            found,
            is_open_file,
        })
    }
}
