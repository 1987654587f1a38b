// SPDX-License-Identifier: GPL-2.0

//! Reads facts about running processes from /proc.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bidprof_format::{BuildId, Digest};
use foldhash::HashMap;
use rustix::fs::{Mode, ResolveFlags};
use sha1::{Digest as _, Sha1};

use crate::files::{HANDLE, open_handle};
use crate::warnings::Warnings;

pub const VDSO: &[u8] = b"[vdso]";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inode {
    pub device: u64,
    pub number: u64,
    /// 0 where it is not known.
    pub generation: u32,
}

/// An executable mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub inode: Inode,
    /// The file's build ID, as the kernel read it at the time of the mapping. /proc has none.
    pub id: Option<BuildId>,
    pub path: Vec<u8>,
}

impl Mapping {
    pub fn has_file(&self) -> bool {
        // Shared and huge anonymous memory has an inode too.
        let is_anonymous =
            [&b"/dev/zero (deleted)"[..], b"/anon_hugepage (deleted)"].contains(&&self.path[..]);
        self.inode.number != 0 && !is_anonymous
    }

    /// Whether the mapping lies above 4 GiB, so that its process is 64-bit, like bidprof.
    pub fn is_64_bit(&self) -> bool {
        self.addresses.start > u32::MAX.into()
    }

    /// The content of a small mapping, as process `pid` has it.
    pub fn read(&self, pid: u32) -> io::Result<Vec<u8>> {
        let length = (self.addresses.end - self.addresses.start).min(1 << 18);
        let mut content = vec![0; length as usize];
        File::open(format!("/proc/{pid}/mem"))?
            .read_exact_at(&mut content, self.addresses.start)?;
        Ok(content)
    }
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || std::str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = next()?.split_once('-')?;
    if !next()?.contains('x') {
        return None;
    }
    let offset = hex(next()?)?;
    let (major, minor) = next()?.split_once(':')?;
    let inode = Inode {
        device: libc::makedev(hex(major)? as u32, hex(minor)? as u32),
        number: next()?.parse().ok()?,
        generation: 0,
    };
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Mapping {
        addresses: hex(start)?..hex(end)?,
        offset,
        inode,
        id: None,
        path: path.to_vec(),
    })
}

/// Returns the executable mappings, and the thread through which they were read. If the main thread
/// has exited while others run on, its mappings, root and files are gone from /proc.
pub fn mappings(pid: u32) -> io::Result<(u32, Vec<Mapping>)> {
    let (mut tid, mut maps) = (pid, fs::read(format!("/proc/{pid}/maps"))?);
    if maps.is_empty() {
        let of_thread = |tid| Some((tid, fs::read(format!("/proc/{pid}/task/{tid}/maps")).ok()?));
        let mut others = threads(pid).into_iter().filter_map(of_thread);
        (tid, maps) = others
            .find(|(_, maps)| !maps.is_empty())
            .unwrap_or((pid, maps));
    }
    let lines = maps.split(|&byte| byte == b'\n');
    Ok((tid, lines.filter_map(parse_mapping).collect()))
}

/// The executable mappings of one process.
pub struct ProcessMaps {
    pub pid: u32,
    /// The thread through which they were read.
    pub tid: u32,
    pub mappings: Vec<Mapping>,
    /// The process's `mmap_lock` is known to be stuck.
    pub is_locked: bool,
}

impl ProcessMaps {
    pub fn empty(pid: u32) -> Self {
        Self {
            pid,
            tid: pid,
            mappings: Vec::new(),
            is_locked: false,
        }
    }

    /// For a process whose mappings could not be read in time.
    pub fn stuck(pid: u32, warnings: &Warnings) -> Self {
        warnings.add(format!(
            "the mappings of process {pid} stayed locked, so its frames may lack names"
        ));
        Self::empty(pid)
    }

    /// A process that has gone has no mappings.
    pub fn read(pid: u32) -> Self {
        let (tid, mappings) = mappings(pid).unwrap_or_default();
        Self {
            tid,
            mappings,
            ..Self::empty(pid)
        }
    }
}

/// Any lookup in `map_files` waits for that lock. Reading `maps` often does not.
pub fn wait_for_mmap_lock(tid: u32) {
    let _ = open_handle(format!("/proc/{tid}/map_files/0-1"));
}

pub fn own_vdso() -> io::Result<Vec<u8>> {
    let pid = std::process::id();
    let vdso = mappings(pid)?.1.into_iter().find(|map| map.path == VDSO);
    vdso.ok_or(io::ErrorKind::NotFound)?.read(pid)
}

