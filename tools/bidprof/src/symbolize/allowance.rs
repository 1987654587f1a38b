// SPDX-License-Identifier: GPL-2.0

//! How much may be read from a file. Holes and compression make a large file cheap to craft, so
//! the limit follows from the room that it takes on disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

const BASE: u64 = 64 << 20;
/// Real DWARF compresses to between a half and a tenth.
const PER_BYTE_ON_DISK: u64 = 32;
const MOST: u64 = 32 << 30;

pub fn bytes_on_disk(file: &File) -> io::Result<u64> {
    let metadata = file.metadata()?;
    // An ELF header is no hole, so 0 means that the file system does not count blocks.
    Ok(match metadata.blocks() {
        0 => metadata.len(),
        blocks => metadata.len().min(blocks.saturating_mul(512)),
    })
}

pub fn allowance(file: &File) -> io::Result<u64> {
    let earned = bytes_on_disk(file)?.saturating_mul(PER_BYTE_ON_DISK);
    Ok(earned.saturating_add(BASE).min(MOST))
}
