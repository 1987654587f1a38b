// SPDX-License-Identifier: GPL-2.0

//! Holds newly mapped files open, since one may be deleted before its first sample is handled. Each
//! takes a descriptor and keeps its mount busy, so their number and time are limited.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::{Arc, Mutex, Weak};

use rustix::process::{Resource, getrlimit};

use crate::clock::{self, MILLISECOND, Time};
use crate::pool::lock;

/// Twice the longest time that a sample stays in its ring.
const HOLD_TIME: Time = 500 * MILLISECOND;
const MAX_FILES: u64 = 1024;

/// A token that a mapping owns. When the mapping drops it, the mapping's file can be closed.
pub type Lease = Arc<()>;

struct HeldFile {
    /// The serial number of its `Binary`.
    key: u64,
    file: File,
    /// The lease of the mapping that needs the file, and when that was last renewed. `None` once
    /// the file has been sampled: then it stays open until `take`.
    claim: Option<(Weak<()>, Time)>,
}

fn claim(lease: Option<&Lease>) -> Option<(Weak<()>, Time)> {
    lease.map(|lease| (Arc::downgrade(lease), clock::now()))
}

impl HeldFile {
    fn is_expired(&self, now: Time) -> bool {
        self.claim
            .as_ref()
            .is_some_and(|(lease, since)| lease.strong_count() == 0 || since + HOLD_TIME < now)
    }
}

/// Closing a file can block, so none is closed while `held` is locked.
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

    /// Holds `file` until `lease` is dropped or `HOLD_TIME` has passed, or with no lease until
    /// `take`. If too many are held, closes the oldest that has a lease, or else `file`.
    pub fn hold(&self, key: u64, file: File, lease: Option<&Lease>) {
        if self.renew(key, lease) {
            return;
        }
        let mut held = lock(&self.held);
        let claim = claim(lease);
        held.push_back(HeldFile { key, file, claim });
        let oldest_unsampled = held.iter().position(|it| it.claim.is_some());
        let surplus = (held.len() > self.capacity)
            .then(|| held.remove(oldest_unsampled.unwrap_or(self.capacity)));
        drop(held);
        drop(surplus);
    }

    /// If the file is held, renews its hold as `hold` would, and returns true.
    pub fn renew(&self, key: u64, lease: Option<&Lease>) -> bool {
        let mut held = lock(&self.held);
        let Some(found) = held.iter_mut().find(|it| it.key == key) else {
            return false;
        };
        if found.claim.is_some() {
            found.claim = claim(lease);
        }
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

    pub fn close_expired(&self, now: Time) {
        let mut held = lock(&self.held);
        let expired: VecDeque<_>;
        (expired, *held) = held.drain(..).partition(|it| it.is_expired(now));
        drop(held);
        drop(expired);
    }
}
