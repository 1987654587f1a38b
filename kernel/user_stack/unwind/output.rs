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
const HAS_BUILD_ID: u16 = bindings::bpf_user_frame_flags_BPF_USER_FRAME_HAS_BUILD_ID as u16;
const SP_IS_BOUND: u16 = bindings::bpf_user_frame_flags_BPF_USER_FRAME_SP_IS_BOUND as u16;

/// A `struct bpf_user_frame`, which has no padding.
type RecordWords = [u64; 6];

/// # Invariants
///
/// - Throughout `'a`, `capacity` frames are valid for volatile reads and writes: at `first`, and
///   every `stride` bytes from there. A frame is a `bpf_user_frame` if `last` is set, and else a
///   word.
/// - `len` is at most `capacity`, and the first `len` frames have been written.
pub(crate) struct Output<'a> {
    first: *mut u64,
    stride: usize,
    capacity: usize,
    len: usize,
    /// A copy of the last record. What is in the buffer can change, since BPF programs share it.
    last: Option<bpf_user_frame>,
    _buffer: PhantomData<&'a ()>,
}

// SAFETY: The buffer is not tied to a task or a CPU.
unsafe impl Send for Output<'_> {}

impl Output<'_> {
    /// # Safety
    ///
    /// `first` must be valid for reading and writing `room` records while the result exists. It
    /// need not be aligned.
    pub(crate) unsafe fn for_records(first: *mut bpf_user_frame, room: usize) -> Self {
        // INVARIANT: By the safety requirement.
        Self {
            first: first.cast(),
            stride: size_of::<bpf_user_frame>(),
            capacity: room,
            len: 0,
            last: Some(bpf_user_frame::default()),
            _buffer: PhantomData,
        }
    }

    /// # Safety
    ///
    /// `trace` must describe a buffer that is valid for reading and writing while the result
    /// exists.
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

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn clear(&mut self) {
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
        // INVARIANT: `len` was less than `capacity`, and the frame is written below.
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
            // SAFETY: The record is all integers, with no padding.
            let words = unsafe { core::mem::transmute::<bpf_user_frame, RecordWords>(record) };
            // SAFETY: By the type invariants frames are records, and `index` is less than
            // `capacity`.
            unsafe { write_words(self.frame_address(index), words) };
        }
    }

    /// Returns the addresses of the records that have no build ID. They are only hints, since a BPF
    /// program can have changed them.
    pub(crate) fn addresses_without_id(&self) -> impl Iterator<Item = u64> + '_ {
        #[repr(C, packed)]
        struct Unaligned<T>(T);

        let count = if self.has_records() { self.len } else { 0 };
        (0..count).filter_map(|index| {
            let record = self.frame_address(index).cast::<bpf_user_frame>();
            // SAFETY: By the type invariants this is a record, and has been written. An `Unaligned`
            // needs no alignment.
            let (ip, flags) = unsafe {
                let (ip, flags) = (&raw const (*record).ip, &raw const (*record).flags);
                (
                    ip.cast::<Unaligned<u64>>().read_volatile().0,
                    flags.cast::<Unaligned<u16>>().read_volatile().0,
                )
            };
            (flags & HAS_BUILD_ID == 0).then_some(ip)
        })
    }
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
