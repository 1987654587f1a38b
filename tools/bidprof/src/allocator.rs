// SPDX-License-Identifier: GPL-2.0

//! Running out of memory is an error with a cause, where Rust would abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};

const MESSAGE: &[u8] = b"bidprof: error: out of memory, as the input is too large; \
    give fewer recordings, or take a slice with --from and --to, --pid or --comm\n";

static EXPLAINS: AtomicBool = AtomicBool::new(false);

/// For the commands that read recordings, whose memory follows from their input.
pub fn explain_exhaustion(explains: bool) {
    EXPLAINS.store(explains, Ordering::Relaxed);
}

fn checked(memory: *mut u8) -> *mut u8 {
    if memory.is_null() && EXPLAINS.load(Ordering::Relaxed) {
        let _ = rustix::io::write(rustix::stdio::stderr(), MESSAGE);
        // SAFETY: It has no preconditions. Unlike `exit`, it runs nothing that might allocate.
        unsafe { libc::_exit(1) }
    }
    memory
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: Each method returns what the system's allocator does, or does not return.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller keeps the same contract.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller keeps the same contract.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: The caller keeps the same contract.
        checked(unsafe { System.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: The caller keeps the same contract.
        unsafe { System.dealloc(memory, layout) }
    }
}
