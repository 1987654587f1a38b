// SPDX-License-Identifier: GPL-2.0

//! The folder of `--rotate`. A file is `TIME.bid.part` until it is whole, and then `TIME.bid`.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rustix::fs::{Access, AtFlags};

use super::retention::Retention;
use super::sink::Destination;
use crate::pool::lock;
use crate::private::{Folder, give_to_invoker, is_locked_by_another};
use crate::report::inputs::is_empty_recording;
use crate::{sudo, text};

/// What a file is called, with a 0 for each digit. The time is its start, in UTC.
const PATTERN: &str = "00000000T000000.000Z.bid";
pub const UNFINISHED_SUFFIX: &str = ".part";

pub struct Rotation {
    folder: Arc<Folder>,
    /// A lock on the folder, which keeps out other recorders.
    _lock: File,
    /// Set with `--max-size`. The lock is held during disk I/O, so the sampling loop never takes
    /// it.
    retention: Option<Mutex<Retention>>,
    next_serial: AtomicU64,
}

fn name_for(time: SystemTime) -> String {
    let time = Timestamp::try_from(time).unwrap_or_default();
    time.strftime("%Y%m%dT%H%M%S.%3fZ.bid").to_string()
}

/// Whether `name` is that of a finished file of `--rotate`.
pub fn is_recording_name(name: &str) -> bool {
    name.bytes()
        .map(|it| if it.is_ascii_digit() { b'0' } else { it })
        .eq(PATTERN.bytes())
}

/// Renames the unfinished files that a killed recorder or a full disk left, and removes empty ones.
fn recover(folder: &Folder) {
    for (name, metadata) in folder.list() {
        let finished = name.strip_suffix(UNFINISHED_SUFFIX).unwrap_or(&name);
        if !is_recording_name(finished) || !metadata.is_file() || !folder.is_abandoned(&name) {
            continue;
        }
        if is_empty_recording(&folder.path().join(&name)) {
            let _ = folder.remove(&name);
        } else if finished != name {
            let _ = folder.rename(&name, finished);
        }
    }
}

impl Rotation {
    pub fn open(path: &Path, limit: Option<u64>, is_pushing: bool) -> Result<Arc<Self>> {
        let open = || {
            let folder = Folder::open(path)?;
            rustix::fs::accessat(&folder.0, ".", Access::WRITE_OK, AtFlags::EACCESS)?;
            Ok((File::open(folder.path())?, Arc::new(folder)))
        };
        let ((folder_lock, folder), _) = sudo::invoker_first(open)
            .with_context(|| format!("cannot write to the folder {}", text::path(path)))?;
        ensure!(
            !is_locked_by_another(&folder_lock),
            "another bidprof is recording to the folder {}; give each recorder a folder of its own",
            text::path(path)
        );
        recover(&folder);
        let retention = limit.map(|limit| Retention::new(folder.clone(), limit, is_pushing));
        Ok(Arc::new(Self {
            folder,
            _lock: folder_lock,
            retention: retention.map(Mutex::new),
            next_serial: AtomicU64::new(0),
        }))
    }

    pub fn file(self: &Arc<Self>, start: SystemTime) -> impl Destination + use<> {
        RotatedFile {
            rotation: self.clone(),
            start,
            serial: self.next_serial.fetch_add(1, Ordering::Relaxed),
            name: String::new(),
        }
    }

    fn retention(&self) -> Option<MutexGuard<'_, Retention>> {
        self.retention.as_ref().map(lock)
    }

    /// Fails if a file was removed before it was pushed.
    pub fn finish(&self) -> Result<()> {
        let Some(mut retention) = self.retention() else {
            return Ok(());
        };
        // Earlier pruning may have skipped a file that was being pushed.
        if self.next_serial.load(Ordering::Relaxed) > 0 {
            retention.prune();
        }
        ensure!(
            retention.removed_unpushed == 0,
            "{} removed unsent, to make room",
            text::count(retention.removed_unpushed, "recording")
        );
        Ok(())
    }
}

struct RotatedFile {
    rotation: Arc<Rotation>,
    start: SystemTime,
    serial: u64,
    /// Empty until `open` has chosen it.
    name: String,
}

impl RotatedFile {
    fn unfinished_name(&self) -> String {
        format!("{}{UNFINISHED_SUFFIX}", self.name)
    }
}

impl Destination for RotatedFile {
    fn open(&mut self) -> io::Result<File> {
        let (folder, mut retention) = (&self.rotation.folder, self.rotation.retention());
        // The first file of a run makes room before it is created.
        if let (Some(retention), 0) = (&mut retention, self.serial) {
            retention.prune();
        }
        // After the clock has stepped back, a time can come twice.
        self.name = name_for(self.start);
        while folder.has(&self.name) || folder.has(&self.unfinished_name()) {
            self.start += Duration::from_millis(1);
            self.name = name_for(self.start);
        }
        let file = folder.create(&self.unfinished_name())?;
        give_to_invoker(&file);
        if let Some(retention) = &mut retention {
            retention.add(&self.name, self.serial);
        }
        Ok(file)
    }

    fn make_room(&mut self) -> bool {
        self.rotation
            .retention()
            .is_some_and(|mut it| it.make_room())
    }

