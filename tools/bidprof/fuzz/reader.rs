// SPDX-License-Identifier: GPL-2.0

#![no_main]

#[path = "../format/tests/invariants/mod.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    invariants::read_checked(data);
    for version in 1..=bidprof_format::VERSION {
        assert!(invariants::read_checked(&invariants::wrap(version, data)).is_some());
    }
});
