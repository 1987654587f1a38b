// SPDX-License-Identifier: GPL-2.0

//! The caller's array of `struct bpf_stack_build_id`.
//!
//! Context: any.
//!
//! It is BPF memory: possibly unaligned, and writable from other CPUs. So no reference to it is
//! ever formed, and nothing but an address is read back.

use crate::{
    elf::{
        BuildId,
        ID_SIZE_MAX, //
    },
    pending::Addresses,
};
use core::mem::offset_of;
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
    const RAW: Self = Self::new(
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
/// `first` is valid for volatile reads and writes of `count` frames while `self` exists.
pub(crate) struct Frames {
    first: *mut Frame,
    count: usize,
}

impl Frames {
    /// # Safety
    ///
    /// `first` must be valid for reading and writing `count` frames while the result exists, and
    /// the address of each must be initialized.
    pub(crate) unsafe fn new(first: *mut bpf_stack_build_id, count: usize) -> Self {
        // INVARIANT: By the safety requirement.
        Self {
            first: first.cast(),
            count,
        }
    }

    #[inline(always)]
    fn word(&self, index: usize, word: usize) -> Option<*mut Word> {
        let frame = self.first.wrapping_add(index).cast::<Word>();
        (index < self.count && word <= ADDRESS).then(|| frame.wrapping_add(word))
    }

    #[inline(always)]
    fn write(&self, index: usize, word: usize, value: u64) {
        if let Some(place) = self.word(index, word) {
            // SAFETY: `place` is inside the array, and a `Word` needs no alignment.
            unsafe { place.write_volatile(Word(value)) };
        }
    }

    #[inline(always)]
    fn set_label(&self, index: usize, label: &Label) {
        for (word, &value) in label.0.iter().enumerate() {
            self.write(index, word, value);
        }
    }

    #[inline(always)]
    pub(crate) fn set_valid(&self, index: usize, label: &Label, offset: u64) {
        self.set_label(index, label);
        self.write(index, ADDRESS, offset);
    }

    /// Keeps the address, and zeroes the ID.
    #[inline(always)]
    pub(crate) fn set_raw(&self, index: usize) {
        self.set_label(index, &Label::RAW);
    }

    pub(crate) fn set_all_raw(&self) {
        (0..self.count).for_each(|index| self.set_raw(index));
    }
}

impl Addresses for Frames {
    #[inline(always)]
    fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    fn address(&self, index: usize) -> u64 {
        // SAFETY: `place` is inside the array and initialized, and a `Word` needs no alignment.
        let read = |place: *mut Word| unsafe { place.read_volatile() }.0;
        self.word(index, ADDRESS).map_or(0, read)
    }
}
