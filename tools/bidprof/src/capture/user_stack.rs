// SPDX-License-Identifier: GPL-2.0

//! A sample's user frames, in the three layouts that kernels give: see `bpf/layouts.h`.

use std::mem::offset_of;

use bidprof_format::StackEnd;
use libbpf_sys::{BPF_STACK_BUILD_ID_VALID, bpf_stack_build_id};

use super::events::PaddedId;
use super::skeleton::types::{frame_flag, frame_layout, frame_method, stack_end, user_frame};

const GUESS: u16 = frame_method::METHOD_GUESS.0 as u16;
const HAS_BUILD_ID: u16 = frame_flag::FRAME_HAS_BUILD_ID.0 as u16;
const EXACT_IP: u16 = frame_flag::FRAME_EXACT_IP.0 as u16;
const TABLES_UNREAD: u16 = frame_flag::FRAME_TABLES_UNREAD.0 as u16;

#[derive(Clone, Copy, Default)]
pub enum FrameLayout {
    #[default]
    Address,
    /// `struct bpf_stack_build_id`, in which an ID replaces the address.
    BuildId,
    /// `struct user_frame`.
    Unwound,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileOffset {
    pub id: PaddedId,
    pub offset: u64,
}

/// It has an address, a file, or both. Plain fields make it quick to read and to compare.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct UserFrame {
    /// 0 if it is not known.
    pub address: u64,
    offset: u64,
    id: PaddedId,
    method: u16,
    flags: u16,
}

/// Innermost first.
#[derive(Clone, Copy)]
pub struct UserStack<'a> {
    layout: FrameLayout,
    bytes: &'a [u8],
    depth: usize,
}

#[inline]
fn field<const N: usize>(frame: &[u8], offset: usize) -> [u8; N] {
    *frame[offset..].first_chunk().expect("the frame is whole")
}

impl FrameLayout {
    pub(super) fn new(number: u8) -> Self {
        match frame_layout(number.into()) {
            frame_layout::LAYOUT_UNWOUND => Self::Unwound,
            frame_layout::LAYOUT_BUILD_ID => Self::BuildId,
            _ => Self::Address,
        }
    }

    const fn size(self) -> usize {
        match self {
            Self::Address => size_of::<u64>(),
            Self::BuildId => size_of::<bpf_stack_build_id>(),
            Self::Unwound => size_of::<user_frame>(),
        }
    }
}

impl UserFrame {
    #[inline]
    fn from_address(bytes: &[u8], depth: usize) -> Self {
        Self {
            address: u64::from_ne_bytes(field(bytes, 0)),
            flags: if depth == 0 { EXACT_IP } else { 0 },
            ..Self::default()
        }
    }

    #[inline]
    fn from_build_id(bytes: &[u8], depth: usize) -> Self {
        let union = &bytes[offset_of!(bpf_stack_build_id, __bindgen_anon_1)..];
        let raw = Self::from_address(union, depth);
        let status = field(bytes, offset_of!(bpf_stack_build_id, status));
        if u32::from_ne_bytes(status) != BPF_STACK_BUILD_ID_VALID {
            return raw;
        }
        Self {
            offset: raw.address,
            id: field(bytes, offset_of!(bpf_stack_build_id, build_id)),
            flags: raw.flags | HAS_BUILD_ID,
            ..Self::default()
        }
    }

