// SPDX-License-Identifier: GPL-2.0

//! What is recorded: a command, some processes, a cgroup, or everything.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::{fmt, io};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, Signal};

use crate::capture::bpf::{Recorder, Scope};
use crate::capture::threads::ThreadChoice;
use crate::clock::{self, SECOND, Time};
use crate::process::cgroups;
use crate::warnings::Warnings;
use crate::{cli, procfs, text};

pub enum RecordTarget {
    All,
    Cgroup {
        path: PathBuf,
        folder: File,
    },
    Processes {
        pids: Vec<u32>,
        /// One for each process that may still run.
        exit_fds: Vec<OwnedFd>,
    },
    Command {
        words: Vec<OsString>,
        running: Option<(Child, OwnedFd)>,
    },
}

fn process_of(tid: u32) -> Option<u32> {
    procfs::status(tid, "Tgid")?.parse().ok()
}

/// Opens a descriptor that becomes readable when the process has exited.
pub fn exit_fd(pid: u32) -> Result<OwnedFd> {
    let pid = Pid::from_raw(pid as i32).context("0 is no process")?;
    Ok(rustix::process::pidfd_open(pid, PidfdFlags::empty())?)
}

pub fn exits_within(limit: Time, exit_fd: &OwnedFd) -> bool {
    let mut fds = [PollFd::new(exit_fd, PollFlags::IN)];
    poll(&mut fds, Some(&clock::timespec(limit))) == Ok(1)
}

fn follow(recorder: &Recorder, pids: &[u32]) -> Result<()> {
    let now = clock::now();
    ensure!(
        pids.iter().all(|&pid| recorder.follow(pid, now)),
        "too many processes to follow; use -a"
    );
    Ok(())
}

impl RecordTarget {
    pub fn new(options: &cli::Record, warnings: &Warnings) -> Result<Self> {
        if options.command.is_empty() {
            return Self::running(options.cgroup.as_deref(), &options.pid, warnings);
        }
        Ok(Self::Command {
            words: options.command.clone(),
            running: None,
        })
    }

    /// The cgroup, or else the processes of these threads, or else everything.
    pub fn running(cgroup: Option<&Path>, tids: &[u32], warnings: &Warnings) -> Result<Self> {
        if let Some(path) = cgroup {
            let (path, folder) = (path.into(), cgroups::open(path)?);
            return Ok(Self::Cgroup { path, folder });
        } else if tids.is_empty() {
            return Ok(Self::All);
        }
        let (mut pids, mut exit_fds) = (Vec::new(), Vec::new());
        for &tid in tids {
            let pid = process_of(tid).with_context(|| format!("there is no process {tid}"))?;
            if pid != tid {
                warnings.add(format!(
                    "{tid} is a thread, so its whole process {pid} is recorded; `report --tid {tid}` shows the thread alone"
                ));
            }
            if !pids.contains(&pid) {
                pids.push(pid);
                exit_fds.push(exit_fd(pid).with_context(|| format!("cannot watch process {pid}"))?);
            }
        }
        Ok(Self::Processes { pids, exit_fds })
    }

