// SPDX-License-Identifier: GPL-2.0

//! The result of analyzing code, in a few bytes that can be cached.

use super::super::arch::Arch;
use core::num::NonZeroI16;

/// How to step from one address that has no FDE. The default says that nothing is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CodeRule {
    pub(crate) frame: FrameKind,
    /// The end of the frame record that the prologue has set up, in words from sp.
    pub(crate) record_end: Option<NonZeroI16>,
    pub(crate) fallback: Option<Fallback>,
    /// The code is generated, or its file's tables cannot be read.
    pub(crate) lacks_tables: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FrameKind {
    #[default]
    Unknown,
    Layout(FrameLayout),
    /// The frame pointer points at this function's frame record.
    FramePointer,
    /// A signal trampoline.
    Signal,
    /// The first frame on its stack.
    Outermost,
}

/// A weaker hint, for when the [`FrameKind`] is unknown or the stack refutes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fallback {
    /// Try [`FrameLayout::frameless`].
    Frameless,
    /// The function uses the frame pointer, so a frame record there is its own.
    UsesFp,
    /// Startup code: if it made a call with a frame pointer of 0, its frame is the outermost.
    Startup,
}

/// Where a frame keeps its caller's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FrameLayout {
    pub(crate) base: BaseRegister,
    /// The caller's sp, in words from the base.
    pub(crate) cfa: i16,
    pub(crate) return_address: Location,
    pub(crate) fp: Location,
    pub(crate) check: ReturnCheck,
}

/// The register that the slots of a [`FrameLayout`] count from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BaseRegister {
    Sp,
    Fp,
    /// sp, in a prologue that has moved it by an unknown amount. The CFA is only a lower bound.
    SpInPrologue,
}

/// Where one of the caller's values is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Register(u8),
    /// On the stack, in words from the base.
    Slot(i16),
    Lost,
}

/// Where the return address must point for a [`FrameLayout`] to be accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReturnCheck {
    /// Into executable memory. That is enough if the function returns without another call.
    InCode,
    /// Just after a call.
    AfterCall,
    /// Just after a call that can lead to this function. For a layout from a distant prologue.
    AfterOwnCall,
}

impl FrameLayout {
    pub(super) fn from_sp(cfa: i16, return_address: Location, fp: Location) -> Self {
        Self {
            base: BaseRegister::Sp,
            cfa,
            return_address,
            fp,
            check: ReturnCheck::AfterCall,
        }
    }

    /// The layout at the first instruction of a function.
    pub(crate) fn frameless<A: Arch>() -> Self {
        let fp = Location::Register(A::FP);
        if A::HAS_LINK_REGISTER {
            Self::from_sp(0, Location::Register(A::RETURN_COLUMN), fp)
        } else {
            Self::from_sp(1, Location::Slot(0), fp)
        }
    }

    /// The slot of the return address, or 0 if that is in a register.
    pub(crate) fn return_slot(&self) -> i16 {
        match self.return_address {
            Location::Slot(slot) => slot,
            _ => 0,
        }
    }

    /// Whether the saved frame pointer and return address form a frame record.
    pub(crate) fn has_record(&self) -> bool {
        matches!(self.return_address, Location::Slot(_))
            && self.fp == Location::Slot(self.return_slot().wrapping_sub(1))
    }
}
