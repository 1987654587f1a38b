// SPDX-License-Identifier: GPL-2.0

//! The rings that the BPF program takes its samples into: see `struct ring` there.

use std::ffi::c_void;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{ptr, slice};

use anyhow::Result;
use libbpf_rs::{Map, MapCore, RingBuffer, RingBufferBuilder};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

const LARGEST_RING: u32 = 2 << 20;
const SMALLEST_RING: u32 = 128 << 10;
/// The rings are pinned, so they shrink on a machine with many CPUs.
const MEMORY_GOAL: u32 = 64 << 20;
/// At least the size of `struct sample`. The verifier refuses the program otherwise.
const OVERHANG: u32 = 5 << 10;
const SPARE_RINGS: u32 = 3;
// Offsets in `struct ring`, and in `struct sample`.
const HEAD: usize = 0;
const TAIL: usize = 64;
const DATA: usize = 128;
const LENGTH: usize = 8;

pub fn online_cpus() -> u32 {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as u32
}

/// The rings that a recording needs. Any CPU may use any ring, so CPU numbers may have gaps.
pub struct Layout {
    pub count: u32,
    pub per_cpu: u32,
    pub bytes: u32,
}

impl Layout {
    /// A probe's program may be preempted or interrupted in a ring, so each CPU gets spares.
    pub fn new(cpus: u32, has_probes: bool) -> Self {
        let (per_cpu, count) = match has_probes {
            true => (1 + SPARE_RINGS, cpus * (1 + SPARE_RINGS)),
            false => (1, cpus + SPARE_RINGS),
        };
        let share = (MEMORY_GOAL / count).clamp(SMALLEST_RING, LARGEST_RING);
        Self {
            count,
            per_cpu,
            bytes: 1 << share.ilog2(),
        }
    }

    pub fn stride(&self) -> u32 {
        DATA as u32 + self.bytes + OVERHANG
    }
}

/// # Invariants
///
/// `base` is a shared mapping of `count` rings of `stride` bytes, a [`Layout::stride`] and so a
/// multiple of 8. Between a ring's tail and its head lie whole samples, each aligned to 8 bytes and
/// in one piece, and the BPF program leaves them alone until the tail has passed.
pub struct SampleRings {
    base: *mut c_void,
    count: usize,
    stride: usize,
    doorbell: OwnedFd,
    calls: RingBuffer<'static>,
}

impl SampleRings {
    pub fn map(rings: &Map<'_>, doorbell: &Map<'_>) -> Result<Self> {
        let mut builder = RingBufferBuilder::new();
        builder.add(doorbell, |_| 0)?;
        let calls = builder.build()?;
        let doorbell = doorbell.as_fd().try_clone_to_owned()?;

        let (count, stride) = (rings.max_entries() as usize, rings.value_size() as usize);
        // SAFETY: The kernel chooses the address, so no memory in use is replaced.
        let base = unsafe {
            mmap(
                ptr::null_mut(),
                count * stride,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::SHARED,
                rings,
                0,
            )
        }?;
        Ok(Self {
            base,
            count,
            stride,
            doorbell,
            calls,
        })
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// Readable from when a quarter of some ring has been written until it is silenced.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }

    pub fn silence_doorbell(&self) {
        self.calls.consume_raw();
    }

    fn ring(&self, index: usize) -> *mut u8 {
        assert!(index < self.count);
        self.base.cast::<u8>().wrapping_add(index * self.stride)
    }

    fn head_and_tail(&self, index: usize) -> (&AtomicU64, &AtomicU64) {
        let ring = self.ring(index);
        // SAFETY: The ring is mapped while `self` lives. Both fields are aligned, and the BPF
        // program reads and writes each as one word.
        unsafe {
            (
                AtomicU64::from_ptr(ring.add(HEAD).cast()),
                AtomicU64::from_ptr(ring.add(TAIL).cast()),
            )
        }
    }

    pub fn oldest(&self, index: usize) -> Option<&[u8]> {
        let (head, tail) = self.head_and_tail(index);
        let tail = tail.load(Ordering::Relaxed);
        if head.load(Ordering::Acquire) == tail {
            return None;
        }
        let ring_bytes = self.stride - DATA - OVERHANG as usize;
        // SAFETY: A whole sample is at the tail, aligned and in one piece, and states its length.
        // The tail moves only through `&mut self`, so it stays unchanged while it is borrowed.
        unsafe {
            let sample = self.ring(index).add(DATA + tail as usize % ring_bytes);
            let length = sample.add(LENGTH).cast::<u32>().read();
            Some(slice::from_raw_parts(sample, length as usize))
        }
    }

    pub fn take_oldest(&mut self, index: usize, take: impl FnOnce(&[u8])) {
        if let Some(sample) = self.oldest(index) {
            let length = sample.len() as u64;
            take(sample);
            let (_, tail) = self.head_and_tail(index);
            tail.store(tail.load(Ordering::Relaxed) + length, Ordering::Release);
        }
    }
}

impl Drop for SampleRings {
    fn drop(&mut self) {
        // SAFETY: This is the whole mapping, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.base, self.count * self.stride) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_shrink_with_many_cpus() {
        let sizes = |cpus, has_probes| {
            let layout = Layout::new(cpus, has_probes);
            (layout.count, layout.bytes >> 10)
        };
        assert_eq!(sizes(2, false), (5, 2048));
        assert_eq!(sizes(2, true), (8, 2048));
        assert_eq!(sizes(64, false), (67, 512));
        assert_eq!(sizes(256, false), (259, 128));
        assert_eq!(sizes(256, true), (1024, 128));
    }
}
