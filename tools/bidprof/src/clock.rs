// SPDX-License-Identifier: GPL-2.0

//! The kernel's monotonic clock, which stamps every event.

use std::fs;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, Timespec, clock_gettime};

/// Nanoseconds.
pub type Time = u64;

pub const MILLISECOND: Time = 1_000_000;
pub const SECOND: Time = 1000 * MILLISECOND;

/// A time namespace shifts the clock that a process reads, but not the times in perf and BPF
/// events.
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
    read(ClockId::Monotonic).wrapping_add_signed(-*OFFSET)
}

/// Calls `is_over` until it returns true, with pauses that grow from 0.5 to 8 ms.
pub fn poll_until(mut is_over: impl FnMut() -> bool) {
    let mut pause = Duration::from_micros(500);
    while !is_over() {
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(8));
    }
}

/// What the wall clock showed at a time in the past.
pub fn wall(time: Time) -> SystemTime {
    SystemTime::now() - Duration::from_nanos(now().saturating_sub(time))
}

pub fn nanoseconds(duration: Duration) -> Time {
    duration.as_nanos().try_into().unwrap_or(Time::MAX)
}

pub fn timespec(time: Time) -> Timespec {
    Timespec {
        tv_sec: (time / SECOND) as _,
        tv_nsec: (time % SECOND) as _,
    }
}

/// What the wall clock showed at a time in the past, in nanoseconds since 1970.
pub fn unix_time(time: Time) -> u64 {
    wall(time).duration_since(UNIX_EPOCH).map_or(0, nanoseconds)
}
