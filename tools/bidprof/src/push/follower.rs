// SPDX-License-Identifier: GPL-2.0

//! `record --push`. Naming frames and waiting for a server happen in a process of their own, so
//! that they cost the recorder no samples and no memory.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use super::http::Client;
use crate::cli;
use crate::text::say;

/// A running `bidprof push --follow`. Dropping it asks for a last try, and waits for that.
pub struct Follower(Child);

impl Follower {
    pub fn start(options: &cli::Record) -> Result<Option<Self>> {
        let Some(endpoint) = &options.push else {
            return Ok(None);
        };
        // What is wrong with the set-up is said before anything is recorded.
        Client::new(endpoint).context("--push")?;
        let mut command = Command::new(env::current_exe()?);
        command.args(["push", "--follow"]);
        command.args(options.quiet.then_some("--quiet"));
        if let Some(store) = &options.store {
            command.arg("--store").arg(store);
        }
        command.arg("--").arg(&options.output).arg(endpoint.url());
        // Ctrl-C is for the recorder, whose last file is still to be sent.
        command.process_group(0);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
        Ok(Some(Self(child.context("cannot start bidprof push")?)))
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        if let Some(status) = self.0.wait().ok().filter(|it| it.code().is_none()) {
            say!("warning: bidprof push ended with {status}; run it to send what is left");
        }
    }
}
