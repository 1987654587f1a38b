// SPDX-License-Identifier: GPL-2.0

//! Orders the work on a stack so that each mapping is looked up once.
//!
//! Context: any. Nothing here is specific to the kernel: host tests include this file.
//!
//! This is a quicksort whose pivot is a whole mapping. Looking up one frame yields an address
//! range; the frames inside it are settled, and the rest split into those below and those above.
//! For `n` frames in `m` mappings that takes about `n log m` steps, and no memory per mapping.

/// Frames are grouped this many at a time. `kernel.perf_event_max_stack` is 127 by default.
pub(crate) const BATCH: usize = 128;

/// The smaller half is taken first, so at most log2([`BATCH`]) halves wait.
const PARKED_MAX: usize = BATCH.ilog2() as usize;

/// The addresses of a stack. They may change at any time, which must not derail the work.
pub(crate) trait Addresses {
    fn count(&self) -> usize;
    fn address(&self, index: usize) -> u64;
}

/// A range of positions in `Pending::order`.
#[derive(Clone, Copy, Default)]
struct Span {
    start: u8,
    end: u8,
}

impl Span {
    fn len(self) -> u8 {
        self.end.wrapping_sub(self.start)
    }
}

/// The frames of a stack that are not settled yet.
pub(crate) struct Pending<'a, A> {
    stack: &'a A,
    /// The index of the batch's first frame, and of the next batch's.
    base: usize,
    next_base: usize,
    /// Indices of frames, counted from `base`.
    order: [u8; BATCH],
    current: Span,
    parked: [Span; PARKED_MAX],
    parked_count: usize,
    /// The index and address of the frame that `pick` chose, until it is settled.
    pivot: Option<(usize, u64)>,
}

impl<'a, A: Addresses> Pending<'a, A> {
    pub(crate) fn new(stack: &'a A) -> Self {
        Self {
            stack,
            base: 0,
            next_base: 0,
            order: [0; BATCH],
            current: Span::default(),
            parked: [Span::default(); PARKED_MAX],
            parked_count: 0,
            pivot: None,
        }
    }

    /// Chooses the frame to look up next, and returns its address. [`Self::settle`] must follow.
    #[inline]
    pub(crate) fn pick(&mut self) -> Option<u64> {
        if self.current.len() == 0 {
            self.current = self.unpark().or_else(|| self.next_batch())?;
        }
        let Span { start, end } = self.current;
        let middle = usize::from(start.wrapping_add(self.current.len() / 2));
        let last = end.wrapping_sub(1);
        let frame = self.order[middle % BATCH];
        self.order[middle % BATCH] = self.order[usize::from(last) % BATCH];
        self.current.end = last;

        let index = self.base.wrapping_add(frame.into());
        self.pivot = Some((index, self.stack.address(index)));
        self.picked()
    }

    /// Returns the address of the frame that is picked and not yet settled.
    #[inline]
    pub(crate) fn picked(&self) -> Option<u64> {
        self.pivot.map(|(_, address)| address)
    }

    /// Settles the picked frame, and the others among the `len` addresses from `start`.
    ///
    /// Calls `write` with the index and address of each, and returns how many there were.
    #[inline(always)]
    pub(crate) fn settle(&mut self, start: u64, len: u64, write: impl Fn(usize, u64)) -> usize {
        let Some((index, address)) = self.pivot.take() else {
            return 0;
        };
        write(index, address);

        let (stack, base, whole) = (self.stack, self.base, self.current);
        let mut below_end = usize::from(whole.start);
        let mut above_start = usize::from(whole.end);
        let mut at = below_end;
        while at < above_start {
            let frame = self.order[at % BATCH];
            let index = base.wrapping_add(frame.into());
            let address = stack.address(index);
            if address.wrapping_sub(start) < len {
                write(index, address);
                at = at.wrapping_add(1);
            } else if address < start {
                self.order[below_end % BATCH] = frame;
                below_end = below_end.wrapping_add(1);
                at = at.wrapping_add(1);
            } else {
                above_start = above_start.wrapping_sub(1);
                self.order[at % BATCH] = self.order[above_start % BATCH];
                self.order[above_start % BATCH] = frame;
            }
        }

        let below = Span {
            end: below_end as u8,
            ..whole
        };
        let above = Span {
            start: above_start as u8,
            ..whole
        };
        self.split(below, above);
        above_start.wrapping_sub(below_end).wrapping_add(1)
    }

    #[inline]
    fn split(&mut self, one: Span, other: Span) {
        let (smaller, larger) = if one.len() < other.len() {
            (one, other)
        } else {
            (other, one)
        };
        self.current = larger;
        if smaller.len() != 0 {
            if let Some(place) = self.parked.get_mut(self.parked_count) {
                *place = larger;
                self.parked_count = self.parked_count.wrapping_add(1);
                self.current = smaller;
            }
        }
    }

    fn unpark(&mut self) -> Option<Span> {
        self.parked_count = self.parked_count.checked_sub(1)?;
        self.parked.get(self.parked_count).copied()
    }

    fn next_batch(&mut self) -> Option<Span> {
        let len = self.stack.count().saturating_sub(self.next_base).min(BATCH);
        if len == 0 {
            return None;
        }
        self.base = self.next_base;
        self.next_base = self.base.wrapping_add(len);
        // Eight indices at a time.
        let mut eight = u64::from_ne_bytes([0, 1, 2, 3, 4, 5, 6, 7]);
        for chunk in self.order.chunks_exact_mut(8).take(len.div_ceil(8)) {
            if let Some(chunk) = chunk.first_chunk_mut() {
                *chunk = eight.to_ne_bytes();
            }
            eight = eight.wrapping_add(u64::from_ne_bytes([8; 8]));
        }
        Some(Span {
            start: 0,
            end: len as u8,
        })
    }
}
