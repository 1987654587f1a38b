// SPDX-License-Identifier: GPL-2.0

//! The file for the recording. A failed start leaves a former recording as it was.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::Path;

use anyhow::{Context, Result};

use crate::text;

pub struct Output<'a> {
    path: &'a Path,
    file: File,
    remove_on_drop: bool,
}

impl<'a> Output<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let is_new = fs::symlink_metadata(path).is_err();
        let mut options = OpenOptions::new();
        let file = options.write(true).create(true).truncate(false).open(path);
        Ok(Self {
            path,
            file: file.with_context(|| format!("cannot write {}", text::path(path)))?,
            remove_on_drop: is_new,
        })
    }

    /// Not to be written before `commit`.
    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    pub fn commit(&mut self) -> io::Result<()> {
        self.remove_on_drop = false;
        self.if_regular(|file| file.set_len(0))
    }

    /// Some file systems tell only now that they are full.
    pub fn sync(&self) -> io::Result<()> {
        self.if_regular(File::sync_data)
    }

    fn if_regular(&self, action: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        if self.file.metadata()?.is_file() {
            action(&self.file)?;
        }
        Ok(())
    }
}

impl Drop for Output<'_> {
    fn drop(&mut self) {
        if self.remove_on_drop {
            let _ = fs::remove_file(self.path);
        }
    }
}
