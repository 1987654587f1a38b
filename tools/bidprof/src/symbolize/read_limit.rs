// SPDX-License-Identifier: GPL-2.0

//! How much may be read from a file. Holes and compression make a large file cheap to craft, so
//! the limit follows from the space that it takes on disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

const BASE_BYTES: u64 = 64 << 20;
/// Real DWARF compresses to between a half and a tenth.
const BYTES_PER_BYTE_ON_DISK: u64 = 32;
const MAX_BYTES: u64 = 32 << 30;

pub fn bytes_on_disk(file: &File) -> io::Result<u64> {
    let metadata = file.metadata()?;
    // An ELF header is no hole, so 0 means that the file system does not count blocks.
    Ok(match metadata.blocks() {
        0 => metadata.len(),
        blocks => metadata.len().min(blocks.saturating_mul(512)),
    })
}

pub fn read_limit(file: &File) -> io::Result<u64> {
    let scaled = bytes_on_disk(file)?.saturating_mul(BYTES_PER_BYTE_ON_DISK);
    Ok(scaled.saturating_add(BASE_BYTES).min(MAX_BYTES))
}
