// SPDX-License-Identifier: GPL-2.0

//! What differs between architectures. Registers have their DWARF numbers.
//!
//! Host tests include this folder, and build both architectures.

#[cfg(not(CONFIG_X86_64))]
pub(crate) mod arm64;
pub(super) mod native;
#[cfg(not(CONFIG_ARM64))]
pub(crate) mod x86_64;

use core::fmt::Debug;

/// The size of a register and of a stack slot.
pub(crate) const WORD: i32 = 8;

/// A 64-bit architecture.
pub(crate) trait Arch: Copy + Debug + Default + PartialEq {
    /// An array with a value for each general register.
    type Values: Copy + Default + AsRef<[u64]> + AsMut<[u64]>;
    /// A packed DWARF register rule (`Column`) for each general register, and the return address.
    type Columns: Copy + Default + AsRef<[i32]> + AsMut<[i32]>;
    /// Where each of [`Arch::CALLEE_SAVED`] is saved, as an offset in words.
    type Slots: Copy + Debug + Default + PartialEq + AsRef<[i8]> + AsMut<[i8]>;

    /// The ELF header's `e_machine`.
    const MACHINE: u16;
    const SP: u8;
    const FP: u8;
    /// The column of the tables that usually describes the return address.
    const RETURN_COLUMN: u8;
    /// Whether a call leaves the return address in [`Arch::RETURN_COLUMN`], not on the stack. A
    /// frame record can then be anywhere in its frame, so it does not give the caller's sp.
    const HAS_LINK_REGISTER: bool;
    /// The registers that a function keeps for its caller, apart from sp.
    const CALLEE_SAVED: &'static [u8];

    /// The bits of a return address that pointer authentication leaves alone.
    const ADDRESS_MASK: u64;
    const INSTRUCTION_ALIGN: u64;

    /// The code of a signal trampoline.
    const SIGRETURN_CODE: &'static [u8];
    /// The offsets in that code at which an instruction after the first starts, or the last ends.
    const SIGRETURN_OFFSETS: &'static [u64];
    /// Where the signal frame has each general register, in words from the trampoline's sp.
    const SIGNAL_SLOTS: &'static [u8];
    const SIGNAL_PC_SLOT: u8;
}

/// A register's bit in a set of registers.
pub(super) const fn bit(register: u8) -> u32 {
    1u32.wrapping_shl(register as u32)
}

/// `address + bytes`. A sum that wraps is an address that cannot be read.
pub(super) fn add_offset(address: u64, bytes: impl Into<i64>) -> u64 {
    address.wrapping_add_signed(bytes.into())
}

/// The address of a stack slot.
pub(super) fn slot_address(base: u64, words: impl Into<i64>) -> u64 {
    add_offset(base, words.into().wrapping_mul(WORD.into()))
}

/// Converts an offset to a slot, unless it is not aligned or is beyond 256 KiB.
pub(super) fn to_words(bytes: i32) -> Option<i16> {
    let words = i16::try_from(bytes / WORD).ok()?;
    (bytes % WORD == 0).then_some(words)
}
