// SPDX-License-Identifier: GPL-2.0

//! Finds debug data, and names frames with it.

mod debuginfod;
mod locate;
mod names;
mod plt;

pub use locate::Locator;
pub use names::{Gap, Names, Symbol};
