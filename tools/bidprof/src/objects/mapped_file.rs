// SPDX-License-Identifier: GPL-2.0

//! Finds the file behind another process's mapping.
//!
//! A path means something only in the process's mount namespace, and only until the file is
//! replaced. So a path is a hint, and what it leads to must prove to be the mapped inode, or to
//! have the ID that the kernel reported.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use foldhash::HashMap;
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::elf::Elf;
use crate::procfs::{self, Backing, Inode, Mapping};

/// Tells a file that was rewritten in place from its former self.
type Version = (i64, i64, u64);

fn version(metadata: &Metadata) -> Version {
    (metadata.ctime(), metadata.ctime_nsec(), metadata.size())
}

pub struct MappedFile {
    pub file: File,
    pub elf: Rc<Elf>,
}

/// Reads each file once.
#[derive(Default)]
pub struct Finder {
    read: HashMap<Inode, (Version, Option<Rc<Elf>>)>,
}

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

fn handle(path: String) -> Option<OwnedFd> {
    rustix::fs::open(path, HANDLE, Mode::empty()).ok()
}

/// Resolves `path` as process `pid` would: no symbolic link leads out of its root.
fn handle_in_root(pid: u32, path: &[u8]) -> Option<OwnedFd> {
    let root = handle(format!("/proc/{pid}/root"))?;
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    rustix::fs::openat2(
        root,
        OsStr::from_bytes(path),
        HANDLE,
        Mode::empty(),
        resolve,
    )
    .ok()
}

fn generation(file: &File) -> u32 {
    // File systems write an `int`, though the request is declared with a `long`.
    let mut generation = [0u32; 2];
    // SAFETY: The descriptor is open, and the request writes at most a `long`, which fits.
    unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &mut generation) };
    generation[0]
}

/// On these, `stat` gives another device than a mapping does, and may add high inode bits.
fn renumbers(handle: &File) -> bool {
    rustix::fs::fstatfs(handle).is_ok_and(|fs| {
        [libc::OVERLAYFS_SUPER_MAGIC, libc::BTRFS_SUPER_MAGIC].contains(&(fs.f_type as _))
    })
}

impl Finder {
    /// If the process has gone, tries the namespaces of `parent` and of bidprof.
    pub fn find(&mut self, pid: u32, parent: u32, mapping: &Mapping) -> Option<MappedFile> {
        let (start, end) = (mapping.addresses.start, mapping.addresses.end);
        let mut check =
            |handle: Option<OwnedFd>, is_own| self.check(&handle?.into(), is_own, &mapping.backing);
        check(
            handle(format!("/proc/{pid}/map_files/{start:x}-{end:x}")),
            true,
        )
        .or_else(|| check(handle_in_root(pid, &mapping.path), true))
        .or_else(|| check(handle(format!("/proc/{pid}/exe")), true))
        .or_else(|| check(handle_in_root(parent, &mapping.path), false))
        .or_else(|| check(handle_in_root(std::process::id(), &mapping.path), false))
    }

    /// `is_own` tells that `handle` was reached through the mapping process itself.
    fn check(&mut self, handle: &File, is_own: bool, backing: &Backing) -> Option<MappedFile> {
        let metadata = handle.metadata().ok().filter(Metadata::is_file)?;
        if let Backing::Inode(mapped) = backing {
            let same = (metadata.dev(), metadata.ino()) == (mapped.device, mapped.number);
            let alike = is_own && metadata.ino() as u32 == mapped.number as u32;
            if !(same || alike && renumbers(handle)) {
                return None;
            }
        }

        let file = File::open(procfs::path_of(handle)).ok()?;
        let inode = Inode {
            device: metadata.dev(),
            number: metadata.ino(),
            generation: generation(&file),
        };
        if let Backing::Inode(mapped) = backing {
            let generations = [mapped.generation, inode.generation];
            if !generations.contains(&0) && mapped.generation != inode.generation {
                return None;
            }
        }

        let elf = match self.read.get(&inode) {
            Some((read, elf)) if *read == version(&metadata) => elf.clone(),
            _ => {
                let elf = Elf::read(&file).ok().map(Rc::new);
                self.read.insert(inode, (version(&metadata), elf.clone()));
                elf
            }
        }?;
        match backing {
            Backing::Id(id) if elf.id.as_ref() != Some(id) => None,
            _ => Some(MappedFile { file, elf }),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use bidprof_format::BuildId;

    use super::*;

    /// A mapping of `path` by a process that no longer exists.
    fn find(finder: &mut Finder, path: &Path, backing: Backing) -> Option<Rc<Elf>> {
        let mapping = Mapping {
            addresses: 0..0x1000,
            offset: 0,
            backing,
            path: path.as_os_str().as_bytes().to_vec(),
        };
        finder.find(0, 0, &mapping).map(|found| found.elf)
    }

    fn inode(path: &Path) -> Backing {
        let metadata = fs::metadata(path).unwrap();
        Backing::Inode(Inode {
            device: metadata.dev(),
            number: metadata.ino(),
            generation: 0,
        })
    }

    #[test]
    fn a_file_is_read_once_unless_it_is_rewritten() {
        let directory = tempfile::tempdir().unwrap();
        let (path, finder) = (&directory.path().join("program"), &mut Finder::default());
        fs::copy("/bin/true", path).unwrap();
        let first = find(finder, path, inode(path)).unwrap();
        assert!(Rc::ptr_eq(
            &first,
            &find(finder, path, inode(path)).unwrap()
        ));

        fs::copy("/bin/sh", path).unwrap();
        assert_ne!(find(finder, path, inode(path)).unwrap().id, first.id);
    }

    #[test]
    fn another_file_of_the_same_name_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let (path, finder) = (&directory.path().join("program"), &mut Finder::default());
        fs::copy("/bin/true", path).unwrap();
        let mapped = inode(path);
        let id = find(finder, path, mapped.clone()).unwrap().id.clone();
        assert!(find(finder, path, Backing::Id(id.unwrap())).is_some());
        assert!(find(finder, path, Backing::Id(BuildId::new(b"other").unwrap())).is_none());

        fs::rename(path, directory.path().join("moved")).unwrap();
        fs::copy("/bin/true", path).unwrap();
        assert!(find(finder, path, mapped).is_none());
    }
}
