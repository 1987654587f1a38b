// SPDX-License-Identifier: GPL-2.0

//! A list on the stack that costs nothing to create.
//!
//! Context: any. Nothing here is specific to the kernel: host tests include this file.

use core::{
    mem::MaybeUninit,
    slice, //
};

/// Up to `N` values.
///
/// # Invariants
///
/// `len <= N`, and the first `len` items are initialized.
pub(crate) struct Bounded<T: Copy, const N: usize> {
    len: usize,
    items: MaybeUninit<[T; N]>,
}

impl<T: Copy, const N: usize> Bounded<T, N> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        // INVARIANT: There are no items.
        Self {
            len: 0,
            items: MaybeUninit::uninit(),
        }
    }

    /// Does nothing if the list is full.
    #[inline(always)]
    pub(crate) fn push(&mut self, value: T) {
        if self.len < N {
            // SAFETY: The item at `len` is inside the array.
            unsafe {
                self.items
                    .as_mut_ptr()
                    .cast::<T>()
                    .add(self.len)
                    .write(value)
            };
            // INVARIANT: `len` was below `N`, and that item is now initialized.
            self.len = self.len.wrapping_add(1);
        }
    }

    pub(crate) fn clear(&mut self) {
        // INVARIANT: There are no items.
        self.len = 0;
    }

    #[inline(always)]
    pub(crate) fn items(&mut self) -> &mut [T] {
        // SAFETY: By the type invariant, the first `len` items exist and are initialized.
        unsafe { slice::from_raw_parts_mut(self.items.as_mut_ptr().cast(), self.len) }
    }
}
