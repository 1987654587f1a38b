// SPDX-License-Identifier: GPL-2.0

//! Which file each mapping holds. Workers find that out; nothing here waits for them.
//!
//! A file is opened as soon as its mapping is reported, since it may be deleted the next moment.
//! At its first sample it is fingerprinted and goes into the store.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::UNIX_EPOCH;

use bidprof_format::{BuildId, FileKey, Fingerprint};
use foldhash::HashMap;

use super::archiver::{Archiver, Original};
use super::elf::Elf;
use super::mapped_file::{Mapped, Version, generation, generations_agree};
use super::open_files::{Lease, OpenFiles};
use super::store::Store;
use super::store_writer::StoreWriter;
use crate::capture::events::PaddedId;
use crate::clock::{self, Time};
use crate::pool::{Pool, lock};
use crate::warnings::Warnings;
use crate::{procfs, text};

/// Beyond this, binaries that no process maps are forgotten.
const MAX_KNOWN: usize = 4096;
/// Beyond this, a mapping's file is not looked for.
const MAX_BACKLOG: usize = 1 << 15;
/// Files up to each size have their own pool, so that a huge one delays no small one.
const SIZE_CLASSES: [u64; 3] = [1 << 20, 64 << 20, u64::MAX];

/// One version of one file.
#[derive(Default)]
pub struct Binary {
    pub serial: u64,
    pub path: Vec<u8>,
    pub elf: Elf,
    /// The whole of a vDSO, else empty.
    pub image: Vec<u8>,
    /// Set some time after the first `Binaries::keep`. `None` if the file could not be read.
    pub fingerprint: OnceLock<Option<Fingerprint>>,
    version: Version,
    generation: u32,
    is_sampled: AtomicBool,
}

/// A worker's search for the file of one mapping.
pub struct Search {
    pub mapped: Mapped,
    /// The error is for people to read.
    pub found: OnceLock<Result<Arc<Binary>, String>>,
    lease: Lease,
}

impl Search {
    pub fn binary(&self) -> Option<&Arc<Binary>> {
        self.found.get()?.as_ref().ok()
    }

    pub fn id(&self) -> Option<&BuildId> {
        self.binary()
            .map_or(&self.mapped.mapping.id, |binary| &binary.elf.id)
            .as_ref()
    }

    /// As the kernel gives it in a frame. `None` also if it is too long for that.
    pub fn padded_id(&self) -> Option<PaddedId> {
        let (id, mut padded) = (self.id()?.as_bytes(), PaddedId::default());
        padded.get_mut(..id.len())?.copy_from_slice(id);
        Some(padded)
    }

    pub fn file_key(&self) -> FileKey {
        let ctime = match self.binary() {
            Some(binary) => binary.version.ctime()..=binary.version.ctime(),
            // A file that has not changed since it was mapped is the one that ran.
            None => {
                let mapped = clock::wall(self.mapped.time).duration_since(UNIX_EPOCH);
                0..=mapped.map_or(0, clock::span)
            }
        };
        FileKey {
            digest: self.mapped.key_digest(),
            ctime,
        }
    }
}

struct SharedState {
    /// By the device and the inode that a mapping states.
    known: Mutex<HashMap<(u64, u64), Arc<Binary>>>,
    serials: AtomicU64,
    open_files: OpenFiles,
    archiver: Archiver,
    archive_pools: [Pool; SIZE_CLASSES.len()],
    /// By serial, the paths of the binaries that are being archived.
    unfinished: Mutex<HashMap<u64, Vec<u8>>>,
}

pub struct Binaries {
    shared: Arc<SharedState>,
    /// For short jobs: opening files, and reading their headers and perf maps.
    pub searchers: Pool,
    native_vdso: Option<Arc<Search>>,
}

impl SharedState {
    fn serial(&self) -> u64 {
        self.serials.fetch_add(1, Ordering::Relaxed)
    }