    pub fn scope(&self) -> Scope<'_> {
        match self {
            Self::All => Scope::All,
            Self::Cgroup { folder, .. } => Scope::Cgroup(folder),
            Self::Processes { .. } => Scope::Processes,
            Self::Command { .. } => Scope::Command,
        }
    }

    /// Spares an iterator the threads that a snapshot leaves out anyway.
    pub fn thread_choice(&self) -> ThreadChoice {
        match self {
            Self::Processes { pids, .. } if pids.len() == 1 => ThreadChoice::Process(pids[0]),
            _ => ThreadChoice::All,
        }
    }

    /// Whether any process may be sampled at any time.
    pub fn is_everything(&self) -> bool {
        matches!(self, Self::All | Self::Cgroup { .. })
    }

    /// As `follow_running`, without the descendants of the processes that were named.
    pub fn follow_named(&self, recorder: &Recorder) -> Result<()> {
        match self {
            Self::Processes { pids, .. } => follow(recorder, pids),
            _ => Ok(()),
        }
    }

    /// Tells the BPF programs which running processes to record. Returns all that may be sampled.
    pub fn follow_running(&self, recorder: &Recorder) -> Result<Vec<u32>> {
        let pids = match self {
            Self::All | Self::Cgroup { .. } => return Ok(procfs::processes()),
            Self::Command { .. } => return Ok(Vec::new()),
            Self::Processes { pids, .. } => pids,
        };
        // Follow these first, so that a child that is forked during the listing is not missed.
        follow(recorder, pids)?;
        let family = procfs::with_descendants(pids);
        follow(recorder, &family)?;
        Ok(family)
    }

    /// The process ID and thread ID of each recorded thread. `running` is from `follow_running`.
    pub fn threads(&self, running: &[u32]) -> Vec<(u32, u32)> {
        let mut threads: Vec<_> = match self {
            Self::Cgroup { folder, .. } => {
                let threads = cgroups::threads(&procfs::path_of(folder)).into_iter();
                threads
                    .filter_map(|tid| Some((process_of(tid)?, tid)))
                    .collect()
            }
            _ => running
                .iter()
                .flat_map(|&pid| procfs::threads(pid).into_iter().map(move |tid| (pid, tid)))
                .collect(),
        };
        threads.retain(|&(pid, _)| pid != std::process::id());
        threads
    }

    /// Starts the command, if there is one. `open_files` is the limit that bidprof had at its
    /// start.
    pub fn start(&mut self, open_files: Rlimit, stdout_is_taken: bool) -> Result<Option<u32>> {
        let Self::Command { words, running } = self else {
            return Ok(None);
        };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        if stdout_is_taken {
            command.stdout(io::stderr());
        }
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
            Self::All | Self::Cgroup { .. } => None,
            Self::Processes { exit_fds, .. } => exit_fds.last().map(OwnedFd::as_fd),
            Self::Command { running, .. } => running.as_ref().map(|(_, fd)| fd.as_fd()),
        }
    }

    /// Call this when `exit_fd` has become readable. Returns whether nothing is left to record.
    pub fn note_exit(&mut self) -> bool {
        let Self::Processes { exit_fds, .. } = self else {
            return true;
        };
        exit_fds.pop();
        exit_fds.is_empty()
    }

    /// Ends a command that still runs. Returns the status of one that ended by itself.
    pub fn end(&mut self, interrupted: bool) -> Result<ExitCode> {
        let Self::Command {
            running: Some((child, exit_fd)),
            ..
        } = self
        else {
            return Ok(ExitCode::SUCCESS);
        };
        // Ctrl-C has reached the command too: let it clean up.
        if exits_within(if interrupted { SECOND } else { 0 }, exit_fd) {
            let status = child.wait()?;
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            let code = if interrupted { 0 } else { code.unwrap_or(0) };
            return Ok((code as u8).into());
        }
        let signalled = rustix::process::pidfd_send_signal(&*exit_fd, Signal::TERM).is_ok();
        if signalled && exits_within(5 * SECOND, exit_fd) {
            child.wait()?;
        } else {
            text::say!("warning: the command still runs, as process {}", child.id());
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl fmt::Display for RecordTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all processes"),
            Self::Cgroup { path, .. } => write!(f, "cgroup {}", text::path(path)),
            Self::Processes { pids, .. } => {
                let list: Vec<_> = pids.iter().map(u32::to_string).collect();
                let plural = if pids.len() > 1 { "es" } else { "" };
                write!(f, "process{plural} {}", list.join(", "))
            }
            Self::Command { words, .. } => {
                f.write_str(&text::printable(words.join(" ".as_ref()).as_bytes()))
            }
        }
    }
}
