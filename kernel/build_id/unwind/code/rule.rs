// SPDX-License-Identifier: GPL-2.0

//! What the code says about a frame, in a few bytes that can be cached.

use super::super::dwarf::arch::WORD;
use core::num::NonZeroI16;

/// The result of [`analyze`](super::analyze).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CodeRule {
    pub(crate) frame: Frame,
    /// The end of the frame record that the prologue has set up, in words from sp.
    pub(crate) record_end: Option<NonZeroI16>,
    /// A call from here with a frame pointer of 0 is the outermost one.
    pub(crate) ends_at_zero_fp: bool,
    /// The code is generated, or its tables cannot be read.
    pub(crate) lacks_tables: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    Unknown,
    Exit(Exit),
    /// The frame pointer points at this function's frame record.
    Record,
    /// A signal trampoline.
    Signal,
    /// The first frame on its stack.
    Outermost,
}

/// Where the caller's state is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Exit {
    pub(crate) base: Base,
    /// The caller's sp, in words from the base.
    pub(crate) cfa: i16,
    /// In words from the base.
    pub(crate) return_address: Saved<i16>,
    /// In words from the return address, or from the base if that is in the link register.
    pub(crate) fp: Saved<i8>,
    /// The code returns there without another call, so any address in code will do.
    pub(crate) is_certain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    Sp,
    Fp,
    /// sp, in a prologue that has moved it by an unknown amount. The CFA is a lower bound.
    SpInPrologue,
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Saved<T> {
    InRegister,
    At(T),
    Lost,
}

impl CodeRule {
    pub(crate) const UNKNOWN: Self = Self::of(Frame::Unknown);

    pub(super) const fn of(frame: Frame) -> Self {
        Self {
            frame,
            record_end: None,
            ends_at_zero_fp: false,
            lacks_tables: false,
        }
    }

    /// For code that has [`Rule::Startup`](super::super::dwarf::Rule::Startup).
    pub(crate) const fn at_startup(mut self) -> Self {
        self.ends_at_zero_fp = true;
        self
    }

    /// For generated code, and for a file whose tables cannot be read.
    pub(crate) const fn without_tables(mut self) -> Self {
        self.lacks_tables = true;
        self
    }
}

impl Exit {
    /// An exit that is not certain. All slots are in words from the base.
    pub(super) fn new(
        base: Base,
        cfa: i16,
        return_address: Saved<i16>,
        fp: Saved<i16>,
    ) -> Option<Self> {
        let origin = match return_address {
            Saved::InRegister => 0,
            Saved::At(slot) => slot,
            Saved::Lost => return None,
        };
        let fp = match fp {
            Saved::InRegister => Saved::InRegister,
            Saved::At(slot) => {
                i8::try_from(slot.checked_sub(origin)?).map_or(Saved::Lost, Saved::At)
            }
            Saved::Lost => Saved::Lost,
        };
        Some(Self {
            base,
            cfa,
            return_address,
            fp,
            is_certain: false,
        })
    }

    /// The slot of the frame record, if the saved registers form one.
    pub(crate) fn record(&self) -> Option<i16> {
        match (self.return_address, self.fp) {
            (Saved::At(slot), Saved::At(-1)) => slot.checked_sub(1),
            _ => None,
        }
    }
}

/// Converts an offset to a slot. A frame of more than 256 KiB has no [`Exit`].
pub(super) fn in_words(bytes: i32) -> Option<i16> {
    if bytes % WORD != 0 {
        return None;
    }
    (bytes / WORD).try_into().ok()
}
