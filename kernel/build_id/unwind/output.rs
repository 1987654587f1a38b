// SPDX-License-Identifier: GPL-2.0

//! The caller's buffer for the addresses of a stack.

use crate::frames::write_words;
use core::marker::PhantomData;

/// # Invariants
///
/// Throughout `'a`, `room` words are valid for volatile writes: at `next`, and every `stride` bytes
/// from there.
pub(super) struct Output<'a> {
    next: *mut u64,
    stride: usize,
    room: u32,
    _buffer: PhantomData<&'a ()>,
}

impl Output<'_> {
    /// # Safety
    ///
    /// The arguments must meet the type invariant.
    pub(super) unsafe fn new(first: *mut u64, stride: usize, room: u32) -> Self {
        // INVARIANT: By the safety requirement.
        Self {
            next: first,
            stride,
            room,
            _buffer: PhantomData,
        }
    }

    pub(super) fn room(&self) -> u32 {
        self.room
    }

    /// Returns `None` if there is no room.
    #[inline]
    pub(super) fn push(&mut self, address: u64) -> Option<()> {
        // INVARIANT: One word is used up, and `next` moves past it.
        self.room = self.room.checked_sub(1)?;
        // SAFETY: By the type invariant, since `room` was not 0.
        unsafe { write_words(self.next, [address]) };
        self.next = self.next.wrapping_byte_add(self.stride);
        Some(())
    }
}
