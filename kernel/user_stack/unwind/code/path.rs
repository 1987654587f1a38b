// SPDX-License-Identifier: GPL-2.0

//! What one path through the code has done to sp, the frame pointer and the return address.

use super::{
    super::arch::WORD,
    rule::in_words,
    Base,
    Exit,
    InstructionSet,
    ReturnAddress,
    Saved, //
};

/// What sp is counted from: the value of sp or of the frame pointer at the first instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Sp,
    Fp,
    Lost,
}

/// Where a path has found the caller's value of the frame pointer or the link register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tracked {
    Unchanged,
    /// The path has stored it here, so loading it from there changes nothing.
    Stored(i16),
    Loaded(i16),
    /// Loaded, and then stored by a function that this one ends by jumping to.
    Passed(i16),
    /// Loaded from where it pointed.
    Dereferenced,
    Lost,
}

impl Tracked {
    fn saved(self) -> Saved<i16> {
        match self {
            Self::Unchanged => Saved::InRegister,
            Self::Loaded(slot) | Self::Passed(slot) => Saved::At(slot),
            Self::Stored(_) | Self::Dereferenced | Self::Lost => Saved::Lost,
        }
    }

    pub(super) fn overwrite(&mut self) {
        if !matches!(self, Self::Stored(_) | Self::Passed(_)) {
            *self = Self::Lost;
        }
    }
}

/// Slots are in words from the origin.
#[derive(Clone, Copy)]
pub(super) struct Path {
    /// From the first instruction.
    pub(super) pc: i32,
    pub(super) sp: i32,
    pub(super) origin: Origin,
    pub(super) fp: Tracked,
    /// Without a link register, this is the register `popped`.
    pub(super) link: Tracked,
    /// The first register that was popped, and the one on top of the stack. JIT code moves
    /// its return address like this, to add or remove arguments.
    popped: u8,
    pushed: u8,
    /// The highest sp at a call or an indirect jump, in words.
    call_sp: i16,
    pub(super) has_jumped: bool,
    pub(super) has_set_fp: bool,
    /// The call that the first instruction returns from does not count.
    pub(super) has_called: bool,
}

const NO_CALL: i16 = i16::MIN;
const NO_REGISTER: u8 = u8::MAX;
/// Stands for a register when a slot is pushed directly.
const FROM_MEMORY: u8 = u8::MAX - 1;

impl Path {
    pub(super) fn new(is_return_address: bool) -> Self {
        let mut path = Self {
            pc: 0,
            sp: 0,
            origin: Origin::Sp,
            fp: Tracked::Unchanged,
            link: Tracked::Unchanged,
            popped: NO_REGISTER,
            pushed: NO_REGISTER,
            call_sp: NO_CALL,
            has_jumped: false,
            has_set_fp: false,
            has_called: false,
        };
        if is_return_address {
            path.note_call();
            path.link = Tracked::Lost;
        }
        path
    }

    /// Notes a place after which the code may be another function's.
    pub(super) fn note_call(&mut self) {
        if let Some(sp) = self.slot(0) {
            self.call_sp = self.call_sp.max(sp);
        }
    }

    /// Whether the path has surely stayed in its function.
    pub(super) fn is_direct(&self) -> bool {
        self.call_sp == NO_CALL
    }

    /// Whether a return from here means that a call was made with no frame.
    pub(super) fn has_no_frame<A: InstructionSet>(&self) -> bool {
        !A::HAS_LINK_REGISTER && i32::from(self.call_sp).wrapping_mul(WORD) >= self.sp
    }

    /// The same, for a return address in this slot.
    pub(super) fn has_called_at(&self, slot: i16) -> bool {
        self.call_sp >= slot
    }

    pub(super) fn take_sp_from_fp(&mut self, offset: i32) {
        if self.fp != Tracked::Unchanged {
            self.origin = Origin::Lost;
            return;
        }
        self.origin = Origin::Fp;
        self.sp = offset;
        self.call_sp = NO_CALL;
        if self.link != Tracked::Unchanged {
            self.link = Tracked::Lost;
        }
    }

    fn tracked<A: InstructionSet>(&mut self, register: u8) -> Option<&mut Tracked> {
        if register == A::FP {
            Some(&mut self.fp)
        } else if register == A::RETURN_COLUMN {
            Some(&mut self.link)
        } else {
            None
        }
    }

    pub(super) fn write<A: InstructionSet>(&mut self, register: u8) {
        if let Some(tracked) = self.tracked::<A>(register) {
            tracked.overwrite();
        }
    }

    pub(super) fn slot(&self, offset: i32) -> Option<i16> {
        if self.origin == Origin::Lost {
            return None;
        }
        in_words(self.sp.checked_add(offset)?)
    }

