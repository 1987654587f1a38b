// SPDX-License-Identifier: GPL-2.0

//! Finds the file behind another process's mapping.
//!
//! A path is valid only in the process's mount namespace, and only until the file is replaced. So
//! each file that a path leads to is checked against the mapping's inode.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use bidprof_format::Digest;
use sha1::{Digest as _, Sha1};

use crate::clock::{self, SECOND, Time};
use crate::files::{self, open_handle};
use crate::procfs::{Mapping, handle_in_root};

/// Identifies a file, and changes when the file does. The hash cache stores a digest of the `Debug`
/// text, so renaming the type or a field makes every cached hash useless.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Version {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.size(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// In nanoseconds since 1970.
    pub fn ctime(self) -> u64 {
        let (seconds, nanoseconds) = self.changed;
        (seconds as u64)
            .saturating_mul(SECOND)
            .saturating_add(nanoseconds as u64)
    }

    /// Whether `later` is this file with the same content. It may have been renamed, unlinked or
    /// given a new mode.
    pub fn has_same_content(self, later: Self) -> bool {
        let changed = later.changed;
        Self { changed, ..self } == later
    }
}

/// A mapping, and the process that made it.
#[derive(Clone)]
pub struct ProcessMapping {
    pub pid: u32,
    /// A thread of the process that was alive at `time`.
    pub tid: u32,
    pub parent: u32,
    pub time: Time,
    pub mapping: Mapping,
    /// The process's `mmap_lock` is stuck, so `map_files` would block.
    pub is_locked: bool,
}

/// The inode's generation, which changes when its number is reused. 0 if the file system has none.
pub fn generation(file: &File) -> u32 {
    // File systems write an `int`, though the request is declared with a `long`.
    let mut generation = [0u32; 2];
    // SAFETY: The descriptor is open, and the request writes at most a `long`, which fits.
    unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &mut generation) };
    generation[0]
}

pub fn generations_agree(a: u32, b: u32) -> bool {
    a == b || a == 0 || b == 0
}

/// On overlayfs and btrfs, `stat` gives another device than a mapping does, and may set high bits
/// in the inode number.
fn has_other_stat_numbers(handle: &File) -> bool {
    rustix::fs::fstatfs(handle).is_ok_and(|fs| {
        [libc::OVERLAYFS_SUPER_MAGIC, libc::BTRFS_SUPER_MAGIC].contains(&(fs.f_type as _))
    })
}

impl ProcessMapping {
    /// The file's key in the hash cache. It needs no I/O, since the file system may not answer.
    pub fn key_digest(&self) -> Digest {
        let (host, Mapping { inode, path, .. }) = (rustix::system::uname(), &self.mapping);
        let facts = format!("{:?} {} {} ", host.nodename(), inode.device, inode.number);
        let hasher = Sha1::new_with_prefix(facts).chain_update(path);
        Digest(hasher.finalize().into())
    }

    /// Opens the mapped file through the process. If that has exited, tries the path in the mount
    /// namespaces of its parent and of bidprof.
    pub fn open(&self) -> io::Result<(File, Metadata)> {
        let Range { start, end } = self.mapping.addresses;
        let in_proc = |tid, name: &str| open_handle(format!("/proc/{tid}/{name}")).ok();
        let by_address = |tid| {
            if self.is_locked {
                return None;
            }
            in_proc(tid, &format!("map_files/{start:x}-{end:x}"))
        };
        let by_path = |tid| handle_in_root(tid, &self.mapping.path);
        let via_process = |handle: Option<OwnedFd>| self.open_if_mapped(&handle?.into(), true);
        let via_other = |pid| self.open_if_mapped(&by_path(pid)?.into(), false);
        let found = via_process(by_address(self.tid))
            .or_else(|| via_process(by_path(self.tid)))
            .or_else(|| via_process(in_proc(self.tid, "exe")))
            .or_else(|| via_process(by_address(self.pid)))
            .or_else(|| via_process(by_path(self.pid)))
            .or_else(|| via_other(self.parent))
            .or_else(|| via_other(std::process::id()));
        if let Some(found) = found {
            return found;
        }
        // If the cause is a lack of descriptors, this reports it.
        open_handle("/")?;
        let cause = "it was gone, or out of reach, before it could be opened";
        Err(io::Error::new(io::ErrorKind::NotFound, cause))
    }

    /// Returns `None` if `handle` refers to another file than the mapped one.
    fn open_if_mapped(
        &self,
        handle: &File,
        is_via_process: bool,
    ) -> Option<io::Result<(File, Metadata)>> {
        let (metadata, mapped) = (handle.metadata().ok()?, self.mapping.inode);
        let is_same = (metadata.dev(), metadata.ino()) == (mapped.device, mapped.number);
        // Layers and subvolumes reuse inode numbers. So a file that was not reached through the
        // process is accepted only if there is a build ID, which the caller compares.
        let is_similar = (is_via_process || self.mapping.id.is_some())
            && metadata.ino() as u32 == mapped.number as u32;
        if !(is_same || is_similar && has_other_stat_numbers(handle)) {
            return None;
        }
        match files::reopen_regular(handle) {
            Ok(file) if !generations_agree(mapped.generation, generation(&file)) => None,
            file => Some(file.map(|file| (file, metadata))),
        }
    }

    /// Whether the file was written after it was mapped.
    pub fn was_written_since(&self, metadata: &Metadata) -> bool {
        // A time in the future comes from another machine's clock.
        let meanwhile = clock::wall(self.time)..=SystemTime::now();
        metadata
            .modified()
            .is_ok_and(|time| meanwhile.contains(&time))
    }
}

#[cfg(test)]
pub mod tests {
    use std::fs;
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    use super::*;
    use crate::procfs::Inode;

    /// A mapping of `path` by a process that no longer exists.
    pub fn mapped(path: &Path) -> ProcessMapping {
        let metadata = fs::metadata(path).unwrap();
        let mapping = Mapping {
            addresses: 0x1000..0x2000,
            offset: 0,
            inode: Inode {
                device: metadata.dev(),
                number: metadata.ino(),
                generation: 0,
            },
            id: None,
            path: path.as_os_str().as_bytes().to_vec(),
        };
        ProcessMapping {
            pid: 0,
            tid: 0,
            parent: 0,
            time: clock::now(),
            mapping,
            is_locked: false,
        }
    }

    #[test]
    fn another_file_of_the_same_name_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = &directory.path().join("program");
        fs::copy("/bin/true", path).unwrap();
        let mapped = mapped(path);
        assert!(mapped.open().is_ok());

        fs::rename(path, directory.path().join("moved")).unwrap();
        fs::copy("/bin/true", path).unwrap();
        assert!(mapped.open().is_err());
    }
}
