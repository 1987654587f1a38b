// SPDX-License-Identifier: GPL-2.0

//! Sets up BPF programs, perf events and probes, and reads their output as one stream of events.

pub mod bpf;
mod btf;
pub mod events;
pub mod kernel_symbols;
mod libbpf;
mod perf;
mod probe_point;
pub mod probes;
pub mod requirements;
pub mod rings;
pub mod sample;
mod sample_rings;
mod sideband;
pub mod threads;
mod uprobe_target;
