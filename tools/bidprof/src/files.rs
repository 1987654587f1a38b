// SPDX-License-Identifier: GPL-2.0

//! Opening files that anybody may have made.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};

use crate::procfs;

/// Flags for a handle that only refers to a file. Opening one has no effect on a FIFO, a device or
/// a lease.
pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub fn open_handle(path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path.as_ref(), HANDLE, Mode::empty())?)
}

/// Opens nothing but a regular file: a FIFO would block, and a device may act on being opened.
pub fn open_regular(path: &Path) -> io::Result<File> {
    reopen_regular(open_handle(path)?)
}

/// Opens the file that `handle` refers to for reading, if it is a regular file.
pub fn reopen_regular(handle: impl AsFd) -> io::Result<File> {
    if FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("not a regular file"));
    }
    // Without NONBLOCK, the file's owner could hold up the call with a lease.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(procfs::path_of(&handle), flags, Mode::empty())?.into())
}

/// The CRC-32 of all that is left to read.
pub fn crc(input: impl io::Read) -> io::Result<u32> {
    let mut reader = flate2::CrcReader::new(input);
    io::copy(&mut reader, &mut io::sink())?;
    Ok(reader.crc().sum())
}