fn numbered_entries(directory: &str) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

pub fn processes() -> Vec<u32> {
    numbered_entries("/proc")
}

pub fn exists(pid: u32) -> bool {
    let pid = rustix::process::Pid::from_raw(pid as i32);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// The value of one line of /proc/PID/status.
pub fn status(pid: u32, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| {
        let value = line.strip_prefix(name)?.strip_prefix(':')?;
        Some(value.trim().to_owned())
    })
}

/// From /proc/TID/stat.
pub struct Stat {
    pub name: Vec<u8>,
    pub state: u8,
    pub parent: u32,
    pub is_kernel_thread: bool,
    /// In clock ticks since boot.
    pub start: u64,
}

pub fn stat(tid: u32) -> Option<Stat> {
    const PF_KTHREAD: u64 = 0x0020_0000;
    let line = fs::read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    // The name may hold anything, parentheses too.
    let open = line.iter().position(|&it| it == b'(')?;
    let close = line.iter().rposition(|&it| it == b')')?;
    let rest = std::str::from_utf8(&line[close + 1..]).ok()?;
    let fields: Vec<_> = rest.split_whitespace().collect();
    // Numbered as in proc_pid_stat(5).
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    Some(Stat {
        name: line.get(open + 1..close)?.to_vec(),
        state: fields.first()?.bytes().next()?,
        parent: number(4)? as u32,
        is_kernel_thread: number(9)? & PF_KTHREAD != 0,
        start: number(22)?,
    })
}

/// Opens a handle to `path` as thread `tid` would find it: no symbolic link leads out of its root.
pub fn handle_in_root(tid: u32, path: &[u8]) -> Option<OwnedFd> {
    let root = open_handle(format!("/proc/{tid}/root")).ok()?;
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    rustix::fs::openat2(root, path, HANDLE, Mode::empty(), resolve).ok()
}

/// `pids` and all that descend from them.
pub fn with_descendants(pids: &[u32]) -> Vec<u32> {
    let mut children: HashMap<u32, Vec<u32>> = HashMap::default();
    for pid in processes().into_iter().filter(|pid| !pids.contains(pid)) {
        if let Some(stat) = stat(pid) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    let (mut found, mut unvisited) = (Vec::new(), pids.to_vec());
    while let Some(pid) = unvisited.pop() {
        found.push(pid);
        unvisited.extend(children.remove(&pid).unwrap_or_default());
    }
    found
}

pub fn sysctl(name: &str) -> Option<u64> {
    let value = fs::read_to_string(Path::new("/proc/sys/kernel").join(name)).ok()?;
    value.trim().parse().ok()
}

/// A digest of this boot and this PID namespace. Process IDs and times can be compared only between
/// recordings that have the same one.
pub fn boot_id() -> Option<Digest> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    let digest = Sha1::digest(format!("{boot}{}", namespace.display()));
    Some(Digest(digest.into()))
}

/// A path to an open file. Unlike its real path, no other user can make it lead elsewhere.
pub fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descendants_are_listed_once_and_ancestors_never() {
        let mut child = std::process::Command::new("sleep")
            .arg("60")
            .spawn()
            .unwrap();
        let (own, pid) = (std::process::id(), child.id());
        let lists = [&[own][..], &[own, pid], &[pid]].map(with_descendants);
        child.kill().and_then(|()| child.wait()).unwrap();
        let count = |list: &Vec<u32>, wanted| list.iter().filter(|it| **it == wanted).count();
        let counts = lists.map(|list| (count(&list, own), count(&list, pid)));
        assert_eq!(counts, [(1, 1), (1, 1), (0, 1)]);
    }

    #[test]
    fn maps_lines() {
        let line = b"7f00-8f00 r-xp 00002000 103:02 77       /a dir/\xff (deleted)";
        let inode = Inode {
            device: libc::makedev(0x103, 2),
            number: 77,
            generation: 0,
        };
        let expected = Mapping {
            addresses: 0x7f00..0x8f00,
            offset: 0x2000,
            inode,
            id: None,
            path: b"/a dir/\xff (deleted)".to_vec(),
        };
        assert_eq!(parse_mapping(line), Some(expected));
        assert_eq!(
            parse_mapping(b"7f00-8f00 rw-p 00000000 08:02 77 /data"),
            None
        );
        let anonymous = parse_mapping(b"7f00-8f00 rwxp 00000000 00:00 0 ").unwrap();
        assert!(!anonymous.has_file());
    }
}
