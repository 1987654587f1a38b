// SPDX-License-Identifier: GPL-2.0

//! The file that `-o` names. An existing file stays as it was until `commit`.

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
use super::path::{ResolvedPath, is_trusted, kind, make_file, refusal};
use crate::sudo::{self, Invoker};
use crate::{procfs, text};

/// What `commit` has to do.
enum OnCommit {
    Nothing,
    Truncate,
    /// The file is new, and is removed unless it is committed. If `replaces` is set,
    /// `commit` renames it to that.
    Keep {
        folder: OwnedFd,
        name: OsString,
        replaces: Option<OsString>,
    },
}

pub struct Output {
    file: File,
    on_commit: OnCommit,
}

impl Output {
    /// `-` is standard output.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            let file = io::stdout().as_fd().try_clone_to_owned()?.into();
            let on_commit = OnCommit::Nothing;
            return Ok(Self { file, on_commit });
        }
        let opened = sudo::invoker_first(|| Self::at(ResolvedPath::find(path, false)?));
        let (output, _) = opened.with_context(|| format!("cannot write {}", text::path(path)))?;
        Ok(output)
    }

    fn at(path: ResolvedPath) -> io::Result<Self> {
        let Some(found) = &path.found else {
            return Self::create(path.folder, path.name, None);
        };
        let (status, folder) = (fs::fstat(found)?, fs::fstat(&path.folder)?);
        let user = geteuid();
        let owner = Invoker::find().map_or(user, |invoker| invoker.uid);
        let reopen = |on_commit| {
            let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = fs::open(procfs::path_of(found), flags, Mode::empty())?.into();
            Ok(Self { file, on_commit })
        };
        match kind(&status) {
            FileType::Directory => Err(Errno::ISDIR.into()),
            FileType::RegularFile
                if path.is_open_file || status.st_uid == owner.as_raw() && status.st_nlink == 1 =>
            {
                reopen(OnCommit::Truncate)
            }
            // Replace the file: its owner could read what is written, and a hard link may lead
            // anywhere.
            FileType::RegularFile => {
                let is_sticky = Mode::from_raw_mode(folder.st_mode).contains(Mode::SVTX);
                if is_sticky && ![0, status.st_uid, folder.st_uid].contains(&user.as_raw()) {
                    return Err(refusal(&path.name, "a file", &status));
                }
                let name = format!(".bidprof-{}", std::process::id());
                Self::create(path.folder, name.into(), Some(path.name))
            }
            _ if path.is_open_file || is_trusted(&status) => reopen(OnCommit::Nothing),
            _ => Err(refusal(&path.name, "a special file", &status)),
        }
    }

    fn create(folder: OwnedFd, name: OsString, replaces: Option<OsString>) -> io::Result<Self> {
        let file = make_file(&folder, &name)?;
        give_to_invoker(&file);
        let on_commit = OnCommit::Keep {
            folder,
            name,
            replaces,
        };
        Ok(Self { file, on_commit })
    }

    /// Do not write to the file before `commit`.
    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    pub fn commit(&mut self) -> io::Result<()> {
        match &self.on_commit {
            OnCommit::Truncate => {
                self.file.set_len(0)?;
                // Some file systems have no modes.
                let _ = fs::fchmod(&self.file, PRIVATE);
            }
            OnCommit::Keep {
                folder,
                name,
                replaces: Some(former),
            } => fs::renameat(folder, name, folder, former)?,
            OnCommit::Keep { .. } | OnCommit::Nothing => {}
        }
        self.on_commit = OnCommit::Nothing;
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let OnCommit::Keep { folder, name, .. } = &self.on_commit {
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
