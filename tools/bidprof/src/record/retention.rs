// SPDX-License-Identifier: GPL-2.0

//! For `--max-size`: removes the folder's old files, and counts those that `push` had not sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use super::rotation::{UNFINISHED_SUFFIX, is_recording_name};
use crate::private::{Folder, is_locked_by_another};
use crate::push_log::{PushLog, PushState};
use crate::text::say;

/// A file that lists the recordings from the oldest to the newest, for the next run. It exists only
/// while that is not the order of their names, as after the clock has stepped back.
const ORDER_FILE: &str = ".order";
/// On a full disk, a tenth of the files' size is freed, which leaves room for the [`PushLog`] too.
const FULL_DISK_DIVISOR: u64 = 10;

/// Sorts files in the order in which they were begun, whatever the clock showed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FileOrder {
    /// From an earlier run, with its line in `ORDER_FILE`.
    Listed(usize),
    /// From an earlier run, and not in `ORDER_FILE`. These are sorted by name.
    Unlisted,
    /// From this run, with its serial number.
    ThisRun(u64),
}

struct FinishedFile {
    name: String,
    size: u64,
}

pub struct Retention {
    folder: Arc<Folder>,
    /// The limit on the total size of the finished files.
    limit: u64,
    /// `--push` was given.
    is_pushing: bool,
    order_of: BTreeMap<String, FileOrder>,
    /// The most that the folder has held when the disk was full.
    size_when_full: u64,
    pub removed_unpushed: u64,
}

impl Retention {
    pub fn new(folder: Arc<Folder>, limit: u64, is_pushing: bool) -> Self {
        let order = folder.read_text(ORDER_FILE).unwrap_or_default();
        let lines = order.lines().enumerate();
        Self {
            order_of: lines
                .map(|(line, name)| (name.to_owned(), FileOrder::Listed(line)))
                .collect(),
            folder,
            limit,
            is_pushing,
            size_when_full: 0,
            removed_unpushed: 0,
        }
    }

    /// Notes the order of a file that has just been created.
    pub fn add(&mut self, name: &str, serial: u64) {
        self.order_of
            .insert(name.to_owned(), FileOrder::ThisRun(serial));
    }

    /// Removes files until the rest is within the limit.
    pub fn prune(&mut self) {
        let files = self.scan();
        let total = total_size(&files);
        self.remove(files, total.saturating_sub(self.limit));
        self.save_order();
    }

    /// Frees some space on a full disk. Returns whether a file was removed.
    pub fn make_room(&mut self) -> bool {
        // Stop at half of `size_when_full`. Removing more does not help if a file system snapshot
        // or another program takes the freed space.
        let size = self.size_with_unfinished();
        self.size_when_full = self.size_when_full.max(size);
        if size <= self.size_when_full / 2 {
            return false;
        }
        let files = self.scan();
        let wanted = total_size(&files) / FULL_DISK_DIVISOR + 1;
        let has_removed = self.remove(files, wanted) > 0;
        if has_removed {
            say!(
                "warning: the disk is full, so old recordings were removed before --max-size was reached"
            );
        }
        has_removed
    }

    fn size_with_unfinished(&self) -> u64 {
        let entries = self.folder.list().into_iter();
        entries
            .filter(|(name, _)| is_recording_name(name.trim_end_matches(UNFINISHED_SUFFIX)))
            .fold(0, |sum, (_, metadata)| sum.saturating_add(metadata.len()))
    }

    /// Returns the finished recordings, the oldest first, and brings `order_of` up to date.
    fn scan(&mut self) -> Vec<FinishedFile> {
        let (mut files, mut present) = (Vec::new(), HashSet::default());
        for (name, metadata) in self.folder.list() {
            present.insert(name.trim_end_matches(UNFINISHED_SUFFIX).to_owned());
            if is_recording_name(&name) && metadata.is_file() {
                self.order_of
                    .entry(name.clone())
                    .or_insert(FileOrder::Unlisted);
                let size = metadata.len();
                files.push(FinishedFile { name, size });
            }
        }
        self.order_of.retain(|name, _| present.contains(name));
        files.sort_by(|a, b| {
            (self.order_of[&a.name], &a.name).cmp(&(self.order_of[&b.name], &b.name))
        });
        files
    }

    /// Reads which files were sent. `None` if nobody pushes this folder.
    fn read_push_log(&self) -> Option<PushLog> {
        let is_pushed = self.is_pushing || PushLog::exists_in(&self.folder);
        is_pushed.then(|| PushLog::read(&self.folder).unwrap_or_default())
    }

    /// Frees `wanted` bytes: pushed files first, and never the newest. Returns how many files went.
    fn remove(&mut self, mut files: Vec<FinishedFile>, wanted: u64) -> usize {
        if wanted == 0 {
            return 0;
        }
        files.pop();
        let before = self.read_push_log();
        if let Some(log) = &before {
            files.sort_by_key(|it| log.get(&it.name).state);
        }
        let (mut freed, mut removed) = (0u64, Vec::new());
        for FinishedFile { name, size } in files {
            // A pusher locks the file that it is sending.
            let file = self.folder.read(&name);
            if file.as_ref().is_ok_and(is_locked_by_another) || self.folder.remove(&name).is_err() {
                continue;
            }
            self.order_of.remove(&name);
            removed.push(name);
            freed = freed.saturating_add(size);
            if freed >= wanted {
                break;
            }
        }

        // Read the log again, since a file may have been pushed meanwhile.
        if let (Some(before), Some(after)) = (before, self.read_push_log()) {
            for name in &removed {
                if ![&before, &after]
                    .map(|it| it.get(name).state)
                    .contains(&PushState::Pushed)
                {
                    self.removed_unpushed += 1;
                    say!("warning: {name} was removed to make room, before it was pushed");
                }
            }
        }
        removed.len()
    }

    fn save_order(&self) {
        let mut lines = String::new();
        if !self.order_of.values().is_sorted() {
            let mut order: Vec<_> = self
                .order_of
                .iter()
                .map(|(name, age)| (age, name))
                .collect();
            order.sort();
            lines = order.iter().flat_map(|(_, name)| [name, "\n"]).collect();
        }
        // A failure does not affect this run, which tries again after the next file.
        let _ = self.folder.replace_or_remove_if_empty(ORDER_FILE, &lines);
    }
}

fn total_size(files: &[FinishedFile]) -> u64 {
    files.iter().fold(0, |sum, it| sum.saturating_add(it.size))
}
