// SPDX-License-Identifier: GPL-2.0

//! Files that are held open, since they may be deleted before their first sample is seen.
//! Each takes a descriptor and keeps its mount busy, so there are few, and not for long.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::{Arc, Mutex, Weak};

use rustix::process::{Resource, getrlimit};

use crate::clock::{self, MILLISECOND, Time};
use crate::pool::lock;

/// Twice the longest time that a sample stays in its ring.
const HOLD_TIME: Time = 500 * MILLISECOND;
const MAX_FILES: u64 = 1024;

/// A mapping holds one of these for as long as it lasts.
pub type Lease = Arc<()>;

struct HeldFile {
    key: u64,
    file: File,
    /// The mapping that needs it, and since when. `None` once it has been sampled: it then stays
    /// until it is taken.
    claim: Option<(Weak<()>, Time)>,
}

impl HeldFile {
    fn is_expired(&self, now: Time) -> bool {
        self.claim
            .as_ref()
            .is_some_and(|(lease, since)| lease.strong_count() == 0 || since + HOLD_TIME < now)
    }
}

/// No file is closed under the lock: closing can block.
pub struct OpenFiles {
    held: Mutex<VecDeque<HeldFile>>,
    capacity: usize,
}

impl OpenFiles {
    pub fn new() -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            held: Mutex::default(),
            capacity: (limit / 4).min(MAX_FILES) as usize,
        }
    }

    /// Holds `file` for a while under `lease`, or with none until it is taken, if there is room.
    pub fn hold(&self, key: u64, file: File, lease: Option<&Lease>) {
        if self.renew(key, lease) {
            return;
        }
        let mut held = lock(&self.held);
        let claim = lease.map(|lease| (Arc::downgrade(lease), clock::now()));
        held.push_back(HeldFile { key, file, claim });
        let oldest_unsampled = held.iter().position(|it| it.claim.is_some());
        let surplus = (held.len() > self.capacity)
            .then(|| held.remove(oldest_unsampled.unwrap_or(self.capacity)));
        drop(held);
        drop(surplus);
    }

    /// As `hold`, for a file that may be held already. Returns whether it is.
    pub fn renew(&self, key: u64, lease: Option<&Lease>) -> bool {
        let mut held = lock(&self.held);
        let Some(found) = held.iter_mut().find(|it| it.key == key) else {
            return false;
        };
        found.claim = found
            .claim
            .take()
            .and(lease.map(|lease| (Arc::downgrade(lease), clock::now())));
        true
    }

    pub fn take(&self, key: u64) -> Option<File> {
        let mut held = lock(&self.held);
        let index = held.iter().position(|it| it.key == key)?;
        held.remove(index).map(|it| it.file)
    }

    pub fn has_expired(&self, now: Time) -> bool {
        lock(&self.held).iter().any(|it| it.is_expired(now))
    }

    /// Closes those whose time is up.
    pub fn close_expired(&self, now: Time) {
        let (mut held, mut expired) = (lock(&self.held), Vec::new());
        while let Some(index) = held.iter().position(|it| it.is_expired(now)) {
            expired.extend(held.remove(index).map(|it| it.file));
        }
        drop(held);
        drop(expired);
    }
}
