// SPDX-License-Identifier: GPL-2.0

//! Has a page of another task's stack mapped again: from swap, or after a NUMA scan.

use kernel::{
    bindings,
    mm::MmWithUser,
    prelude::*, //
};

/// The page faults of one stack, which a worker takes. Each address gets one.
#[derive(Default)]
pub(super) struct StackFaults {
    requested: Option<u64>,
    was_pending: bool,
}

impl StackFaults {
    /// Comes first, since a fault that ends during a walk is still worth another walk.
    pub(super) fn before_walk(&mut self, mm: &MmWithUser) {
        // SAFETY: The pointer is only compared.
        let is_pending = || unsafe { bindings::unwind_eh_frame_fault_is_pending(mm.as_raw()) };
        self.was_pending = self.requested.is_some() && is_pending();
    }

    /// Asks for the page at `address`. Returns whether it is worth waiting for.
    pub(super) fn request(&mut self, mm: &MmWithUser, address: u64) -> bool {
        if self.requested == Some(address) {
            return self.was_pending;
        }
        // SAFETY: The mm has users.
        match unsafe { bindings::unwind_eh_frame_request_fault(mm.as_raw(), address as usize) } {
            0 => {
                self.requested = Some(address);
                true
            }
            error => error == EAGAIN.to_errno(),
        }
    }
}
