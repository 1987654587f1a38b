// SPDX-License-Identifier: GPL-2.0

//! The rings that the BPF program takes its samples into: see `bpf/rings.h`.

use std::ffi::c_void;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{ptr, slice};

use anyhow::Result;
use bidprof_format::MAX_DEPTH;
use libbpf_rs::{MapMut, RingBuffer, RingBufferBuilder};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::skeleton::types::{self, limit};

const LARGEST_RING: u32 = 2 << 20;
const SMALLEST_RING: u32 = 128 << 10;
/// The rings are pinned, so they shrink on a machine with many CPUs.
const MEMORY_GOAL: u32 = 64 << 20;
/// A sampling ring holds this many bytes for each sample in a second.
const BYTES_PER_HERTZ: u32 = 4 << 10;
const SPARE_RINGS: u32 = limit::SPARE_RINGS.0;
const MAX_WALKED_FRAMES: u32 = limit::MAX_WALKED_FRAMES.0;
/// `kernel.perf_event_max_stack` is followed up to this.
const MAX_UNWOUND_FRAMES: u32 = 8192;
/// A ring has room for at least this many of the largest samples.
const MIN_SAMPLES: u32 = 4;

// Each frame may have a gap after it.
const _: () = assert!(MAX_WALKED_FRAMES + 2 * MAX_UNWOUND_FRAMES <= MAX_DEPTH as u32);

/// The rings that a recording needs. Any CPU may use any ring, so CPU numbers may have gaps.
pub struct Layout {
    pub count: u32,
    pub per_cpu: u32,
    pub bytes: u32,
    pub max_unwound_frames: u32,
    pub max_sample_bytes: u32,
}

impl Layout {
    /// A probe's program may be preempted or interrupted in a ring, so with no `frequency` each
    /// CPU gets spares. Otherwise there is one, for a CPU that comes online.
    pub fn new(cpus: u32, frequency: Option<u32>, max_stack: u64) -> Self {
        let frames = max_stack.clamp(MAX_WALKED_FRAMES.into(), MAX_UNWOUND_FRAMES.into()) as u32;
        let max_sample_bytes = size_of::<types::sample>() as u32
            + MAX_WALKED_FRAMES * size_of::<u64>() as u32
            + frames * size_of::<types::user_frame>() as u32;
        let (per_cpu, count) = match frequency {
            None => (1 + SPARE_RINGS, cpus * (1 + SPARE_RINGS)),
            Some(_) => (1, cpus + 1),
        };
        let need = frequency.map_or(u32::MAX, |hertz| hertz.saturating_mul(BYTES_PER_HERTZ));
        let share = (MEMORY_GOAL / count)
            .min(need)
            .clamp(SMALLEST_RING, LARGEST_RING);
        Self {
            count,
            per_cpu,
            bytes: (MIN_SAMPLES * max_sample_bytes)
                .next_power_of_two()
                .max(1 << share.ilog2()),
            max_unwound_frames: frames,
            max_sample_bytes,
        }
    }

    pub fn stride(&self) -> u32 {
        size_of::<types::ring>() as u32 + self.bytes + self.max_sample_bytes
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
    bytes: usize,
    doorbell: OwnedFd,
    calls: RingBuffer<'static>,
}

impl SampleRings {
    pub fn map(rings: &MapMut<'_>, doorbell: &MapMut<'_>, layout: &Layout) -> Result<Self> {
        let mut builder = RingBufferBuilder::new();
        builder.add(doorbell, |_| 0)?;
        let calls = builder.build()?;
        let doorbell = doorbell.as_fd().try_clone_to_owned()?;

        let (count, stride) = (layout.count as usize, layout.stride() as usize);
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
            bytes: layout.bytes as usize,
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

    fn ring(&self, index: usize) -> *mut types::ring {
        assert!(index < self.count);
        self.base.wrapping_byte_add(index * self.stride).cast()
    }

    fn head_and_tail(&self, index: usize) -> (&AtomicU64, &AtomicU64) {
        let ring = self.ring(index);
        // SAFETY: The ring is mapped while `self` lives. Both fields are aligned, and the BPF
        // program reads and writes each as one word.
        unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*ring).head),
                AtomicU64::from_ptr(&raw mut (*ring).tail),
            )
        }
    }

    /// A sample, and its frames.
    pub fn oldest(&self, index: usize) -> Option<(&types::sample, &[u8])> {
        let (head, tail) = self.head_and_tail(index);
        let tail = tail.load(Ordering::Relaxed);
        if head.load(Ordering::Acquire) == tail {
            return None;
        }
        // SAFETY: A whole sample is at the tail, aligned and in one piece, and states its length.
        // The tail moves only through `&mut self`, so it stays unchanged while it is borrowed.
        unsafe {
            let sample = self
                .ring(index)
                .add(1)
                .cast::<types::sample>()
                .byte_add(tail as usize & (self.bytes - 1));
            let frame_bytes = (*sample).length as usize - size_of::<types::sample>();
            Some((
                &*sample,
                slice::from_raw_parts(sample.add(1).cast(), frame_bytes),
            ))
        }
    }

    pub fn take_oldest(&mut self, index: usize, take: impl FnOnce(&types::sample, &[u8])) {
        if let Some((sample, frames)) = self.oldest(index) {
            let length = u64::from(sample.length);
            take(sample, frames);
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
        let sizes = |cpus, frequency| {
            let layout = Layout::new(cpus, frequency, 127);
            (layout.count, layout.bytes >> 10)
        };
        assert_eq!(sizes(2, Some(999)), (3, 2048));
        assert_eq!(sizes(2, None), (8, 2048));
        assert_eq!(sizes(2, Some(99)), (3, 256));
        assert_eq!(sizes(64, Some(999)), (65, 512));
        assert_eq!(sizes(256, Some(999)), (257, 128));
        assert_eq!(sizes(256, None), (1024, 128));
    }

    #[test]
    fn rings_grow_only_for_deep_stacks() {
        let sizes = |max_stack| {
            let layout = Layout::new(256, Some(999), max_stack);
            (layout.max_unwound_frames, layout.bytes >> 10)
        };
        assert_eq!(sizes(0), (127, 128));
        assert_eq!(sizes(512), (512, 128));
        assert_eq!(sizes(2000), (2000, 512));
        assert_eq!(sizes(u64::MAX), (8192, 2048));
    }
}
