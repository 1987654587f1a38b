// SPDX-License-Identifier: GPL-2.0

//! Finds the files that have a given ID. A name or a place is only a hint: each file is checked.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bidprof_format::{BuildId, Object, ObjectKind};
use foldhash::HashMap;
use rustix::fs::{MemfdFlags, memfd_create};

use super::debuginfod::{Artifact, Debuginfod};
use crate::objects::elf::{self, Detail, Elf};
use crate::objects::store::tree_path;
use crate::text::{self, say};

const SYSTEM_DEBUG_DIRECTORY: &str = "/usr/lib/debug";

pub struct Candidate {
    pub file: File,
    pub elf: Elf,
}

impl Candidate {
    fn check(file: File, id: &BuildId, kind: ObjectKind) -> Option<Self> {
        let elf = Elf::read(&file).ok()?;
        let own = match (kind, &elf.id) {
            (ObjectKind::HashedFile, None) => elf::content_id(&file).ok(),
            (_, own) => own.clone(),
        };
        (own.as_ref() == Some(id)).then_some(Self { file, elf })
    }
}

/// The ELF files in plain folders, by build ID.
type Index = HashMap<Option<BuildId>, Vec<PathBuf>>;

fn index_folder(folder: &Path, index: &mut Index) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            // A tree is searched by name, which is quicker.
            if entry.file_name() != ".build-id" {
                index_folder(&path, index);
            }
        } else if let Some(elf) = elf::open(&path).ok().and_then(|file| Elf::read(&file).ok()) {
            index.entry(elf.id).or_default().push(path);
        }
    }
}

fn in_memory(image: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC)?);
    file.write_all(image)?;
    Ok(file)
}

pub struct Locator {
    trees: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    index: OnceCell<Index>,
    /// Unset until it is first needed; `None` if there is none or it has failed.
    debuginfod: Option<Option<Debuginfod>>,
}

impl Locator {
    pub fn new(store: Option<PathBuf>, folders: &[PathBuf]) -> Result<Self> {
        for folder in folders {
            fs::read_dir(folder).with_context(|| format!("--symbols {}", text::path(folder)))?;
        }
        let trees = store.into_iter().chain(folders.iter().cloned());
        Ok(Self {
            trees: trees.chain([SYSTEM_DEBUG_DIRECTORY.into()]).collect(),
            folders: folders.to_vec(),
            index: OnceCell::new(),
            debuginfod: None,
        })
    }

    /// The files with the object's ID, those with the best names first.
    pub fn find(&mut self, object: &Object) -> Vec<Candidate> {
        let Some(id) = &object.id else {
            return Vec::new();
        };
        let suffices = |found: &[Candidate]| {
            found.iter().any(|it| it.elf.detail == Detail::Dwarf)
                && (!object.segments.is_empty() || found.iter().any(|it| !it.elf.is_debug_file))
        };
        let check = |file| Candidate::check(file, id, object.kind);
        let open = |path: &PathBuf| check(elf::open(path).ok()?);

        let mut found = Vec::new();
        if !object.image.is_empty() {
            found.extend(in_memory(&object.image).ok().and_then(check));
        }
        for tree in &self.trees {
            let path = tree_path(tree, id);
            // The last two are where perf keeps them.
            let (elf, debug) = (path.join("elf"), path.join("debug"));
            found.extend(
                [path.with_extension("debug"), path, elf, debug]
                    .iter()
                    .filter_map(open),
            );
        }
        if !suffices(&found) {
            let key = (object.kind != ObjectKind::HashedFile).then(|| id.clone());
            found.extend(
                self.index()
                    .get(&key)
                    .into_iter()
                    .flatten()
                    .filter_map(open),
            );
        }
        if object.kind == ObjectKind::File {
            if found.iter().all(|it| it.elf.detail != Detail::Dwarf) {
                found.extend(self.download(id, Artifact::DebugFile).and_then(check));
            }
            let has_code = found.iter().any(|it| !it.elf.is_debug_file);
            if !has_code && !suffices(&found) {
                found.extend(self.download(id, Artifact::Executable).and_then(check));
            }
        }
        found.sort_by_key(|it| Reverse(it.elf.detail));
        found
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            for folder in &self.folders {
                index_folder(folder, &mut index);
            }
            index
        })
    }

    fn download(&mut self, id: &BuildId, artifact: Artifact) -> Option<File> {
        let client = self.debuginfod.get_or_insert_with(|| {
            env::var("DEBUGINFOD_URLS")
                .ok()
                .filter(|urls| !urls.trim().is_empty())?;
            let client = Debuginfod::connect();
            let advice = "DEBUGINFOD_URLS is set, but to use it you must install libdebuginfod";
            client
                .inspect_err(|error| say!("warning: {advice}: {error}"))
                .ok()
        });
        let error = match client.as_mut()?.fetch(id, artifact) {
            Ok(file) => return Some(file),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            Err(error) => error,
        };
        say!("warning: debuginfod failed for {id}: {error}");
        // A server that is down would make every further ID wait as long.
        let down = [libc::ECONNREFUSED, libc::EHOSTUNREACH, libc::ETIME];
        if error
            .raw_os_error()
            .is_some_and(|code| down.contains(&code))
        {
            *client = None;
        }
        None
    }
}
