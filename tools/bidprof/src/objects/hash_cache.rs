// SPDX-License-Identifier: GPL-2.0

//! The fingerprints that a store caches, by [`FileKey`](bidprof_format::FileKey). They save the
//! recorder a hash, and identify a file that an earlier recorder did not get to read.

use std::io::Read;

use bidprof_format::wire::{Fields, put_bytes, put_number};
use bidprof_format::{BuildId, Digest, Fingerprint};

/// In the store's tree. Each entry is a file that is named by its key.
pub const FOLDER: &str = "seen";
const MAX_ENTRY_SIZE: u64 = 512;

pub struct CachedHash {
    /// A digest of the file's size, times and ID.
    pub version: Digest,
    /// In nanoseconds since 1970.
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
