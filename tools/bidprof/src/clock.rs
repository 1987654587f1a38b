// SPDX-License-Identifier: GPL-2.0

//! The kernel's monotonic clock, which stamps every event.

use std::fs;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// Nanoseconds.
pub type Time = u64;

pub const MILLISECOND: Time = 1_000_000;
pub const SECOND: Time = 1000 * MILLISECOND;

/// A time namespace shifts what a process is told, but not what perf and BPF record.
fn namespace_offset() -> Option<i64> {
    let offsets = fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = offsets
        .lines()
        .find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line
        .split_whitespace()
        .map(|number| number.parse::<i64>().ok());
    Some(numbers.next()?? * SECOND as i64 + numbers.next()??)
}

pub fn read(clock: ClockId) -> Time {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

pub fn now() -> Time {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| namespace_offset().unwrap_or(0));
    let offset = *OFFSET;
    read(ClockId::Monotonic).wrapping_add_signed(-offset)
}

/// What the wall clock showed at a time in the past.
pub fn wall(time: Time) -> SystemTime {
    SystemTime::now() - Duration::from_nanos(now().saturating_sub(time))
}

pub fn span(duration: Duration) -> Time {
    duration.as_nanos().try_into().unwrap_or(Time::MAX)
}
