// SPDX-License-Identifier: GPL-2.0

//! Fingerprints a sampled binary, and copies it and its debug files to the store.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bidprof_format::{Digest, Fingerprint};
use sha1::{Digest as _, Sha1};

use super::binaries::{Binary, REWRITTEN};
use super::elf::Elf;
use super::fingerprint::{check_size, fingerprint, id_or_digest};
use super::hash_cache::CachedHash;
use super::mapped_file::{ProcessMapping, Version};
use super::store_writer::StoreWriter;
use crate::files::{self, open_handle};
use crate::limited_reader::MAX_HEADERS;
use crate::procfs::handle_in_root;
use crate::sudo::act_as;
use crate::text;
use crate::warnings::Warnings;

/// Whether the calling thread could have opened `file` by itself. Thread `tid` has it at `path`.
fn is_readable_by_caller(file: &File, tid: u32, path: &[u8]) -> io::Result<bool> {
    let wanted = file.metadata()?;
    let status = |handle: Option<OwnedFd>| File::from(handle?).metadata().ok();
    let is_file = |handle| {
        status(handle).is_some_and(|it| (it.dev(), it.ino()) == (wanted.dev(), wanted.ino()))
    };
    let own_path = Path::new(OsStr::from_bytes(path));
    // A deleted file counts if the caller owns it, or can enter the folder that it was in.
    let was_reachable = || {
        let folder = own_path
            .parent()
            .and_then(|it| status(open_handle(it.join(".")).ok()));
        wanted.uid() == rustix::process::geteuid().as_raw()
            || folder.is_some_and(|it| it.dev() == wanted.dev())
    };
    Ok(files::reopen_regular(file).is_ok()
        && (is_file(open_handle(own_path).ok())
            || is_file(handle_in_root(tid, path))
            || is_file(open_handle(format!("/proc/{tid}/exe")).ok())
            || wanted.nlink() == 0 && was_reachable()))
}

/// The work for one binary.
pub struct Archiver<'a> {
    pub binary: &'a Binary,
    /// A mapping of the binary by a process that was sampled in it.
    pub mapped: &'a ProcessMapping,
    pub warnings: &'a Warnings,
}

