// SPDX-License-Identifier: GPL-2.0

#![no_main]

#[path = "../format/tests/invariants/mod.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    invariants::read_checked(data);
    assert!(invariants::read_checked(&invariants::wrap(data)).is_some());
});
