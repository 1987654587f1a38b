// SPDX-License-Identifier: GPL-2.0

//! `bidprof push`: sends the finished recordings of a folder to an OTLP server.

mod headers;
mod http;
mod queue;
mod requests;
mod response;
mod timing;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use bidprof_format::ReadError;
use rustix::fs::{FlockOperation, flock};

use crate::cli;
use crate::endpoint::Endpoint;
use crate::files::open_regular;
use crate::push_log::{self, PushEntry, PushState};
use crate::report::inputs;
use crate::symbolize::Locator;
use crate::text::{self, say};
use http::Client;
use queue::{Queue, QueueLock};
use requests::Requests;
use response::SendResult;
use timing::{PushMode, Retries};

const SCAN_INTERVAL: Duration = Duration::from_secs(1);
const LOCK_INTERVAL: Duration = Duration::from_millis(100);
/// With `--follow`, how long a wrong address or token stops the push. The fault may be on the
/// server, and nobody restarts a recorder when that is fixed.
const MISCONFIGURED_PAUSE: Duration = Duration::from_secs(300);
/// Doubled after each timeout. Otherwise a slow server would get the same request for ever.
const FIRST_RESPONSE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_RESPONSE_TIMEOUT: Duration = Duration::from_secs(3600);

/// What to do after one attempt to send a part of a recording.
enum NextStep {
    NextRequest,
    /// With the delay that the server asks for, if any.
    Retry(Option<Duration>),
    NextRecording,
    /// After a server error.
    NextRecordingAfterDelay,
    Stop,
}

struct Pusher<'a> {
    options: &'a cli::Push,
    client: Client,
    locator: Locator,
    queue: Queue,
    mode: PushMode,
    response_timeout: Duration,
    /// Recordings that are waiting, but that this run must not send again.
    skipped: BTreeSet<PathBuf>,
    /// Set by the first warning about an outage, so that there is only one.
    is_unavailable: bool,
    /// The server errors since the last request that was accepted.
    server_failures: u32,
    /// Numbers of recordings.
    pushed: u64,
    refused: u64,
    deleted: u64,
}