impl Archiver<'_> {
    /// Returns the fingerprint, or warns of a failure. `held` is the file, if it is open already.
    pub fn run(&self, store: Option<&StoreWriter>, held: Option<File>) -> Option<Fingerprint> {
        let name = text::printable(&self.mapped.mapping.path);
        if self.binary.elf.is_oversized {
            let limit = MAX_HEADERS >> 20;
            self.warnings.add(format!(
                "the ELF headers of {name} pass the limit of {limit} MiB"
            ));
        }
        let known = self.binary.fingerprint.get().copied().flatten();
        let finished = store.map_or(known, |store| self.find_in_store(store, known));
        if finished.is_some() {
            return finished;
        }

        let read = || {
            let file = held.map_or_else(|| self.mapped.open().map(|(file, _)| file), Ok)?;
            check_size(&file.metadata()?)?;
            let stored = store.and_then(|store| self.copy_to_store(store, &file));
            stored
                .or(known)
                .map_or_else(|| self.fingerprint(&file, &file), Ok)
        };
        let warn = |error: &_| self.warnings.add(format!("cannot read {name}: {error}"));
        read().inspect_err(warn).ok()
    }

    fn version_digest(&self) -> Digest {
        let Binary { version, elf, .. } = self.binary;
        Digest(Sha1::digest(format!("{version:?} {:?}", elf.id)).into())
    }

    /// Returns the fingerprint if the store has the binary already.
    fn find_in_store(
        &self,
        store: &StoreWriter,
        known: Option<Fingerprint>,
    ) -> Option<Fingerprint> {
        let cached = || {
            let entry = store.cached_hash(self.mapped.key_digest())?;
            (entry.version == self.version_digest()).then_some(entry.fingerprint)
        };
        let id = self.binary.elf.id.as_ref();
        let is_stored = |it: &Fingerprint| store.touch(&id_or_digest(id, it.file), it);
        act_as(store.owner, || Ok(known.or_else(cached).filter(is_stored))).ok()?
    }

    /// Hashes `content`, which is `file` or a copy of it. Fails if `file` has changed.
    fn fingerprint(&self, file: &File, content: &File) -> io::Result<Fingerprint> {
        let Binary { version, elf, .. } = self.binary;
        let fingerprint = fingerprint(content, elf);
        let has_id = Elf::read(content).is_ok_and(|it| it.id == elf.id);
        if !has_id || !version.has_same_content(Version::of(&file.metadata()?)) {
            return Err(io::Error::other(REWRITTEN));
        }
        fingerprint
    }

    /// Runs `add` as the store's owner, if that user may read `file`. Warns of a failure.
    fn add_as_owner<T: Send>(
        &self,
        store: &StoreWriter,
        file: &File,
        path: &[u8],
        add: impl FnOnce() -> io::Result<T> + Send,
    ) -> Option<T> {
        let added = act_as(store.owner, || match store.owner {
            Some(owner) if !is_readable_by_caller(file, self.mapped.tid, path)? => {
                Err(io::Error::other(format!(
                    "the store belongs to user {}, who may not read the file; \
                     give a --store that only root can write",
                    owner.uid.as_raw()
                )))
            }
            _ => add(),
        });
        let (name, store) = (text::printable(path), &store.name);
        let warn = |error: &_| {
            self.warnings
                .add(format!("cannot keep {name} in {store}: {error}"))
        };
        added.inspect_err(warn).ok()
    }

    fn copy_to_store(&self, store: &StoreWriter, file: &File) -> Option<Fingerprint> {
        let id = self.binary.elf.id.as_ref();
        let fingerprint = self.add_as_owner(store, file, &self.mapped.mapping.path, || {
            // Hash the copy, since the original's owner could change the original in between.
            let fingerprint = store.add(id, file, |copy| self.fingerprint(file, copy))?;
            let entry = CachedHash {
                version: self.version_digest(),
                ctime: self.binary.version.ctime(),
                id: id.cloned(),
                fingerprint,
            };
            // If this fails, the next run only has to hash the file again.
            let _ = store.cache_hash(self.mapped.key_digest(), &entry);
            Ok(fingerprint)
        })?;
        self.copy_debug_files(store, file, fingerprint.file);
        Some(fingerprint)
    }

    /// Copies the debug files that lie beside the binary, since they may be deleted with it.
    fn copy_debug_files(&self, store: &StoreWriter, binary: &File, digest: Digest) {
        let (elf, path) = (&self.binary.elf, &self.mapped.mapping.path[..]);
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        let folder = &path[..path.len() - text::file_name(path).len()];
        let mut candidates = vec![([path, b".dwp"].concat(), "dwp")];
        if let Some(link) = elf
            .debug_link
            .as_ref()
            .filter(|it| !it.name.contains(&b'/'))
        {
            for subfolder in [&b""[..], b".debug/"] {
                candidates.push(([folder, subfolder, &link.name].concat(), "debug"));
            }
        }
        candidates.retain(|(candidate, _)| candidate != path);

        let owner = |file: &File| file.metadata().ok().map(|it| it.uid());
        for (path, extension) in candidates {
            let roots = [self.mapped.tid, std::process::id()];
            let handle = roots.into_iter().find_map(|tid| handle_in_root(tid, &path));
            let Some(Ok(file)) = handle.map(files::reopen_regular) else {
                continue;
            };
            let matches = |debug: Elf| extension == "dwp" || debug.id == elf.id;
            if owner(&file) == owner(binary) && Elf::read(&file).is_ok_and(matches) {
                let add = || store.add_debug_file(elf.id.as_ref(), digest, extension, &file);
                self.add_as_owner(store, &file, &path, add);
            }
        }
    }
}
