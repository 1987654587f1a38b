// SPDX-License-Identifier: GPL-2.0

//! Writes files safely in folders where other users may have planted links or files. New files and
//! folders are private to their owner.

mod folder;
mod output;
mod path;

pub use folder::{Draft, Folder, PRIVATE, give_to_invoker, is_locked_by_another};
pub use output::Output;
