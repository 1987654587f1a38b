// SPDX-License-Identifier: GPL-2.0

//! What each recorded process has in its memory.

pub mod address_space;
pub mod cgroups;
pub mod jit;
mod jit_history;
mod perf_map;
pub mod table;
