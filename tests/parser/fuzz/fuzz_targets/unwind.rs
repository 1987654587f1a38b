// SPDX-License-Identifier: GPL-2.0

//! Holds the unwinder to its promises on arbitrary bytes.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| parser_tests::unwind::promises::check_all(file));
