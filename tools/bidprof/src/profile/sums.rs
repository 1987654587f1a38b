// SPDX-License-Identifier: GPL-2.0

//! Adds up one recording's samples while it is read.

use foldhash::HashMap;

use super::Amount;
use super::selection::Selected;

/// Indices into the recording's tables. There is no task if the profile does not tell tasks apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SampleKey {
    pub stack: u32,
    pub task: Option<u32>,
}

#[derive(Default)]
pub struct Sums {
    /// For the samples with no task, indexed by stack.
    by_stack: Vec<Amount>,
    pub by_task: HashMap<SampleKey, Amount>,
    /// Each single sample, if a timeline is wanted.
    pub timeline: Vec<(SampleKey, Selected)>,
}

impl Sums {
    pub fn add(&mut self, key: SampleKey, amount: Amount) {
        if key.task.is_some() {
            return self.by_task.entry(key).or_default().add(amount);
        }
        let length = self.by_stack.len().max(key.stack as usize + 1);
        self.by_stack.resize(length, Amount::default());
        self.by_stack[key.stack as usize].add(amount);
    }

    /// In the order of the stacks. In one recording, either all keys have a task or none has.
    pub fn sorted(&self) -> impl Iterator<Item = (SampleKey, Amount)> {
        let mut by_task: Vec<_> = self.by_task.iter().map(|(&key, &it)| (key, it)).collect();
        by_task.sort_unstable_by_key(|&(key, _)| key);
        let sampled = (0..).zip(&self.by_stack).filter(|(_, it)| it.samples > 0);
        let by_stack = sampled.map(|(stack, &it)| (SampleKey { stack, task: None }, it));
        by_stack.chain(by_task)
    }
}