    fn vdso(&self, mapped: &Mapped) -> io::Result<Arc<Binary>> {
        let key = (
            0,
            mapped.mapping.addresses.end - mapped.mapping.addresses.start,
        );
        if let Some(known) = lock(&self.known)
            .get(&key)
            .filter(|_| !mapped.mapping.is_native())
        {
            return Ok(known.clone());
        }
        let image = match mapped.mapping.is_native() {
            true => procfs::own_vdso()?,
            false => mapped.mapping.read(mapped.tid)?,
        };
        let elf = Elf::parse(&*image).map_err(io::Error::other)?;
        let binary = Arc::new(Binary {
            serial: self.serial(),
            path: procfs::VDSO.into(),
            elf,
            image,
            ..Binary::default()
        });
        if !mapped.mapping.is_native() {
            lock(&self.known).insert(key, binary.clone());
        }
        Ok(binary)
    }

    fn identify(&self, search: &Search) -> io::Result<Arc<Binary>> {
        let (mapped, mapping) = (&search.mapped, &search.mapped.mapping);
        let key = (mapping.inode.device, mapping.inode.number);
        let known = lock(&self.known).get(&key).cloned();
        let has_id = |elf: &Elf| mapping.id.is_none() || mapping.id == elf.id;
        let known = known.filter(|it| {
            has_id(&it.elf) && generations_agree(it.generation, mapping.inode.generation)
        });

        // Most mappings are of a file that has been seen, and is where it was.
        if let Some(known) = known
            .as_ref()
            .filter(|it| (it.version.device, it.version.inode) == key)
        {
            let is_same = |it: fs::Metadata| {
                Version::of(&it) == known.version && !mapped.was_written_since(&it)
            };
            if (known.is_sampled.load(Ordering::Relaxed)
                || self.open_files.renew(known.serial, Some(&search.lease)))
                && fs::metadata(OsStr::from_bytes(&mapping.path)).is_ok_and(is_same)
            {
                return Ok(known.clone());
            }
        }

        let (file, metadata) = match mapped.open() {
            Ok(opened) => opened,
            Err(error) => return known.filter(|_| mapping.id.is_some()).ok_or(error),
        };
        let rewritten = || io::Error::other("it was rewritten before it could be read");
        let version = Version::of(&metadata);
        if mapped.was_written_since(&metadata) {
            return Err(rewritten());
        }
        let binary = match known.filter(|it| it.version == version) {
            Some(known) => known,
            None => {
                let elf =
                    Elf::read(&file).map_err(|error| io::Error::other(format!("{error:#}")))?;
                if !has_id(&elf) {
                    return Err(rewritten());
                }
                let (serial, path, generation) =
                    (self.serial(), mapping.path.clone(), generation(&file));
                self.insert_known(
                    key,
                    Binary {
                        serial,
                        path,
                        elf,
                        version,
                        generation,
                        ..Binary::default()
                    },
                )
            }
        };
        if !binary.is_sampled.load(Ordering::Relaxed) {
            self.open_files
                .hold(binary.serial, file, Some(&search.lease));
        }
        Ok(binary)
    }

    fn insert_known(&self, key: (u64, u64), binary: Binary) -> Arc<Binary> {
        let (mut known, binary) = (lock(&self.known), Arc::new(binary));
        if known.len() >= MAX_KNOWN && known.len() % MAX_KNOWN == 0 {
            known.retain(|_, binary| Arc::strong_count(binary) > 1);
        }
        known.insert(key, binary.clone());
        binary
    }

    fn archive(&self, binary: &Binary, mapped: &Mapped) {
        let held = self.open_files.take(binary.serial);
        let open = || -> io::Result<File> { held.map_or_else(|| Ok(mapped.open()?.0), Ok) };
        let original = Original {
            elf: &binary.elf,
            version: binary.version,
            mapped,
        };
        let known = binary.fingerprint.get().copied().flatten();
        let fingerprint = self.archiver.archive(&original, known, open);
        let _ = binary.fingerprint.set(fingerprint);
        lock(&self.unfinished).remove(&binary.serial);
    }
}

impl Binaries {
    /// `store_limit` is the size that the store is pruned to.
    pub fn new(store: Option<&Store>, store_limit: Option<u64>, warnings: &Warnings) -> Self {
        let writer = store.and_then(|store| {
            let failed = |error: &_| {
                warnings.add(format!(
                    "cannot keep binaries in {}: {error}",
                    text::path(&store.root)
                ))
            };
            StoreWriter::open(store, store_limit)
                .inspect_err(failed)
                .ok()
        });
        let shared = Arc::new(SharedState {
            known: Mutex::default(),
            serials: AtomicU64::new(0),
            open_files: OpenFiles::new(),
            archiver: Archiver {
                writer,
                warnings: warnings.clone(),
            },
            archive_pools: Default::default(),
            unfinished: Mutex::default(),
        });
        let tidier = shared.clone();
        shared.archive_pools[SIZE_CLASSES.len() - 1].add(move || tidier.archiver.tidy());
        Self {
            shared,
            searchers: Pool::default(),
            native_vdso: None,
        }
    }

