// SPDX-License-Identifier: GPL-2.0

//! Reads `/tmp/perf-PID.map`, where a JIT names its code in lines of `START SIZE NAME`.
//! Any user can write one. Some runtimes append to it, and others rewrite it in place.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::time::ClockId;

use super::address_space::AddressSpace;
use crate::clock::{self, MILLISECOND, SECOND, Time};
use crate::{files, procfs, text};

const MAX_READ: u64 = 256 << 20;
const MAX_LINE: u64 = 64 << 10;
const BYTE_ORDER_MARK: char = '\u{feff}';
const MAX_NAME: usize = 1024;
/// The limit on the memory for the names of all processes together.
const MAX_MEMORY: usize = 256 << 20;
/// The bytes of memory that an entry takes beside its name.
const ENTRY_OVERHEAD: usize = 192;
/// A file's times come from a clock that lags by up to a tick.
const MTIME_GRANULARITY: Time = 10 * MILLISECOND;
/// A write of at least this size may be the flush of a full buffer: 4 KiB, less one line.
const BULK_BYTES: u64 = 3 << 10;
/// The size of a runtime's write buffer is taken to be a multiple of this.
const BUFFER_UNIT: u64 = 1024;
/// To notice a rewrite, each read compares this many of the last bytes that were read before.
const TAIL_BYTES: usize = 256;
/// Limits how often the whole file is compared with what was read: 50 ns a byte is 20 MB/s.
const COMPARISON_INTERVAL_PER_BYTE: Time = 50;

static USED_MEMORY: AtomicUsize = AtomicUsize::new(0);

/// The name of a piece of generated code. It counts against `MAX_MEMORY` while it lives.
#[derive(PartialEq, Eq)]
pub struct JitName(pub Box<[u8]>);

impl JitName {
    fn new(text: &[u8]) -> Result<Arc<Self>> {
        let name = Self(text[..text.len().min(MAX_NAME)].into());
        let used = USED_MEMORY.fetch_add(name.0.len() + ENTRY_OVERHEAD, Ordering::Relaxed);
        ensure!(
            used < MAX_MEMORY,
            "the names of generated code pass the limit of {} MiB",
            MAX_MEMORY >> 20
        );
        Ok(Arc::new(name))
    }
}

