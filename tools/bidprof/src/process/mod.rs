// SPDX-License-Identifier: GPL-2.0

//! The state of each recorded process: its threads, mappings, cgroup and generated code.

pub mod address_space;
pub mod cgroups;
pub mod jit;
mod jit_history;
mod perf_map;
pub mod table;
