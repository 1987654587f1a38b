// SPDX-License-Identifier: GPL-2.0

//! Splits a recording into requests that fit the default limits of servers.

use std::fs::File;
use std::io::BufReader;

use anyhow::{Result, ensure};

use crate::output::otlp;
use crate::profile::{Granularity, Merger, Profile};
use crate::push_log::PushProgress;
use crate::symbolize::Locator;

/// Pyroscope answers 400 to a profile with more samples. Each stack makes at most one sample.
const MAX_STACKS: usize = 16_000;
/// Pyroscope always answers 429 to a profile that takes over 2 MiB as pprof. `pprof_size` is only
/// an estimate, and nginx accepts only 1 MiB.
const MAX_SIZE: usize = 1 << 20;
/// Pyroscope keeps only one of the profiles that have the same labels and the same millisecond.
const NANOSECONDS_BETWEEN_REQUESTS: u64 = 1_000_000;

pub struct Request {
    pub bytes: Vec<u8>,
    pub stacks: usize,
}

pub struct Requests {
    /// The order of its stacks depends only on the recording, not on the symbols that are found.
    /// So another run can resume from a count of stacks.
    profile: Profile,
    max_stacks: usize,
}

impl Requests {
    pub fn read(file: &File, locator: &Locator) -> Result<Self> {
        let merger = Merger::unfiltered(Granularity::Origins);
        let (profile, _) = merger.read_one("it", BufReader::new(file), locator)?;
        Ok(Self {
            profile,
            max_stacks: MAX_STACKS,
        })
    }

    pub fn is_done(&self, accepted: PushProgress) -> bool {
        accepted.stacks >= self.profile.stacks.len()
    }

    /// The request that comes after `accepted`. `is_done` must be false.
    pub fn next(&mut self, accepted: PushProgress) -> Result<Request> {
        let left = &self.profile.stacks[accepted.stacks..];
        let delay = NANOSECONDS_BETWEEN_REQUESTS.saturating_mul(accepted.requests);
        loop {
            let stacks = &left[..left.len().min(self.max_stacks)];
            let encoded = otlp::encode_part(&self.profile, stacks, delay);
            if encoded.pprof_size <= MAX_SIZE {
                return Ok(Request {
                    bytes: encoded.bytes,
                    stacks: stacks.len(),
                });
            }
            ensure!(
                stacks.len() > 1,
                "a single stack passes a request's limit of {} MiB",
                MAX_SIZE >> 20
            );
            self.max_stacks = stacks.len() / 2;
        }
    }

    /// Makes the next requests half as large as this one. Returns whether that is possible.
    pub fn shrink_below(&mut self, request: &Request) -> bool {
        self.max_stacks = (request.stacks / 2).max(1);
        request.stacks > 1
    }
}
