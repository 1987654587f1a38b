// SPDX-License-Identifier: GPL-2.0

//! libbpf's errors, with their causes.

use std::sync::Mutex;

use anyhow::{Result, anyhow};
use libbpf_rs::{ErrorKind, PrintLevel};

use super::requirements::DENIED;
use crate::text;

/// libbpf's warnings since the last call of `explained`. They hold the verifier's log.
static WARNINGS: Mutex<String> = Mutex::new(String::new());

/// Makes a libbpf call, and adds what libbpf had to say to its error.
pub fn explained<T>(call: impl FnOnce() -> libbpf_rs::Result<T>) -> Result<T> {
    const LINES: usize = 60;
    fn warnings() -> std::sync::MutexGuard<'static, String> {
        WARNINGS.lock().unwrap_or_else(|poison| poison.into_inner())
    }
    warnings().clear();
    libbpf_rs::set_print(Some((PrintLevel::Warn, |_, line| {
        warnings().push_str(&line)
    })));
    call().map_err(|error| {
        let warnings = warnings();
        let lines: Vec<_> = warnings.lines().collect();
        let mut message = format!("{error:#}");
        if error.kind() == ErrorKind::PermissionDenied && !warnings.contains("processed ") {
            message += &format!("; {DENIED}");
        }
        for line in &lines[lines.len().saturating_sub(LINES)..] {
            message += &format!("\n    {}", text::printable(line.as_bytes()));
        }
        anyhow!(message)
    })
}
