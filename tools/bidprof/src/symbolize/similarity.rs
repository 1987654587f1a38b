// SPDX-License-Identifier: GPL-2.0

//! How closely a file with the right ID matches the one that was mapped.
//!
//! An ID does not name one file. Two programs can share an ID, and it stays the same when a file
//! is stripped or rewritten, and sometimes when a function is renamed.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;

use bidprof_format::{Digest, Fingerprint, Identity, Object, ObjectKind, Segment};

use super::locate::Candidate;
use super::read_limit::read_limit;
use crate::files;
use crate::objects::elf::Elf;

/// The best match comes first, so a lower rank is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MatchRank {
    /// The same bytes as the mapped file.
    Mapped,
    /// The debug file whose CRC is in the mapped file.
    DebugLink,
    /// A binary whose code is the same.
    SameCode,
    /// Its code lies where the mapped file's did, and no more is known.
    SameLayout,
    /// Another program.
    Mismatch,
}

pub fn crc(mut file: &File) -> io::Result<u32> {
    if file.metadata()?.len() > read_limit(file)? {
        return Err(io::Error::other(
            "it is over the limit for a file of its size on disk",
        ));
    }
    file.rewind()?;
    files::crc(file.take(file.metadata()?.len()))
}

/// Whether `elf` has its code where the recorded segments are. Tools that rewrite a file change its
/// offsets and the start of its first segment, but not its code's addresses or a segment's end.
fn fits(elf: &Elf, recorded: &[Segment]) -> bool {
    let holds = |code: &Range<u64>| {
        let mut segments = recorded.iter();
        code.is_empty() || segments.any(|it| it.address <= code.start && code.end <= it.end())
    };
    let ends = elf.segments.iter().map(Segment::end);
    let mut ends = ends.chain(elf.code_sections.iter().map(|it| it.end));
    recorded.is_empty()
        || elf.code_sections.iter().all(holds)
            && ends.any(|at| recorded.iter().any(|it| it.end() == at))
}

/// Whether the code sections have the same addresses. Also true if either file has no section
/// headers.
pub fn same_sections(a: &Elf, b: &Elf) -> bool {
    let sorted = |elf: &Elf| {
        let mut sections = elf.code_sections.clone();
        sections.sort_unstable_by_key(|it| (it.start, it.end));
        sections
    };
    a.code_sections.is_empty() || b.code_sections.is_empty() || sorted(a) == sorted(b)
}

/// `None` for a file without section headers, which has only the digest of the whole file.
pub fn code_digest(fingerprint: &Fingerprint) -> Option<Digest> {
    Some(fingerprint.code).filter(|&code| code != fingerprint.file)
}

/// Classifies a binary, whose own fingerprint is `own`, by what the recording says.
pub fn of_binary(object: &Object, candidate: &Candidate, own: Option<&Fingerprint>) -> MatchRank {
    if object.kind == ObjectKind::HashedFile || candidate.is_recorded_image {
        return MatchRank::Mapped;
    }
    if let (Identity::Known(mapped), Some(own)) = (&object.identity, own) {
        match (code_digest(mapped), code_digest(own)) {
            _ if mapped.file == own.file => return MatchRank::Mapped,
            // Stripping would change the size, so this is a build in which a symbol was renamed.
            _ if mapped.size == own.size => return MatchRank::Mismatch,
            (Some(a), Some(b)) if a == b => return MatchRank::SameCode,
            (Some(_), Some(_)) => return MatchRank::Mismatch,
            _ => {}
        }
    }
    by_layout(fits(&candidate.elf, &object.segments))
}

/// Classifies a debug file, which has no code to compare. `binary` has the mapped code.
pub fn of_debug_file(object: &Object, debug: &Elf, binary: Option<&Elf>) -> MatchRank {
    by_layout(match binary.filter(|it| !it.code_sections.is_empty()) {
        Some(binary) => same_sections(binary, debug),
        None => fits(debug, &object.segments),
    })
}

fn by_layout(is_same: bool) -> MatchRank {
    if is_same {
        return MatchRank::SameLayout;
    }
    MatchRank::Mismatch
}
