// SPDX-License-Identifier: GPL-2.0

//! Finds out which file each mapping holds. Workers do the I/O, and nothing here waits for them.
//!
//! A file is opened as soon as its mapping is reported, since it may be deleted the next moment. At
//! its first sample it is archived: fingerprinted, and copied to the store.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use bidprof_format::{BuildId, FileKey, Fingerprint};
use foldhash::HashMap;

use super::archiver::Archiver;
use super::elf::Elf;
use super::mapped_file::{ProcessMapping, Version, generation, generations_agree};
use super::open_files::{Lease, OpenFiles};
use super::store::Store;
use super::store_writer::StoreWriter;
use crate::capture::sample::PaddedId;
use crate::clock::{self, Time};
use crate::interpreter::{Interpreter, LoadedInterpreter, Registry};
use crate::pool::{Pool, lock};
use crate::procfs::Inode;
use crate::sudo::act_as;
use crate::warnings::Warnings;
use crate::{procfs, text};

/// With this many binaries, those that no process maps are forgotten.
const MAX_KNOWN: usize = 4096;
/// With this many lookups waiting, further ones fail at once.
const MAX_BACKLOG: usize = 1 << 15;
/// Files up to each size have their own pool, so that a huge one delays no small one.
const SIZE_CLASSES: [u64; 3] = [1 << 20, 64 << 20, u64::MAX];

pub(super) const REWRITTEN: &str = "it was rewritten before it could be read";

/// One version of one file.
#[derive(Default)]
pub struct Binary {
    pub serial: u64,
    pub path: Vec<u8>,
    pub elf: Elf,
    /// The error says why an interpreter's frames cannot be read.
    pub interpreter: Option<Result<Interpreter, String>>,
    /// The whole of a vDSO, else empty.
    pub image: Vec<u8>,
    /// Set some time after `Binaries::archive`. It holds `None` if the file could not be read.
    pub fingerprint: OnceLock<Option<Fingerprint>>,
    pub(super) version: Version,
    generation: u32,
    is_sampled: AtomicBool,
}

/// The search for the file of one mapping, which a worker carries out.
pub struct FileLookup {
    pub mapped: ProcessMapping,
    /// Empty until the worker has finished. The error is a message for the user.
    pub result: OnceLock<Result<Arc<Binary>, String>>,
    lease: Lease,
}

impl FileLookup {
    pub fn binary(&self) -> Option<&Arc<Binary>> {
        self.result.get()?.as_ref().ok()
    }

    pub fn interpreter(&self) -> Option<&Interpreter> {
        self.binary()?.interpreter.as_ref()?.as_ref().ok()
    }

    /// Set if the file is an interpreter, and has its evaluator in this mapping of it.
    pub fn interpreter_at(&self, addresses: &Range<u64>, offset: u64) -> Option<LoadedInterpreter> {
        self.interpreter()?.loaded_at(addresses, offset)
    }

    pub fn id(&self) -> Option<&BuildId> {
        self.binary()
            .map_or(&self.mapped.mapping.id, |binary| &binary.elf.id)
            .as_ref()
    }

    /// The build ID as a frame has it. `None` if there is none, or if it is too long for a frame.
    pub fn padded_id(&self) -> Option<PaddedId> {
        let (id, mut padded) = (self.id()?.as_bytes(), PaddedId::default());
        padded.get_mut(..id.len())?.copy_from_slice(id);
        Some(padded)
    }

    pub fn file_key(&self) -> FileKey {
        let ctime = match self.binary() {
            Some(binary) => binary.version.ctime()..=binary.version.ctime(),
            // A file that has not changed since it was mapped is the one that ran.
            None => 0..=clock::unix_time(self.mapped.time),
        };
        FileKey {
            digest: self.mapped.key_digest(),
            ctime,
        }
    }
}

pub struct Binaries {
    /// Keyed by a mapping's device and inode number. A vDSO has 0 and its size.
    known: Mutex<HashMap<(u64, u64), Arc<Binary>>>,
    next_serial: AtomicU64,
    /// The vDSO that all 64-bit processes share.
    vdso_64: OnceLock<Arc<FileLookup>>,
    open_files: OpenFiles,
    store: Option<StoreWriter>,
    pub warnings: Warnings,
    /// Set if samples are to have interpreted frames.
    pub registry: OnceLock<Registry>,
    /// For short jobs: opening files, and reading their headers and perf maps.
    pub lookup_pool: Pool,
    archive_pools: [Pool; SIZE_CLASSES.len()],
    /// Keyed by serial number: the paths of the binaries that are being archived.
    unfinished: Mutex<HashMap<u64, Vec<u8>>>,
}

