// SPDX-License-Identifier: GPL-2.0

//! Finds cgroups in the cgroup2 hierarchy: by the ID in a sample, or by the path of `--cgroup`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use foldhash::HashMap;
use rustix::fs::{Mode, OFlags};

use crate::{procfs, text};

const ROOT_ID: u64 = 1;
const MAX_CACHED: usize = 4096;

/// A path within the hierarchy, as /proc/PID/cgroup shows it.
pub type CgroupPath = Rc<[u8]>;

/// Where the hierarchy is mounted.
fn mount_point() -> Option<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mountinfo").ok()?;
    let mut lines = mounts.lines().filter(|it| it.contains(" - cgroup2 "));
    lines.find_map(|line| match Vec::from_iter(line.split(' '))[..] {
        [_, _, _, "/", mount_point, ..] => Some(mount_point.replace("\\040", " ").into()),
        _ => None,
    })
}

pub fn path_of_thread(tid: u32) -> Option<Vec<u8>> {
    let lines = fs::read(format!("/proc/{tid}/cgroup")).ok()?;
    let mut lines = lines.split(|&byte| byte == b'\n');
    let path = lines.find_map(|line| line.strip_prefix(b"0::"));
    // The line is left out until the hierarchy has been mounted.
    Some(path.unwrap_or(b"/").to_vec())
}

fn open_if_cgroup(path: &Path) -> Option<File> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = rustix::fs::open(path, flags, Mode::empty()).ok()?;
    let kind = rustix::fs::fstatfs(&folder).ok()?.f_type;
    (kind as u32 == libc::CGROUP2_SUPER_MAGIC as u32).then(|| folder.into())
}

/// `path` is a folder of the mounted hierarchy, or a path within the hierarchy.
pub fn open(path: &Path) -> Result<File> {
    if let Some(folder) = open_if_cgroup(path) {
        return Ok(folder);
    }
    let problem = format!("there is no cgroup {}", text::path(path));
    let mount = mount_point().context(format!("{problem}, as cgroup2 is not mounted"))?;
    let folder = open_if_cgroup(&mount.join(path.strip_prefix("/").unwrap_or(path)));
    let mount = text::path(&mount);
    folder.context(format!(
        "{problem}; the folders under {mount} are the cgroups"
    ))
}

/// The threads in a cgroup and below it.
pub fn threads(folder: &Path) -> Vec<u32> {
    let (mut threads, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        let list = fs::read_to_string(folder.join("cgroup.threads")).unwrap_or_default();
        threads.extend(list.lines().filter_map(|tid| tid.parse::<u32>().ok()));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let children = entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
        folders.extend(children.map(|it| it.path()));
    }
    threads
}

/// Needs CAP_DAC_READ_SEARCH.
fn open_by_id(mount: &File, id: u64) -> Option<OwnedFd> {
    const FILEID_KERNFS: libc::c_int = 0xfe;
    #[repr(C)]
    struct FileHandle {
        size: u32,
        kind: libc::c_int,
        id: u64,
    }
    let handle = FileHandle {
        size: size_of_val(&id) as u32,
        kind: FILEID_KERNFS,
        id,
    };
    let (mount, flags) = (mount.as_raw_fd(), libc::O_PATH | libc::O_CLOEXEC);
    // SAFETY: `handle` is a `struct file_handle` with as many bytes as it states.
    let fd = unsafe { libc::syscall(libc::SYS_open_by_handle_at, mount, &handle, flags) };
    // SAFETY: The descriptor is new, so nothing else owns it.
    (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

#[derive(Default)]
pub struct CgroupCache {
    mount: Option<PathBuf>,
    by_id: HashMap<u64, Option<CgroupPath>>,
}

impl CgroupCache {
    /// Returns the path of the cgroup with this ID. Thread `tid` was in it a moment ago.
    pub fn path(&mut self, id: u64, tid: u32) -> Option<CgroupPath> {
        if let Some(path) = self.by_id.get(&id) {
            return path.clone();
        }
        if self.by_id.len() == MAX_CACHED {
            self.by_id.clear();
        }
        let path = self.find(id, tid).map(CgroupPath::from);
        // If this failed because the thread has exited, a later sample can try another thread.
        if path.is_some() || id == 0 || procfs::exists(tid) {
            self.by_id.insert(id, path.clone());
        }
        path
    }

    fn find(&mut self, id: u64, tid: u32) -> Option<Vec<u8>> {
        self.mount = self.mount.take().or_else(mount_point);
        let Some(mount) = &self.mount else {
            return match id {
                ROOT_ID => Some(b"/".into()),
                _ => path_of_thread(tid),
            };
        };
        let has_id = |path: &Vec<u8>| {
            let folder = mount.join(OsStr::from_bytes(path.get(1..).unwrap_or_default()));
            fs::metadata(folder).is_ok_and(|it| it.ino() == id)
        };
        path_of_thread(tid).filter(has_id).or_else(|| {
            let folder = open_by_id(&File::open(mount).ok()?, id)?;
            let folder = fs::read_link(procfs::path_of(&folder)).ok()?;
            let relative = folder.strip_prefix(mount).ok()?;
            Some([b"/", relative.as_os_str().as_bytes()].concat())
        })
    }
}
