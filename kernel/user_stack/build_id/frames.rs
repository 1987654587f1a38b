// SPDX-License-Identifier: GPL-2.0

//! The caller's array of `struct bpf_stack_build_id`.
//!
//! Context: any, NMI included.
//!
//! It is BPF memory: possibly unaligned, and writable from other CPUs. So no reference to it is
//! ever formed, and nothing but an address is read back.

use crate::{
    content::elf::ID_SIZE_MAX,
    vma::StatusAndId, //
};
use core::{
    marker::PhantomData,
    mem::offset_of, //
};
use kernel::{
    bindings::{
        self,
        bpf_stack_build_id, //
    },
    prelude::*,
};

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned(u64);

/// Writes words to memory that BPF programs share.
///
/// # Safety
///
/// `to` must be valid for volatile writes of `N` words. It need not be aligned.
#[inline(always)]
pub(crate) unsafe fn write_words<const N: usize>(to: *mut u64, words: [u64; N]) {
    // A volatile write of an unaligned word goes by way of the stack.
    if to.is_aligned() {
        for (at, word) in words.into_iter().enumerate() {
            // SAFETY: By the safety requirement, and the check above.
            unsafe { to.add(at).write_volatile(word) };
        }
    } else {
        for (at, word) in words.into_iter().enumerate() {
            // SAFETY: By the safety requirement.
            unsafe {
                to.cast::<Unaligned>()
                    .add(at)
                    .write_volatile(Unaligned(word))
            };
        }
    }
}

/// The word of a frame that has the address or the offset. The status and the ID come before it.
const ADDRESS: usize = 3;

static_assert!(size_of::<[u64; ADDRESS + 1]>() == size_of::<bpf_stack_build_id>());
static_assert!(offset_of!(bpf_stack_build_id, status) == 0);
static_assert!(offset_of!(bpf_stack_build_id, build_id) == size_of::<u32>());
static_assert!(ID_SIZE_MAX == bindings::BPF_BUILD_ID_SIZE as usize);

/// # Invariants
///
/// The pointer is valid for volatile reads and writes of one frame throughout `'a`, and the frame's
/// address is initialized.
#[derive(Clone, Copy)]
pub(crate) struct BuildIdFrame<'a>(*mut bpf_stack_build_id, PhantomData<&'a ()>);

impl BuildIdFrame<'_> {
    pub(crate) fn address(self) -> u64 {
        // SAFETY: By the type invariants. An `Unaligned` needs no alignment.
        unsafe { self.0.cast::<Unaligned>().add(ADDRESS).read_volatile() }.0
    }

    /// `value` is the offset of a valid frame, or the address of a raw one.
    #[inline]
    pub(crate) fn set(self, status_and_id: &StatusAndId, value: u64) {
        // SAFETY: `StatusAndId` has no padding, and any bytes are valid words.
        let [a, b, c] =
            unsafe { core::mem::transmute::<StatusAndId, [u64; ADDRESS]>(*status_and_id) };
        // SAFETY: By the type invariants.
        unsafe { write_words(self.0.cast(), [a, b, c, value]) };
    }
}

/// # Invariants
///
/// Each of the `count` frames from `first` on meets the invariants of a [`BuildIdFrame<'a>`].
#[derive(Clone, Copy)]
pub(crate) struct BuildIdFrames<'a> {
    first: *mut bpf_stack_build_id,
    count: usize,
    _buffer: PhantomData<&'a ()>,
}

impl<'a> BuildIdFrames<'a> {
    /// # Safety
    ///
    /// `first` must be valid for reading and writing `count` frames for the result's lifetime, and
    /// the address of each must be initialized.
    pub(crate) unsafe fn new(first: *mut bpf_stack_build_id, count: usize) -> Self {
        // INVARIANT: By the safety requirement.
        Self {
            first,
            count,
            _buffer: PhantomData,
        }
    }

    pub(crate) fn get(self, index: usize) -> Option<BuildIdFrame<'a>> {
        // INVARIANT: The frame is one of `count`.
        (index < self.count).then(|| BuildIdFrame(self.first.wrapping_add(index), PhantomData))
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = BuildIdFrame<'a>> {
        let (mut next, end) = (self.first, self.first.wrapping_add(self.count));
        core::iter::from_fn(move || {
            // INVARIANT: `next` goes through the `count` frames, and no further.
            let frame = (next != end).then_some(BuildIdFrame(next, PhantomData))?;
            next = next.wrapping_add(1);
            Some(frame)
        })
    }

    /// Splits the frames into runs of at most `size`.
    pub(crate) fn chunks(mut self, size: usize) -> impl Iterator<Item = Self> {
        core::iter::from_fn(move || {
            let count = self.count.min(size);
            // INVARIANT: Both parts lie within the frames that `self` had.
            let chunk = Self { count, ..self };
            self.first = self.first.wrapping_add(count);
            self.count = self.count.wrapping_sub(count);
            (count != 0).then_some(chunk)
        })
    }
}
