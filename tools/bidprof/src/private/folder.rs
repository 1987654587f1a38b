// SPDX-License-Identifier: GPL-2.0

//! A folder that is held open, so that nobody can put another in its place.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::place::{Place, kind, refusal};
use crate::files::{self, HANDLE};
use crate::procfs;
use crate::sudo::Invoker;

pub const PRIVATE: Mode = Mode::RUSR.union(Mode::WUSR);

const MAX_TEXT: u64 = 256 << 20;

pub struct Folder(pub OwnedFd);

/// A file that has no name of its own yet, and leaves nothing behind if it never gets one.
pub struct Draft {
    pub file: File,
    /// On a file system without O_TMPFILE.
    name: Option<tempfile::TempPath>,
}

impl Folder {
    /// Makes it if need be.
    pub fn open(path: &Path) -> io::Result<Self> {
        let found = Place::find(path, true)?.found.ok_or(Errno::NOENT)?;
        match kind(&fs::fstat(&found)?) {
            FileType::Directory => Ok(Self(found)),
            _ => Err(Errno::NOTDIR.into()),
        }
    }

    pub fn path(&self) -> PathBuf {
        procfs::path_of(&self.0)
    }

    /// A folder in this one that is the caller's alone. Makes it if need be.
    pub fn private_child(&self, name: &str) -> io::Result<Self> {
        match fs::mkdirat(&self.0, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        let found = Place::find(&self.path().join(name), false)?
            .found
            .ok_or(Errno::NOENT)?;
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

    /// The names that are text. A link stands for itself.
    pub fn list(&self) -> Vec<(String, Metadata)> {
        let entries = std::fs::read_dir(self.path())
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter_map(|it| Some((it.file_name().into_string().ok()?, it.metadata().ok()?)))
            .collect()
    }

    pub fn read(&self, name: &str) -> io::Result<File> {
        files::reopen_regular(fs::openat(
            &self.0,
            name,
            HANDLE | OFlags::NOFOLLOW,
            Mode::empty(),
        )?)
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

    /// Readers, and a crash, find the old text or the new. There must be only one writer.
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

    /// Leaves no empty file.
    pub fn replace_or_remove(&self, name: &str, text: &str) -> io::Result<()> {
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
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.0, name, flags, PRIVATE)?);
        // Some file systems have no locks.
        let _ = fs::flock(&file, FlockOperation::NonBlockingLockExclusive);
        Ok(file)
    }

    /// Whether the process that made this file has let go of it.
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
    /// What `draft` begins a name with, where it needs one.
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

/// If not, `file` has the lock until it is closed. Some file systems have no locks.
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
