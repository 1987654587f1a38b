// SPDX-License-Identifier: GPL-2.0

//! Parses the samples that the BPF programs send. `bpf/layouts.h` has their layout.

use std::mem::offset_of;

use bidprof_format::StackEnd;
use libbpf_sys::{BPF_STACK_BUILD_ID_VALID, bpf_stack_build_id};

use crate::interpreter::{Decoder, InterpretedRecord};
use crate::skeleton::types::{self, frame_flag, frame_layout, frame_method, stack_end, user_frame};

const GUESS: u16 = frame_method::METHOD_GUESS.0 as u16;
const HAS_BUILD_ID: u16 = frame_flag::FRAME_HAS_BUILD_ID.0 as u16;
const EXACT_IP: u16 = frame_flag::FRAME_EXACT_IP.0 as u16;
const TABLES_UNREAD: u16 = frame_flag::FRAME_TABLES_UNREAD.0 as u16;

/// A build ID as BPF gives it: padded with zeros, so that its length is lost.
pub type PaddedId = [u8; 20];

/// Each stack has the innermost frame first.
#[derive(Clone, Default)]
pub struct Sample {
    pub pid: u32,
    pub tid: u32,
    pub cgroup_id: u64,
    /// Which probe fired, as an index into the recording's sources.
    pub source: u16,
    /// It ends at the first zero.
    pub thread_name: [u8; 16],
    pub stack_end: StackEnd,
    /// Whether the unwinder got to the start of the thread, even if across a gap.
    pub reaches_start: bool,
    pub kernel_addresses: Vec<u64>,
    pub user_frames: Vec<UserFrame>,
    pub interpreted: Vec<InterpretedRecord>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileOffset {
    pub id: PaddedId,
    pub offset: u64,
}

/// A frame has an address, a build ID with an offset, or both.
#[derive(Clone, Copy, Default)]
pub struct UserFrame {
    /// 0 if the kernel gave no address.
    pub address: u64,
    /// 0 unless the unwinder gave one.
    pub stack_pointer: u64,
    offset: u64,
    id: PaddedId,
    method: u16,
    flags: u16,
}

#[inline]
fn field<const N: usize>(frame: &[u8], offset: usize) -> [u8; N] {
    *frame[offset..].first_chunk().expect("the frame is whole")
}

impl Sample {
    pub(super) fn parse(header: &types::sample, frames: &[u8], decoder: &mut Decoder) -> Self {
        let (kernel, rest) = frames.split_at(header.kernel_bytes.into());
        let (user, interpreted) = rest.split_at(rest.len() - usize::from(header.interpreted_bytes));
        let kernel = kernel.chunks_exact(size_of::<u64>());
        let user_frames = parse_user_frames(frame_layout(header.layout.into()), user);
        let end = stack_end(header.end.into());
        Self {
            pid: header.pid,
            tid: header.tid,
            cgroup_id: header.cgroup,
            source: header.source,
            thread_name: header.thread,
            stack_end: explain_end(end, &user_frames),
            reaches_start: matches!(end, stack_end::END_WHOLE | stack_end::END_GAP),
            kernel_addresses: kernel.map(|it| u64::from_ne_bytes(field(it, 0))).collect(),
            user_frames,
            interpreted: decoder.decode(interpreted),
        }
    }

    /// Only the unwinder gives them.
    pub fn has_stack_pointers(&self) -> bool {
        let innermost = self.user_frames.first();
        innermost.is_some_and(|it| it.stack_pointer != 0)
    }

