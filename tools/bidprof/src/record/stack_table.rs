// SPDX-License-Identifier: GPL-2.0

//! The stacks that one file has so far. In a large program most samples have a new one, so adding
//! a stack allocates nothing of its own and hashes it once.

use std::hash::BuildHasher;
use std::ops::Range;

use bidprof_format::StackEnd;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// All of a stack but its frames.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StackHead {
    pub source: u16,
    /// The string that names the thread.
    pub thread: u32,
    pub end: StackEnd,
}

struct Entry {
    hash: u64,
    head: StackHead,
    frames: Range<u32>,
    index: u32,
}

#[derive(Default)]
pub struct StackTable {
    entries: HashTable<Entry>,
    /// One stack after another. The format's limit keeps their number within 32 bits.
    frames: Vec<u32>,
    hasher: RandomState,
}

impl StackTable {
    /// Returns the stack's index in the file. For a new stack, `write` gives that.
    pub fn index(&mut self, head: StackHead, frames: &[u32], write: impl FnOnce() -> u32) -> u32 {
        let hash = self.hasher.hash_one((head, frames));
        let is_equal = |it: &Entry| {
            it.head == head
                && self.frames[it.frames.start as usize..it.frames.end as usize] == *frames
        };
        if let Some(known) = self.entries.find(hash, is_equal) {
            return known.index;
        }
        let (start, index) = (self.frames.len() as u32, write());
        self.frames.extend_from_slice(frames);
        let entry = Entry {
            hash,
            head,
            frames: start..self.frames.len() as u32,
            index,
        };
        self.entries.insert_unique(hash, entry, |it| it.hash);
        index
    }
}
