// SPDX-License-Identifier: GPL-2.0

//! A list that holds each value once.

use std::hash::{BuildHasher, Hash};
use std::ops::{Deref, Index};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

pub struct Table<T> {
    values: Vec<T>,
    indices: HashTable<u32>,
    state: RandomState,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            indices: HashTable::new(),
            state: RandomState::default(),
        }
    }
}

impl<T: Hash + Eq> Table<T> {
    /// Returns the value's index, old or new.
    pub fn add(&mut self, value: T) -> u32 {
        let Self {
            values,
            indices,
            state,
        } = self;
        let entry = indices.entry(
            state.hash_one(&value),
            |&index| values[index as usize] == value,
            |&index| state.hash_one(&values[index as usize]),
        );
        let entry = entry.or_insert_with(|| {
            values.push(value);
            values.len() as u32 - 1
        });
        *entry.get()
    }

    /// A table whose index 0 is `first`.
    pub fn starting_with(first: T) -> Self {
        let mut table = Self::default();
        table.add(first);
        table
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T> Index<u32> for Table<T> {
    type Output = T;

    fn index(&self, index: u32) -> &T {
        &self.values[index as usize]
    }
}
