// SPDX-License-Identifier: GPL-2.0

//! Writing where other users may have been first. What is made is private to its owner.

mod folder;
mod output;
mod place;

pub use folder::{Draft, Folder, PRIVATE, give_to_invoker, is_locked_by_another};
pub use output::Output;
