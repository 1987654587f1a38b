// SPDX-License-Identifier: GPL-2.0

//! An `IndexSet` with the `u32` indices that profiles use.

use std::hash::Hash;
use std::ops::{Deref, Index};

use foldhash::fast::RandomState;
use indexmap::IndexSet;

pub struct Interner<T>(IndexSet<T, RandomState>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<T: Hash + Eq> Interner<T> {
    /// Returns the value's index, old or new.
    pub fn add(&mut self, value: T) -> u32 {
        self.0.insert_full(value).0 as u32
    }

    pub fn starting_with(first: T) -> Self {
        Self(IndexSet::from_iter([first]))
    }
}

impl<T> Deref for Interner<T> {
    type Target = IndexSet<T, RandomState>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, index: u32) -> &T {
        &self.0[index as usize]
    }
}
