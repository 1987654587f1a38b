// SPDX-License-Identifier: GPL-2.0

//! A native user frame that has been written to the file.

use super::writer::FrameHandle;
use crate::interpreter::NativeRole;

#[derive(Clone, Copy, Default)]
pub struct ResolvedFrame {
    pub handle: FrameHandle,
    pub is_raw: bool,
    pub is_code: bool,
    pub role: NativeRole,
}
