// SPDX-License-Identifier: GPL-2.0

//! Finds the ELF files in a tree.

use std::io::{self, Read};
use std::{fs, path::Path};

/// Calls `visit` with the path and the content of each. Symbolic links are not followed.
pub fn visit_elf_files(path: &Path, visit: &mut impl FnMut(&Path, &[u8])) -> io::Result<()> {
    let kind = fs::symlink_metadata(path)?.file_type();
    if kind.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| visit_elf_files(&entry?.path(), visit));
    }
    let mut magic = [0; 4];
    if kind.is_file() && fs::File::open(path)?.read(&mut magic)? == 4 && magic == *b"\x7fELF" {
        visit(path, &fs::read(path)?);
    }
    Ok(())
}
