// SPDX-License-Identifier: GPL-2.0

//! What the code says about a frame, in a few bytes that can be cached.

use super::super::arch::{
    Arch,
    WORD, //
};
use core::num::NonZeroI16;

/// The result of [`analyze`](super::analyze).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CodeRule {
    pub(crate) frame: FrameLayout,
    /// The end of the frame record that the prologue has set up, in words from sp.
    pub(crate) record_end: Option<NonZeroI16>,
    pub(crate) fallback: Fallback,
    /// The code is generated, or its tables cannot be read.
    pub(crate) lacks_tables: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FrameLayout {
    Unknown,
    Exit(Exit),
    /// The frame pointer points at this function's frame record.
    Record,
    /// A signal trampoline.
    Signal,
    /// The first frame on its stack.
    Outermost,
}

/// What is tried before a frame pointer that nothing has shown to be the function's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fallback {
    None,
    /// [`Exit::frameless`].
    Frameless,
    /// The code uses the frame pointer, so a frame record there is its own.
    Record,
    /// A call from here with a frame pointer of 0 is the outermost one.
    Startup,
}

/// Where the caller's state is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Exit {
    pub(crate) base: Base,
    /// The caller's sp, in words from the base.
    pub(crate) cfa: i16,
    pub(crate) return_address: ReturnAddress,
    /// In words from the return address, or from the base if that is in a register.
    pub(crate) fp: Saved<i8>,
    pub(crate) check: Check,
}

/// What the return address of an [`Exit`] must be, for the exit to be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Check {
    /// In code. The function returns there without another call.
    InCode,
    AfterCall,
    /// After a call that can lead to this function. Its frame was read from code far back.
    AfterOwnCall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    Sp,
    Fp,
    /// sp, in a prologue that has moved it by an unknown amount. The CFA is a lower bound.
    SpInPrologue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReturnAddress {
    /// In words from the base.
    At(i16),
    In(u8),
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Saved<T> {
    InRegister,
    At(T),
    Lost,
}

impl CodeRule {
    pub(crate) const UNKNOWN: Self = Self::of(FrameLayout::Unknown);

    pub(super) const fn of(frame: FrameLayout) -> Self {
        Self {
            frame,
            record_end: None,
            fallback: Fallback::None,
            lacks_tables: false,
        }
    }

    /// For code that has [`Rule::Startup`](super::super::cfi::Rule::Startup).
    pub(crate) const fn at_startup(mut self) -> Self {
        self.fallback = Fallback::Startup;
        self
    }

    /// For generated code, and for a file whose tables cannot be read.
    pub(crate) const fn without_tables(mut self) -> Self {
        self.lacks_tables = true;
        self
    }
}

impl Exit {
    /// The state at the first instruction of a function.
    pub(crate) fn frameless<A: Arch>() -> Self {
        let (cfa, return_address) = if A::HAS_LINK_REGISTER {
            (0, ReturnAddress::In(A::RETURN_COLUMN))
        } else {
            (1, ReturnAddress::At(0))
        };
        Self {
            base: Base::Sp,
            cfa,
            return_address,
            fp: Saved::InRegister,
            check: Check::AfterCall,
        }
    }

    /// All slots are in words from the base.
    pub(super) fn new(
        base: Base,
        cfa: i16,
        return_address: ReturnAddress,
        fp: Saved<i16>,
    ) -> Option<Self> {
        let origin = match return_address {
            ReturnAddress::At(slot) => slot,
            ReturnAddress::In(_) => 0,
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
            check: Check::AfterCall,
        })
    }

    /// The slot of the frame record, if the saved registers form one.
    pub(crate) fn record(&self) -> Option<i16> {
        match (self.return_address, self.fp) {
            (ReturnAddress::At(slot), Saved::At(-1)) => slot.checked_sub(1),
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
