// SPDX-License-Identifier: GPL-2.0

//! The file that `-o` names. A failed start leaves a former one as it was.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::folder::{PRIVATE, give_to_invoker};
use super::place::{Place, is_trusted, kind, refusal};
use crate::sudo::{self, Invoker};
use crate::{procfs, text};

/// What `commit` has to do.
enum Pending {
    Nothing,
    Truncate,
    /// The file is new, and is removed unless it is committed. It may have a name to take over.
    Keep {
        folder: OwnedFd,
        name: OsString,
        replaces: Option<OsString>,
    },
}

pub struct Output {
    file: File,
    pending: Pending,
}

impl Output {
    /// `-` is standard output.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            let file = io::stdout().as_fd().try_clone_to_owned()?.into();
            return Ok(Self {
                file,
                pending: Pending::Nothing,
            });
        }
        let opened = sudo::invoker_first(|| Self::at(Place::find(path, false)?));
        let (output, _) = opened.with_context(|| format!("cannot write {}", text::path(path)))?;
        Ok(output)
    }

    fn at(place: Place) -> io::Result<Self> {
        let Some(found) = &place.found else {
            return Self::create(place.folder, place.name, None);
        };
        let (status, folder) = (fs::fstat(found)?, fs::fstat(&place.folder)?);
        let user = geteuid();
        let owner = Invoker::find().map_or(user, |invoker| invoker.uid);
        let reopen = |pending| {
            let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = fs::open(procfs::path_of(found), flags, Mode::empty())?.into();
            Ok(Self { file, pending })
        };
        match kind(&status) {
            FileType::Directory => Err(Errno::ISDIR.into()),
            FileType::RegularFile
                if place.is_open_file
                    || status.st_uid == owner.as_raw() && status.st_nlink == 1 =>
            {
                reopen(Pending::Truncate)
            }
            // Its owner could read what is written to it, and a hard link may lead anywhere.
            FileType::RegularFile => {
                let is_sticky = Mode::from_raw_mode(folder.st_mode).contains(Mode::SVTX);
                if is_sticky && ![0, status.st_uid, folder.st_uid].contains(&user.as_raw()) {
                    return Err(refusal(&place.name, "a file", &status));
                }
                let name = format!(".bidprof-{}", std::process::id());
                Self::create(place.folder, name.into(), Some(place.name))
            }
            _ if place.is_open_file || is_trusted(&status) => reopen(Pending::Nothing),
            _ => Err(refusal(&place.name, "a special file", &status)),
        }
    }

    fn create(folder: OwnedFd, name: OsString, replaces: Option<OsString>) -> io::Result<Self> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&folder, &name, flags, PRIVATE)?);
        give_to_invoker(&file);
        Ok(Self {
            file,
            pending: Pending::Keep {
                folder,
                name,
                replaces,
            },
        })
    }

    /// Not to be written before `commit`.
    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    pub fn commit(&mut self) -> io::Result<()> {
        match &self.pending {
            Pending::Truncate => {
                self.file.set_len(0)?;
                // Some file systems have no modes.
                let _ = fs::fchmod(&self.file, PRIVATE);
            }
            Pending::Keep {
                folder,
                name,
                replaces: Some(former),
            } => fs::renameat(folder, name, folder, former)?,
            Pending::Keep { .. } | Pending::Nothing => {}
        }
        self.pending = Pending::Nothing;
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Pending::Keep { folder, name, .. } = &self.pending {
            let _ = fs::unlinkat(folder, name, AtFlags::empty());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    fn write(path: &Path, text: &str) {
        let mut output = Output::open(path).unwrap();
        output.commit().unwrap();
        output.file().unwrap().write_all(text.as_bytes()).unwrap();
    }

    #[test]
    fn own_links_are_followed_and_hard_links_are_not_written_through() {
        let folder = tempfile::tempdir().unwrap();
        let [file, soft, hard] = ["file", "soft", "hard"].map(|name| folder.path().join(name));
        fs::write(&file, "a longer text").unwrap();
        symlink("./file", &soft).unwrap();
        write(&soft, "first");
        assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);

        fs::hard_link(&file, &hard).unwrap();
        drop(Output::open(&hard).unwrap());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
        write(&hard, "second");
        assert_eq!(
            [file, hard].map(|it| fs::read_to_string(it).unwrap()),
            ["first", "second"]
        );
    }
}
