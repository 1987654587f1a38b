// SPDX-License-Identifier: GPL-2.0

//! The ways to show a profile.

pub mod diff;
pub mod flame_graph;
pub mod folded;
pub mod otlp;
mod paths;
pub mod pprof;
mod protobuf;
pub mod rows;
pub mod speedscope;
pub mod summary;
mod text_table;
pub mod threads;
pub mod top;
mod wholeness;

pub use text_table::TextTable;
