// SPDX-License-Identifier: GPL-2.0

//! The signals that end a recording.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::procfs;

pub struct Signals(Arc<AtomicBool>);

/// Whether bidprof was started with the signal ignored, as `nohup` does for SIGHUP.
fn is_ignored(signal: i32) -> bool {
    procfs::status(std::process::id(), "SigIgn")
        .and_then(|mask| u64::from_str_radix(&mask, 16).ok())
        .is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
}

impl Signals {
    /// Installs handlers. Unlike ignored signals, those are not inherited by the command.
    pub fn catch() -> Result<Self> {
        let has_come = Arc::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            if signal != SIGHUP || !is_ignored(SIGHUP) {
                signal_hook::flag::register(signal, Arc::clone(&has_come))?;
            }
        }
        // With a handler, the limit on file size makes `write` fail rather than kill bidprof.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        Ok(Self(has_come))
    }

    /// Whether a signal has come since the last call.
    pub fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}
