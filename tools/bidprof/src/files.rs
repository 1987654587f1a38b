// SPDX-License-Identifier: GPL-2.0

//! Opening files that anybody may have made.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};

use crate::procfs;

/// Opens a file only to point at it, which no FIFO, device or lease notices.
pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Opens nothing but a regular file: a FIFO would block, and a device may act on being opened.
pub fn open_regular(path: &Path) -> io::Result<File> {
    reopen_regular(rustix::fs::open(path, HANDLE, Mode::empty())?)
}

/// Opens for reading the very file that `handle` points at.
pub fn reopen_regular(handle: impl AsFd) -> io::Result<File> {
    if FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("not a regular file"));
    }
    // Otherwise the file's owner could hold up the call with a lease.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(procfs::path_of(&handle), flags, Mode::empty())?.into())
}

/// The CRC-32 of all that is left to read.
pub fn crc(input: impl io::Read) -> io::Result<u32> {
    let mut reader = flate2::CrcReader::new(input);
    io::copy(&mut reader, &mut io::sink())?;
    Ok(reader.crc().sum())
}
