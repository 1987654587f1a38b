// SPDX-License-Identifier: GPL-2.0

//! Finds what a user frame points at, among the mappings of its process.

use crate::capture::sample::{FileOffset, PaddedId, UserFrame};
use crate::interpreter::NativeRole;
use crate::objects::binaries::FileLookup;
use crate::objects::memory::{FileRegion, ProcessMemory, is_generated};

/// No file has code at a larger offset. A stock kernel makes such offsets of junk addresses.
const MAX_CODE_OFFSET: u64 = 1 << 40;

/// Where a user frame points. Each variant has an offset in a file, or else an address.
pub enum FrameTarget<'a> {
    /// Into the file of one of these mappings. There are several if they share a build ID.
    Files(Vec<FileRegion<'a>>, u64),
    /// Into a file with this ID that was not read. There is no lookup if no mapping was reported.
    UnknownFile(PaddedId, u64, Option<&'a FileLookup>),
    Generated(u64),
    /// At no code. The address is 0 if the kernel gave none.
    NoCode(u64),
}

pub fn may_have_code_at(lookup: &FileLookup, offset: u64) -> bool {
    let segments = lookup.binary().map_or(&[][..], |it| &it.elf.segments);
    // A return address can be just past the end of its segment.
    let mut ranges = segments
        .iter()
        .map(|it| it.offset..=it.offset.saturating_add(it.size));
    ranges.any(|it| it.contains(&offset)) || segments.is_empty() && offset < MAX_CODE_OFFSET
}

pub fn target_of<'a>(frame: &UserFrame, memory: &'a ProcessMemory) -> FrameTarget<'a> {
    let instruction = frame.instruction();
    let region = instruction.and_then(|it| memory.file_at(it));
    if let Some(FileOffset { id, offset }) = frame.file() {
        let lookup = region.as_ref().map(|it| &**it.lookup);
        if let Some(region) = region.filter(|it| it.lookup.padded_id() == Some(id)) {
            return FrameTarget::Files(vec![region], offset);
        }
        // A walk by frame pointers gives no address, and a mapping may not have been reported.
        let files = memory.files_with_id(id);
        return if files.iter().any(|it| may_have_code_at(it.lookup, offset)) {
            FrameTarget::Files(files, offset)
        } else if files.is_empty() && offset < MAX_CODE_OFFSET {
            let unread = lookup.filter(|it| it.binary().is_none() && it.id().is_none());
            FrameTarget::UnknownFile(id, offset, unread)
        } else {
            FrameTarget::NoCode(0)
        };
    }
    let address = frame.address;
    match (instruction.and_then(|it| memory.space.find(it)), region) {
        (Some((code, offset)), Some(region)) if !is_generated(code) => {
            let offset = offset.wrapping_add(frame.is_return_address().into());
            FrameTarget::Files(vec![region], offset)
        }
        (Some(_), _) => FrameTarget::Generated(address),
        (None, _) => FrameTarget::NoCode(address),
    }
}

pub fn role_of(target: &FrameTarget<'_>, is_return_address: bool) -> NativeRole {
    match target {
        FrameTarget::Files(files, offset) => {
            let instruction = offset.saturating_sub(is_return_address.into());
            match files[0].lookup.interpreter() {
                Some(it) if it.evaluator.contains(&instruction) => NativeRole::Evaluator,
                Some(_) => NativeRole::Interpreter,
                None => NativeRole::Other,
            }
        }
        FrameTarget::Generated(_) => NativeRole::Generated,
        FrameTarget::UnknownFile(..) | FrameTarget::NoCode(_) => NativeRole::Other,
    }
}
