// SPDX-License-Identifier: GPL-2.0

//! Adds libbpf's log, which has the cause, to its errors.

use std::sync::Mutex;

use anyhow::{Result, anyhow};
use libbpf_rs::{ErrorKind, PrintLevel};

use super::requirements::DENIED;
use crate::pool::lock;
use crate::text;

/// libbpf's warnings since the last call of `with_log`. They hold the verifier's log.
static LOG: Mutex<String> = Mutex::new(String::new());

/// Makes a libbpf call. If that fails, the error has the last lines of libbpf's log.
pub fn with_log<T>(call: impl FnOnce() -> libbpf_rs::Result<T>) -> Result<T> {
    const LINES: usize = 60;
    lock(&LOG).clear();
    libbpf_rs::set_print(Some((PrintLevel::Warn, |_, line| {
        lock(&LOG).push_str(&line)
    })));
    call().map_err(|error| {
        let log = lock(&LOG);
        let lines: Vec<_> = log.lines().collect();
        let mut message = format!("{error:#}");
        // The verifier refuses with the same error, and logs how much it has "processed".
        if error.kind() == ErrorKind::PermissionDenied && !log.contains("processed ") {
            message += &format!("; {DENIED}");
        }
        for line in &lines[lines.len().saturating_sub(LINES)..] {
            message += &format!("\n    {}", text::printable(line.as_bytes()));
        }
        anyhow!(message)
    })
}
