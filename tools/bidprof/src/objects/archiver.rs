// SPDX-License-Identifier: GPL-2.0

//! Fingerprints a sampled binary, and copies it and its debug files to the store.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bidprof_format::{BuildId, Digest, Fingerprint};
use rustix::fs::Mode;
use sha1::{Digest as _, Sha1};

use super::elf::{Elf, MAX_HEADERS};
use super::fingerprint::{check_size, fingerprint};
use super::hash_cache;
use super::mapped_file::{Mapped, Version, handle};
use super::store_writer::StoreWriter;
use crate::files::{self, HANDLE};
use crate::procfs::handle_in_root;
use crate::sudo::act_as;
use crate::text;
use crate::warnings::Warnings;

/// A file as it was when it was mapped.
pub struct Original<'a> {
    pub elf: &'a Elf,
    pub version: Version,
    pub mapped: &'a Mapped,
}

impl Original<'_> {
    fn version_digest(&self) -> Digest {
        Digest(Sha1::digest(format!("{:?} {:?}", self.version, self.elf.id)).into())
    }

    fn cached_fingerprint(&self, writer: &StoreWriter) -> Option<Fingerprint> {
        let entry = writer.cached_hash(self.mapped.key_digest())?;
        (entry.version == self.version_digest()).then_some(entry.fingerprint)
    }

    fn id(&self, fingerprint: &Fingerprint) -> BuildId {
        let id = self.elf.id.clone().or(BuildId::new(&fingerprint.file.0));
        id.expect("a SHA-1 has 20 bytes")
    }

    /// Fingerprints `content`, which is `file` or a copy of it.
    fn fingerprint(&self, file: &File, content: &File) -> io::Result<Fingerprint> {
        let fingerprint = fingerprint(content, self.elf);
        let has_id = Elf::read(content).is_ok_and(|elf| elf.id == self.elf.id);
        match has_id && self.version.is_unwritten_in(Version::of(&file.metadata()?)) {
            true => fingerprint,
            false => Err(io::Error::other("it was rewritten before it could be read")),
        }
    }
}

/// Whether the calling thread could have read `file` by itself, where thread `tid` has it at `path`.
fn is_readable_by_caller(file: &File, tid: u32, path: &[u8]) -> io::Result<bool> {
    let wanted = file.metadata()?;
    let status = |handle: Option<OwnedFd>| File::from(handle?).metadata().ok();
    let is_it = |handle| {
        status(handle).is_some_and(|it| (it.dev(), it.ino()) == (wanted.dev(), wanted.ino()))
    };
    let here = |path: &Path| rustix::fs::open(path, HANDLE, Mode::empty()).ok();
    let own_path = Path::new(OsStr::from_bytes(path));
    let was_here = || {
        let folder = own_path
            .parent()
            .and_then(|folder| status(here(&folder.join("."))));
        wanted.uid() == rustix::process::geteuid().as_raw()
            || folder.is_some_and(|it| it.dev() == wanted.dev())
    };
    Ok(files::reopen_regular(file).is_ok()
        && (is_it(here(own_path))
            || is_it(handle_in_root(tid, path))
            || is_it(handle(format!("/proc/{tid}/exe")))
            || wanted.nlink() == 0 && was_here()))
}

pub struct Archiver {
    pub writer: Option<StoreWriter>,
    pub warnings: Warnings,
}

impl Archiver {
    pub fn tidy(&self) {
        if let Some(writer) = &self.writer {
            if let Err(error) = act_as(writer.owner, || writer.tidy()) {
                self.warnings
                    .add(format!("cannot tidy {}: {error}", writer.name));
            }
        }
    }