impl Binaries {
    /// `store_limit` is the size that the store is pruned to.
    pub fn new(store: Option<&Store>, store_limit: Option<u64>, warnings: &Warnings) -> Arc<Self> {
        let store = store.and_then(|store| {
            let name = text::path(&store.root);
            let warn = |error: &_| warnings.add(format!("cannot keep binaries in {name}: {error}"));
            StoreWriter::open(store, store_limit).inspect_err(warn).ok()
        });
        let binaries = Arc::new(Self {
            known: Mutex::default(),
            next_serial: AtomicU64::new(0),
            vdso_64: OnceLock::new(),
            open_files: OpenFiles::new(),
            store,
            warnings: warnings.clone(),
            registry: OnceLock::new(),
            lookup_pool: Pool::default(),
            archive_pools: Default::default(),
            unfinished: Mutex::default(),
        });
        let this = binaries.clone();
        binaries.archive_pools[SIZE_CLASSES.len() - 1].add(move || this.tidy_store());
        binaries
    }

    /// Sets the number of threads that each pool may start when its others are stuck.
    pub fn set_max_workers(&self, threads: usize) {
        for pool in self.archive_pools.iter().chain([&self.lookup_pool]) {
            pool.set_max_threads(threads);
        }
    }

    fn tidy_store(&self) {
        if let Some(store) = &self.store {
            if let Err(error) = act_as(store.owner, || store.tidy()) {
                self.warnings
                    .add(format!("cannot tidy {}: {error}", store.name));
            }
        }
    }

    /// Starts looking for the mapping's file. Returns `None` for memory that no file backs.
    pub fn look_up(self: &Arc<Self>, mapped: &ProcessMapping) -> Option<Arc<FileLookup>> {
        let is_vdso = mapped.mapping.path == procfs::VDSO;
        let start = || {
            let lookup = Arc::new(FileLookup {
                mapped: mapped.clone(),
                result: OnceLock::new(),
                lease: Lease::default(),
            });
            if self.lookup_pool.backlog() > MAX_BACKLOG {
                let cause = "too many files were mapped at once";
                let _ = lookup.result.set(Err(cause.into()));
                return lookup;
            }
            let (this, job) = (self.clone(), lookup.clone());
            self.lookup_pool.add(move || {
                let result = if is_vdso {
                    this.read_vdso(&job.mapped)
                } else {
                    this.identify(&job)
                };
                let _ = job.result.set(result.map_err(|error| error.to_string()));
                // The worker does this itself, so as to be done before the script starts.
                let ProcessMapping { pid, mapping, .. } = &job.mapped;
                this.register(*pid, job.interpreter_at(&mapping.addresses, mapping.offset));
            });
            lookup
        };
        if is_vdso && mapped.mapping.is_64_bit() {
            return Some(self.vdso_64.get_or_init(start).clone());
        }
        (is_vdso || mapped.mapping.has_file()).then(start)
    }

    /// Has the samples of this process take the frames of its interpreter.
    pub fn register(&self, pid: u32, interpreter: Option<LoadedInterpreter>) {
        if let (Some(registry), Some(interpreter)) = (self.registry.get(), interpreter) {
            registry.add(pid, interpreter);
        }
    }

    fn read_vdso(&self, mapped: &ProcessMapping) -> io::Result<Arc<Binary>> {
        let mapping = &mapped.mapping;
        let parse = |image: Vec<u8>| {
            io::Result::Ok(Binary {
                serial: self.next_serial.fetch_add(1, Ordering::Relaxed),
                path: procfs::VDSO.into(),
                elf: Elf::parse(&*image).map_err(io::Error::other)?,
                image,
                ..Binary::default()
            })
        };
        if mapping.is_64_bit() {
            return parse(procfs::own_vdso()?).map(Arc::new);
        }
        let key = (0, mapping.addresses.end - mapping.addresses.start);
        if let Some(known) = lock(&self.known).get(&key) {
            return Ok(known.clone());
        }
        Ok(self.add_known(key, parse(mapping.read(mapped.tid)?)?))
    }

    fn identify(&self, lookup: &FileLookup) -> io::Result<Arc<Binary>> {
        let (mapped, mapping) = (&lookup.mapped, &lookup.mapped.mapping);
        let key = (mapping.inode.device, mapping.inode.number);
        let has_id = |elf: &Elf| mapping.id.is_none() || mapping.id == elf.id;
        let known = lock(&self.known).get(&key).cloned();
        let known = known.filter(|it| {
            has_id(&it.elf) && generations_agree(it.generation, mapping.inode.generation)
        });
        if let Some(known) = known.as_ref().filter(|it| self.is_unchanged(it, lookup)) {
            return Ok(known.clone());
        }

        let (file, metadata) = match (mapped.open(), &known) {
            (Ok(opened), _) => opened,
            // The file is gone, but both its inode and its build ID are those of a known one.
            (Err(_), Some(known)) if mapping.id.is_some() => return Ok(known.clone()),
            (Err(error), _) => return Err(error),
        };
        if mapped.was_written_since(&metadata) {
            return Err(io::Error::other(REWRITTEN));
        }
        let version = Version::of(&metadata);
        let binary = match known {
            Some(known) if known.version == version => known,
            _ => {
                let elf =
                    Elf::read(&file).map_err(|error| io::Error::other(format!("{error:#}")))?;
                if !has_id(&elf) {
                    return Err(io::Error::other(REWRITTEN));
                }
                let binary = Binary {
                    serial: self.next_serial.fetch_add(1, Ordering::Relaxed),
                    path: mapping.path.clone(),
                    elf,
                    interpreter: Interpreter::recognize(&file),
                    version,
                    generation: generation(&file),
                    ..Binary::default()
                };
                self.add_known(key, binary)
            }
        };
        if !binary.is_sampled.load(Ordering::Relaxed) {
            self.open_files
                .hold(binary.serial, file, Some(&lookup.lease));
        }
        Ok(binary)
    }

