// SPDX-License-Identifier: GPL-2.0

//! arm64: its registers and its signal frame.

use super::Arch;

/// In the order of their numbers, the registers are x0 to x30, and sp.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Arm64;

pub(crate) const FP: u8 = 29;
pub(crate) const LR: u8 = 30;
pub(crate) const SP: u8 = 31;

impl Arch for Arm64 {
    type Values = [u64; 32];
    type Columns = [i32; 32];
    type Slots = [i8; 11];

    const MACHINE: u16 = 183;
    const SP: u8 = SP;
    const FP: u8 = FP;
    const RETURN_COLUMN: u8 = LR;
    const HAS_LINK_REGISTER: bool = true;
    const CALLEE_SAVED: &'static [u8] = &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, FP];
    // For 48-bit addresses, which a process has unless it asks for more.
    const ADDRESS_MASK: u64 = (1 << 48) - 1;
    const INSTRUCTION_ALIGN: u64 = 4;

    // mov x8, #__NR_rt_sigreturn; svc #0
    const SIGRETURN_CODE: &'static [u8] = &0xd400_0001_d280_1168_u64.to_le_bytes();
    const SIGRETURN_OFFSETS: &'static [u64] = &[4, 8];
    // sp points at a `siginfo_t` and a `struct ucontext`, whose registers start at word 39.
    const SIGNAL_SLOTS: &'static [u8] = &[
        39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61,
        62, 63, 64, 65, 66, 67, 68, 69, 70,
    ];
    const SIGNAL_PC_SLOT: u8 = 71;
}
