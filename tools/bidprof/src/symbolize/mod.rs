// SPDX-License-Identifier: GPL-2.0

//! Finds debug data, and names frames with it.

mod debuginfod;
mod demangle;
mod findings;
mod index;
mod locate;
mod matching_files;
mod names;
mod read;
mod read_limit;
mod resolver;
mod sandbox;
mod similarity;

pub use demangle::demangle;
pub use findings::Symbol;
pub use locate::Locator;
pub use names::{FrameName, MissingCause, name_offsets};
