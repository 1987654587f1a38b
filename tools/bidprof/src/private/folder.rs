// SPDX-License-Identifier: GPL-2.0

//! A folder that is held open, so that nobody can put another in its place.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::path::{ResolvedPath, kind, make_file, make_folder, refusal};
use crate::files::{self, HANDLE};
use crate::procfs;
use crate::sudo::Invoker;

pub const PRIVATE: Mode = Mode::RUSR.union(Mode::WUSR);

const MAX_TEXT: u64 = 256 << 20;

pub struct Folder(pub OwnedFd);

/// A file that has no name of its own yet, and leaves nothing behind if it never gets one.
pub struct Draft {
    pub file: File,
    /// Its temporary name, on a file system without `O_TMPFILE`.
    name: Option<tempfile::TempPath>,
}

impl Folder {
    /// Makes the folder if it does not exist.
    pub fn open(path: &Path) -> io::Result<Self> {
        let found = ResolvedPath::find(path, true)?.found.ok_or(Errno::NOENT)?;
        match kind(&fs::fstat(&found)?) {
            FileType::Directory => Ok(Self(found)),
            _ => Err(Errno::NOTDIR.into()),
        }
    }

    pub fn path(&self) -> PathBuf {
        procfs::path_of(&self.0)
    }

    /// Opens or makes a folder in this one that only this user can access.
    pub fn private_child(&self, name: &str) -> io::Result<Self> {
        make_folder(&self.0, name.as_ref())?;
        let found = ResolvedPath::find(&self.path().join(name), false)?.found;
        let found = found.ok_or(Errno::NOENT)?;
        let status = fs::fstat(&found)?;
        if kind(&status) != FileType::Directory {
            return Err(Errno::NOTDIR.into());
        } else if status.st_uid != geteuid().as_raw() {
            return Err(refusal(name.as_ref(), "a folder", &status));
        }
        let child = Self(found);
        if status.st_mode & 0o077 != 0 {
            fs::chmod(child.path(), Mode::RWXU)?;
        }
        Ok(child)
    }

    /// The entries whose names are UTF-8. Links are not followed.
    pub fn list(&self) -> Vec<(String, Metadata)> {
        let entries = std::fs::read_dir(self.path()).into_iter().flatten();
        entries
            .flatten()
            .filter_map(|it| Some((it.file_name().into_string().ok()?, it.metadata().ok()?)))
            .collect()
    }

    pub fn read(&self, name: &str) -> io::Result<File> {
        let handle = fs::openat(&self.0, name, HANDLE | OFlags::NOFOLLOW, Mode::empty())?;
        files::reopen_regular(handle)
    }

    pub fn has(&self, name: &str) -> bool {
        fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// Empty if there is no such file.
    pub fn read_text(&self, name: &str) -> io::Result<String> {
        let mut bytes = Vec::new();
        match self.read(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            file => drop(file?.take(MAX_TEXT).read_to_end(&mut bytes)?),
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Replaces a file's text atomically, even across a crash. There must be only one writer.
    pub fn replace(&self, name: &str, text: &str) -> io::Result<()> {
        if self.read_text(name).is_ok_and(|old| old == text) {
            return Ok(());
        }
        let temporary = format!("{name}.new");
        let _ = self.remove(&temporary);
        let mut file = self.create(&temporary)?;
        give_to_invoker(&file);
        file.write_all(text.as_bytes())?;
        file.sync_data()?;
        self.rename(&temporary, name)
    }

    /// As `replace`, but removes the file if `text` is empty.
    pub fn replace_or_remove_if_empty(&self, name: &str, text: &str) -> io::Result<()> {
        if text.is_empty() && self.has(name) {
            return self.remove(name);
        }
        self.replace(name, text)
    }

    /// For locking, not for writing: the file may be a hard link that another user made.
    pub fn open_or_create(&self, name: &str) -> io::Result<File> {
        match self.create(name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return created.inspect(give_to_invoker),
        }
        // NFS locks a file exclusively only if it is open for writing.
        let file = self.read(name)?;
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(fs::open(procfs::path_of(&file), flags, Mode::empty()).map_or(file, File::from))
    }

    /// The file is locked while it is open: see `is_abandoned`.
    pub fn create(&self, name: &str) -> io::Result<File> {
        let file = make_file(&self.0, name.as_ref())?;
        // Some file systems have no locks.
        let _ = fs::flock(&file, FlockOperation::NonBlockingLockExclusive);
        Ok(file)
    }

    /// Whether the process that made this file has closed it or died.
    pub fn is_abandoned(&self, name: &str) -> bool {
        self.read(name)
            .is_ok_and(|file| fs::flock(file, FlockOperation::NonBlockingLockShared).is_ok())
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(fs::renameat(&self.0, from, &self.0, to)?)
    }

    pub fn draft(&self) -> io::Result<Draft> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let (file, name) = match fs::openat(&self.0, ".", flags, PRIVATE) {
            Err(Errno::OPNOTSUPP) => {
                let (file, name) = tempfile::NamedTempFile::new_in(self.path())?.into_parts();
                let _ = fs::flock(&file, FlockOperation::NonBlockingLockExclusive);
                (file, Some(name))
            }
            file => (file?.into(), None),
        };
        Ok(Draft { file, name })
    }
}

impl Draft {
    /// The start of a draft's temporary name.
    pub const PREFIX: &str = ".tmp";

    pub fn keep_as(self, folder: &Folder, name: &str) -> io::Result<()> {
        if let Some(temporary) = self.name {
            return Ok(temporary.persist(folder.path().join(name))?);
        }
        let _ = folder.remove(name);
        let (from, folder) = (procfs::path_of(&self.file), &folder.0);
        match fs::linkat(fs::CWD, from, folder, name, AtFlags::SYMLINK_FOLLOW) {
            // Another recorder was quicker.
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

/// If no other process holds the lock, `file` takes it until it is closed. On a file system
/// without locks, this is always false.
pub fn is_locked_by_another(file: &File) -> bool {
    fs::flock(file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK)
}

/// Under sudo, gives a new file to the user who ran it.
pub fn give_to_invoker(file: &File) {
    if let Some(invoker) = Invoker::find() {
        // Some file systems have no owners.
        let _ = fs::fchown(file, Some(invoker.uid), Some(invoker.gid));
    }
}