impl Pusher<'_> {
    fn refuse(
        &mut self,
        lock: &QueueLock,
        path: &Path,
        mut entry: PushEntry,
        cause: &str,
    ) -> NextStep {
        let name = text::path(path);
        say!("warning: {name} is refused, and will not be tried again: {cause}");
        self.refused += 1;
        entry.state = PushState::Refused;
        self.queue.set(lock, path, entry);
        NextStep::NextRecording
    }

    fn skip(&mut self, path: &Path, cause: &str) {
        let name = text::path(path);
        say!("warning: {name} waits for the next `bidprof push`: {cause}");
        self.skipped.insert(path.to_owned());
    }

    fn finish(&mut self, lock: &QueueLock, path: &Path, mut entry: PushEntry) -> NextStep {
        self.pushed += 1;
        entry.state = PushState::Pushed;
        self.queue.set(lock, path, entry);
        NextStep::NextRecording
    }

    fn note_unavailable(&mut self, cause: &str) {
        if !std::mem::replace(&mut self.is_unavailable, true) {
            let url = &self.options.url;
            say!("warning: cannot push to {url}: {cause}; recordings wait on disk");
        }
    }

    fn note_accepted(&mut self, path: &Path, warning: &str) {
        self.server_failures = 0;
        if std::mem::take(&mut self.is_unavailable) {
            say!("{} is back", self.options.url);
        }
        if !warning.is_empty() {
            let name = text::path(path);
            say!("warning: of {name}, the server says: {warning}");
        }
    }

    /// Sends the first request that the server has not accepted yet.
    fn send(
        &mut self,
        lock: &QueueLock,
        path: &Path,
        mut entry: PushEntry,
        requests: &mut Requests,
    ) -> Result<NextStep> {
        if requests.is_done(entry.accepted) {
            return Ok(self.finish(lock, path, entry));
        }
        let request = match requests.next(entry.accepted) {
            Ok(request) => request,
            Err(error) => return Ok(self.refuse(lock, path, entry, &error.to_string())),
        };
        let (result, message) = self.client.send(&request.bytes, self.response_timeout)?;
        Ok(match result {
            SendResult::Accepted => {
                self.note_accepted(path, &message);
                entry.accepted.stacks += request.stacks;
                entry.accepted.requests = entry.accepted.requests.saturating_add(1);
                if requests.is_done(entry.accepted) {
                    return Ok(self.finish(lock, path, entry));
                }
                self.queue.set(lock, path, entry);
                NextStep::NextRequest
            }
            SendResult::Retryable(asked) => {
                self.note_unavailable(&message);
                NextStep::Retry(asked)
            }
            SendResult::TimedOut => {
                self.note_unavailable(&message);
                self.response_timeout = (2 * self.response_timeout).min(MAX_RESPONSE_TIMEOUT);
                NextStep::Retry(None)
            }
            SendResult::TooLarge if requests.shrink_below(&request) => NextStep::NextRequest,
            SendResult::TooLarge | SendResult::Refused => self.refuse(lock, path, entry, &message),
            SendResult::Failed => {
                self.skip(path, &message);
                NextStep::NextRecordingAfterDelay
            }
            SendResult::Misconfigured => {
                self.is_unavailable = true;
                self.skipped.insert(path.to_owned());
                say!(
                    "warning: cannot push to {}: {message}; check the URL and \
                     OTEL_EXPORTER_OTLP_HEADERS, then push again; recordings wait on disk",
                    self.options.url
                );
                NextStep::Stop
            }
        })
    }

    /// `requests` keeps the recording between tries, since naming its frames takes long.
    fn try_once(
        &mut self,
        lock: QueueLock,
        path: &Path,
        requests: &mut Option<Requests>,
    ) -> Result<NextStep> {
        let entry = self.queue.get(&lock, path)?;
        if entry.state != PushState::Waiting {
            return Ok(NextStep::NextRecording);
        }
        if inputs::is_empty_recording(path) {
            return Ok(self.finish(&lock, path, entry));
        }
        let file = match open_regular(path) {
            Ok(file) => file,
            Err(_) if !path.exists() => {
                let name = text::path(path);
                say!("warning: {name} was deleted before it could be pushed");
                self.deleted += 1;
                return Ok(NextStep::NextRecording);
            }
            Err(error) => {
                self.skip(path, &error.to_string());
                return Ok(NextStep::NextRecording);
            }
        };
        // The recorder removes no locked file, so one that is being sent is not counted as lost.
        let _ = flock(&file, FlockOperation::NonBlockingLockShared);
        let read = || Requests::read(&file, &self.locator);
        match requests.take().map_or_else(read, Ok) {
            Ok(read) => self.send(&lock, path, entry, requests.insert(read)),
            Err(error) => {
                let cause = format!("{error:#}");
                if let Some(ReadError::Foreign | ReadError::PerfData) = error.downcast_ref() {
                    return Ok(self.refuse(&lock, path, entry, &cause));
                }
                self.skip(path, &cause);
                Ok(NextStep::NextRecording)
            }
        }
    }

    /// Returns whether to go on with the next recording.
    fn push(&mut self, path: &Path) -> Result<bool> {
        let (mut requests, mut retries) = (None, Retries::new());
        while !self.mode.is_time_up() {
            let Some(lock) = self.queue.try_lock() else {
                self.mode.sleep(LOCK_INTERVAL);
                continue;
            };
            match self.try_once(lock, path, &mut requests)? {
                NextStep::NextRequest => retries = Retries::new(),
                NextStep::Retry(asked) => {
                    if !self.mode.wait_to_retry(&mut retries, asked) {
                        break;
                    }
                }
                NextStep::NextRecording => return Ok(true),
                NextStep::NextRecordingAfterDelay => {
                    // Otherwise a short outage would leave the whole backlog to the next run.
                    if self.mode.is_following() {
                        self.mode.sleep(timing::backoff(self.server_failures));
                    }
                    self.server_failures = self.server_failures.saturating_add(1);
                    return Ok(true);
                }
                NextStep::Stop => {
                    if self.mode.is_following() {
                        self.mode.sleep(MISCONFIGURED_PAUSE);
                    }
                    return Ok(self.mode.is_following());
                }
            }
        }
        Ok(false)
    }

    fn push_all(&mut self) -> Result<()> {
        loop {
            let is_last_scan = !self.mode.is_following();
            self.queue.save_pending();
            let waiting = self.queue.list(PushState::Waiting)?;
            self.skipped.retain(|it| waiting.binary_search(it).is_ok());
            for path in waiting {
                if !self.skipped.contains(&path) && !self.push(&path)? {
                    return Ok(());
                }
            }
            if is_last_scan {
                return Ok(());
            }
            if self.mode.is_following() {
                self.mode.sleep(SCAN_INTERVAL);
            }
        }
    }

    fn summarize(&self) -> Result<ExitCode> {
        let (folder, url) = (&self.options.folder, &self.options.url);
        let waiting = self.queue.list(PushState::Waiting)?.len();
        let is_complete = waiting == 0 && self.refused == 0 && self.deleted == 0;
        if !is_complete || !self.options.quiet {
            say!(
                "{}: {} pushed to {url}, {} refused, {waiting} waiting",
                text::path(folder),
                text::count(self.pushed, "recording"),
                self.refused
            );
            if let refused @ 1.. = self.queue.list(PushState::Refused)?.len() {
                say!(
                    "{} lists {}; delete it to try again",
                    text::path(&folder.join(push_log::REFUSED)),
                    text::count(refused as u64, "refused recording")
                );
            }
        }
        Ok(ExitCode::from(u8::from(!is_complete)))
    }
}

/// Fails if the headers are malformed or curl is missing.
pub fn check_setup(endpoint: &Endpoint) -> Result<()> {
    Client::new(endpoint).map(drop)
}

pub fn run(options: &cli::Push) -> Result<ExitCode> {
    let mut mode = if options.follow {
        PushMode::Following
    } else {
        PushMode::Once
    };
    // A recorder makes the folder only once it knows that it can record.
    while mode.is_following() && !options.folder.is_dir() {
        mode.sleep(SCAN_INTERVAL);
    }
    if !options.folder.is_dir() {
        let name = text::path(&options.folder);
        ensure!(options.follow, "{name} is not a folder of recordings");
        return Ok(ExitCode::FAILURE);
    }
    let mut pusher = Pusher {
        options,
        client: Client::new(&options.url)?,
        locator: inputs::locator(&options.symbols)?,
        queue: Queue::open(&options.folder)?,
        mode,
        response_timeout: FIRST_RESPONSE_TIMEOUT,
        skipped: BTreeSet::new(),
        is_unavailable: false,
        server_failures: 0,
        pushed: 0,
        refused: 0,
        deleted: 0,
    };
    pusher.push_all()?;
    pusher.summarize()
}
