// SPDX-License-Identifier: GPL-2.0

//! Compares the parser with `readelf -n` on one real file.

use crate::checked_source::{parse_with, Outcome};
use crate::content::elf::ID_SIZE_MAX;
use crate::notes::{NoIdReason, NoteError};
use std::{fs::File, io, os::unix::fs::FileExt, path::Path, process::Command};

/// The parser's budget, for reports.
pub const READS_ALLOWED: u32 = crate::notes::READS_PER_FILE;

pub struct Comparison {
    /// The rule that accounts for both answers, or else the answers.
    pub verdict: Result<&'static str, String>,
    pub reads: u32,
    pub has_id: bool,
}

/// The output of `readelf -hn`.
struct Listing(String);

impl Listing {
    fn field(&self, label: &str) -> Option<&str> {
        let (_, rest) = self.0.split_once(label)?;
        Some(rest.lines().next()?.trim())
    }

    fn id(&self) -> Option<&str> {
        self.field("Build ID:")
    }

    fn is_loadable(&self) -> bool {
        let kind = self.field("Type:").unwrap_or_default();
        kind.starts_with("EXEC ") || kind.starts_with("DYN ")
    }

    fn is_native_endian(&self) -> bool {
        let data = self.field("Data:").unwrap_or_default();
        data.ends_with("little endian") == cfg!(target_endian = "little")
    }
}

/// Each rule checks its reason against readelf, not against the parser.
fn explain(ours: Outcome, theirs: &Listing) -> Option<&'static str> {
    let is_supported = theirs.is_loadable() && theirs.is_native_endian();
    match (ours, theirs.id()) {
        (Ok(found), Some(id)) => {
            let hex: Vec<_> = found
                .id
                .bytes()
                .iter()
                .map(|b| format!("{b:02x}"))
                .collect();
            (is_supported && hex.concat() == id).then_some("agree: the same ID")
        }
        (Err(NoteError::Content(NoIdReason::NoId)), None) if is_supported => Some("agree: no ID"),
        (Err(NoteError::Content(NoIdReason::NotElf)), None) if !is_supported => {
            Some("agree: no ID, and not a native executable or shared object")
        }
        (Err(NoteError::Content(NoIdReason::NotElf)), Some(_)) if !theirs.is_loadable() => {
            Some("differ: an ID in a file that is neither ET_EXEC nor ET_DYN")
        }
        (Err(NoteError::Content(NoIdReason::NotElf)), Some(_)) if !theirs.is_native_endian() => {
            Some("differ: an ID in the other byte order")
        }
        (Err(NoteError::Content(NoIdReason::IdTooLong)), Some(id))
            if id.len() > 2 * ID_SIZE_MAX =>
        {
            Some("differ: an ID of more than 20 bytes")
        }
        _ => None,
    }
}

/// Returns `None` for a file without the ELF magic.
pub fn compare(path: &Path) -> io::Result<Option<Comparison>> {
    let file = File::open(path)?;
    let mut magic = [0; 4];
    if file.read_at(&mut magic, 0)? < magic.len() || magic != *b"\x7fELF" {
        return Ok(None);
    }
    let (ours, reads) = parse_with(file.metadata()?.len(), |_, offset, buf| {
        file.read_exact_at(buf, offset).map_err(drop)
    });
    let output = Command::new("readelf")
        .env("LC_ALL", "C")
        .args(["-hnW", "--debug-dump=no-follow-links", "--"])
        .arg(path)
        .output()
        .map_err(|error| io::Error::other(format!("cannot run readelf: {error}")))?;
    let theirs = Listing(String::from_utf8_lossy(&output.stdout).into_owned());
    let answers = || format!("the parser has {ours:02x?}, readelf {:?}", theirs.id());
    Ok(Some(Comparison {
        verdict: explain(ours, &theirs).ok_or_else(answers),
        reads,
        has_id: ours.is_ok(),
    }))
}
