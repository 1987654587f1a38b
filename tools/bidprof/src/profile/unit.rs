// SPDX-License-Identifier: GPL-2.0

//! What a profile's weights count.

use bidprof_format::{Source, SourceKind};

use super::Amount;
use crate::text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    /// Samples of a clock, all taken at the same rate.
    #[default]
    Samples,
    /// Nanoseconds on a CPU. Used when the rates differ, since such samples cannot be added up.
    CpuTime,
    /// The number of times that a probe was hit.
    Hits,
    /// Nanoseconds spent waiting.
    WaitTime,
    /// Nanoseconds spent running or waiting.
    WallTime,
    /// The number of threads in a snapshot.
    Threads,
}

impl Unit {
    pub fn of(source: &Source) -> Self {
        match source.kind {
            SourceKind::CpuClock | SourceKind::Cycles => Self::Samples,
            SourceKind::Probe => Self::Hits,
            SourceKind::OffCpu => Self::WaitTime,
            SourceKind::Running | SourceKind::Waiting => Self::WallTime,
            SourceKind::Snapshot => Self::Threads,
        }
    }

    /// What the unit measures, in words. Recordings can be merged only if this is the same.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Samples | Self::CpuTime => "CPU samples",
            Self::Hits => "hits of probes",
            Self::WaitTime => "time spent waiting (--off-cpu)",
            Self::WallTime => "time spent running or waiting (--wall)",
            Self::Threads => "the stacks of threads (bidprof stacks)",
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::CpuTime | Self::WaitTime | Self::WallTime)
    }

    pub fn weight(self, amount: Amount) -> u64 {
        if self.is_time() {
            amount.nanoseconds
        } else {
            amount.samples
        }
    }

    /// Such as "12 samples" or "1 thread".
    pub fn count(self, samples: u64) -> String {
        text::count(
            samples,
            if self == Self::Threads {
                "thread"
            } else {
                "sample"
            },
        )
    }

    /// Such as "12 samples" or "1.250 s".
    pub fn describe(self, weight: u64) -> String {
        match weight {
            _ if !self.is_time() => self.count(weight),
            0..1_000_000_000 => format!("{:.3} ms", weight as f64 / 1e6),
            _ => format!("{:.3} s", weight as f64 / 1e9),
        }
    }
}
