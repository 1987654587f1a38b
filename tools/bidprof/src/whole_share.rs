// SPDX-License-Identifier: GPL-2.0

//! The share of user stacks that are *whole*: they reach their thread's start, with no gap.
//!
//! `record` and `report` both count with this.

use bidprof_format::StackEnd;

use crate::text::percent;

/// Stacks count by their weight, which is a number of samples or a time.
#[derive(Default)]
pub struct WholeShare {
    pub total: u64,
    whole: u64,
    is_known: bool,
}

impl WholeShare {
    /// Call it for each stack with user frames, and for each wait.
    pub fn add(&mut self, end: StackEnd, weight: u64) {
        self.total = self.total.saturating_add(weight);
        self.is_known |= end != StackEnd::Unknown;
        if end == StackEnd::Whole {
            self.whole = self.whole.saturating_add(weight);
        }
    }

    /// `None` if no stack was unwound: frame pointers alone cannot show that no frame is missing.
    pub fn percent(&self) -> Option<f64> {
        self.is_known.then(|| percent(self.whole, self.total))
    }
}
