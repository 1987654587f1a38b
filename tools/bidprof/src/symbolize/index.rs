// SPDX-License-Identifier: GPL-2.0

//! An index of the files in the folders that `--symbols` names.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bidprof_format::BuildId;
use foldhash::{HashMap, HashSet};

use crate::files::open_regular;
use crate::objects::elf::Elf;

#[derive(Default)]
pub struct FolderIndex {
    /// The ELF files.
    by_id: HashMap<Option<BuildId>, Vec<PathBuf>>,
    pub by_name: HashMap<OsString, Vec<PathBuf>>,
    /// The `.dwp` files.
    pub packages: Vec<PathBuf>,
}

/// A link may lead to the kernel's own files, where a read can block or have an effect.
fn is_kernel_file_system(folder: &Path) -> bool {
    let kinds = [
        libc::PROC_SUPER_MAGIC,
        libc::SYSFS_MAGIC,
        libc::DEBUGFS_MAGIC,
        libc::TRACEFS_MAGIC,
    ];
    rustix::fs::statfs(folder).is_ok_and(|it| kinds.contains(&it.f_type))
}

pub fn is_package(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "dwp")
}

impl FolderIndex {
    /// Follows links, and enters each folder once.
    pub fn new(folders: &[PathBuf]) -> Self {
        let (mut index, mut entered) = (Self::default(), HashSet::default());
        let mut pending: Vec<_> = folders.iter().rev().cloned().collect();
        while let Some(path) = pending.pop() {
            let Ok(metadata) = fs::metadata(&path) else {
                continue;
            };
            if !metadata.is_dir() {
                index.add(path);
            } else if entered.insert((metadata.dev(), metadata.ino()))
                && !is_kernel_file_system(&path)
            {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                // A `.build-id` tree needs no index: its files are found by name.
                let entries = entries.filter(|entry| entry.file_name() != ".build-id");
                let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
                paths.sort_unstable_by(|a, b| b.cmp(a));
                pending.append(&mut paths);
            }
        }
        index
    }

    pub fn with_id(&self, id: Option<&BuildId>) -> &[PathBuf] {
        self.by_id.get(&id.cloned()).map_or(&[], Vec::as_slice)
    }

    fn add(&mut self, path: PathBuf) {
        if is_package(&path) {
            self.packages.push(path.clone());
        } else if let Some(elf) = open_regular(&path).ok().and_then(|it| Elf::read(&it).ok()) {
            self.by_id.entry(elf.id).or_default().push(path.clone());
        }
        let name = path.file_name().unwrap_or_default().to_owned();
        self.by_name.entry(name).or_default().push(path);
    }
}
