// SPDX-License-Identifier: GPL-2.0

//! x86-64: its registers and its signal frame.

use super::Arch;

/// In DWARF's order, the registers are rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, and r8 to r15.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct X86_64;

const RBP: u8 = 6;
const RSP: u8 = 7;

impl Arch for X86_64 {
    type Values = [u64; 16];
    type Columns = [i32; 17];
    type Slots = [i8; 6];

    const MACHINE: u16 = 62;
    const SP: u8 = RSP;
    const FP: u8 = RBP;
    const RETURN_COLUMN: u8 = 16;
    const HAS_LINK_REGISTER: bool = false;
    const CALLEE_SAVED: &'static [u8] = &[3, RBP, 12, 13, 14, 15];
    const ADDRESS_MASK: u64 = u64::MAX;
    const INSTRUCTION_ALIGN: u64 = 1;

    // mov $__NR_rt_sigreturn, %rax; syscall
    const SIGRETURN_CODE: &'static [u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
    const SIGRETURN_OFFSETS: &'static [u64] = &[7, 9];
    // sp points at a `struct ucontext`, whose `struct sigcontext` starts at word 5.
    const SIGNAL_SLOTS: &'static [u8] =
        &[18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12];
    const SIGNAL_PC_SLOT: u8 = 21;
}
