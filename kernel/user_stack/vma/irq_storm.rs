// SPDX-License-Identifier: GPL-2.0

//! Keeps deferred unlocks from raising one interrupt after another.
//!
//! Context: any, NMI included.
//!
//! A program on a tracepoint of the irq_work interrupt takes a stack, whose unlock raises that
//! interrupt again. Nothing tells such a stack from another, except that they keep coming.

use crate::clock::Tick;
use kernel::{
    context::{
        irqs_disabled,
        Level, //
    },
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
};

/// The most unlocks in a row that are deferred without first trying to do them in place.
const DEFERRED_MAX: usize = 32;

/// Two unlocks count as consecutive if they are at most this many jiffies apart.
const GAP_MAX: usize = 2;

/// One CPU's recent releases of `mmap_lock` with interrupts off.
pub(super) struct UnlockHistory {
    in_a_row: Atomic<usize>,
    last: Atomic<usize>,
}

impl UnlockHistory {
    pub(super) fn new() -> Self {
        Self {
            in_a_row: Atomic::new(0),
            last: Atomic::new(0),
        }
    }

    /// Counts an unlock. Returns `true` if so many came in a row that it should be tried in place.
    #[cold]
    pub(super) fn add_unlock(&self) -> bool {
        // No irq_work leads to an NMI.
        if !irqs_disabled() || matches!(Level::current(), Level::Nmi) {
            return false;
        }
        let now = Tick::now().0;
        if now.wrapping_sub(self.last.xchg(now, Relaxed)) > GAP_MAX {
            self.in_a_row.store(0, Relaxed);
        }
        self.in_a_row.fetch_add(1, Relaxed) >= DEFERRED_MAX
    }
}
