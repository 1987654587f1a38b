// SPDX-License-Identifier: GPL-2.0

//! Paths in the cgroup2 hierarchy, which samples know only by ID.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use foldhash::HashMap;

use crate::{procfs, text};

const MAX_REMEMBERED: usize = 4096;

/// As /proc/PID/cgroup has it.
pub type CgroupPath = Rc<[u8]>;

/// Where the hierarchy is mounted.
fn mount_point() -> Option<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mountinfo").ok()?;
    let of_root = |line: &str| {
        let mut fields = line.split(' ').skip(3);
        let is_root = line.contains(" - cgroup2 ") && fields.next()? == "/";
        fields
            .next()
            .filter(|_| is_root)
            .map(|it| it.replace("\\040", " ").into())
    };
    mounts.lines().find_map(of_root)
}

pub fn path_of_thread(tid: u32) -> Option<Vec<u8>> {
    let lines = fs::read(format!("/proc/{tid}/cgroup")).ok()?;
    let path = lines
        .split(|&byte| byte == b'\n')
        .find_map(|line| line.strip_prefix(b"0::"));
    // The line is left out until the hierarchy has been mounted.
    Some(path.unwrap_or(b"/").to_vec())
}

fn is_cgroup(folder: &File) -> bool {
    let is_cgroup2 = rustix::fs::fstatfs(folder)
        .is_ok_and(|it| it.f_type as u32 == libc::CGROUP2_SUPER_MAGIC as u32);
    is_cgroup2 && folder.metadata().is_ok_and(|it| it.is_dir())
}

/// `path` is a folder of the mounted hierarchy, or a path within the hierarchy.
pub fn open(path: &Path) -> Result<File> {
    let open = |path: &Path| {
        path.is_dir()
            .then(|| File::open(path).ok())?
            .filter(is_cgroup)
    };
    let (name, mount) = (text::path(path), mount_point());
    let within = mount
        .as_ref()
        .map(|it| it.join(path.strip_prefix("/").unwrap_or(path)));
    if let Some(folder) = open(path).or_else(|| open(&within?)) {
        return Ok(folder);
    }
    let mount =
        mount.with_context(|| format!("there is no cgroup {name}, as cgroup2 is not mounted"))?;
    bail!(
        "there is no cgroup {name}; the folders under {} are the cgroups",
        text::path(&mount)
    )
}

/// The threads in a cgroup and below it.
pub fn threads(folder: &Path) -> Vec<u32> {
    let (mut threads, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        let list = fs::read_to_string(folder.join("cgroup.threads")).unwrap_or_default();
        threads.extend(list.lines().filter_map(|tid| tid.parse::<u32>().ok()));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries
                .filter(|it| it.file_type().is_ok_and(|it| it.is_dir()))
                .map(|it| it.path()),
        );
    }
    threads
}

/// Needs CAP_DAC_READ_SEARCH.
fn open_by_id(mount: &File, id: u64) -> Option<OwnedFd> {
    const FILEID_KERNFS: libc::c_int = 0xfe;
    #[repr(C)]
    struct Handle(u32, libc::c_int, u64);
    let handle = Handle(size_of_val(&id) as u32, FILEID_KERNFS, id);
    let flags = libc::O_PATH | libc::O_CLOEXEC;
    // SAFETY: `handle` is a `struct file_handle` with as many bytes as it states.
    let fd = unsafe {
        libc::syscall(
            libc::SYS_open_by_handle_at,
            mount.as_raw_fd(),
            &handle,
            flags,
        )
    };
    // SAFETY: The descriptor is new, so nothing else owns it.
    (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

#[derive(Default)]
pub struct Cgroups {
    mount: Option<PathBuf>,
    by_id: HashMap<u64, CgroupPath>,
}

impl Cgroups {
    /// Thread `tid` was in the cgroup a moment ago.
    pub fn path(&mut self, id: u64, tid: u32) -> Option<CgroupPath> {
        if let Some(path) = self.by_id.get(&id) {
            return Some(path.clone()).filter(|path| !path.is_empty());
        }
        if self.by_id.len() == MAX_REMEMBERED {
            self.by_id.clear();
        }
        let path: CgroupPath = self.find(id, tid).unwrap_or_default().into();
        // Unless the cgroup itself is gone, another of its threads may yet tell.
        if !path.is_empty() || id == 0 || procfs::exists(tid) {
            self.by_id.insert(id, path.clone());
        }
        Some(path).filter(|path| !path.is_empty())
    }

    fn find(&mut self, id: u64, tid: u32) -> Option<Vec<u8>> {
        self.mount = self.mount.take().or_else(mount_point);
        let Some(mount) = &self.mount else {
            return if id == 1 {
                Some(b"/".into())
            } else {
                path_of_thread(tid)
            };
        };
        let has_id = |path: &Vec<u8>| {
            let folder = mount.join(OsStr::from_bytes(path.get(1..).unwrap_or_default()));
            fs::metadata(folder).is_ok_and(|it| it.ino() == id)
        };
        path_of_thread(tid).filter(has_id).or_else(|| {
            let folder = open_by_id(&File::open(mount).ok()?, id)?;
            let folder = fs::read_link(procfs::path_of(&folder)).ok()?;
            Some(
                [
                    b"/",
                    folder.strip_prefix(mount).ok()?.as_os_str().as_bytes(),
                ]
                .concat(),
            )
        })
    }
}