    pub(super) fn load<A: InstructionSet>(&mut self, register: u8, offset: i32) {
        let slot = self.slot(offset);
        // The path itself has filled what is below the first sp.
        let is_new = self.origin == Origin::Sp && self.sp < 0 && slot < Some(0);
        let Some(tracked) = self.tracked::<A>(register) else {
            return;
        };
        *tracked = match (*tracked, slot) {
            (Tracked::Stored(stored), Some(slot)) if stored == slot => Tracked::Unchanged,
            (passed @ Tracked::Passed(_), _) => passed,
            (stored @ Tracked::Stored(_), _) if is_new => stored,
            (_, Some(slot)) if !is_new => Tracked::Loaded(slot),
            _ => Tracked::Lost,
        };
    }

    pub(super) fn store<A: InstructionSet>(&mut self, register: u8, offset: i32) {
        let slot = self.slot(offset);
        let Some(tracked) = self.tracked::<A>(register) else {
            return;
        };
        match (*tracked, slot) {
            (Tracked::Unchanged, Some(slot)) => *tracked = Tracked::Stored(slot),
            (Tracked::Loaded(from), _) if offset < 0 => *tracked = Tracked::Passed(from),
            _ => {}
        }
    }

    pub(super) fn note_pop<A: InstructionSet>(&mut self, register: u8) {
        let is_first = self.popped == NO_REGISTER && register != A::FP;
        if is_first || (self.follows_fp(self.slot(0)) && !A::PRESERVED.contains(&register)) {
            self.popped = register;
            self.take_link_from(0);
        }
    }

    /// Whether the frame pointer was loaded from just below a slot.
    fn follows_fp(&self, slot: Option<i16>) -> bool {
        matches!(self.fp.saved(), Saved::At(fp) if slot == fp.checked_add(1))
    }

    /// The result of a jump from here, if the path has popped a frame record whole. HotSpot does
    /// so to throw an exception.
    pub(super) fn exit_by_pop<A: InstructionSet>(&self) -> Option<Exit> {
        let Tracked::Loaded(slot) = self.link else {
            return None;
        };
        let is_scratch = !A::HAS_LINK_REGISTER && !A::PRESERVED.contains(&self.popped);
        if !is_scratch || !self.follows_fp(Some(slot)) {
            return None;
        }
        let return_address = ReturnAddress::At(slot);
        Exit::new(
            Base::Sp,
            slot.checked_add(1)?,
            return_address,
            self.fp.saved(),
        )
    }

    pub(super) fn push_slot(&mut self, offset: i32) {
        (self.popped, self.pushed) = (FROM_MEMORY, FROM_MEMORY);
        self.take_link_from(offset);
    }

    fn take_link_from(&mut self, offset: i32) {
        self.link = match self.slot(offset) {
            Some(slot @ 0..) if self.origin == Origin::Sp => Tracked::Loaded(slot),
            _ => Tracked::Lost,
        };
    }

    /// `None` stands for any other change to the top of the stack.
    pub(super) fn note_push(&mut self, register: Option<u8>) {
        self.pushed = register.unwrap_or(NO_REGISTER);
    }

    /// The result of a return from here, if the path has pushed the return address itself.
    pub(super) fn exit_by_push(&self) -> Option<Exit> {
        let (cfa, return_address) = match self.link {
            _ if self.pushed == NO_REGISTER => return None,
            Tracked::Loaded(slot) if self.pushed == self.popped => {
                (slot.checked_add(1)?, ReturnAddress::At(slot))
            }
            _ if self.is_direct() && !self.has_called && self.pushed != self.popped => {
                (0, ReturnAddress::In(self.pushed))
            }
            _ => return None,
        };
        let fp = match self.fp {
            Tracked::Stored(_) => Saved::InRegister,
            fp => fp.saved(),
        };
        Exit::new(Base::Sp, cfa, return_address, fp)
    }

    /// The result of a return from here that also pops some bytes.
    pub(super) fn exit<A: InstructionSet>(&self, popped: u16) -> Option<Exit> {
        let base = match self.origin {
            Origin::Sp if self.sp >= 0 => Base::Sp,
            Origin::Fp => Base::Fp,
            _ => return None,
        };
        let sp = in_words(self.sp)?;
        if !A::HAS_LINK_REGISTER {
            let cfa = sp.checked_add(in_words(WORD.wrapping_add(popped.into()))?)?;
            return Exit::new(base, cfa, ReturnAddress::At(sp), self.fp.saved());
        }
        let return_address = match self.link.saved() {
            Saved::InRegister => ReturnAddress::In(A::RETURN_COLUMN),
            Saved::At(slot) => ReturnAddress::At(slot),
            Saved::Lost => return None,
        };
        Exit::new(base, sp, return_address, self.fp.saved())
    }
}
