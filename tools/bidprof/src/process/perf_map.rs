// SPDX-License-Identifier: GPL-2.0

//! Reads `/tmp/perf-PID.map`, where a JIT names its code in lines of `START SIZE NAME`.
//! Any user can write one. Some runtimes append to it, and others rewrite it in place.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};
use rustix::time::ClockId;

use super::address_space::AddressSpace;
use crate::clock::{self, MILLISECOND, SECOND, Time};
use crate::{files, procfs, text};

const MAX_READ: u64 = 256 << 20;
const MAX_LINE: u64 = 64 << 10;
const MAX_NAME: usize = 1024;
/// For the names of all processes together.
const MAX_MEMORY: usize = 256 << 20;
/// What an entry costs beside its name.
const ENTRY_OVERHEAD: usize = 192;
/// A file's times come from a clock that lags by up to a tick.
const MTIME_GRANULARITY: Time = 10 * MILLISECOND;
/// A write of this size may be a full buffer, of 4 KiB less a line.
const BULK_BYTES: u64 = 3 << 10;
/// A buffer's size is a multiple of this.
const BUFFER_UNIT: u64 = 1024;
/// Each reading compares this much of what was read last, to notice a rewrite.
const TAIL_BYTES: usize = 256;
/// All that was read is compared at most once in this time for each of its bytes: 20 MB/s.
const COMPARISON_INTERVAL_PER_BYTE: Time = 50;

static USED_MEMORY: AtomicUsize = AtomicUsize::new(0);

#[derive(PartialEq, Eq)]
pub struct Name(pub Box<[u8]>);

