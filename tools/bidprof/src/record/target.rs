// SPDX-License-Identifier: GPL-2.0

//! What is recorded: a command, a process, or everything.

use std::ffi::OsString;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, Signal};

use crate::capture::bpf::Scope;
use crate::{cli, procfs, text};

pub enum Target {
    All,
    Process {
        pid: u32,
        exit_fd: OwnedFd,
    },
    Command {
        words: Vec<OsString>,
        running: Option<(Child, OwnedFd)>,
    },
}

/// Becomes readable when the process has exited.
fn exit_fd(pid: u32) -> Result<OwnedFd> {
    let pid = Pid::from_raw(pid as i32).context("0 is no process")?;
    Ok(rustix::process::pidfd_open(pid, PidfdFlags::empty())?)
}

fn exits_within(seconds: i64, exit_fd: &OwnedFd) -> bool {
    let limit = Timespec {
        tv_sec: seconds,
        tv_nsec: 0,
    };
    poll(&mut [PollFd::new(exit_fd, PollFlags::IN)], Some(&limit)) == Ok(1)
}

impl Target {
    pub fn new(options: &cli::Record) -> Result<Self> {
        Ok(match options.pid {
            Some(thread) => {
                let pid = procfs::status(thread, "Tgid").and_then(|pid| pid.parse().ok());
                let pid = pid.with_context(|| format!("there is no process {thread}"))?;
                let exit_fd =
                    exit_fd(pid).with_context(|| format!("cannot watch process {pid}"))?;
                Self::Process { pid, exit_fd }
            }
            None if options.all => Self::All,
            None => Self::Command {
                words: options.command.clone(),
                running: None,
            },
        })
    }

    pub fn scope(&self) -> Scope {
        match self {
            Self::All => Scope::All,
            Self::Process { .. } => Scope::Family,
            Self::Command { .. } => Scope::Command,
        }
    }

    /// Starts the command, if there is one, with the limit that bidprof was given.
    pub fn start(&mut self, open_files: Rlimit) -> Result<Option<u32>> {
        let Self::Command { words, running } = self else {
            return Ok(None);
        };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        let restore = move || Ok(rustix::process::setrlimit(Resource::Nofile, open_files)?);
        // SAFETY: `restore` makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(restore) };
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {}", text::printable(words[0].as_bytes())))?;
        let pid = child.id();
        *running = Some((child, exit_fd(pid)?));
        Ok(Some(pid))
    }

    pub fn exit_fd(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::All => None,
            Self::Process { exit_fd, .. } => Some(exit_fd.as_fd()),
            Self::Command { running, .. } => running.as_ref().map(|(_, fd)| fd.as_fd()),
        }
    }

    /// Ends a command that still runs. Returns the status of one that ended by itself.
    pub fn end(self, interrupted: bool) -> Result<ExitCode> {
        let Self::Command {
            running: Some((mut child, exit_fd)),
            ..
        } = self
        else {
            return Ok(ExitCode::SUCCESS);
        };
        // Ctrl-C has reached the command too: let it clean up.
        if exits_within(interrupted.into(), &exit_fd) {
            let status = child.wait()?;
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok((code.filter(|_| !interrupted).unwrap_or(0) as u8).into());
        }
        let signalled = rustix::process::pidfd_send_signal(&exit_fd, Signal::TERM).is_ok();
        if signalled && exits_within(5, &exit_fd) {
            child.wait()?;
        } else {
            text::say!("warning: the command still runs, as process {}", child.id());
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all processes"),
            Self::Process { pid, .. } => write!(f, "process {pid}"),
            Self::Command { words, .. } => {
                f.write_str(&text::printable(words.join(" ".as_ref()).as_bytes()))
            }
        }
    }
}
