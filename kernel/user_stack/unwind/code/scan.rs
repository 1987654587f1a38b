// SPDX-License-Identifier: GPL-2.0

//! Searches back through a large function for the bytes of its prologue, or of its start.

use super::{
    Read,
    Text, //
};

/// Enough for 16 KiB of most code.
pub(super) const COST_MAX: u32 = 5000;

/// Where a prologue can be decoded from.
pub(crate) struct PrologueStart {
    pub(super) address: u64,
    /// It is a JIT compiler's, so the functions around it are built alike.
    pub(super) is_jit: bool,
}

impl PrologueStart {
    fn at(address: u64) -> Self {
        Self {
            address,
            is_jit: false,
        }
    }
}

/// Finds the nearest prologue or start of a function before `pc`.
#[cfg(not(CONFIG_ARM64))]
pub(super) fn x86_64(pc: u64, text: &mut Text<'_, impl Read>) -> Option<PrologueStart> {
    const WORD_COST: u32 = 2;
    /// The extra cost of a word whose bytes are looked at one by one.
    const MATCH_COST: u32 = 3;
    const PUSH_RBP: u8 = 0x55;
    const INT3: u8 = 0xcc;
    const FUNCTION_ALIGN: u64 = 16;

    let has_byte = |word: u64, byte: u8| {
        const ONES: u64 = u64::MAX / 0xff;
        let differences = word ^ ONES.wrapping_mul(byte.into());
        differences.wrapping_sub(ONES) & !differences & (ONES << 7) != 0
    };
    let mut cost = 0u32;
    let mut address = pc & !7;
    // What is at or after `pc` reads as zero.
    let mut later = 0u64;
    let mut mask = !u64::MAX.wrapping_shl((pc as u32 & 7) << 3);
    while cost <= COST_MAX - WORD_COST - MATCH_COST {
        text.charge(WORD_COST)?;
        cost = cost.wrapping_add(WORD_COST);
        let word = text.rest_of_word(address)? & mask;
        // Padding, after more of it or after `ret`, `nop` or a jump back.
        if let [.., INT3 | 0xc3 | 0x90 | 0xff, INT3] | [.., 0xeb, 0x80..=0xff, INT3] =
            word.to_le_bytes()
        {
            let end = address.wrapping_add(8);
            if end % FUNCTION_ALIGN == 0 {
                return Some(PrologueStart::at(end));
            }
        }
        if has_byte(word, PUSH_RBP) {
            text.charge(MATCH_COST)?;
            cost = cost.wrapping_add(MATCH_COST);
            let mut bytes = later as u32;
            for index in (0..8u32).rev() {
                let at = address.wrapping_add(index.into());
                bytes = (bytes << 8) | u32::from(word.wrapping_shr(index << 3) as u8);
                let sets_fp = match bytes.to_le_bytes() {
                    // `mov %rsp, %rbp`, in both encodings.
                    [PUSH_RBP, 0x48, 0x89, 0xe5] | [PUSH_RBP, 0x48, 0x8b, 0xec] => true,
                    // `sub` from rsp.
                    [PUSH_RBP, 0x48, 0x81 | 0x83, 0xec] => false,
                    _ => continue,
                };
                // HotSpot first stores far below rsp. V8 goes on to push rsi and rdi.
                let is_jit = text.matches(at.wrapping_sub(7), b"\x89\x84\x24\0")
                    || text.matches(at.wrapping_add(4), b"\x56\x57");
                if sets_fp || is_jit {
                    return Some(PrologueStart {
                        address: at,
                        is_jit,
                    });
                }
            }
        }
        (later, mask) = (word, u64::MAX);
        address = address.checked_sub(8)?;
    }
    None
}

/// Finds the nearest instruction before `pc` that sets the frame pointer or starts a function.
///
/// A `ret` or a jump back counts as the end of a function only for a leaf: others have several.
#[cfg(not(CONFIG_X86_64))]
pub(super) fn arm64(
    pc: u64,
    may_be_leaf: bool,
    text: &mut Text<'_, impl Read>,
) -> Option<PrologueStart> {
    let mut address = pc & !3;
    for _ in 0..COST_MAX {
        text.charge(1)?;
        let end = address;
        address = address.checked_sub(4)?;
        match text.rest_of_word(address)? as u32 {
            0 => return Some(PrologueStart::at(end)),
            0xd65f_03c0 | 0x1600_0000..=0x17ff_ffff if may_be_leaf && end % 16 == 0 => {
                return Some(PrologueStart::at(end));
            }
            // `add x29, sp, #offset` or `sub`.
            code if code & 0xbfc0_03ff == 0x9100_03fd => return Some(PrologueStart::at(address)),
            _ => {}
        }
    }
    None
}
