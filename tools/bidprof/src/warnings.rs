// SPDX-License-Identifier: GPL-2.0

//! Collects warnings from the recorder's threads. Each is printed and stored in the recording once.

use std::sync::{Arc, Mutex};

use foldhash::HashSet;

use crate::pool::lock;

/// The limit for each file of a recording, since any user can cause endless warnings.
const MAX_WARNINGS: usize = 500;

#[derive(Default)]
struct WarningLog {
    seen: HashSet<String>,
    new: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Warnings(Arc<Mutex<WarningLog>>);

impl Warnings {
    pub fn add(&self, warning: impl Into<String>) {
        let mut log = lock(&self.0);
        let warning = match log.seen.len() {
            ..MAX_WARNINGS => warning.into(),
            _ => format!("there are more than these {MAX_WARNINGS} warnings"),
        };
        if log.seen.insert(warning.clone()) {
            log.new.push(warning);
        }
    }

    /// Returns the warnings that were added since the last call.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0).new)
    }

    /// Lets each warning be added once more, for the next file.
    pub fn forget(&self) {
        lock(&self.0).seen.clear();
    }
}
