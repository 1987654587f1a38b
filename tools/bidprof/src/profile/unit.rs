// SPDX-License-Identifier: GPL-2.0

//! What a profile's weights count.

use bidprof_format::{Source, SourceKind};

use super::Amount;
use crate::text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    /// Of a clock with one rate.
    #[default]
    Samples,
    /// Nanoseconds, since samples at different rates cannot be added up.
    CpuTime,
    /// Passes of a probe.
    Hits,
    /// Nanoseconds.
    WaitTime,
}

impl Unit {
    pub fn of(source: &Source) -> Self {
        match source.kind {
            SourceKind::CpuClock | SourceKind::Cycles => Self::Samples,
            SourceKind::Probe => Self::Hits,
            SourceKind::OffCpu => Self::WaitTime,
        }
    }

    /// For a message.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Samples | Self::CpuTime => "CPU samples",
            Self::Hits => "hits of probes",
            Self::WaitTime => "time spent waiting (--off-cpu)",
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::CpuTime | Self::WaitTime)
    }

    pub fn weight(self, amount: Amount) -> u64 {
        if self.is_time() {
            amount.nanoseconds
        } else {
            amount.samples
        }
    }

    /// Such as "12 samples" or "1.250 s".
    pub fn describe(self, weight: u64) -> String {
        match weight {
            _ if !self.is_time() => text::count(weight, "sample"),
            0..1_000_000_000 => format!("{:.3} ms", weight as f64 / 1e6),
            _ => format!("{:.3} s", weight as f64 / 1e9),
        }
    }
}