    /// Also true if the unwinder ran and found no frame.
    pub fn has_user_stack(&self) -> bool {
        use StackEnd::{Exited, KernelThread, Unknown};
        !matches!(self.stack_end, Unknown | KernelThread | Exited) || !self.user_frames.is_empty()
    }
}

fn parse_user_frames(layout: frame_layout, bytes: &[u8]) -> Vec<UserFrame> {
    if layout == frame_layout::LAYOUT_UNWOUND {
        let records = bytes.chunks_exact(size_of::<user_frame>());
        return records.map(UserFrame::from_unwound).collect();
    }
    let records = bytes.chunks_exact(size_of::<bpf_stack_build_id>());
    let mut frames: Vec<_> = records.map(UserFrame::from_build_id).collect();
    if let Some(innermost) = frames.first_mut() {
        innermost.flags |= EXACT_IP;
    }
    frames
}

/// Translates the kernel's cause. A gap right after a frame with unread tables is blamed on those.
fn explain_end(end: stack_end, frames: &[UserFrame]) -> StackEnd {
    let ends_unread =
        |part: &[UserFrame]| part.last().is_some_and(|it| it.flags & TABLES_UNREAD != 0);
    let before_last_guess = || &frames[..frames.iter().rposition(UserFrame::is_guess).unwrap_or(0)];
    match end {
        stack_end::END_UNKNOWN => StackEnd::Unknown,
        stack_end::END_WHOLE => StackEnd::Whole,
        stack_end::END_NO_ROOM => StackEnd::TooDeep,
        stack_end::END_NOT_RESIDENT => StackEnd::TablesUnread,
        stack_end::END_GAP if ends_unread(before_last_guess()) => StackEnd::TablesUnread,
        stack_end::END_GAP => StackEnd::Guessed,
        stack_end::END_BUSY => StackEnd::Busy,
        stack_end::END_NO_RULE if ends_unread(frames) => StackEnd::TablesUnread,
        stack_end::END_NO_RULE => StackEnd::NoRule,
        stack_end::END_BAD_TABLES => StackEnd::BadTables,
        stack_end::END_UNREADABLE => StackEnd::Unreadable,
        stack_end::END_NO_REGISTERS => StackEnd::NoRegisters,
        stack_end::END_RAN => StackEnd::Ran,
        stack_end::END_KERNEL_THREAD => StackEnd::KernelThread,
        stack_end::END_EXITED => StackEnd::Exited,
        stack_end::END_COMPAT => StackEnd::Compat,
        stack_end::END_IN_EXECVE => StackEnd::InExecve,
        stack_end::END_DENIED => StackEnd::Denied,
        _ => StackEnd::Stopped,
    }
}

impl UserFrame {
    #[inline]
    fn from_build_id(bytes: &[u8]) -> Self {
        let status = field(bytes, offset_of!(bpf_stack_build_id, status));
        let offset_or_ip = field(bytes, offset_of!(bpf_stack_build_id, __bindgen_anon_1));
        let mut frame = Self::default();
        if u32::from_ne_bytes(status) == BPF_STACK_BUILD_ID_VALID {
            frame.id = field(bytes, offset_of!(bpf_stack_build_id, build_id));
            frame.offset = u64::from_ne_bytes(offset_or_ip);
            frame.flags = HAS_BUILD_ID;
        } else {
            frame.address = u64::from_ne_bytes(offset_or_ip);
        }
        frame
    }

    #[inline]
    fn from_unwound(bytes: &[u8]) -> Self {
        Self {
            address: u64::from_ne_bytes(field(bytes, offset_of!(user_frame, ip))),
            stack_pointer: u64::from_ne_bytes(field(bytes, offset_of!(user_frame, sp))),
            offset: u64::from_ne_bytes(field(bytes, offset_of!(user_frame, offset))),
            id: field(bytes, offset_of!(user_frame, build_id)),
            method: u16::from_ne_bytes(field(bytes, offset_of!(user_frame, method))),
            flags: u16::from_ne_bytes(field(bytes, offset_of!(user_frame, flags))),
        }
    }

    pub fn file(&self) -> Option<FileOffset> {
        let Self { id, offset, .. } = *self;
        (self.flags & HAS_BUILD_ID != 0).then_some(FileOffset { id, offset })
    }

    pub fn is_return_address(&self) -> bool {
        self.flags & EXACT_IP == 0
    }

    /// Whether callers may be missing between this frame and the next inner one.
    pub fn is_guess(&self) -> bool {
        self.method == GUESS
    }