    /// `None` for memory that no file backs.
    pub fn search(&mut self, mapped: Mapped) -> Option<Arc<Search>> {
        let is_vdso = mapped.mapping.path == procfs::VDSO;
        let is_native_vdso = is_vdso && mapped.mapping.is_native();
        if !is_vdso && !mapped.mapping.has_file() {
            return None;
        } else if is_native_vdso && self.native_vdso.is_some() {
            return self.native_vdso.clone();
        }
        let search = Arc::new(Search {
            mapped,
            found: OnceLock::new(),
            lease: Lease::default(),
        });
        if is_native_vdso {
            self.native_vdso = Some(search.clone());
        }
        if self.searchers.backlog() > MAX_BACKLOG {
            let _ = search
                .found
                .set(Err("too many files were mapped at once".into()));
            return Some(search);
        }
        let (shared, own) = (self.shared.clone(), search.clone());
        self.searchers.add(move || {
            let found = if is_vdso {
                shared.vdso(&own.mapped)
            } else {
                shared.identify(&own)
            };
            let _ = own.found.set(found.map_err(|error| error.to_string()));
        });
        Some(search)
    }

    /// Has a sampled binary fingerprinted and stored. `mapped` is by a process that just ran it.
    pub fn keep(&self, binary: &Arc<Binary>, mapped: Mapped) {
        let (shared, binary) = (self.shared.clone(), binary.clone());
        if lock(&shared.unfinished)
            .insert(binary.serial, binary.path.clone())
            .is_some()
        {
            return;
        }
        let is_new = !binary.is_sampled.swap(true, Ordering::Relaxed);
        let is_held = shared.open_files.renew(binary.serial, None);
        self.searchers.add(move || {
            // Now, since the process may be gone by its turn.
            if let Some(Ok((file, _))) = (is_new && !is_held).then(|| mapped.open()) {
                shared.open_files.hold(binary.serial, file, None);
            }
            let class = SIZE_CLASSES.partition_point(|&most| most < binary.version.size);
            let pool = shared.archive_pools[class].clone();
            pool.add(move || shared.archive(&binary, &mapped));
            pool.kick();
        });
    }

    /// Wakes the workers, and closes the files that were not sampled in time.
    pub fn work(&self, now: Time) {
        if self.shared.open_files.has_expired(now) {
            // After the searches, which may need a file that its last process has unmapped.
            let shared = self.shared.clone();
            self.searchers
                .add(move || shared.open_files.close_expired(now));
        }
        self.searchers.kick();
        self.shared.archive_pools.iter().for_each(Pool::kick);
    }

    pub fn is_idle(&self) -> bool {
        self.searchers.backlog() == 0
            && self
                .shared
                .archive_pools
                .iter()
                .all(|pool| pool.backlog() == 0)
    }

    /// The paths of sampled binaries that are not yet kept.
    pub fn unfinished(&self) -> Vec<Vec<u8>> {
        lock(&self.shared.unfinished).values().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::mapped_file::tests::mapped;

    #[test]
    fn a_file_is_read_once_unless_it_is_rewritten() {
        let directory = tempfile::tempdir().unwrap();
        let path = &directory.path().join("program");
        let binaries = Binaries::new(None, None, &Warnings::default());
        let identify = |mapped| {
            binaries.shared.identify(&Search {
                mapped,
                found: OnceLock::new(),
                lease: Lease::default(),
            })
        };
        fs::copy("/bin/true", path).unwrap();
        let first = identify(mapped(path)).unwrap();
        assert!(Arc::ptr_eq(&first, &identify(mapped(path)).unwrap()));

        let before = mapped(path);
        fs::copy("/bin/sh", path).unwrap();
        File::open(path)
            .unwrap()
            .set_modified(std::time::SystemTime::now())
            .unwrap();
        assert!(identify(before).is_err());
        assert_ne!(identify(mapped(path)).unwrap().elf.id, first.elf.id);
    }
}