impl Drop for JitName {
    fn drop(&mut self) {
        USED_MEMORY.fetch_sub(self.0.len() + ENTRY_OVERHEAD, Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub struct MapEntry {
    pub name: Arc<JitName>,
    /// If the addresses had another name before, a time by which it was replaced. Otherwise 0.
    pub replaced_by: Time,
    /// The `NameHistory::version` in which the map last had this line.
    pub version: u32,
}

pub type MapEntries = AddressSpace<MapEntry>;

/// Adds a name that was written by `time`. Returns whether the addresses ever had another name.
pub fn add(
    entries: &mut MapEntries,
    addresses: Range<u64>,
    mut entry: MapEntry,
    time: Time,
) -> bool {
    for old in entries.overlapping(addresses.clone()) {
        let is_same = old.name == entry.name;
        let replaced_by = if is_same { old.replaced_by } else { time };
        entry.replaced_by = entry.replaced_by.max(replaced_by);
    }
    let has_replaced = entry.replaced_by > 0;
    entries.map(addresses, 0, entry);
    has_replaced
}

/// The new lines that one read has found.
#[derive(Default)]
pub struct MapUpdate {
    /// The lines were written at some time in this span.
    pub span: Range<Time>,
    pub entries: MapEntries,
    /// The file was rewritten, and the lines are its new start.
    pub is_rewrite: bool,
    /// The lines are long enough to have filled a buffer.
    pub is_bulk: bool,
    /// An unfinished line follows them.
    pub has_partial_line: bool,
}

impl MapUpdate {
    /// Returns whether the line is well formed.
    pub fn add_line(&mut self, line: &[u8]) -> Result<bool> {
        let Some((addresses, name)) = parse(line) else {
            return Ok(line.trim_ascii().is_empty());
        };
        if addresses.is_empty() || name.is_empty() {
            return Ok(true);
        }
        let name = JitName::new(name)?;
        let entry = MapEntry {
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
        let digits = digits.trim_start_matches(BYTE_ORDER_MARK);
        let digits = digits.trim_start_matches("0x").trim_start_matches("0X");
        Some((u64::from_str_radix(digits, 16).ok()?, rest))
    }
    let (start, rest) = number(line)?;
    let (size, name) = number(rest)?;
    Some((start..start.checked_add(size)?, name.trim_ascii()))
}

/// The part of a file that has been read.
#[derive(Clone, Default)]
struct ReadPrefix {
    length: u64,
    crc: crc32fast::Hasher,
    /// The end of its last line.
    tail: Vec<u8>,
}

impl ReadPrefix {
    fn push(&mut self, line: &[u8]) {
        self.length += line.len() as u64;
        self.crc.update(line);
        line[line.len().saturating_sub(TAIL_BYTES)..].clone_into(&mut self.tail);
    }

    fn tail_matches(&self, file: &File) -> bool {
        let mut found = vec![0; self.tail.len()];
        let start = self.length - found.len() as u64;
        file.read_exact_at(&mut found, start).is_ok() && found == self.tail
    }

    fn matches(&self, mut file: &File) -> Result<bool> {
        file.rewind()?;
        Ok(files::crc(file.take(self.length))? == self.crc.clone().finalize())
    }
}

fn user_of(tid: u32) -> Option<u32> {
    let uids = procfs::status(tid, "Uid")?;
    uids.split_whitespace().last()?.parse().ok()
}

/// The map of one process. It can still be read after the process has exited.
pub struct PerfMap {
    pid: u32,
    /// The process's /tmp, in its own mount namespace.
    folder: OwnedFd,
    /// The file's name, which has the process ID of its own PID namespace.
    pub name: String,
    first_user: u32,
    /// Differs from `first_user` if the process has dropped privileges since.
    latest_user: u32,
    process_start: SystemTime,
    /// The last read found a usable file.
    pub is_present: bool,
    /// The first malformed line, for a warning.
    pub malformed_line: Option<String>,
    prefix: ReadPrefix,
    last_read: Time,
    /// The file's size and time at the last reading.
    last_state: Option<(u64, SystemTime)>,
    last_comparison: Time,
    /// The file may have changed since all of `prefix` was compared with it.
    needs_comparison: bool,
    /// The last write ended where a full buffer would, so its last line may be cut short.
    ends_at_buffer: bool,
}

impl PerfMap {
    pub fn of(pid: u32, tid: u32) -> Option<Self> {
        let inner_pid = procfs::status(tid, "NStgid").or_else(|| procfs::status(tid, "Tgid"))?;
        let started = procfs::stat(pid)?.start * (SECOND / rustix::param::clock_ticks_per_second());
        let age = clock::read(ClockId::Boottime).saturating_sub(started) + MTIME_GRANULARITY;
        let user = user_of(tid)?;
        Some(Self {
            pid,
            folder: procfs::handle_in_root(tid, b"/tmp")?,
            name: format!("perf-{}.map", inner_pid.split_whitespace().last()?),
            first_user: user,
            latest_user: user,
            process_start: SystemTime::now().checked_sub(Duration::from_nanos(age))?,
            is_present: false,
            malformed_line: None,
            prefix: ReadPrefix::default(),
            last_read: 0,
            last_state: None,
            last_comparison: 0,
            needs_comparison: false,
            ends_at_buffer: false,
        })
    }

    /// Returns `None` if there is no map, and an error if the map cannot be trusted.
    fn open(&mut self) -> Result<Option<File>> {
        let flags = files::HANDLE | OFlags::NOFOLLOW;
        let file = match rustix::fs::openat(&self.folder, &self.name, flags, Mode::empty()) {
            Err(Errno::NOENT) => return Ok(None),
            handle => files::reopen_regular(handle?)?,
        };
        let metadata = file.metadata()?;
        let owner = metadata.uid();
        if ![self.first_user, self.latest_user].contains(&owner) {
            self.latest_user = user_of(self.pid).unwrap_or(self.latest_user);
        }
        if ![0, self.first_user, self.latest_user].contains(&owner) {
            bail!("it belongs to user {owner}, and the process does not");
        }
        ensure!(metadata.nlink() <= 1, "it is a hard link");
        let is_fresh = metadata.modified()? >= self.process_start;
        ensure!(is_fresh, "it is older than the process");
        Ok(Some(file))
    }

    /// Whether the file no longer begins with what has been read. `age` is the time since its last
    /// write.
    fn is_rewritten(&mut self, file: &File, age: Time, is_final: bool) -> Result<bool> {
        if !self.needs_comparison {
            return Ok(false);
        }
        if !self.prefix.tail_matches(file) {
            return Ok(true);
        }
        let interval = self.prefix.length * COMPARISON_INTERVAL_PER_BYTE;
        if !is_final && self.last_read < self.last_comparison + interval {
            return Ok(false);
        }
        self.last_comparison = self.last_read;
        // A second write within one tick leaves the file's time as it is.
        self.needs_comparison = age <= MTIME_GRANULARITY;
        Ok(!self.prefix.matches(file)?)
    }

    /// What has been written since the last call, if anything.
    pub fn read(&mut self, is_final: bool) -> Result<Option<MapUpdate>> {
        let since = std::mem::replace(&mut self.last_read, clock::now());
        self.is_present = false;
        let Some(file) = self.open()? else {
            return Ok(None);
        };
        let metadata = file.metadata()?;
        let (size, modified) = (metadata.len(), metadata.modified()?);
        let (age, now) = (
            modified.elapsed().map_or(0, clock::nanoseconds),
            clock::now(),
        );
        let written = now.saturating_sub(age.saturating_sub(MTIME_GRANULARITY));
        if self.last_state != Some((size, modified)) {
            let growth = size.abs_diff(self.last_state.map_or(0, |(size, _)| size));
            self.ends_at_buffer =
                size % BUFFER_UNIT == 0 || growth > 0 && growth % BUFFER_UNIT == 0;
            self.needs_comparison = true;
        }

        let is_rewrite = self.is_rewritten(&file, age, is_final)?;
        let mut prefix = if is_rewrite {
            ReadPrefix::default()
        } else {
            self.prefix.clone()
        };
        let start = prefix.length;
        let unread = size.saturating_sub(start);
        ensure!(
            unread <= MAX_READ,
            "it passes the limit of {} MiB",
            MAX_READ >> 20
        );
        let mut update = MapUpdate {
            span: since..written.max(since + 1),
            is_rewrite,
            is_bulk: unread >= BULK_BYTES,
            ..MapUpdate::default()
        };
        (&file).seek(SeekFrom::Start(start))?;
        let accepts_partial_line = is_final && !self.ends_at_buffer;
        self.read_lines(
            file.take(unread),
            &mut prefix,
            &mut update,
            accepts_partial_line,
        )?;
        update.has_partial_line = prefix.length < size;

        let has_changed = is_rewrite || prefix.length > start;
        (self.prefix, self.last_state, self.is_present) = (prefix, Some((size, modified)), true);
        Ok(has_changed.then_some(update))
    }

    /// A last line without a newline may be half written. It stays unread unless
    /// `accepts_partial_line`.
    fn read_lines(
        &mut self,
        input: impl Read,
        prefix: &mut ReadPrefix,
        update: &mut MapUpdate,
        accepts_partial_line: bool,
    ) -> Result<()> {
        let (mut input, mut line) = (BufReader::new(input), Vec::new());
        loop {
            line.clear();
            let length = input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? as u64;
            ensure!(
                length < MAX_LINE,
                "a line passes the limit of {} KiB",
                MAX_LINE >> 10
            );
            if length == 0 || !accepts_partial_line && !line.ends_with(b"\n") {
                return Ok(());
            }
            prefix.push(&line);
            for part in line.split(|&byte| byte == b'\r') {
                if !update.add_line(part)? && self.malformed_line.is_none() {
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

    fn names(update: &MapUpdate) -> Vec<&str> {
        let entries = update.entries.regions();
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
            let update = map.read(true).unwrap().unwrap();
            assert_eq!(update.is_rewrite, is_rewrite, "{text}");
            assert_eq!(names(&update).join(" "), expected);
            assert!(map.read(true).unwrap().is_none());
        }
    }

    #[test]
    fn a_line_that_a_buffer_cut_short_gives_no_name() {
        let (mut map, write) = fixture();
        write(&format!("{:4086}\n8 8 cut_o", "0 8 whole"));
        let update = map.read(true).unwrap().unwrap();
        assert!(update.has_partial_line && update.is_bulk && names(&update) == ["whole"]);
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
