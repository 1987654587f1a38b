// SPDX-License-Identifier: GPL-2.0

//! What the kernel tells: BPF programs, perf events and probes, as one stream of events.

pub mod bpf;
pub mod events;
pub mod kernel_names;
mod libbpf;
mod perf;
mod probe_point;
pub mod probes;
pub mod requirements;
pub mod rings;
mod sample_rings;
mod sidebands;
mod skeleton;
mod uprobe_target;
pub mod user_stack;
