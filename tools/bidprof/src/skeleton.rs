// SPDX-License-Identifier: GPL-2.0

//! The BPF object with its maps, programs and types, as libbpf-cargo generates them.

#![allow(clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/recorder.skel.rs"));