    /// The fast path, which costs one `stat`: most mappings are of a known file at its old path.
    /// A file that has not been sampled yet must also still be held open.
    fn is_unchanged(&self, known: &Binary, lookup: &FileLookup) -> bool {
        let (mapped, version) = (&lookup.mapped, known.version);
        let Inode { device, number, .. } = mapped.mapping.inode;
        let is_same = |it: Metadata| Version::of(&it) == version && !mapped.was_written_since(&it);
        (version.device, version.inode) == (device, number)
            && (known.is_sampled.load(Ordering::Relaxed)
                || self.open_files.renew(known.serial, Some(&lookup.lease)))
            && fs::metadata(OsStr::from_bytes(&mapped.mapping.path)).is_ok_and(is_same)
    }

    fn add_known(&self, key: (u64, u64), binary: Binary) -> Arc<Binary> {
        let (mut known, binary) = (lock(&self.known), Arc::new(binary));
        if known.len() >= MAX_KNOWN && known.len() % MAX_KNOWN == 0 {
            known.retain(|_, binary| Arc::strong_count(binary) > 1);
        }
        known.insert(key, binary.clone());
        binary
    }

    /// Starts to fingerprint and store a binary. `mapped` is from a process that just ran it.
    pub fn archive(self: &Arc<Self>, binary: &Arc<Binary>, mapped: ProcessMapping) {
        let (this, binary, serial) = (self.clone(), binary.clone(), binary.serial);
        if lock(&self.unfinished)
            .insert(serial, binary.path.clone())
            .is_some()
        {
            return;
        }
        let is_new = !binary.is_sampled.swap(true, Ordering::Relaxed);
        let is_held = self.open_files.renew(serial, None);
        let class = SIZE_CLASSES.partition_point(|&most| most < binary.version.size);
        let pool = self.archive_pools[class].clone();
        self.lookup_pool.add(move || {
            // Open the file now, since the process may be gone when the slow pool gets to it.
            if let Some(Ok((file, _))) = (is_new && !is_held).then(|| mapped.open()) {
                this.open_files.hold(serial, file, None);
            }
            pool.add(move || {
                let archiver = Archiver {
                    binary: &binary,
                    mapped: &mapped,
                    warnings: &this.warnings,
                };
                let fingerprint = archiver.run(this.store.as_ref(), this.open_files.take(serial));
                let _ = binary.fingerprint.set(fingerprint);
                lock(&this.unfinished).remove(&serial);
            });
            pool.wake();
        });
    }

    /// Starts the queued jobs, and closes the held files that were not sampled in time.
    pub fn wake_workers(self: &Arc<Self>, now: Time) {
        if self.open_files.has_expired(now) {
            // This comes after the queued lookups, which may renew the hold on such a file.
            let this = self.clone();
            self.lookup_pool
                .add(move || this.open_files.close_expired(now));
        }
        self.lookup_pool.wake();
        self.archive_pools.iter().for_each(Pool::wake);
    }

    pub fn is_idle(&self) -> bool {
        self.lookup_pool.backlog() == 0 && self.archive_pools.iter().all(|it| it.backlog() == 0)
    }

    /// The paths of the sampled binaries that are not archived yet.
    pub fn unfinished(&self) -> Vec<Vec<u8>> {
        lock(&self.unfinished).values().cloned().collect()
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
            binaries.identify(&FileLookup {
                mapped,
                result: OnceLock::new(),
                lease: Lease::default(),
            })
        };
        fs::copy("/bin/true", path).unwrap();
        let first = identify(mapped(path)).unwrap();
        assert!(Arc::ptr_eq(&first, &identify(mapped(path)).unwrap()));

        let before = mapped(path);
        fs::copy("/bin/sh", path).unwrap();
        fs::File::open(path)
            .unwrap()
            .set_modified(std::time::SystemTime::now())
            .unwrap();
        assert!(identify(before).is_err());
        assert_ne!(identify(mapped(path)).unwrap().elf.id, first.elf.id);
    }
}