    /// Warns of what fails. `known` is the fingerprint, if it was taken before.
    pub fn archive(
        &self,
        original: &Original<'_>,
        known: Option<Fingerprint>,
        open: impl FnOnce() -> io::Result<File>,
    ) -> Option<Fingerprint> {
        let name = text::printable(&original.mapped.mapping.path);
        if original.elf.is_oversized {
            self.warnings.add(format!(
                "the ELF headers of {name} pass the limit of {} MiB",
                MAX_HEADERS >> 20
            ));
        }
        let stored = match &self.writer {
            Some(writer) => act_as(writer.owner, || {
                let found = known.or_else(|| original.cached_fingerprint(writer));
                Ok(found.filter(|it| writer.touch(&original.id(it), it)))
            }),
            None => Ok(known),
        };
        if let Ok(Some(fingerprint)) = stored {
            return Some(fingerprint);
        }

        let read = open().and_then(|file| {
            check_size(&file.metadata()?)?;
            if let Some(writer) = &self.writer {
                match act_as(writer.owner, || store(writer, original, &file)) {
                    Ok(fingerprint) => {
                        self.archive_debug_files(writer, original, &file, &fingerprint);
                        return Ok(fingerprint);
                    }
                    Err(error) => self
                        .warnings
                        .add(format!("cannot keep {name} in {}: {error}", writer.name)),
                }
            }
            known.map_or_else(|| original.fingerprint(&file, &file), Ok)
        });
        read.inspect_err(|error| self.warnings.add(format!("cannot read {name}: {error}")))
            .ok()
    }

    /// The debug files beside the binary, which are likely to be deleted with it.
    fn archive_debug_files(
        &self,
        writer: &StoreWriter,
        original: &Original<'_>,
        binary: &File,
        fingerprint: &Fingerprint,
    ) {
        let Mapped { tid, mapping, .. } = original.mapped;
        let path = mapping
            .path
            .strip_suffix(b" (deleted)")
            .unwrap_or(&mapping.path);
        let folder = &path[..path.len() - text::file_name(path).len()];
        let mut places = vec![([path, b".dwp"].concat(), "dwp")];
        let link = original.elf.debug_link.as_ref().map(|link| &link.name[..]);
        if let Some(link) = link.filter(|name| !name.contains(&b'/')) {
            let within = [&b""[..], b".debug/"].map(|it| [folder, it, link].concat());
            places.extend(
                within
                    .into_iter()
                    .filter(|it| it != path)
                    .map(|it| (it, "debug")),
            );
        }

        let owner = |file: &File| file.metadata().ok().map(|it| it.uid());
        for (path, kind) in places {
            let found =
                handle_in_root(*tid, &path).or_else(|| handle_in_root(std::process::id(), &path));
            let file = found.and_then(|it| files::reopen_regular(it).ok());
            let belongs = |file: &File| {
                owner(file) == owner(binary)
                    && Elf::read(file).is_ok_and(|elf| kind == "dwp" || elf.id == original.elf.id)
            };
            let Some(file) = file.filter(belongs) else {
                continue;
            };
            let kept = act_as(writer.owner, || {
                check_owner_may_read(writer, &file, *tid, &path)?;
                writer.add_debug_file(&original.id(fingerprint), fingerprint, kind, &file)
            });
            if let Err(error) = kept {
                self.warnings.add(format!(
                    "cannot keep {} in {}: {error}",
                    text::printable(&path),
                    writer.name
                ));
            }
        }
    }
}

fn check_owner_may_read(
    writer: &StoreWriter,
    file: &File,
    tid: u32,
    path: &[u8],
) -> io::Result<()> {
    match writer.owner {
        Some(owner) if !is_readable_by_caller(file, tid, path)? => Err(io::Error::other(format!(
            "the store belongs to user {}, who may not read the file; give a --store that only root can write",
            owner.uid.as_raw()
        ))),
        _ => Ok(()),
    }
}

/// It is the copy that is hashed: the original's owner could change that in between.
fn store(writer: &StoreWriter, original: &Original<'_>, file: &File) -> io::Result<Fingerprint> {
    check_owner_may_read(
        writer,
        file,
        original.mapped.tid,
        &original.mapped.mapping.path,
    )?;
    let fingerprint = writer.add(original.elf.id.as_ref(), file, |copy| {
        original.fingerprint(file, copy)
    })?;
    let entry = hash_cache::CachedHash {
        version: original.version_digest(),
        ctime: original.version.ctime(),
        id: original.elf.id.clone(),
        fingerprint,
    };
    // A failure costs only another hash.
    let _ = writer.cache_hash(original.mapped.key_digest(), &entry);
    Ok(fingerprint)
}
