// SPDX-License-Identifier: GPL-2.0

//! Finds debug data, and names frames with it.

mod allowance;
mod choose;
mod debuginfod;
mod demangle;
mod family;
mod findings;
mod index;
mod kinship;
mod locate;
mod names;
mod read;
mod sandbox;

pub use demangle::demangle;
pub use findings::Symbol;
pub use locate::Locator;
pub use names::{Gap, Name, name_offsets};
