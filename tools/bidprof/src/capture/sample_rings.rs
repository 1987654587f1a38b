// SPDX-License-Identifier: GPL-2.0

//! Reads the rings that the BPF programs write samples to. `bpf/rings.h` is the other side.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use bidprof_format::MAX_DEPTH;
use libbpf_rs::{MapMut, RingBuffer, RingBufferBuilder};
use memmap2::{MmapOptions, MmapRaw};

use super::events::Event;
use crate::interpreter::Decoder;
use crate::skeleton::types::{self, limit};

const LARGEST_RING: u32 = 2 << 20;
const SMALLEST_RING: u32 = 128 << 10;
/// For all rings together. They cannot be swapped out, so they shrink with many CPUs.
const MEMORY_GOAL: u32 = 64 << 20;
/// With `-F`, a ring needs this many bytes for each sample in a second.
const BYTES_PER_HERTZ: u32 = 4 << 10;
const SPARE_RINGS: u32 = limit::SPARE_RINGS.0;
const MAX_WALKED_FRAMES: u32 = limit::MAX_WALKED_FRAMES.0;
/// `kernel.perf_event_max_stack` is followed up to this.
const MAX_UNWOUND_FRAMES: u32 = 8192;
/// A ring has room for at least this many of the largest samples.
const MIN_SAMPLES: u32 = 4;

// Each frame may have a gap after it.
const _: () = {
    let user_frames = MAX_UNWOUND_FRAMES + limit::MAX_INTERPRETED_RECORDS.0;
    assert!(MAX_WALKED_FRAMES + 2 * user_frames <= MAX_DEPTH as u32);
};

/// The number and size of the rings. Any CPU may use any ring, so CPU numbers may have gaps.
#[derive(Clone, Copy)]
pub struct RingLayout {
    pub count: u32,
    pub per_cpu: u32,
    pub bytes: u32,
    pub max_unwound_frames: u32,
    pub max_sample_bytes: u32,
}

impl RingLayout {
    /// `frequency` is `None` for probes and waits. Their programs can be preempted or interrupted
    /// while they hold a ring, so each CPU gets spare rings. Sampling needs one spare in all, for a
    /// CPU that comes online.
    pub fn new(cpus: u32, frequency: Option<u32>, max_stack: u64) -> Self {
        let frames = max_stack.clamp(MAX_WALKED_FRAMES.into(), MAX_UNWOUND_FRAMES.into()) as u32;
        let max_sample_bytes = size_of::<types::sample>() as u32
            + MAX_WALKED_FRAMES * size_of::<u64>() as u32
            + frames * size_of::<types::user_frame>() as u32
            + size_of::<types::interpreted_stack>() as u32;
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

    /// The bytes from one ring to the next.
    pub fn stride(&self) -> u32 {
        size_of::<types::ring>() as u32 + self.bytes + self.max_sample_bytes
    }
}

/// # Invariants
///
/// `memory` is a shared mapping of the rings that `layout` describes, whose stride is a multiple of
/// 8. Between a ring's tail and its head lie whole samples, each aligned to 8 bytes and in one
/// piece. The BPF program leaves a sample alone until the tail has passed it.
pub struct SampleRings {
    memory: MmapRaw,
    layout: RingLayout,
    /// Readable once a quarter of some ring has been written, until `clear_wakeups`.
    pub wakeup_fd: OwnedFd,
    wakeups: RingBuffer<'static>,
}

impl SampleRings {
    pub fn map(rings: &MapMut<'_>, wakeups: &MapMut<'_>, layout: RingLayout) -> Result<Self> {
        let mut builder = RingBufferBuilder::new();
        builder.add(wakeups, |_| 0)?;
        let length = layout.count as usize * layout.stride() as usize;
        let fd = rings.as_fd().as_raw_fd();
        Ok(Self {
            memory: MmapOptions::new().len(length).map_raw(fd)?,
            layout,
            wakeup_fd: wakeups.as_fd().try_clone_to_owned()?,
            wakeups: builder.build()?,
        })
    }

    pub fn len(&self) -> usize {
        self.layout.count as usize
    }

    pub fn clear_wakeups(&self) {
        self.wakeups.consume_raw();
    }

    fn ring(&self, index: usize) -> *mut types::ring {
        assert!(index < self.len());
        let offset = index * self.layout.stride() as usize;
        self.memory.as_mut_ptr().wrapping_add(offset).cast()
    }

    fn head_and_tail(&self, index: usize) -> (&AtomicU64, &AtomicU64) {
        let ring = self.ring(index);
        // SAFETY: The ring is mapped while `self` lives. Both fields are aligned, and the BPF
        // program reads and writes each as one word.
        unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*ring).head);
            (head, AtomicU64::from_ptr(&raw mut (*ring).tail))
        }
    }

    /// Returns the header and the frames of the oldest sample, and leaves it in the ring.
    pub fn oldest(&self, index: usize) -> Option<(&types::sample, &[u8])> {
        let (head, tail) = self.head_and_tail(index);
        let tail = tail.load(Ordering::Relaxed);
        if head.load(Ordering::Acquire) == tail {
            return None;
        }
        let start = tail as usize & (self.layout.bytes as usize - 1);
        // SAFETY: A whole sample is at the tail, aligned and in one piece, and states its length.
        // The tail moves only through `&mut self`, so it stays unchanged while it is borrowed.
        unsafe {
            let data = self.ring(index).add(1).cast::<types::sample>();
            let header = data.byte_add(start);
            let frame_bytes = (*header).length as usize - size_of::<types::sample>();
            let frames = slice::from_raw_parts(header.add(1).cast(), frame_bytes);
            Some((&*header, frames))
        }
    }

    /// Removes the oldest sample, and passes on an event for each sample that it stands for.
    pub fn pop(&mut self, index: usize, decoder: &mut Decoder, mut handle: impl FnMut(Event)) {
        if let Some((header, frames)) = self.oldest(index) {
            (0..header.count).for_each(|_| handle(Event::from_sample(header, frames, decoder)));
            let (_, tail) = self.head_and_tail(index);
            tail.fetch_add(header.length.into(), Ordering::Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_shrink_with_many_cpus() {
        let sizes = |cpus, frequency| {
            let layout = RingLayout::new(cpus, frequency, 127);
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
            let layout = RingLayout::new(256, Some(999), max_stack);
            (layout.max_unwound_frames, layout.bytes >> 10)
        };
        assert_eq!(sizes(0), (127, 128));
        assert_eq!(sizes(512), (512, 256));
        assert_eq!(sizes(2000), (2000, 512));
        assert_eq!(sizes(u64::MAX), (8192, 2048));
    }
}
