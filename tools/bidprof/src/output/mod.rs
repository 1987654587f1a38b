// SPDX-License-Identifier: GPL-2.0

//! The ways to show a profile.

pub mod flame_graph;
pub mod folded;
mod paths;
pub mod pprof;
pub mod summary;
pub mod top;
