// SPDX-License-Identifier: GPL-2.0

//! Copies of sampled binaries, in a `.build-id` tree.

use std::env;
use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};
use bidprof_format::BuildId;

use super::elf::{self, Elf};
use crate::sudo::Invoker;
use crate::text;

/// Where a `.build-id` tree under `root` has the binary with this ID.
pub fn tree_path(root: &Path, id: &BuildId) -> PathBuf {
    let id = id.to_string();
    root.join(".build-id").join(&id[..2]).join(&id[2..])
}

/// All that the tree under `root` has for this ID: files that were run, and their debug files.
pub fn entries(root: &Path, id: &BuildId) -> Vec<PathBuf> {
    let plain = tree_path(root, id);
    let folder = plain.parent().and_then(|folder| fs::read_dir(folder).ok());
    let paths = folder
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut paths: Vec<_> = paths
        .filter(|path| path.with_extension("").with_extension("") == plain)
        .collect();
    paths.sort();
    paths
}

pub struct Store {
    pub root: PathBuf,
    owner: Option<&'static Invoker>,
}

impl Store {
    pub fn locate(chosen: Option<&Path>) -> Option<Self> {
        let setting = |name| env::var_os(name).filter(|path| !path.is_empty());
        let chosen = chosen.map(PathBuf::from);
        if let Some(root) = chosen.or(setting("BIDPROF_STORE").map(PathBuf::from)) {
            return Some(Self { root, owner: None });
        }
        let owner = Invoker::find();
        let home = owner.and_then(|owner| owner.home.clone());
        let home = home.or(setting("HOME").map(PathBuf::from));
        let cache = setting("XDG_CACHE_HOME").map(PathBuf::from);
        let root = cache.or(home.map(|home| home.join(".cache")))?;
        Some(Self {
            root: root.join("bidprof"),
            owner,
        })
    }

    /// Copies, because a hard link would change when the binary is rewritten in place.
    fn keep(&self, id: &BuildId, mut file: &File) -> Result<()> {
        let path = tree_path(&self.root, id);
        let before = file.metadata()?;
        // Stripping keeps the ID: of two such files, the larger has the symbols.
        let is_kept = |kept: File| Ok(kept.metadata()?.len() >= before.len() && has_id(&kept, id));
        if elf::open(&path).and_then(is_kept).unwrap_or(false) {
            return Ok(());
        }

        let directory = path.parent().unwrap_or(&self.root);
        fs::create_dir_all(directory)?;
        let mut copy = tempfile::NamedTempFile::new_in(directory)?;
        file.rewind()?;
        io::copy(&mut file, copy.as_file_mut())?;
        let unchanged = file.metadata()?.modified()? == before.modified()?;
        ensure!(
            unchanged && has_id(copy.as_file(), id),
            "it was rewritten before it could be copied"
        );
        // No more readable than the original.
        let mode = if before.mode() & 0o004 != 0 {
            0o644
        } else {
            0o600
        };
        copy.as_file()
            .set_permissions(Permissions::from_mode(mode))?;
        copy.persist(path).map_err(|failure| failure.error)?;
        Ok(())
    }
}

fn has_id(file: &File, id: &BuildId) -> bool {
    let own = |elf: Elf| elf.id.or_else(|| elf::content_id(file).ok());
    Elf::read(file).ok().and_then(own).as_ref() == Some(id)
}

/// Fills a store from a thread of its own, so that a large binary costs no samples.
pub struct Keeper {
    queue: mpsc::Sender<(BuildId, File, String)>,
    thread: JoinHandle<Vec<anyhow::Error>>,
}

impl Keeper {
    pub fn start(store: Store) -> Self {
        let (queue, jobs) = mpsc::channel::<(BuildId, File, String)>();
        let thread = thread::spawn(move || {
            let root = text::path(&store.root);
            let failure = |(id, file, name)| {
                let keep = || store.keep(&id, &file).map_err(io::Error::other);
                let result = crate::sudo::act_as(store.owner, keep);
                result
                    .context(format!("cannot keep {name} in {root}"))
                    .err()
            };
            jobs.into_iter().filter_map(failure).collect()
        });
        Self { queue, thread }
    }

    pub fn keep(&self, id: BuildId, file: File, path: &[u8]) {
        // Fails only if the thread has panicked, which `finish` passes on.
        let _ = self.queue.send((id, file, text::printable(path)));
    }

    /// Waits for the copies. Returns the failures.
    pub fn finish(self) -> Vec<anyhow::Error> {
        drop(self.queue);
        let result = self.thread.join();
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_with_the_id_is_kept_and_damage_is_mended() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::locate(Some(directory.path())).unwrap();
        let file = File::open("/bin/true").unwrap();
        let id = Elf::read(&file).unwrap().id.unwrap();
        let path = tree_path(directory.path(), &id);

        assert!(store.keep(&id, &File::open("/bin/sh").unwrap()).is_err());
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 0);

        fs::write(&path, vec![0; 1 << 20]).unwrap();
        store.keep(&id, &file).unwrap();
        assert_eq!(fs::read(path).unwrap(), fs::read("/bin/true").unwrap());
    }
}
