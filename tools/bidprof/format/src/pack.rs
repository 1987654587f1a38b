// SPDX-License-Identifier: GPL-2.0

//! Adds the names of its frames to a recording of any version.

use std::io::{self, Read, Write};

use crate::reader::HEADER_LENGTH;
use crate::wire::{put_block, put_bytes, put_number};
use crate::{MAX_BLOCK, tag};

/// The names go right after the header, since nothing may follow a recording's end.
pub fn copy_with_names(mut input: impl Read, names: &[u8], out: &mut impl Write) -> io::Result<()> {
    let mut header = [0; HEADER_LENGTH];
    input.read_exact(&mut header)?;
    out.write_all(&header)?;
    for part in names.chunks(MAX_BLOCK / 2) {
        let [mut fields, mut record, mut block] = [const { Vec::new() }; 3];
        put_bytes(&mut fields, part);
        put_number(&mut record, tag::PACKED_NAMES);
        put_bytes(&mut record, &fields);
        put_block(&mut block, &record);
        out.write_all(&block)?;
    }
    io::copy(&mut input, out).map(drop)
}
