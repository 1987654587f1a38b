// SPDX-License-Identifier: GPL-2.0

//! Orders the work on a stack so that each mapping is looked up once.
//!
//! Context: any. Nothing here is specific to the kernel: host tests include this file.
//!
//! Frames are taken in order, and the answers for the last [`RANGES`] mappings are remembered.
//! Before those are forgotten to make room, they settle their frames among the next [`WINDOW`].

use crate::bounded::Bounded;

/// The most mappings that are remembered at a time.
pub(crate) const RANGES: usize = 16;

/// How far ahead a mapping settles frames. `kernel.perf_event_max_stack` is 127 by default.
pub(crate) const WINDOW: usize = u128::BITS as usize;

const HINTS: usize = 128;

/// The frames of a stack. Their addresses may change at any time, which must not derail the work.
pub(crate) trait Stack: Copy {
    /// What is known about all the addresses of a mapping.
    type Answer: Copy;

    fn count(self) -> usize;
    fn address(self, index: usize) -> u64;

    /// Called once for each frame.
    fn write(self, index: usize, address: u64, answer: &Self::Answer);

    /// Called once for each answer, with the number of frames that got it.
    fn tally(self, answer: &Self::Answer, frames: u32);
}

#[derive(Clone, Copy)]
struct Range<A> {
    start: u64,
    len: u64,
    answer: A,
    frames: u32,
}

impl<A> Range<A> {
    #[inline(always)]
    fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len
    }
}

/// The frames of a stack that are not settled yet.
pub(crate) struct Pending<S: Stack> {
    stack: S,
    /// The frames before this one are settled.
    cursor: usize,
    /// Bit `n` says that the frame `cursor + n` is settled too.
    settled: u128,
    /// The address of the frame at `cursor`, while it waits for an answer.
    asked: Option<u64>,
    /// For a hash of an address, the range that is likely to contain it. Made with the first range.
    hints: Option<[u8; HINTS]>,
    ranges: Bounded<Range<S::Answer>, RANGES>,
}

/// One hint for each 16 KiB. Mappings are often evenly spaced, and for some spacings either step
/// alone makes most of them collide.
#[inline(always)]
fn hint_for(address: u64) -> usize {
    let folded = (address >> 14) ^ (address >> 21);
    ((folded as u32).wrapping_mul(0x9e37_79b9) >> (u32::BITS - HINTS.ilog2())) as usize
}

impl<S: Stack> Pending<S> {
    #[inline(always)]
    pub(crate) fn new(stack: S) -> Self {
        Self {
            stack,
            cursor: 0,
            settled: 0,
            asked: None,
            hints: None,
            ranges: Bounded::new(),
        }
    }

    /// Settles frames until one is in no known mapping, and returns its address.
    ///
    /// It returns the same address until [`Self::answer`] is called.
    #[inline(always)]
    pub(crate) fn ask(&mut self) -> Option<u64> {
        if self.asked.is_none() && self.cursor < self.stack.count() {
            self.asked = match self.cursor {
                0 => Some(self.stack.address(0)),
                _ => self.advance(),
            };
        }
        self.asked
    }

    #[inline(never)]
    fn advance(&mut self) -> Option<u64> {
        let stack = self.stack;
        while self.settled != 0 {
            if self.settled & 1 == 0 {
                let address = stack.address(self.cursor);
                if !self.settle(stack, self.cursor, address) {
                    return Some(address);
                }
            }
            self.step();
        }
        // The usual case, with nothing to skip.
        for index in self.cursor..stack.count() {
            let address = stack.address(index);
            if !self.settle(stack, index, address) {
                self.cursor = index;
                return Some(address);
            }
        }
        self.cursor = stack.count();
        None
    }

    #[inline(always)]
    fn step(&mut self) {
        self.cursor = self.cursor.wrapping_add(1);
        self.settled >>= 1;
    }

    /// Returns whether a known mapping had the frame's answer.
    #[inline(always)]
    fn settle(&mut self, stack: S, index: usize, address: u64) -> bool {
        let Some(hints) = &mut self.hints else {
            return false;
        };
        let hint = &mut hints[hint_for(address)];
        let ranges = self.ranges.items();
        let range = match ranges.get_mut(usize::from(*hint)) {
            Some(range) if range.contains(address) => range,
            _ => {
                let mut known = ranges.iter_mut().enumerate();
                let Some((at, range)) = known.find(|(_, range)| range.contains(address)) else {
                    return false;
                };
                *hint = at as u8;
                range
            }
        };
        range.frames = range.frames.wrapping_add(1);
        stack.write(index, address, &range.answer);
        true
    }

    /// Gives the answer for the frame that was asked about, and for `len` addresses from `start`.
    #[inline(always)]
    pub(crate) fn answer(&mut self, start: u64, len: u64, answer: S::Answer) {
        let Some(address) = self.asked.take() else {
            return;
        };
        let mut range = Range {
            start,
            len,
            answer,
            frames: 1,
        };
        let stack = self.stack;
        if self.settled == 0 {
            self.settle_run(stack, address, &mut range);
        } else {
            stack.write(self.cursor, address, &answer);
            self.step();
        }
        if self.cursor >= stack.count() {
            return stack.tally(&answer, range.frames);
        }
        if self.ranges.items().len() == RANGES {
            self.make_room();
        }
        let hints = self.hints.get_or_insert([0; HINTS]);
        hints[hint_for(address)] = self.ranges.items().len() as u8;
        self.ranges.push(range);
    }

    /// Settles the frame at the cursor, and those that directly follow in its mapping, as most do.
    #[inline(always)]
    fn settle_run(&mut self, stack: S, mut address: u64, range: &mut Range<S::Answer>) {
        let mut index = self.cursor;
        loop {
            stack.write(index, address, &range.answer);
            index = index.wrapping_add(1);
            if index >= stack.count() {
                break;
            }
            address = stack.address(index);
            if !range.contains(address) {
                break;
            }
        }
        range.frames = index.wrapping_sub(self.cursor) as u32;
        self.cursor = index;
    }

    #[cold]
    fn make_room(&mut self) {
        let stack = self.stack;
        let mut bit = 1;
        for index in (self.cursor..stack.count()).take(WINDOW) {
            if self.settled & bit == 0 && self.settle(stack, index, stack.address(index)) {
                self.settled |= bit;
            }
            bit <<= 1;
        }
        self.tally();
    }

    /// Reports the remembered answers, and forgets them. To be called when nothing is left to ask.
    #[inline(always)]
    pub(crate) fn tally(&mut self) {
        for range in self.ranges.items() {
            self.stack.tally(&range.answer, range.frames);
        }
        self.ranges.clear();
    }
}
