// SPDX-License-Identifier: GPL-2.0

//! Digests that tell files with one build ID apart.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use bidprof_format::{BuildId, Digest, Fingerprint};
use sha1::{Digest as _, Sha1};

use super::elf::Elf;

const MAX_FILE: u64 = 8 << 30;
/// A huge sparse file is free to make but slow to hash. So above this size, at least 1 byte in
/// `MAX_SPARSENESS` must be on disk.
const MAX_SPARSE_FILE: u64 = 256 << 20;
const MAX_SPARSENESS: u64 = 32;

/// Refuses a file that is too large to be hashed or copied.
pub fn check_size(metadata: &Metadata) -> io::Result<()> {
    let size = metadata.len();
    let (limit, which) = if metadata.blocks().saturating_mul(512) < size / MAX_SPARSENESS {
        (MAX_SPARSE_FILE, " for a sparse file")
    } else {
        (MAX_FILE, "")
    };
    if size > limit {
        let (size, limit) = (size >> 20, limit >> 20);
        return Err(io::Error::other(format!(
            "its {size} MiB pass the limit of {limit} MiB{which}"
        )));
    }
    Ok(())
}

fn hash_range(hasher: &mut Sha1, file: &File, offset: u64, size: u64) -> io::Result<()> {
    let mut buffer = vec![0; size.min(128 << 10) as usize];
    let mut done = 0;
    while done < size {
        let length = (size - done).min(buffer.len() as u64);
        let part = &mut buffer[..length as usize];
        file.read_exact_at(part, offset.saturating_add(done))?;
        hasher.update(part);
        done += length;
    }
    Ok(())
}

pub fn file_digest(file: &File) -> io::Result<Digest> {
    let (metadata, mut hasher) = (file.metadata()?, Sha1::new());
    check_size(&metadata)?;
    hash_range(&mut hasher, file, 0, metadata.len())?;
    Ok(Digest(hasher.finalize().into()))
}

/// Returns `None` if the file holds no code, as a debug file, or if its sections of code do not fit
/// in it.
pub fn code_digest(file: &File, elf: &Elf) -> io::Result<Option<Digest>> {
    let (metadata, mut hasher) = (file.metadata()?, Sha1::new());
    check_size(&metadata)?;
    let fits = |offset: u64, size| offset.saturating_add(size) <= metadata.len();
    let sizes = elf.code.iter().map(|it| it.size);
    let total = sizes.fold(0, u64::saturating_add);
    if total == 0 || !fits(0, total) || !elf.code.iter().all(|it| fits(it.offset, it.size)) {
        return Ok(None);
    }
    let mut sections = elf.code.clone();
    sections.sort_by_key(|it| it.address);
    for section in sections {
        hasher.update(section.address.to_le_bytes());
        hasher.update(section.size.to_le_bytes());
        hash_range(&mut hasher, file, section.offset, section.size)?;
    }
    Ok(Some(Digest(hasher.finalize().into())))
}

pub fn fingerprint(file: &File, elf: &Elf) -> io::Result<Fingerprint> {
    let whole = file_digest(file)?;
    Ok(Fingerprint {
        file: whole,
        code: code_digest(file, elf)?.unwrap_or(whole),
        size: file.metadata()?.len(),
    })
}

/// The ID under which the store keeps a file: its build ID, or else the digest of its content.
pub fn id_or_digest(id: Option<&BuildId>, content: Digest) -> BuildId {
    let id = id.cloned().or(BuildId::new(&content.0));
    id.expect("a SHA-1 has 20 bytes")
}
