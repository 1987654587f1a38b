// SPDX-License-Identifier: GPL-2.0

//! The caller's array of `struct bpf_stack_build_id`.
//!
//! Context: any.
//!
//! It is BPF memory: possibly unaligned, and writable from other CPUs. So no reference to it is
//! ever formed, and nothing but an address is read back.

use crate::elf::{
    BuildId,
    ID_SIZE_MAX, //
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
struct Word(u64);

/// A frame: three words for the status and the ID, then the address or the offset.
type Frame = [Word; 4];

const ADDRESS: usize = 3;

static_assert!(size_of::<Frame>() == size_of::<bpf_stack_build_id>());
static_assert!(offset_of!(bpf_stack_build_id, status) == 0);
static_assert!(offset_of!(bpf_stack_build_id, build_id) == size_of::<u32>());
static_assert!(ID_SIZE_MAX == bindings::BPF_BUILD_ID_SIZE as usize);

/// A frame's status and ID, laid out once for all the frames of a VMA.
#[derive(Clone, Copy)]
pub(crate) struct Label([u64; ADDRESS]);

impl Label {
    pub(crate) const RAW: Self = Self::new(
        bindings::bpf_stack_build_id_status_BPF_STACK_BUILD_ID_IP,
        [0; ID_SIZE_MAX],
    );

    #[inline(always)]
    pub(crate) fn valid(id: &BuildId) -> Self {
        Self::new(
            bindings::bpf_stack_build_id_status_BPF_STACK_BUILD_ID_VALID,
            *id.padded(),
        )
    }

    #[inline(always)]
    const fn new(status: u32, id: [u8; ID_SIZE_MAX]) -> Self {
        #[repr(C)]
        struct Parts(u32, [u8; ID_SIZE_MAX]);
        // SAFETY: `Parts` has no padding, and any bytes are valid words.
        Self(unsafe { core::mem::transmute::<Parts, [u64; ADDRESS]>(Parts(status, id)) })
    }
}

/// # Invariants
///
/// `first` is valid for volatile reads and writes of `count` frames throughout `'a`. If `ALIGNED`
/// is set, it is aligned for a `u64`.
#[derive(Clone, Copy)]
pub(crate) struct Frames<'a, const ALIGNED: bool = false> {
    first: *mut Frame,
    count: usize,
    _buffer: PhantomData<&'a ()>,
}

impl<'a> Frames<'a> {
    /// # Safety
    ///
    /// `first` must be valid for reading and writing `count` frames for the result's lifetime, and
    /// the address of each must be initialized.
    pub(crate) unsafe fn new(first: *mut bpf_stack_build_id, count: usize) -> Self {
        // INVARIANT: By the safety requirement.
        Self {
            first: first.cast(),
            count,
            _buffer: PhantomData,
        }
    }

    /// Returns the same frames, for faster writes, if they are aligned. They nearly always are.
    #[inline(always)]
    pub(crate) fn aligned(self) -> Option<Frames<'a, true>> {
        // INVARIANT: The alignment is checked here.
        self.first.cast::<u64>().is_aligned().then_some(Frames {
            first: self.first,
            count: self.count,
            _buffer: PhantomData,
        })
    }
}

impl<const ALIGNED: bool> Frames<'_, ALIGNED> {
    #[inline(always)]
    fn frame(self, index: usize) -> Option<*mut Word> {
        (index < self.count).then(|| self.first.wrapping_add(index).cast())
    }

    /// Writes the first `N` words of a frame.
    #[inline(always)]
    fn write<const N: usize>(self, index: usize, words: [u64; N]) {
        const { assert!(N <= ADDRESS + 1) };
        let Some(frame) = self.frame(index) else {
            return;
        };
        for (at, word) in words.into_iter().enumerate() {
            if ALIGNED {
                // SAFETY: The word is inside the array, which by the type invariants is aligned.
                unsafe { frame.add(at).cast::<u64>().write_volatile(word) };
            } else {
                // SAFETY: The word is inside the array, and a `Word` needs no alignment.
                unsafe { frame.add(at).write_volatile(Word(word)) };
            }
        }
    }

    /// `value` is the offset of a valid frame, or the address of a raw one.
    #[inline(always)]
    pub(crate) fn set(self, index: usize, &Label([a, b, c]): &Label, value: u64) {
        self.write(index, [a, b, c, value]);
    }

    /// Keeps the addresses, and zeroes the IDs.
    #[cold]
    pub(crate) fn set_all_raw(self) {
        (0..self.count).for_each(|index| self.write(index, Label::RAW.0));
    }

    #[inline(always)]
    pub(crate) fn count(self) -> usize {
        self.count
    }

    #[inline(always)]
    pub(crate) fn address(self, index: usize) -> u64 {
        // SAFETY: The word is inside the array and initialized, and a `Word` needs no alignment.
        let read = |frame: *mut Word| unsafe { frame.add(ADDRESS).read_volatile() }.0;
        self.frame(index).map_or(0, read)
    }
}
