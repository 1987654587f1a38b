// SPDX-License-Identifier: GPL-2.0

//! Finds the file behind another process's mapping.
//!
//! A path means something only in the process's mount namespace, and only until the file is
//! replaced. So a path is a hint, and what it leads to must prove to be the mapped inode.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use bidprof_format::Digest;
use rustix::fs::Mode;
use sha1::{Digest as _, Sha1};

use crate::clock::{self, SECOND, Time};
use crate::files::{self, HANDLE};
use crate::procfs::{Mapping, handle_in_root};

/// Identifies a file, and changes when the file does.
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

    /// Unlike `==`, this allows for a rename, an unlink or a new mode.
    pub fn is_unwritten_in(self, later: Self) -> bool {
        Self {
            changed: later.changed,
            ..self
        } == later
    }
}

/// A mapping, and the process that made it.
#[derive(Clone)]
pub struct Mapped {
    pub pid: u32,
    /// One of its threads that lived at the time.
    pub tid: u32,
    pub parent: u32,
    pub time: Time,
    pub mapping: Mapping,
}

pub fn handle(path: String) -> Option<OwnedFd> {
    rustix::fs::open(path, HANDLE, Mode::empty()).ok()
}

/// 0 where the file system has none.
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

/// On these, `stat` gives another device than a mapping does, and may add high inode bits.
fn renumbers(handle: &File) -> bool {
    rustix::fs::fstatfs(handle).is_ok_and(|fs| {
        [libc::OVERLAYFS_SUPER_MAGIC, libc::BTRFS_SUPER_MAGIC].contains(&(fs.f_type as _))
    })
}

impl Mapped {
    /// Identifies the file by its mapping alone, since its file system may not answer.
    pub fn key_digest(&self) -> Digest {
        let (host, Mapping { inode, path, .. }) = (rustix::system::uname(), &self.mapping);
        let facts = format!("{:?} {} {} ", host.nodename(), inode.device, inode.number);
        Digest(
            Sha1::new_with_prefix(facts)
                .chain_update(path)
                .finalize()
                .into(),
        )
    }

    /// If the process has gone, tries the namespaces of its parent and of bidprof.
    pub fn open(&self) -> io::Result<(File, Metadata)> {
        let Self {
            pid, tid, parent, ..
        } = *self;
        let (range, path) = (&self.mapping.addresses, &self.mapping.path[..]);
        let by_address = |tid| {
            handle(format!(
                "/proc/{tid}/map_files/{:x}-{:x}",
                range.start, range.end
            ))
        };
        let routes: [(&dyn Fn() -> Option<OwnedFd>, bool); 7] = [
            (&|| by_address(tid), true),
            (&|| handle_in_root(tid, path), true),
            (&|| handle(format!("/proc/{tid}/exe")), true),
            (&|| by_address(pid), true),
            (&|| handle_in_root(pid, path), true),
            (&|| handle_in_root(parent, path), false),
            (&|| handle_in_root(std::process::id(), path), false),
        ];
        for (route, is_own) in routes {
            if let Some(found) = route().and_then(|handle| self.check(&handle.into(), is_own)) {
                return found;
            }
        }
        // If the cause is a lack of descriptors, this reports it.
        rustix::fs::open("/", HANDLE, Mode::empty())?;
        Err(io::Error::new(
            io::ErrorKind::NotFound,
            "it was gone, or out of reach, before it could be opened",
        ))
    }

    /// `None` for another file. `is_own` tells that `handle` was reached through the process.
    fn check(&self, handle: &File, is_own: bool) -> Option<io::Result<(File, Metadata)>> {
        let (metadata, mapped) = (handle.metadata().ok()?, self.mapping.inode);
        let same = (metadata.dev(), metadata.ino()) == (mapped.device, mapped.number);
        // Layers and subvolumes reuse numbers, so outside the process the ID must agree too.
        let alike =
            (is_own || self.mapping.id.is_some()) && metadata.ino() as u32 == mapped.number as u32;
        if !(same || alike && renumbers(handle)) {
            return None;
        }
        match files::reopen_regular(handle) {
            Ok(file) if !generations_agree(mapped.generation, generation(&file)) => None,
            file => Some(file.map(|file| (file, metadata))),
        }
    }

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
    pub fn mapped(path: &Path) -> Mapped {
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
        Mapped {
            pid: 0,
            tid: 0,
            parent: 0,
            time: clock::now(),
            mapping,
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
