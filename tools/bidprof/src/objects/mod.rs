// SPDX-License-Identifier: GPL-2.0

//! Identifies the files and the kernel code that frames lie in, and keeps the files in the store.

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
