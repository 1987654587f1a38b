// SPDX-License-Identifier: GPL-2.0

//! Which file is which, and the store that keeps them.

mod archiver;
pub mod binaries;
pub mod elf;
pub mod fingerprint;
pub mod hash_cache;
pub mod kernel;
pub mod mapped_file;
pub mod memory;
mod open_files;
pub mod store;
mod store_writer;
