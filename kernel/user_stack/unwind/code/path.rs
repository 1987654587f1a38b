// SPDX-License-Identifier: GPL-2.0

//! Tracks sp, the frame pointer and the return address along one path through the code.

use super::{
    super::arch::{
        to_words,
        Arch,
        WORD, //
    },
    rule::{
        BaseRegister,
        FrameLayout,
        Location, //
    },
};

/// What [`Path::sp`] counts from: the value of sp or of the frame pointer at the path's start.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum SpOrigin {
    #[default]
    Sp,
    Fp,
    Unknown,
}

/// What a path has done to the frame pointer or the link register. Each `i16` is a slot.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum RegisterState {
    #[default]
    Unchanged,
    /// The path has stored its first value in the slot, so loading it from there restores it.
    Stored(i16),
    /// Loaded from the slot, which therefore holds the caller's value.
    Loaded(i16),
    /// Loaded from the slot, and then stored again by the target of a tail call.
    StoredAgain(i16),
    /// Loaded from the address that it held.
    Dereferenced,
    Lost,
}

impl RegisterState {
    /// Where the caller's value of `register` was at the path's start, if the path returns now.
    fn location(self, register: u8) -> Location {
        match self {
            Self::Unchanged => Location::Register(register),
            Self::Loaded(slot) | Self::StoredAgain(slot) => Location::Slot(slot),
            Self::Stored(_) | Self::Dereferenced | Self::Lost => Location::Lost,
        }
    }

    pub(super) fn overwrite(&mut self) {
        if !matches!(self, Self::Stored(_) | Self::StoredAgain(_)) {
            *self = Self::Lost;
        }
    }
}

/// Takes the place of a register number when a word is pushed straight from the stack.
const FROM_MEMORY: u8 = u8::MAX;

/// The state after some instructions. A slot is a stack address, in words from the origin.
#[derive(Clone, Copy, Default)]
pub(super) struct Path {
    /// In bytes from the path's start.
    pub(super) pc: i32,
    /// In bytes from the origin.
    pub(super) sp: i32,
    pub(super) origin: SpOrigin,
    pub(super) fp: RegisterState,
    /// The state of the link register. On x86, that of the register `popped`.
    pub(super) link: RegisterState,
    /// The register that may have received the return address by a pop. JIT code pops its return
    /// address and pushes it again, to add or remove arguments.
    popped: Option<u8>,
    /// The register whose value is on top of the stack.
    pub(super) pushed: Option<u8>,
    /// The highest slot that sp had at a call or an indirect jump.
    pub(super) call_sp: Option<i16>,
    pub(super) has_jumped_indirectly: bool,
    pub(super) has_set_fp: bool,
    /// A call just before the path's start does not count.
    pub(super) has_called: bool,
}

impl Path {
    /// Notes a call or an indirect jump, after which the code may be another function's.
    pub(super) fn note_call(&mut self) {
        self.call_sp = self.call_sp.max(self.slot(0));
    }

    /// Whether the path has surely stayed in its function.
    pub(super) fn is_in_same_function(&self) -> bool {
        self.call_sp.is_none()
    }

    /// Whether a return from here would mean that a call was made without a frame.
    pub(super) fn called_without_frame<A: Arch>(&self) -> bool {
        let is_not_below = |slot| i32::from(slot).wrapping_mul(WORD) >= self.sp;
        !A::HAS_LINK_REGISTER && self.call_sp.is_some_and(is_not_below)
    }

    pub(super) fn set_sp_from_fp(&mut self, offset: i32) {
        if self.fp != RegisterState::Unchanged {
            self.origin = SpOrigin::Unknown;
            return;
        }
        self.origin = SpOrigin::Fp;
        self.sp = offset;
        self.call_sp = None;
        if self.link != RegisterState::Unchanged {
            self.link = RegisterState::Lost;
        }
    }

    /// Returns `None` for a register that is not tracked.
    pub(super) fn state_of<A: Arch>(&mut self, register: u8) -> Option<&mut RegisterState> {
        if register == A::FP {
            return Some(&mut self.fp);
        }
        (register == A::RETURN_COLUMN).then_some(&mut self.link)
    }

    /// The slot that is `offset` bytes above the present sp.
    pub(super) fn slot(&self, offset: i32) -> Option<i16> {
        if self.origin == SpOrigin::Unknown {
            return None;
        }
        to_words(self.sp.checked_add(offset)?)
    }

