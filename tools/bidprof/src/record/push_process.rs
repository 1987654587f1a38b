// SPDX-License-Identifier: GPL-2.0

//! `record --push`. Naming frames and waiting for a server happen in a process of their own, so
//! that they cost the recorder no samples and no memory.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};

use super::signals::Signals;
use crate::cli;
use crate::text::say;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(60);
/// How long the pusher gets for its last try. systemd kills the recorder after 90 s.
const EXIT_TIMEOUT: Duration = Duration::from_secs(60);

/// A `bidprof push --follow` that is restarted when it dies.
pub struct PushProcess {
    /// Dropping this ends the supervisor thread.
    stop: Sender<()>,
    supervisor: JoinHandle<Option<Child>>,
}

/// Restarts `child` whenever it dies. Once `stop` is closed, returns the process that then runs.
fn supervise(mut command: Command, mut child: Child, stop: &Receiver<()>) -> Option<Child> {
    let is_stopped_within = |time| stop.recv_timeout(time) != Err(RecvTimeoutError::Timeout);
    let (mut started, mut delay) = (Instant::now(), Duration::ZERO);
    loop {
        let mut is_stopped = is_stopped_within(CHECK_INTERVAL);
        if let Ok(Some(status)) = child.try_wait() {
            say!("warning: bidprof push ended with {status}, and is started again");
            if started.elapsed() > MAX_RESTART_DELAY {
                delay = Duration::ZERO;
            }
            is_stopped |= is_stopped_within(delay);
            delay = (2 * delay + CHECK_INTERVAL).min(MAX_RESTART_DELAY);
            started = Instant::now();
            match command.spawn() {
                Ok(new) => child = new,
                Err(error) => {
                    say!("warning: cannot start bidprof push: {error}");
                    if is_stopped {
                        return None;
                    }
                }
            }
        }
        if is_stopped {
            return Some(child);
        }
    }
}

impl PushProcess {
    pub fn start(options: &cli::Record) -> Result<Option<Self>> {
        let Some(endpoint) = &options.push else {
            return Ok(None);
        };
        let mut command = Command::new(env::current_exe()?);
        command.args(["push", "--follow"]);
        command.args(options.quiet.then_some("--quiet"));
        if let Some(store) = &options.store {
            command.arg("--store").arg(store);
        }
        command.arg("--").arg(&options.output).arg(endpoint.url());
        // Keep Ctrl-C from the pusher, which still has to send the last file.
        command.process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null());
        let child = command.spawn().context("cannot start bidprof push")?;
        let (stop, stopped) = mpsc::channel();
        let supervisor =
            thread::Builder::new().spawn(move || supervise(command, child, &stopped))?;
        Ok(Some(Self { stop, supervisor }))
    }

    /// Closes the pusher's input, which asks it for a last try. Waits until it ends or a signal
    /// comes.
    pub fn finish(self) -> Result<()> {
        let signals = Signals::catch()?;
        drop(self.stop);
        let Ok(Some(mut child)) = self.supervisor.join() else {
            return Ok(());
        };
        drop(child.stdin.take());
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while child.try_wait()?.is_none() {
            if signals.take() || Instant::now() > deadline {
                kill_process_group(Pid::from_child(&child), Signal::KILL)?;
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
        if child.wait()?.code().is_none() {
            say!("warning: bidprof push did not finish; run it to send what is left");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_process_that_has_died_is_replaced_even_for_the_last_try() {
        let mut dead = Command::new("false").spawn().unwrap();
        dead.wait().unwrap();
        let mut command = Command::new("echo");
        command.arg("again").stdout(Stdio::piped());
        let (_, stopped) = mpsc::channel();
        let mut child = supervise(command, dead, &stopped).unwrap();
        let mut said = String::new();
        child
            .stdout
            .take()
            .unwrap()
            .read_to_string(&mut said)
            .unwrap();
        child.wait().unwrap();
        assert_eq!(said, "again\n");
    }
}
