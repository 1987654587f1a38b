// SPDX-License-Identifier: GPL-2.0

//! How long a pusher waits, and when it gives up.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(60);
/// A longer `Retry-After` is cut to this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// Without `--follow`, how long one request is tried again.
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
/// Once standard input is closed, no further request is begun after this long.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// Grows with each failure. The jitter keeps many machines from retrying at once.
pub fn backoff(failures: u32) -> Duration {
    let chance = RandomState::new().hash_one(failures) as f64 / u64::MAX as f64;
    let delay = FIRST_DELAY.saturating_mul(2u32.saturating_pow(failures));
    delay.min(MAX_DELAY).mul_f64(0.5 + chance)
}

/// Returns whether standard input was closed within `length`.
fn wait_for_close(length: Duration) -> bool {
    let (stdin, end) = (io::stdin(), Instant::now() + length);
    loop {
        let left = Timespec::try_from(end.saturating_duration_since(Instant::now()));
        let mut input = [PollFd::new(&stdin, PollFlags::IN)];
        match poll(&mut input, left.ok().as_ref()) {
            Ok(0) => return false,
            Ok(_) if rustix::io::read(&stdin, &mut [0; 256]).unwrap_or(0) == 0 => return true,
            _ if Instant::now() >= end => return false,
            _ => {}
        }
    }
}

#[derive(Clone, Copy)]
pub enum PushMode {
    /// Without `--follow`.
    Once,
    Following,
    /// `--follow`, after standard input was closed at this time.
    Closed(Instant),
}

/// The failures of one request so far.
pub struct Retries {
    began: Instant,
    failures: u32,
}

impl Retries {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            failures: 0,
        }
    }
}

impl PushMode {
    pub fn is_following(self) -> bool {
        matches!(self, Self::Following)
    }

    /// Ends early if standard input is closed meanwhile.
    pub fn sleep(&mut self, length: Duration) {
        if !self.is_following() {
            thread::sleep(length);
        } else if wait_for_close(length) {
            *self = Self::Closed(Instant::now());
        }
    }

    pub fn is_time_up(&mut self) -> bool {
        self.sleep(Duration::ZERO);
        matches!(self, Self::Closed(since) if since.elapsed() > SHUTDOWN_TIMEOUT)
    }

    /// Returns whether to try again. `asked` is the server's `Retry-After`.
    pub fn wait_to_retry(&mut self, retries: &mut Retries, asked: Option<Duration>) -> bool {
        let asked = asked.filter(|it| !it.is_zero());
        let delay = asked.map_or_else(|| backoff(retries.failures), |it| it.min(MAX_RETRY_AFTER));
        retries.failures = retries.failures.saturating_add(1);
        match self {
            Self::Closed(_) => return false,
            Self::Once if retries.began.elapsed() + delay > RETRY_TIMEOUT => return false,
            _ => self.sleep(delay),
        }
        // If standard input was closed during the wait, the server's delay has not passed yet.
        asked.is_none() || !matches!(self, Self::Closed(_))
    }
}
