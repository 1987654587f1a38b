// SPDX-License-Identifier: GPL-2.0

//! What any thread of the recorder has to tell the user, and the recording's reader.

use std::sync::{Arc, Mutex};

use foldhash::HashSet;

use crate::pool::lock;

/// For each file of a recording. Any user can cause warnings without end.
const MAX_WARNINGS: usize = 500;

#[derive(Default)]
struct State {
    seen: HashSet<String>,
    new: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Warnings(Arc<Mutex<State>>);

impl Warnings {
    pub fn add(&self, warning: impl Into<String>) {
        let mut state = lock(&self.0);
        let warning = match state.seen.len() {
            ..MAX_WARNINGS => warning.into(),
            _ => format!("there are more than these {MAX_WARNINGS} warnings"),
        };
        if state.seen.insert(warning.clone()) {
            state.new.push(warning);
        }
    }

    /// Those that have not been taken before.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0).new)
    }

    /// Lets each be given once more.
    pub fn forget(&self) {
        lock(&self.0).seen.clear();
    }
}
