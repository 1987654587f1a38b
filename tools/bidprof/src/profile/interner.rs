// SPDX-License-Identifier: GPL-2.0

//! A table that holds each value once, and refers to it by an index of type `I`.

use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::{Deref, Index};

use foldhash::fast::RandomState;
use indexmap::IndexSet;

pub struct Interner<T, I = u32>(IndexSet<T, RandomState>, PhantomData<I>);

impl<T, I> Default for Interner<T, I> {
    fn default() -> Self {
        Self(IndexSet::default(), PhantomData)
    }
}

impl<T: Hash + Eq + Default, I> Interner<T, I> {
    /// A table whose first value is the default one, so that index 0 means "none".
    pub fn with_default() -> Self {
        Self(IndexSet::from_iter([T::default()]), PhantomData)
    }
}

impl<T: Hash + Eq, I: From<u32>> Interner<T, I> {
    /// Returns the value's index, whether or not the value is new.
    pub fn add(&mut self, value: T) -> I {
        I::from(self.0.insert_full(value).0 as u32)
    }

    pub fn indices(&self) -> impl Iterator<Item = I> + use<T, I> {
        (0..self.len() as u32).map(I::from)
    }
}

impl<T, I> Deref for Interner<T, I> {
    type Target = IndexSet<T, RandomState>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T, I: Into<u32>> Index<I> for Interner<T, I> {
    type Output = T;

    fn index(&self, index: I) -> &T {
        &self.0[index.into() as usize]
    }
}