impl Name {
    fn new(text: &[u8]) -> Option<Arc<Self>> {
        let name = Self(text[..text.len().min(MAX_NAME)].into());
        let used = USED_MEMORY.fetch_add(name.0.len() + ENTRY_OVERHEAD, Ordering::Relaxed);
        (used < MAX_MEMORY).then(|| Arc::new(name))
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        USED_MEMORY.fetch_sub(self.0.len() + ENTRY_OVERHEAD, Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub struct Entry {
    pub name: Arc<Name>,
    /// If it displaced another name, a time by which it had. Otherwise 0.
    pub replaced_by: Time,
    /// How often the map had been rewritten when it last had this line.
    pub version: u32,
}

pub type Entries = AddressSpace<Entry>;

/// Adds a name that was written by `time`. Returns whether the addresses ever had another.
pub fn add(entries: &mut Entries, addresses: Range<u64>, mut entry: Entry, time: Time) -> bool {
    for old in entries.within(addresses.clone()) {
        let replaced_by = if old.name == entry.name {
            old.replaced_by
        } else {
            time
        };
        entry.replaced_by = entry.replaced_by.max(replaced_by);
    }
    let has_replaced = entry.replaced_by > 0;
    entries.map(addresses, 0, entry);
    has_replaced
}

/// The lines that were written within a span of time.
#[derive(Default)]
pub struct Batch {
    pub span: Range<Time>,
    pub entries: Entries,
    /// They begin the file anew.
    pub is_rewrite: bool,
    /// They are enough to have filled a buffer.
    pub is_bulk: bool,
    /// A part of a line follows them.
    pub is_cut: bool,
}

impl Batch {
    /// Returns whether the line is well formed.
    pub fn add_line(&mut self, line: &[u8]) -> io::Result<bool> {
        let Some((addresses, name)) = parse(line) else {
            return Ok(line.trim_ascii().is_empty());
        };
        if addresses.is_empty() || name.is_empty() {
            return Ok(true);
        }
        let name = Name::new(name).ok_or_else(|| {
            io::Error::other(format!(
                "the names of generated code pass the limit of {} MiB",
                MAX_MEMORY >> 20
            ))
        })?;
        let entry = Entry {
            name,
            replaced_by: 0,
            version: 0,
        };
        add(&mut self.entries, addresses, entry, self.span.end);
        Ok(true)
    }
}

fn parse(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    fn number(text: &[u8]) -> Option<(u64, &[u8])> {
        let text = text.trim_ascii_start();
        let (digits, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
        let digits = std::str::from_utf8(digits).ok()?;
        let digits = digits
            .trim_start_matches('\u{feff}')
            .trim_start_matches("0x")
            .trim_start_matches("0X");
        Some((u64::from_str_radix(digits, 16).ok()?, rest))
    }
    let (start, rest) = number(line)?;
    let (size, name) = number(rest)?;
    Some((start..start.checked_add(size)?, name.trim_ascii()))
}

/// The part of a file that has been read.
#[derive(Clone, Default)]
struct Prefix {
    length: u64,
    crc: crc32fast::Hasher,
    /// The end of its last line.
    tail: Vec<u8>,
}

impl Prefix {
    fn push(&mut self, line: &[u8]) {
        self.length += line.len() as u64;
        self.crc.update(line);
        line[line.len().saturating_sub(TAIL_BYTES)..].clone_into(&mut self.tail);
    }

    fn has_tail_in(&self, file: &File) -> bool {
        let mut found = vec![0; self.tail.len()];
        let start = self.length - found.len() as u64;
        file.read_exact_at(&mut found, start).is_ok() && found == self.tail
    }

    fn is_in(&self, mut file: &File) -> io::Result<bool> {
        file.rewind()?;
        Ok(files::crc(file.take(self.length))? == self.crc.clone().finalize())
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
    process_start: SystemTime,
    /// The last reading found a file that can be used.
    pub is_present: bool,
    /// The first, for a message.
    pub malformed_line: Option<String>,
    prefix: Prefix,
    last_read: Time,
    /// The file's size and time at the last reading.
    last_state: Option<(u64, SystemTime)>,
    last_comparison: Time,
    /// The file may have changed since all of `prefix` was compared with it.
    needs_comparison: bool,
    /// The last write ended where a full buffer would.
    ends_at_buffer: bool,
}

impl PerfMap {
    pub fn of(pid: u32, tid: u32) -> Option<Self> {
        let inner_pid = procfs::status(tid, "NStgid").or_else(|| procfs::status(tid, "Tgid"))?;
        let started = procfs::stat(pid)?.start * (SECOND / rustix::param::clock_ticks_per_second());
        let age = clock::read(ClockId::Boottime).saturating_sub(started) + MTIME_GRANULARITY;
        Some(Self {
            pid,
            folder: procfs::handle_in_root(tid, b"/tmp")?,
            name: format!("perf-{}.map", inner_pid.split_whitespace().last()?),
            users: [user_of(tid)?; 2],
            process_start: SystemTime::now().checked_sub(Duration::from_nanos(age))?,
            is_present: false,
            malformed_line: None,
            prefix: Prefix::default(),
            last_read: 0,
            last_state: None,
            last_comparison: 0,
            needs_comparison: false,
            ends_at_buffer: false,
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
        } else if metadata.modified()? < self.process_start {
            "it is older than the process".into()
        } else {
            return Ok(file);
        };
        Err(io::Error::other(flaw))
    }

    /// Whether the file no longer begins with what has been read. `age` is that of its last write.
    fn is_rewritten(&mut self, file: &File, age: Time, is_final: bool) -> io::Result<bool> {
        if !self.needs_comparison {
            return Ok(false);
        }
        if !self.prefix.has_tail_in(file) {
            return Ok(true);
        }
        let interval = self.prefix.length * COMPARISON_INTERVAL_PER_BYTE;
        if !is_final && self.last_read < self.last_comparison + interval {
            return Ok(false);
        }
        self.last_comparison = self.last_read;
        // A second write within one tick leaves the file's time as it is.
        self.needs_comparison = age <= MTIME_GRANULARITY;
        Ok(!self.prefix.is_in(file)?)
    }

    /// What has been written since the last call, if anything.
    pub fn read(&mut self, is_final: bool) -> io::Result<Option<Batch>> {
        let since = std::mem::replace(&mut self.last_read, clock::now());
        self.is_present = false;
        let file = match self.open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let metadata = file.metadata()?;
        let (size, modified) = (metadata.len(), metadata.modified()?);
        let (age, now) = (modified.elapsed().map_or(0, clock::span), clock::now());
        let written = now.saturating_sub(age.saturating_sub(MTIME_GRANULARITY));
        if self.last_state != Some((size, modified)) {
            let growth = size.abs_diff(self.last_state.map_or(0, |(size, _)| size));
            self.ends_at_buffer =
                size % BUFFER_UNIT == 0 || growth > 0 && growth % BUFFER_UNIT == 0;
            self.needs_comparison = true;
        }

        let is_rewrite = self.is_rewritten(&file, age, is_final)?;
        let mut prefix = if is_rewrite {
            Prefix::default()
        } else {
            self.prefix.clone()
        };
        let start = prefix.length;
        let unread = size.saturating_sub(start);
        if unread > MAX_READ {
            return Err(io::Error::other(format!(
                "it passes the limit of {} MiB",
                MAX_READ >> 20
            )));
        }
        let mut batch = Batch {
            span: since..written.max(since + 1),
            is_rewrite,
            is_bulk: unread >= BULK_BYTES,
            ..Batch::default()
        };
        (&file).seek(SeekFrom::Start(start))?;
        let takes_open_line = is_final && !self.ends_at_buffer;
        self.read_lines(file.take(unread), &mut prefix, &mut batch, takes_open_line)?;
        batch.is_cut = prefix.length < size;

        let has_changed = is_rewrite || prefix.length > start;
        (self.prefix, self.last_state, self.is_present) = (prefix, Some((size, modified)), true);
        Ok(has_changed.then_some(batch))
    }

    /// A last line with no end may be half written, and is left unless `takes_open_line`.
    fn read_lines(
        &mut self,
        input: impl Read,
        prefix: &mut Prefix,
        batch: &mut Batch,
        takes_open_line: bool,
    ) -> io::Result<()> {
        let (mut input, mut line) = (BufReader::new(input), Vec::new());
        loop {
            line.clear();
            let length = input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? as u64;
            if length == MAX_LINE {
                return Err(io::Error::other(format!(
                    "a line passes the limit of {} KiB",
                    MAX_LINE >> 10
                )));
            }
            if length == 0 || !takes_open_line && !line.ends_with(b"\n") {
                return Ok(());
            }
            prefix.push(&line);
            for part in line.split(|&byte| byte == b'\r') {
                if !batch.add_line(part)? && self.malformed_line.is_none() {
                    let start = &part[..part.len().min(60)];
                    self.malformed_line = Some(text::printable(start.trim_ascii()));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// A map in a folder of its own, and a function that writes it in place.
    fn fixture() -> (PerfMap, impl Fn(&str)) {
        let (folder, pid) = (tempfile::tempdir().unwrap(), std::process::id());
        let map = PerfMap {
            folder: File::open(folder.path()).unwrap().into(),
            name: "map".into(),
            process_start: SystemTime::UNIX_EPOCH,
            ..PerfMap::of(pid, pid).unwrap()
        };
        let write = move |text: &str| fs::write(folder.path().join("map"), text).unwrap();
        (map, write)
    }

    fn names(batch: &Batch) -> Vec<&str> {
        let entries = batch.entries.regions();
        entries
            .map(|(_, it)| std::str::from_utf8(&it.name.0).unwrap())
            .collect()
    }

    #[test]
    fn a_rewrite_of_any_length_is_told_from_an_append() {
        let (mut map, write) = fixture();
        for (text, is_rewrite, expected) in [
            ("0 8 a\n8 8 z\n", false, "a z"),
            ("0 8 a\n8 8 z\n10 8 y\n", false, "y"),
            ("0 8 b\n8 8 z\n10 8 y\n", true, "b z y"),
            ("0 8 c\n8 8 z\n10 8 y\n18 8 x\n", true, "c z y x"),
            ("0 8 d\n", true, "d"),
        ] {
            write(text);
            let batch = map.read(true).unwrap().unwrap();
            assert_eq!(batch.is_rewrite, is_rewrite, "{text}");
            assert_eq!(names(&batch).join(" "), expected);
            assert!(map.read(true).unwrap().is_none());
        }
    }

    #[test]
    fn a_line_that_a_buffer_cut_short_gives_no_name() {
        let (mut map, write) = fixture();
        write(&format!("{:4086}\n8 8 cut_o", "0 8 whole"));
        let batch = map.read(true).unwrap().unwrap();
        assert!(batch.is_cut && batch.is_bulk && names(&batch) == ["whole"]);
    }

    #[test]
    fn the_last_line_needs_no_end_and_a_malformed_one_is_told() {
        let (mut map, write) = fixture();
        write("\n0 0 empty\n0;8;odd\n8 8 a\r10 8 b");
        assert_eq!(names(&map.read(true).unwrap().unwrap()), ["a", "b"]);
        assert_eq!(map.malformed_line.as_deref(), Some("0;8;odd"));
    }

    #[test]
    fn lines_as_runtimes_write_them() {
        for line in ["10 2 a b\n", "0x0010 0X2 a b\r\n", "\u{feff}10\t2  a b"] {
            assert_eq!(
                parse(line.as_bytes()),
                Some((16..18, &b"a b"[..])),
                "{line}"
            );
        }
        for line in ["", "10\n", "x 2 a\n", "ffffffffffffffff 2 a\n"] {
            assert_eq!(parse(line.as_bytes()), None, "{line}");
        }
    }
}
