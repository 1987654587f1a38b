// SPDX-License-Identifier: GPL-2.0

//! The recordings of a folder that are still to be sent. Several pushers can share it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::private::{Folder, is_locked_by_another};
use crate::push_log::{self, PushEntry, PushLog, PushState};
use crate::report::inputs::recordings_in;
use crate::sudo;
use crate::text::{self, say};

const LOCK: &str = ".push-lock";

pub struct Queue {
    path: PathBuf,
    folder: Folder,
    /// Entries that could not be written yet, as on a full disk. They override the log on disk.
    unsaved: BTreeMap<String, PushEntry>,
}

/// While it exists, no other pusher sends or marks anything.
pub struct QueueLock {
    /// `None` in a folder that cannot be written to.
    _file: Option<File>,
}

fn key(recording: &Path) -> String {
    push_log::key(recording.file_name().unwrap_or_default())
}

impl Queue {
    pub fn open(path: &Path) -> Result<Self> {
        let (folder, _) = sudo::invoker_first(|| Folder::open(path))
            .with_context(|| format!("cannot read the folder {}", text::path(path)))?;
        // Even if empty, this list tells a recorder that the folder's files are meant to be sent.
        let _ = folder.open_or_create(push_log::PUSHED);
        Ok(Self {
            path: path.to_owned(),
            folder,
            unsaved: BTreeMap::new(),
        })
    }

    /// `None` if another pusher holds the lock.
    pub fn try_lock(&self) -> Option<QueueLock> {
        let file = self.folder.open_or_create(LOCK).ok();
        if file.as_ref().is_some_and(is_locked_by_another) {
            return None;
        }
        Some(QueueLock { _file: file })
    }

    fn log(&self) -> io::Result<PushLog> {
        let mut log = PushLog::read(&self.folder)?;
        for (key, &entry) in &self.unsaved {
            log.set(key, entry);
        }
        Ok(log)
    }

    fn unreadable(&self) -> String {
        let folder = text::path(&self.path);
        format!("cannot read what was pushed from {folder}")
    }

    /// The recordings in this state, the oldest first.
    pub fn list(&self, state: PushState) -> Result<Vec<PathBuf>> {
        // The log is read first, so that a file that is pushed and removed meanwhile is not listed.
        let log = self.log().with_context(|| self.unreadable())?;
        let mut paths = recordings_in(&self.path).with_context(|| self.unreadable())?;
        paths.retain(|it| log.get(&key(it)).state == state);
        Ok(paths)
    }

    pub fn get(&self, _: &QueueLock, recording: &Path) -> Result<PushEntry> {
        let log = self.log().with_context(|| self.unreadable())?;
        Ok(log.get(&key(recording)))
    }

    pub fn set(&mut self, lock: &QueueLock, recording: &Path, entry: PushEntry) {
        let has_warned = !self.unsaved.is_empty();
        self.unsaved.insert(key(recording), entry);
        match self.save(lock) {
            Err(error) if !has_warned => say!(
                "warning: cannot note in {} what was pushed: {error}; another run may send it again",
                text::path(&self.path)
            ),
            _ => {}
        }
    }

    /// Tries again to write the entries that could not be written.
    pub fn save_pending(&mut self) {
        if !self.unsaved.is_empty() {
            let _ = self.try_lock().map(|lock| self.save(&lock));
        }
    }

    fn save(&mut self, _: &QueueLock) -> io::Result<()> {
        self.log()?.write(&self.folder)?;
        self.unsaved.clear();
        Ok(())
    }
}
