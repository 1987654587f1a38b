// SPDX-License-Identifier: GPL-2.0

//! Which recordings of a folder have been pushed, in whole or in part, and which were refused.
//!
//! The lists are text files in the folder. Each is replaced whole, so reading needs no lock.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;

use crate::private::Folder;
use crate::text;

/// These two lists have a file's name on each line.
pub const PUSHED: &str = ".pushed";
pub const REFUSED: &str = ".refused";
/// This list has `STACKS REQUESTS NAME` on each line.
const PARTLY_PUSHED: &str = ".partly-pushed";

/// In the order in which recordings are removed to make room.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PushState {
    Pushed,
    Refused,
    #[default]
    Waiting,
}

/// How much of a recording the server has accepted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PushProgress {
    pub stacks: usize,
    pub requests: u64,
}

#[derive(Clone, Copy, Default)]
pub struct PushEntry {
    pub state: PushState,
    pub accepted: PushProgress,
}

/// The entries, by the `key` of each file's name.
#[derive(Default)]
pub struct PushLog(BTreeMap<String, PushEntry>);

/// A file's name as the lists have it.
pub fn key(name: &OsStr) -> String {
    text::printable(name.as_bytes())
}

fn parse_partly_pushed(line: &str) -> Option<(&str, PushProgress)> {
    let (stacks, rest) = line.split_once(' ')?;
    let (requests, name) = rest.split_once(' ')?;
    let accepted = PushProgress {
        stacks: stacks.parse().ok()?,
        requests: requests.parse().ok()?,
    };
    Some((name, accepted))
}

impl PushLog {
    /// Whether `push` has ever run on this folder.
    pub fn exists_in(folder: &Folder) -> bool {
        folder.has(PUSHED)
    }

    pub fn read(folder: &Folder) -> io::Result<Self> {
        let mut entries = BTreeMap::<String, PushEntry>::new();
        let partly_pushed = folder.read_text(PARTLY_PUSHED)?;
        for (name, accepted) in partly_pushed.lines().filter_map(parse_partly_pushed) {
            entries.entry(name.to_owned()).or_default().accepted = accepted;
        }
        for (list, state) in [(REFUSED, PushState::Refused), (PUSHED, PushState::Pushed)] {
            for name in folder.read_text(list)?.lines() {
                entries.entry(name.to_owned()).or_default().state = state;
            }
        }
        Ok(Self(entries))
    }

    pub fn get(&self, key: &str) -> PushEntry {
        self.0.get(key).copied().unwrap_or_default()
    }

    pub fn set(&mut self, key: &str, entry: PushEntry) {
        self.0.insert(key.to_owned(), entry);
    }

    /// Leaves out the recordings that are gone.
    pub fn write(&self, folder: &Folder) -> io::Result<()> {
        let present = fs::read_dir(folder.path())?.map(|it| Ok(key(&it?.file_name())));
        let present = present.collect::<io::Result<BTreeSet<_>>>()?;
        let [mut pushed, mut refused, mut partly_pushed] = [const { String::new() }; 3];
        for (name, entry) in self.0.iter().filter(|(name, _)| present.contains(*name)) {
            match entry.state {
                PushState::Pushed => pushed += &format!("{name}\n"),
                PushState::Refused => refused += &format!("{name}\n"),
                PushState::Waiting => {}
            }
            let PushProgress { stacks, requests } = entry.accepted;
            if entry.state != PushState::Pushed && stacks > 0 {
                partly_pushed += &format!("{stacks} {requests} {name}\n");
            }
        }
        folder.replace(PUSHED, &pushed)?;
        folder.replace_or_remove_if_empty(REFUSED, &refused)?;
        folder.replace_or_remove_if_empty(PARTLY_PUSHED, &partly_pushed)
    }
}
