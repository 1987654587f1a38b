// SPDX-License-Identifier: GPL-2.0

//! Support for testing the `.eh_frame` unwinder.

pub mod accuracy;
pub mod compare;
pub mod generate;
pub mod live;
mod oracle;
pub mod promises;
pub(crate) mod world;
