// SPDX-License-Identifier: GPL-2.0

//! Writing where other users may have been first. What is made is private to its owner.

mod output;
mod place;

pub use output::Output;
