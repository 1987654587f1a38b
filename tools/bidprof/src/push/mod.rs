// SPDX-License-Identifier: GPL-2.0

//! `bidprof push`: sends the finished recordings of a folder to an OTLP server.

mod follower;
mod http;
mod ledger;

use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::cli;
use crate::files::open_regular;
use crate::output::otlp;
use crate::profile::{Filter, Keep, Merger};
use crate::report::inputs;
use crate::symbolize::Locator;
use crate::text::{self, say};
pub use follower::Follower;
use http::{Answer, Body, Client};
use ledger::Ledger;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
/// Whatever the server asks for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// Without `--follow`, how long one recording is tried again.
const PATIENCE: Duration = Duration::from_secs(10);
/// Once the recorder has ended, no further recording is begun after this long.
const LAST_CALL: Duration = Duration::from_secs(10);

/// Grows with each failure. The jitter keeps a fleet from coming back all at once.
fn backoff(failures: u32) -> Duration {
    let chance = RandomState::new().hash_one(failures) as f64 / u64::MAX as f64;
    let delay = FIRST_DELAY.saturating_mul(2u32.saturating_pow(failures));
    delay.min(LONGEST_DELAY).mul_f64(0.5 + chance)
}

/// Returns whether standard input was closed within `length`.
fn wait_for_close(length: Duration) -> bool {
    let (stdin, end) = (io::stdin(), Instant::now() + length);
    loop {
        let left = Timespec::try_from(end.saturating_duration_since(Instant::now()));
        match poll(
            &mut [PollFd::new(&stdin, PollFlags::IN)],
            left.ok().as_ref(),
        ) {
            Ok(0) => return false,
            Ok(_) if rustix::io::read(&stdin, &mut [0; 256]).unwrap_or(0) == 0 => return true,
            _ if Instant::now() >= end => return false,
            _ => {}
        }
    }
}

/// `None` if it has no samples.
fn encode(path: &Path, locator: &Locator) -> Result<Option<Body>> {
    let filter = Filter::default();
    let mut merger = Merger::new(&filter, Keep::Origins);
    merger.add("it", BufReader::new(open_regular(path)?))?;
    merger.end()?;
    let profile = merger.finish(locator)?;
    (!profile.stacks.is_empty())
        .then(|| Body::new(&otlp::encode(&profile)))
        .transpose()
}

struct Sender<'a> {
    options: &'a cli::Push,
    client: Client,
    locator: Locator,
    ledger: Ledger,
    /// With `--follow`, when standard input was closed.
    closed: Option<Instant>,
    /// The last warning that the server is away. It is not repeated.
    trouble: Option<String>,
    sent: u64,
    refused: u64,
}

impl Sender<'_> {
    fn is_following(&self) -> bool {
        self.options.follow && self.closed.is_none()
    }

    /// Ends early if standard input is closed while that is watched.
    fn pause(&mut self, length: Duration) {
        if !self.options.follow {
            std::thread::sleep(length);
        } else if self.closed.is_none() && wait_for_close(length) {
            self.closed = Some(Instant::now());
        }
    }

    /// Tries until there is a final answer. `None` if the recording is left waiting, or is gone.
    fn deliver(&mut self, path: &Path, body: &mut Body) -> Result<Option<Answer>> {
        let began = Instant::now();
        for failures in 0.. {
            let (cause, asked) = match self.client.send(body)? {
                Answer::Later(cause, asked) => (cause, asked),
                last => return Ok(Some(last)),
            };
            if self.trouble.is_none() {
                say!(
                    "warning: cannot push to {}: {cause}; recordings wait on disk",
                    self.options.url
                );
            }
            self.trouble = Some(cause);
            let delay = asked
                .filter(|it| !it.is_zero())
                .map_or_else(|| backoff(failures), |it| it.min(LONGEST_RETRY_AFTER));
            if self.closed.is_some() || !self.options.follow && began.elapsed() + delay > PATIENCE {
                break;
            }
            self.pause(delay);
            // A last try must not come sooner than the server asked.
            if self.closed.is_some() && asked.is_some() || !path.exists() {
                break;
            }
        }
        Ok(None)
    }

    /// Returns whether to go on with the next recording.
    fn push(&mut self, path: &Path) -> Result<bool> {
        let answer = match encode(path, &self.locator) {
            Ok(Some(mut body)) => self.deliver(path, &mut body)?,
            Ok(None) => Some(Answer::Accepted(None)),
            Err(_) if !path.exists() => None,
            Err(error) => Some(Answer::Refused(format!("{error:#}"))),
        };
        let name = text::path(path);
        match answer {
            Some(Answer::Accepted(remark)) => {
                self.sent += 1;
                if self.trouble.take().is_some() {
                    say!("{} is back", self.options.url);
                }
                remark.inspect(|it| say!("warning: of {name}, the server says: {it}"));
            }
            Some(Answer::Refused(cause)) => {
                self.refused += 1;
                say!("warning: {name} is not pushed, and will not be tried again: {cause}");
            }
            _ if path.exists() => return Ok(false),
            _ => {
                say!("warning: {name} was deleted before it could be pushed");
                return Ok(true);
            }
        }
        if let Err(error) = self.ledger.mark(path) {
            say!("warning: {error:#}; after a restart, {name} is pushed again");
        }
        Ok(true)
    }

    fn push_all(&mut self) -> Result<()> {
        loop {
            let is_last_look = !self.is_following();
            for path in self.ledger.waiting()? {
                self.pause(Duration::ZERO);
                if self.closed.is_some_and(|it| it.elapsed() > LAST_CALL) || !self.push(&path)? {
                    return Ok(());
                }
            }
            if is_last_look {
                return Ok(());
            }
            self.pause(LOOK_EVERY);
        }
    }
}

pub fn run(options: &cli::Push) -> Result<ExitCode> {
    let folder = text::path(&options.folder);

    // A recorder makes the folder only once it knows that it can record.
    while options.follow && !options.folder.is_dir() {
        if wait_for_close(LOOK_EVERY) && !options.folder.is_dir() {
            return Ok(ExitCode::FAILURE);
        }
    }
    ensure!(
        options.folder.is_dir(),
        "{folder} is not a folder of recordings"
    );
    let mut sender = Sender {
        options,
        client: Client::new(&options.url)?,
        locator: inputs::locator(&options.symbols)?,
        ledger: Ledger::open(&options.folder)?,
        closed: None,
        trouble: None,
        sent: 0,
        refused: 0,
    };
    sender.push_all()?;
    let waiting = sender.ledger.waiting()?.len();
    let is_complete = waiting == 0 && sender.refused == 0;
    if !is_complete || !options.quiet {
        let sent = text::count(sender.sent, "recording");
        say!(
            "{folder}: {sent} pushed to {}, {} refused, {waiting} waiting",
            options.url,
            sender.refused
        );
    }
    Ok(if is_complete {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
