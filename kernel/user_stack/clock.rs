// SPDX-License-Identifier: GPL-2.0

//! A coarse clock that takes one load, in any context.

use kernel::bindings;

/// A value of `jiffies`.
#[derive(Clone, Copy)]
pub(crate) struct Tick(pub(crate) usize);

impl Tick {
    pub(crate) const ZERO: Self = Self(0);

    pub(crate) fn now() -> Self {
        // SAFETY: `jiffies` is a word that C, too, reads with a volatile access and no lock.
        Self(unsafe { (&raw const bindings::jiffies).read_volatile() })
    }

    /// Returns whether `self` is less than `ms` milliseconds after `earlier`.
    #[inline]
    pub(crate) fn is_within(self, earlier: Self, ms: usize) -> bool {
        self.0.wrapping_sub(earlier.0) < ms.saturating_mul(bindings::CONFIG_HZ as usize) / 1000
    }
}