    /// An address within the frame's instruction. A return address is just past its call.
    pub fn instruction(&self) -> Option<u64> {
        (self.address != 0).then(|| self.address - u64::from(self.is_return_address()))
    }

    /// Whether both are at the same place in the code, and both or neither is a return address.
    #[inline]
    pub fn has_same_place(&self, other: &Self) -> bool {
        (self.address, self.offset, self.flags) == (other.address, other.offset, other.flags)
            && self.id == other.id
    }

    /// A cheap hash that differs for most frames of one process.
    pub fn quick_hash(&self) -> u64 {
        self.address.wrapping_add(self.offset << 1)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const TABLES: u16 = 1;
    pub const GUESS: u16 = 4;
    pub const EXACT_IP: u16 = 2;
    const TABLES_UNREAD: u16 = 8;

    /// Parses a frame that is laid out as the kernel's manual says.
    pub fn unwound(ip: u64, file: Option<FileOffset>, method: u16, flags: u16) -> UserFrame {
        let words = [ip, 0, file.map_or(0, |it| it.offset)].map(u64::to_ne_bytes);
        let shorts = [method, flags | u16::from(file.is_some())].map(u16::to_ne_bytes);
        let id = file.map_or([0; 20], |it| it.id);
        let bytes = [words.as_flattened(), &id, shorts.as_flattened()].concat();
        parse_user_frames(frame_layout::LAYOUT_UNWOUND, &bytes)[0]
    }

    /// A `struct bpf_stack_build_id`. Without an ID, `offset` is the address.
    fn walked_bytes(id: Option<PaddedId>, offset: u64) -> Vec<u8> {
        let status: u32 = if id.is_some() { 1 } else { 2 };
        let id = id.unwrap_or_default();
        [&status.to_ne_bytes()[..], &id, &offset.to_ne_bytes()].concat()
    }

    /// The innermost frame of a walk by frame pointers.
    pub fn walked(id: Option<PaddedId>, offset: u64) -> UserFrame {
        parse_user_frames(frame_layout::LAYOUT_BUILD_ID, &walked_bytes(id, offset))[0]
    }

    #[test]
    fn kernel_addresses_are_followed_by_user_frames() {
        let header = types::sample {
            kernel_bytes: 8,
            layout: frame_layout::LAYOUT_BUILD_ID.0 as u8,
            end: 0xffff,
            ..Default::default()
        };
        let kernel = 7u64.to_ne_bytes().to_vec();
        let frames = [
            kernel,
            walked_bytes(Some([1; 20]), 8),
            walked_bytes(None, 10),
        ];
        let sample = Sample::parse(&header, &frames.concat(), &mut Decoder::default());
        assert_eq!(sample.kernel_addresses, [7]);
        assert_eq!(sample.stack_end, StackEnd::Unknown);
        let [inner, outer] = sample.user_frames[..] else {
            panic!("two frames were sent");
        };
        assert!(
            inner
                .file()
                .is_some_and(|it| (it.id, it.offset) == ([1; 20], 8))
        );
        assert!(!inner.is_return_address() && inner.instruction().is_none());
        assert!(outer.file().is_none() && outer.instruction() == Some(9));
    }

    #[test]
    fn unread_tables_are_blamed_only_for_the_gap_right_after_them() {
        let end = |frames: &[UserFrame], end| explain_end(stack_end(end), frames);
        let unread = unwound(1, None, TABLES, TABLES_UNREAD);
        let (read, guess) = (unwound(1, None, TABLES, 0), unwound(1, None, GUESS, 0));
        assert_eq!(end(&[unread, guess, read], 4), StackEnd::TablesUnread);
        assert_eq!(end(&[unread, read, guess], 4), StackEnd::Guessed);
        assert_eq!(end(&[read, unread], 6), StackEnd::TablesUnread);
        assert_eq!(end(&[unread, read], 6), StackEnd::NoRule);
        assert_eq!(end(&[], 6), StackEnd::NoRule);
        assert_eq!(end(&[read], 77), StackEnd::Stopped);
    }
}
