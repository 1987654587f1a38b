// SPDX-License-Identifier: GPL-2.0

//! What differs between architectures. Registers go by their DWARF numbers.
//!
//! Host tests include this folder, and build both architectures.

#[cfg(not(CONFIG_X86_64))]
mod arm64;
#[cfg(not(CONFIG_ARM64))]
mod x86_64;

#[cfg(not(CONFIG_X86_64))]
pub(crate) use arm64::Arm64;
use core::fmt::Debug;
#[cfg(not(CONFIG_ARM64))]
pub(crate) use x86_64::X86_64;

/// The size of a register and of a stack slot.
pub(crate) const WORD: i32 = 8;

/// An array whose length depends on the architecture.
pub(crate) trait Array<T>: Copy + Debug + PartialEq + AsRef<[T]> + AsMut<[T]> {
    fn filled(value: T) -> Self;
}

impl<T: Copy + Debug + PartialEq, const N: usize> Array<T> for [T; N] {
    fn filled(value: T) -> Self {
        [value; N]
    }
}

/// A 64-bit architecture.
pub(crate) trait Arch: Copy + Debug + PartialEq {
    /// A value for each general register.
    type Values: Array<u64>;
    /// A packed rule for each general register and for [`Arch::RETURN_COLUMN`].
    type Columns: Array<i32>;
    /// A stack slot for each of [`Arch::PRESERVED`].
    type Slots: Array<i8>;

    /// `e_machine`.
    const MACHINE: u16;
    const SP: u8;
    const FP: u8;
    /// The column that usually describes the return address.
    const RETURN_COLUMN: u8;
    /// Whether a call leaves the return address in [`Arch::RETURN_COLUMN`], not on the stack. A
    /// frame record can then be anywhere in its frame, so it does not give the caller's sp.
    const HAS_LINK_REGISTER: bool;
    /// The registers that a function keeps for its caller, apart from sp.
    const PRESERVED: &'static [u8];

    /// The bits of a return address that a signature leaves alone.
    const ADDRESS_MASK: u64;
    const INSTRUCTION_ALIGN: u64;

    /// The code of a signal trampoline.
    const SIGRETURN_CODE: &'static [u8];
    /// The offsets, other than 0, at which a task can be stopped in that code.
    const SIGRETURN_STOPS: &'static [u64];
    /// Where the signal frame has each general register, in words from the trampoline's sp.
    const SIGNAL_SLOTS: &'static [u8];
    const SIGNAL_PC_SLOT: u8;
}

/// A register as a member of a set.
pub(super) const fn bit(register: u8) -> u32 {
    1u32.wrapping_shl(register as u32)
}

/// The members of a set of registers, lowest first.
pub(super) fn members(mut set: u32) -> impl Iterator<Item = u8> {
    core::iter::from_fn(move || {
        let lowest = core::num::NonZeroU32::new(set)?.trailing_zeros();
        set &= set.wrapping_sub(1);
        Some(lowest as u8)
    })
}

/// `address + bytes`. A sum that wraps is an address that cannot be read.
pub(super) fn add_offset(address: u64, bytes: impl Into<i64>) -> u64 {
    address.wrapping_add_signed(bytes.into())
}

/// The address of a stack slot.
pub(super) fn slot_address(base: u64, words: impl Into<i64>) -> u64 {
    add_offset(base, words.into().wrapping_mul(WORD.into()))
}
