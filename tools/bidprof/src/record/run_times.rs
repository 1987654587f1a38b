// SPDX-License-Identifier: GPL-2.0

//! For `--wall`: weighs each sample by the time that its thread has run since the one before.
//!
//! Counting periods instead would miss the ticks that a busy hypervisor drops, and a thread's
//! running and waiting would not add up.

use foldhash::HashMap;

use crate::clock::{MILLISECOND, Time};

/// A sample weighs at most this much more than a period, since the rest may be a lost wait.
const MAX_OVERDUE: Time = 250 * MILLISECOND;

pub struct RunTimes {
    period: Time,
    /// For each thread, the time of its last sample, plus the waits that it has ended since.
    counted_until: HashMap<u32, Time>,
}

impl RunTimes {
    pub fn new(period: Time) -> Self {
        Self {
            period,
            counted_until: HashMap::default(),
        }
    }

    /// Returns the sample's weight. A thread's first sample stands for one period.
    pub fn add_sample(&mut self, tid: u32, time: Time) -> Time {
        match self.counted_until.insert(tid, time) {
            Some(counted) => time.saturating_sub(counted).min(self.period + MAX_OVERDUE),
            None => self.period,
        }
    }

    pub fn add_wait(&mut self, tid: u32, length: Time) {
        if let Some(counted) = self.counted_until.get_mut(&tid) {
            *counted += length;
        }
    }

    pub fn remove(&mut self, tid: u32) {
        self.counted_until.remove(&tid);
    }

    pub fn clear(&mut self) {
        self.counted_until.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_weighs_what_its_thread_ran_since_the_last() {
        let mut times = RunTimes::new(10);
        times.add_wait(1, 500);
        assert_eq!(times.add_sample(1, 1000), 10);
        times.add_wait(1, 70);
        times.add_wait(2, 5);
        assert_eq!(times.add_sample(1, 1100), 30);
        assert_eq!(times.add_sample(1, Time::MAX), 10 + MAX_OVERDUE);
    }
}
