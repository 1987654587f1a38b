// SPDX-License-Identifier: GPL-2.0

//! The rings that the BPF program takes its samples into: see `struct ring` there.

use std::ffi::c_void;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{ptr, slice};

use anyhow::Result;
use libbpf_rs::{MapCore, RingBuffer, RingBufferBuilder};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::bpf::Recorder;

const RING_BYTES: usize = 2 << 20;
const SPARE_RINGS: u32 = 3;
// Offsets in `struct ring`, and in `struct sample`.
const HEAD: usize = 0;
const TAIL: usize = 64;
const DATA: usize = 128;
const LENGTH: usize = 8;

/// How many rings this machine needs. Any CPU may use any ring, so their numbers do not matter.
pub fn count() -> u32 {
    // SAFETY: `sysconf` has no preconditions.
    let online = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    online.max(1) as u32 + SPARE_RINGS
}

/// # Invariants
///
/// `base` is a shared mapping of `count` rings of `stride` bytes, a multiple of 8. Between a
/// ring's tail and its head lie whole samples, each aligned to 8 bytes and in one piece, and the
/// BPF program leaves them alone until the tail has passed.
pub struct SampleRings {
    base: *mut c_void,
    count: usize,
    stride: usize,
    doorbell: OwnedFd,
    calls: RingBuffer<'static>,
}

impl SampleRings {
    pub fn map(recorder: &Recorder) -> Result<Self> {
        let (rings, doorbell) = (recorder.map("rings"), recorder.map("doorbell"));
        let mut builder = RingBufferBuilder::new();
        builder.add(&doorbell, |_| 0)?;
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
                &rings,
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
        // SAFETY: A whole sample is at the tail, aligned and in one piece, and states its length.
        // The tail moves only through `&mut self`, so it stays unchanged while it is borrowed.
        unsafe {
            let sample = self.ring(index).add(DATA + tail as usize % RING_BYTES);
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
