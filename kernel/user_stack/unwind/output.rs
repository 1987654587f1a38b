// SPDX-License-Identifier: GPL-2.0

//! The caller's buffer for the frames of a stack.

use super::{
    arch::native::Native,
    step::{
        registers::Registers,
        Method, //
    },
};
use crate::{
    build_id::frames::write_words,
    vma::Resolution, //
};
use core::marker::PhantomData;
use kernel::bindings::{
    self,
    bpf_user_frame, //
};

pub(super) const EXACT_IP: u16 = bindings::bpf_user_frame_flags_BPF_USER_FRAME_EXACT_IP as u16;
pub(super) const TABLES_UNREAD: u16 =
    bindings::bpf_user_frame_flags_BPF_USER_FRAME_TABLES_UNREAD as u16;
pub(crate) const HAS_BUILD_ID: u16 =
    bindings::bpf_user_frame_flags_BPF_USER_FRAME_HAS_BUILD_ID as u16;
const SP_IS_BOUND: u16 = bindings::bpf_user_frame_flags_BPF_USER_FRAME_SP_IS_BOUND as u16;

/// A `struct bpf_user_frame`, which has no padding.
type RecordWords = [u64; 6];

/// # Invariants
///
/// - Throughout `'a`, `capacity` frames are valid for volatile writes: at `first`, and every
///   `stride` bytes from there. A frame is a `bpf_user_frame` if `last` is set, and else a word.
/// - `len` is at most `capacity`.
pub(super) struct Output<'a> {
    first: *mut u64,
    stride: usize,
    capacity: usize,
    len: usize,
    /// A copy of the last record. The buffer is never read, since BPF programs can write it.
    last: Option<bpf_user_frame>,
    _buffer: PhantomData<&'a ()>,
}

impl<'a> Output<'a> {
    pub(super) fn for_records(records: &'a mut [bpf_user_frame]) -> Self {
        // INVARIANT: The slice is borrowed for `'a`.
        Self {
            first: records.as_mut_ptr().cast(),
            stride: size_of::<bpf_user_frame>(),
            capacity: records.len(),
            len: 0,
            last: Some(bpf_user_frame::default()),
            _buffer: PhantomData,
        }
    }

    /// # Safety
    ///
    /// `trace` must describe a buffer that is valid for writing while the result exists.
    pub(super) unsafe fn new(trace: &bindings::unwind_eh_frame_trace) -> Self {
        // INVARIANT: By the safety requirement.
        Self {
            first: trace.first.cast(),
            stride: trace.stride as usize,
            capacity: trace.room as usize,
            len: 0,
            last: trace.records.then(bpf_user_frame::default),
            _buffer: PhantomData,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn clear(&mut self) {
        // INVARIANT: No capacity is less than 0.
        self.len = 0;
    }

    /// Whether frames are stored as `bpf_user_frame`, and not as bare addresses.
    pub(super) fn has_records(&self) -> bool {
        self.last.is_some()
    }

    fn frame_address(&self, index: usize) -> *mut u64 {
        self.first
            .wrapping_byte_add(index.wrapping_mul(self.stride))
    }

    /// Returns `None` if there is no room.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        registers: &Registers<Native>,
        resolution: &Resolution,
    ) -> Option<()> {
        let index = self.len;
        if index >= self.capacity {
            return None;
        }
        // INVARIANT: `len` was less than `capacity`.
        self.len = index.wrapping_add(1);
        if self.has_records() {
            self.push_record(registers, resolution);
        } else {
            // SAFETY: By the type invariants, since `index` is less than `capacity`.
            unsafe { write_words(self.frame_address(index), [registers.pc]) };
        }
        Some(())
    }

    #[inline(never)]
    fn push_record(&mut self, registers: &Registers<Native>, resolution: &Resolution) {
        self.set_last(make_record(registers, resolution, self.len == 1));
    }

    /// Adds flags to the last frame. Some are known only after the step from that frame.
    pub(super) fn add_flags(&mut self, flags: u16) {
        if let Some(mut last) = self.last {
            last.flags |= flags;
            self.set_last(last);
        }
    }

    fn set_last(&mut self, record: bpf_user_frame) {
        if let (Some(last), Some(index)) = (&mut self.last, self.len.checked_sub(1)) {
            *last = record;
            // SAFETY: By the type invariants frames are records, and `index` is less than
            // `capacity`.
            unsafe { write_record(self.frame_address(index), record) };
        }
    }
}

/// # Safety
///
/// `to` must be valid for volatile writes of a `bpf_user_frame`. It need not be aligned.
#[inline]
pub(crate) unsafe fn write_record(to: *mut u64, record: bpf_user_frame) {
    // SAFETY: The record is all integers, with no padding.
    let words = unsafe { core::mem::transmute::<bpf_user_frame, RecordWords>(record) };
    // SAFETY: By the safety requirement.
    unsafe { write_words(to, words) };
}

fn make_record(
    registers: &Registers<Native>,
    resolution: &Resolution,
    is_first: bool,
) -> bpf_user_frame {
    let id = resolution.status_and_id.id();
    let flag = |is_set: bool, flag| if is_set { flag } else { 0 };
    let method = match registers.method() {
        _ if is_first => bindings::bpf_unwind_method_BPF_UNWIND_BY_REGISTERS,
        Method::Tables => bindings::bpf_unwind_method_BPF_UNWIND_BY_TABLES,
        Method::Code => bindings::bpf_unwind_method_BPF_UNWIND_BY_CODE,
        Method::FramePointer => bindings::bpf_unwind_method_BPF_UNWIND_BY_FRAME_POINTER,
        Method::Guess => bindings::bpf_unwind_method_BPF_UNWIND_BY_GUESS,
    };
    bpf_user_frame {
        ip: registers.pc,
        sp: registers.sp(),
        offset: id.map_or(0, |_| registers.pc.wrapping_add(resolution.bias)),
        build_id: id.unwrap_or_default(),
        method: method as u16,
        flags: flag(id.is_some(), HAS_BUILD_ID)
            | flag(registers.is_interrupted(), EXACT_IP)
            | flag(!registers.knows_sp(), SP_IS_BOUND),
    }
}
