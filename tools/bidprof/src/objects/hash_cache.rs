// SPDX-License-Identifier: GPL-2.0

//! The store's cache of fingerprints. Each entry is a small file, whose name is a digest of the
//! binary's host, device, inode and path: the digest in a [`FileKey`](bidprof_format::FileKey).
//!
//! `record` uses the cache to avoid hashing an unchanged file again. `report` uses it for a file
//! that one recording failed to read, but that a later one has stored.

use std::io::Read;

use bidprof_format::wire::{Fields, put_bytes, put_number};
use bidprof_format::{BuildId, Digest, Fingerprint};

/// The cache's folder, in the store's `.build-id` tree. Existing stores fix its name.
pub const FOLDER: &str = "seen";
const MAX_ENTRY_SIZE: u64 = 512;

pub struct CachedHash {
    /// A digest of the file's `Version` and build ID. If that differs now, the entry is out of
    /// date.
    pub version: Digest,
    /// The file's ctime, in nanoseconds since 1970.
    pub ctime: u64,
    pub id: Option<BuildId>,
    pub fingerprint: Fingerprint,
}

impl CachedHash {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for digest in [self.version, self.fingerprint.file, self.fingerprint.code] {
            put_bytes(&mut out, &digest.0);
        }
        put_number(&mut out, self.fingerprint.size);
        put_number(&mut out, self.ctime);
        put_bytes(&mut out, self.id.as_ref().map_or(&[], BuildId::as_bytes));
        out
    }

    pub fn read(file: impl Read) -> Option<Self> {
        let mut bytes = Vec::new();
        file.take(MAX_ENTRY_SIZE).read_to_end(&mut bytes).ok()?;
        let mut fields = Fields(&bytes);
        let mut digest = || fields.bytes()?.try_into().ok().map(Digest);
        let (version, file, code) = (digest()?, digest()?, digest()?);
        let (size, ctime) = (fields.number()?, fields.number()?);
        Some(Self {
            version,
            ctime,
            id: BuildId::new(fields.bytes()?),
            fingerprint: Fingerprint { file, code, size },
        })
    }
}