    pub(super) fn load<A: Arch>(&mut self, register: u8, offset: i32) {
        use RegisterState::*;
        let slot = self.slot(offset);
        // A slot below the first sp holds what the path itself has stored.
        let is_own_slot = self.origin == SpOrigin::Sp && self.sp < 0 && slot < Some(0);
        let Some(state) = self.state_of::<A>(register) else {
            return;
        };
        match (*state, slot) {
            (Stored(stored), Some(slot)) if stored == slot => *state = Unchanged,
            (StoredAgain(_), _) => {}
            _ if is_own_slot => state.overwrite(),
            _ => *state = slot.map_or(Lost, Loaded),
        }
    }

    pub(super) fn store<A: Arch>(&mut self, register: u8, offset: i32) {
        use RegisterState::*;
        match (self.slot(offset), self.state_of::<A>(register)) {
            (Some(slot), Some(state @ Unchanged)) => *state = Stored(slot),
            (_, Some(state)) if offset < 0 => {
                if let Loaded(from) = *state {
                    *state = StoredAgain(from);
                }
            }
            _ => {}
        }
    }

    /// The first pop may take the return address, and so may a pop that follows the frame
    /// pointer's.
    pub(super) fn note_pop<A: Arch>(&mut self, register: u8) {
        let is_first = self.popped.is_none() && register != A::FP;
        let is_above_fp = matches!(
            self.fp.location(A::FP),
            Location::Slot(fp) if self.slot(0) == fp.checked_add(1)
        );
        if is_first || (is_above_fp && !A::CALLEE_SAVED.contains(&register)) {
            self.popped = Some(register);
            self.load_link(0);
        }
    }

    pub(super) fn push_slot(&mut self, offset: i32) {
        (self.popped, self.pushed) = (Some(FROM_MEMORY), Some(FROM_MEMORY));
        self.load_link(offset);
    }

    fn load_link(&mut self, offset: i32) {
        self.link = match self.slot(offset) {
            Some(slot @ 0..) if self.origin == SpOrigin::Sp => RegisterState::Loaded(slot),
            _ => RegisterState::Lost,
        };
    }

    /// The layout of a frame whose return address the path has popped.
    fn layout_by_popped(&self, fp: Location) -> Option<FrameLayout> {
        let RegisterState::Loaded(slot) = self.link else {
            return None;
        };
        let cfa = slot.checked_add(1)?;
        Some(FrameLayout::from_sp(cfa, Location::Slot(slot), fp))
    }

    /// The layout that a jump from here implies, if the path has popped a whole frame record.
    /// HotSpot does so to throw an exception.
    pub(super) fn layout_after_pop<A: Arch>(&self) -> Option<FrameLayout> {
        if A::HAS_LINK_REGISTER || A::CALLEE_SAVED.contains(&self.popped?) {
            return None;
        }
        let layout = self.layout_by_popped(self.fp.location(A::FP));
        layout.filter(FrameLayout::has_record)
    }

    /// The layout that a return from here implies, if the path has pushed the return address.
    pub(super) fn layout_after_push<A: Arch>(&self) -> Option<FrameLayout> {
        let pushed = self.pushed?;
        let fp = match self.fp {
            RegisterState::Stored(_) => Location::Register(A::FP),
            state => state.location(A::FP),
        };
        if self.popped == Some(pushed) {
            return self.layout_by_popped(fp);
        }
        let layout = FrameLayout::from_sp(0, Location::Register(pushed), fp);
        (self.is_in_same_function() && !self.has_called).then_some(layout)
    }

    /// The layout that a return from here implies, if it also pops `arguments` bytes.
    pub(super) fn layout<A: Arch>(&self, arguments: u16) -> Option<FrameLayout> {
        let base = match self.origin {
            SpOrigin::Sp if self.sp >= 0 => BaseRegister::Sp,
            SpOrigin::Fp => BaseRegister::Fp,
            _ => return None,
        };
        let (cfa, return_address) = if A::HAS_LINK_REGISTER {
            (self.slot(0)?, self.link.location(A::RETURN_COLUMN))
        } else {
            let cfa = self.slot(WORD.wrapping_add(arguments.into()))?;
            (cfa, Location::Slot(self.slot(0)?))
        };
        let layout = FrameLayout::from_sp(cfa, return_address, self.fp.location(A::FP));
        (return_address != Location::Lost).then_some(FrameLayout { base, ..layout })
    }
}
