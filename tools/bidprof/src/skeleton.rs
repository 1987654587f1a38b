// SPDX-License-Identifier: GPL-2.0

//! The BPF object with its maps, programs and types, as libbpf-cargo generates them.

#![allow(clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/recorder.skel.rs"));

/// Lets `bytemuck` read these structs from bytes.
macro_rules! any_bit_pattern {
    ($($name:ident),*) => {$(
        // SAFETY: The struct has only integers, so all bit patterns are valid.
        unsafe impl bytemuck::Zeroable for types::$name {}
        // SAFETY: As above.
        unsafe impl bytemuck::AnyBitPattern for types::$name {}
    )*};
}

any_bit_pattern!(code_part, interpreted_record, thread);