    fn close(&mut self) -> io::Result<()> {
        // Hold the lock while renaming, since a scan at that moment could miss both names.
        let retention = self.rotation.retention();
        let (folder, unfinished) = (&self.rotation.folder, self.unfinished_name());
        folder.rename(&unfinished, &self.name)?;
        if let Some(mut retention) = retention {
            retention.prune();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use rustix::fs::{FlockOperation, flock};
    use tempfile::{TempDir, tempdir};

    use super::*;

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(second)
    }

    fn name(second: u64) -> String {
        name_for(at(second))
    }

    /// Each has 100 bytes.
    fn write(rotation: &Arc<Rotation>, seconds: &[u64]) {
        for &second in seconds {
            let mut file = rotation.file(at(second));
            file.open().unwrap().write_all(&[0; 100]).unwrap();
            file.close().unwrap();
        }
    }

    fn record(folder: &TempDir, limit: u64, seconds: &[u64]) -> Result<()> {
        let rotation = Rotation::open(folder.path(), Some(limit), false)?;
        write(&rotation, seconds);
        rotation.finish()
    }

    fn names(folder: &TempDir) -> Vec<String> {
        let entries = Folder::open(folder.path()).unwrap().list();
        let mut names: Vec<_> = entries.into_iter().map(|(name, _)| name).collect();
        names.retain(|it| !it.starts_with('.'));
        names.sort();
        names
    }

    #[test]
    fn only_the_oldest_of_its_own_files_are_pruned() {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("mine.bid"), [0; 999]).unwrap();
        fs::write(folder.path().join(name(2) + UNFINISHED_SUFFIX), [0; 100]).unwrap();
        fs::write(folder.path().join(name(1)), [0; 100]).unwrap();
        record(&folder, 350, &[3, 4]).unwrap();
        assert_eq!(name(2), "19700101T000002.000Z.bid");
        assert_eq!(
            names(&folder),
            [name(2), name(3), name(4), "mine.bid".into()]
        );
    }

    #[test]
    fn the_oldest_go_first_after_the_clock_steps_back_and_after_a_restart() {
        let folder = tempdir().unwrap();
        record(&folder, 350, &[50, 51, 52, 10]).unwrap();
        assert_eq!(names(&folder), [10, 51, 52].map(name));
        record(&folder, 350, &[5]).unwrap();
        assert_eq!(names(&folder), [5, 10, 52].map(name));
        record(&folder, 350, &[6, 7]).unwrap();
        assert_eq!(names(&folder), [5, 6, 7].map(name));
        assert!(!folder.path().join(".order").exists());
    }

    #[test]
    fn a_time_that_comes_twice_replaces_no_file() {
        let folder = tempdir().unwrap();
        record(&folder, 999, &[1, 1]).unwrap();
        assert_eq!(names(&folder), [name(1), name(1).replace("000Z", "001Z")]);
    }

    #[test]
    fn a_start_removes_empty_files_and_prunes_before_it_writes() {
        let folder = tempdir().unwrap();
        record(&folder, 999, &[1, 2, 3]).unwrap();
        for empty in [name(4), name(5) + UNFINISHED_SUFFIX] {
            fs::write(folder.path().join(empty), "").unwrap();
        }
        let rotation = Rotation::open(folder.path(), Some(100), false).unwrap();
        rotation.file(at(6)).open().unwrap();
        assert_eq!(names(&folder), [name(3), name(6) + UNFINISHED_SUFFIX]);
    }

    #[test]
    fn pushed_files_go_first_then_refused_ones_and_each_unsent_one_is_counted() {
        let folder = tempdir().unwrap();
        record(&folder, 400, &[1, 2, 3, 4]).unwrap();
        fs::write(folder.path().join(".pushed"), name(4)).unwrap();
        fs::write(folder.path().join(".refused"), name(3)).unwrap();
        record(&folder, 400, &[5]).unwrap();
        assert_eq!(names(&folder), [1, 2, 3, 5].map(name));

        let being_pushed = File::open(folder.path().join(name(1))).unwrap();
        flock(&being_pushed, FlockOperation::LockShared).unwrap();
        let error = record(&folder, 400, &[6, 7]).unwrap_err().to_string();
        assert!(error.starts_with("2 recordings removed unsent"), "{error}");
        assert_eq!(names(&folder), [1, 5, 6, 7].map(name));
    }

    #[test]
    fn files_are_counted_even_if_the_pusher_never_started() {
        let folder = tempdir().unwrap();
        let rotation = Rotation::open(folder.path(), Some(600), true).unwrap();
        write(&rotation, &Vec::from_iter(1..=20));
        let error = rotation.finish().unwrap_err().to_string();
        assert!(error.starts_with("14 recordings removed unsent"), "{error}");
    }

    #[test]
    fn a_disk_that_stays_full_costs_only_half_of_the_files() {
        let folder = tempdir().unwrap();
        let rotation = Rotation::open(folder.path(), Some(999), false).unwrap();
        write(&rotation, &[1, 2, 3, 4, 5, 6]);
        while rotation.file(at(7)).make_room() {}
        assert_eq!(names(&folder), [4, 5, 6].map(name));
    }

    #[test]
    fn a_folder_has_one_recorder_at_a_time() {
        let folder = tempdir().unwrap();
        let _first = Rotation::open(folder.path(), None, false).unwrap();
        let error = record(&folder, 100, &[1]).unwrap_err().to_string();
        assert!(error.starts_with("another bidprof is recording"), "{error}");
    }
}