    #[inline]
    fn from_unwound(bytes: &[u8]) -> Self {
        Self {
            address: u64::from_ne_bytes(field(bytes, offset_of!(user_frame, ip))),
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

    /// Whether callers may be missing between this frame and the one inside it.
    pub fn is_guess(&self) -> bool {
        self.method == GUESS
    }

    /// The address of the instruction: a return address is just past its call.
    pub fn instruction(&self) -> Option<u64> {
        (self.address != 0).then(|| self.address - u64::from(self.is_return_address()))
    }

    /// Cheap, and different for most frames of one process.
    pub fn quick_hash(&self) -> u64 {
        self.address.wrapping_add(self.offset << 1)
    }
}

impl<'a> UserStack<'a> {
    pub(super) fn new(layout: FrameLayout, bytes: &'a [u8]) -> Self {
        Self {
            layout,
            bytes,
            depth: bytes.len() / layout.size(),
        }
    }

    pub fn len(self) -> usize {
        self.depth
    }

    #[inline]
    fn frame(self, depth: usize) -> UserFrame {
        let at = |layout: FrameLayout| &self.bytes[depth * layout.size()..][..layout.size()];
        match self.layout {
            FrameLayout::Address => UserFrame::from_address(at(FrameLayout::Address), depth),
            FrameLayout::BuildId => UserFrame::from_build_id(at(FrameLayout::BuildId), depth),
            FrameLayout::Unwound => UserFrame::from_unwound(at(FrameLayout::Unwound)),
        }
    }

    pub fn frames(self) -> impl ExactSizeIterator<Item = UserFrame> + DoubleEndedIterator {
        (0..self.depth).map(move |depth| self.frame(depth))
    }

    /// The instructions of the frames that have no ID.
    pub fn addresses(self) -> impl Iterator<Item = u64> {
        let raw = self.frames().filter(|it| it.file().is_none());
        raw.filter_map(|it| it.instruction())
    }

    /// Where a frame's tables were unread, that is the cause of the gap after it.
    pub(super) fn end(self, end: stack_end) -> StackEnd {
        let unless_unread = |depth_of_gap: usize, otherwise| {
            if depth_of_gap > 0 && self.frame(depth_of_gap - 1).flags & TABLES_UNREAD != 0 {
                return StackEnd::TablesUnread;
            }
            otherwise
        };
        match end {
            stack_end::END_UNKNOWN => StackEnd::Unknown,
            stack_end::END_WHOLE => StackEnd::Whole,
            stack_end::END_NO_ROOM => StackEnd::TooDeep,
            stack_end::END_NOT_RESIDENT => StackEnd::TablesUnread,
            stack_end::END_GAP => {
                let outermost_guess = self.frames().rposition(|it| it.is_guess());
                unless_unread(outermost_guess.unwrap_or(0), StackEnd::Guessed)
            }
            stack_end::END_BUSY => StackEnd::Busy,
            stack_end::END_NO_RULE => unless_unread(self.depth, StackEnd::NoRule),
            stack_end::END_BAD_TABLES => StackEnd::BadTables,
            stack_end::END_UNREADABLE => StackEnd::Unreadable,
            stack_end::END_NO_REGISTERS => StackEnd::NoRegisters,
            _ => StackEnd::Stopped,
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const TABLES: u16 = 1;
    pub const GUESS: u16 = 4;
    pub const EXACT_IP: u16 = 2;
    const TABLES_UNREAD: u16 = 8;

    /// A frame as the kernel's manual lays it out.
    pub fn unwound(ip: u64, file: Option<FileOffset>, method: u16, flags: u16) -> Vec<u8> {
        let words = [ip, 0, file.map_or(0, |it| it.offset)].map(u64::to_ne_bytes);
        let shorts = [method, flags | u16::from(file.is_some())].map(u16::to_ne_bytes);
        let id = file.map_or([0; 20], |it| it.id);
        [words.as_flattened(), &id, shorts.as_flattened()].concat()
    }

    #[test]
    fn unread_tables_are_blamed_only_for_the_gap_right_after_them() {
        let end = |frames: &[(u16, u16)], end| {
            let bytes = frames.iter().flat_map(|it| unwound(1, None, it.0, it.1));
            UserStack::new(FrameLayout::Unwound, &Vec::from_iter(bytes)).end(stack_end(end))
        };
        let (unread, read, guess) = ((TABLES, TABLES_UNREAD), (TABLES, 0), (GUESS, 0));
        assert_eq!(end(&[unread, guess, read], 4), StackEnd::TablesUnread);
        assert_eq!(end(&[unread, read, guess], 4), StackEnd::Guessed);
        assert_eq!(end(&[read, unread], 6), StackEnd::TablesUnread);
        assert_eq!(end(&[unread, read], 6), StackEnd::NoRule);
        assert_eq!(end(&[], 6), StackEnd::NoRule);
        assert_eq!(end(&[read], 77), StackEnd::Stopped);
    }
}
