// SPDX-License-Identifier: GPL-2.0

//! Reads `/tmp/perf-PID.map`, where a JIT names its code in lines of `START SIZE NAME`.
//! Any user can write one, and it has no times: a line is dated by when it turned up.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};
use rustix::time::ClockId;

use super::address_space::AddressSpace;
use crate::clock::{self, MILLISECOND, SECOND, Time};
use crate::{files, procfs};

const MAX_READ: u64 = 256 << 20;
const MAX_LINE: u64 = 64 << 10;
const MAX_NAME: usize = 1024;
/// For the names of all processes together.
const MAX_MEMORY: usize = 256 << 20;
/// What an entry costs beside its name.
const OVERHEAD: usize = 192;
/// A file's times come from a clock that lags by up to a tick.
const COARSENESS: Time = 10 * MILLISECOND;

static MEMORY: AtomicUsize = AtomicUsize::new(0);

#[derive(PartialEq, Eq)]
pub struct Name(pub Box<[u8]>);

impl Name {
    fn new(text: &[u8]) -> Option<Arc<Self>> {
        let name = Self(text[..text.len().min(MAX_NAME)].into());
        let used = MEMORY.fetch_add(name.0.len() + OVERHEAD, Ordering::Relaxed);
        (used < MAX_MEMORY).then(|| Arc::new(name))
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        MEMORY.fetch_sub(self.0.len() + OVERHEAD, Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub struct Entry {
    pub name: Arc<Name>,
    /// If it displaced another name, a time by which it had. Otherwise 0.
    pub replaced_by: Time,
}

pub type Entries = AddressSpace<Entry>;

/// Adds a name that was written by `time`.
pub fn add(entries: &mut Entries, addresses: Range<u64>, mut entry: Entry, time: Time) {
    for old in entries.within(addresses.clone()) {
        let replaced_by = if old.name == entry.name {
            old.replaced_by
        } else {
            time
        };
        entry.replaced_by = entry.replaced_by.max(replaced_by);
    }
    entries.map(addresses, 0, entry);
}

/// The lines that were written within a span of time.
pub struct Batch {
    pub span: Range<Time>,
    pub entries: Entries,
}

fn parse(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    fn number(text: &[u8]) -> Option<(u64, &[u8])> {
        let text = text.trim_ascii_start();
        let (digits, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
        let digits = std::str::from_utf8(digits).ok()?;
        let digits = digits
            .trim_start_matches('\u{feff}')
            .trim_start_matches("0x");
        Some((u64::from_str_radix(digits, 16).ok()?, rest))
    }
    let (start, rest) = number(line)?;
    let (size, name) = number(rest)?;
    let name = name.trim_ascii();
    (size > 0 && !name.is_empty()).then_some((start..start.checked_add(size)?, name))
}

/// Returns the bytes that it has used up. A last line with no end may be half written.
pub fn read_lines(input: impl Read, batch: &mut Batch, is_final: bool) -> io::Result<u64> {
    let (mut input, mut line, mut used) = (BufReader::new(input), Vec::new(), 0);
    loop {
        line.clear();
        let length = input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? as u64;
        if length == MAX_LINE {
            return Err(io::Error::other(format!(
                "a line passes the limit of {} KiB",
                MAX_LINE >> 10
            )));
        }
        if length == 0 || !is_final && !line.ends_with(b"\n") {
            return Ok(used);
        }
        used += length;
        if let Some((addresses, name)) = parse(&line) {
            let full = || {
                io::Error::other(format!(
                    "the names of generated code pass the limit of {} MiB",
                    MAX_MEMORY >> 20
                ))
            };
            let entry = Entry {
                name: Name::new(name).ok_or_else(full)?,
                replaced_by: 0,
            };
            add(&mut batch.entries, addresses, entry, batch.span.end);
        }
    }
}

fn user_of(tid: u32) -> Option<u32> {
    procfs::status(tid, "Uid")?
        .split_whitespace()
        .last()?
        .parse()
        .ok()
}

/// The map of one process, which stays within reach after the process has gone.
pub struct PerfMap {
    pid: u32,
    /// Its own /tmp, and the file's name by its own PID namespace.
    folder: OwnedFd,
    pub name: String,
    users: [u32; 2],
    born: SystemTime,
    /// The inode that was read, and how far.
    position: (u64, u64),
    last_read: Time,
}

impl PerfMap {
    pub fn of(pid: u32, tid: u32) -> Option<Self> {
        let inner_pid = procfs::status(tid, "NStgid").or_else(|| procfs::status(tid, "Tgid"))?;
        let started = procfs::stat(pid)?.start * (SECOND / rustix::param::clock_ticks_per_second());
        let age = clock::read(ClockId::Boottime).saturating_sub(started) + COARSENESS;
        Some(Self {
            pid,
            folder: procfs::handle_in_root(tid, b"/tmp")?,
            name: format!("perf-{}.map", inner_pid.split_whitespace().last()?),
            users: [user_of(tid)?; 2],
            born: SystemTime::now().checked_sub(Duration::from_nanos(age))?,
            position: (0, 0),
            last_read: 0,
        })
    }

    fn open(&mut self) -> io::Result<File> {
        let flags = files::HANDLE | OFlags::NOFOLLOW;
        let file = files::reopen_regular(rustix::fs::openat(
            &self.folder,
            &self.name,
            flags,
            Mode::empty(),
        )?)?;
        let metadata = file.metadata()?;
        if !self.users.contains(&metadata.uid()) {
            self.users[1] = user_of(self.pid).unwrap_or(self.users[1]);
        }
        let flaw = if metadata.uid() != 0 && !self.users.contains(&metadata.uid()) {
            format!(
                "it belongs to user {}, and the process does not",
                metadata.uid()
            )
        } else if metadata.nlink() > 1 {
            "it is a hard link".into()
        } else if metadata.modified()? < self.born {
            "it is older than the process".into()
        } else {
            return Ok(file);
        };
        Err(io::Error::other(flaw))
    }

    /// What has been written since the last call. `None` if there is no such file.
    pub fn read(&mut self, is_final: bool) -> io::Result<Option<Batch>> {
        let since = std::mem::replace(&mut self.last_read, clock::now());
        let mut file = match self.open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let metadata = file.metadata()?;
        if self.position.0 != metadata.ino() || self.position.1 > metadata.len() {
            self.position = (metadata.ino(), 0);
        }
        let length = metadata.len() - self.position.1;
        if length > MAX_READ {
            return Err(io::Error::other(format!(
                "it passes the limit of {} MiB",
                MAX_READ >> 20
            )));
        }

        let (age, now) = (
            metadata.modified()?.elapsed().map_or(0, clock::span),
            clock::now(),
        );
        let written = now.saturating_sub(age.saturating_sub(COARSENESS));
        let mut batch = Batch {
            span: since..written.max(since + 1),
            entries: Entries::default(),
        };
        file.seek(SeekFrom::Start(self.position.1))?;
        self.position.1 += read_lines(file.take(length), &mut batch, is_final)?;
        Ok(Some(batch))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_as_runtimes_write_them() {
        for line in ["10 2 a b\n", "0x0010 0x2 a b\r\n", "\u{feff}10\t2  a b"] {
            assert_eq!(
                parse(line.as_bytes()),
                Some((16..18, &b"a b"[..])),
                "{line}"
            );
        }
        for line in [
            "",
            "10 2\n",
            "10 0 a\n",
            "x 2 a\n",
            "ffffffffffffffff 2 a\n",
        ] {
            assert_eq!(parse(line.as_bytes()), None, "{line}");
        }
    }
}
