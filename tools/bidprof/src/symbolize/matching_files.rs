// SPDX-License-Identifier: GPL-2.0

//! Finds the files that may name an object's frames, and reads their symbols.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use bidprof_format::{Fingerprint, Identity, Object, Segment};

use super::debuginfod::Artifact;
use super::locate::{Candidate, Locator};
use super::names::MissingCause;
use super::read::read;
use super::resolver::SymbolSource;
use super::similarity::{self, MatchRank};
use crate::objects::elf::{Detail, Elf};
use crate::objects::fingerprint::{file_digest, fingerprint};
use crate::text;

/// A file that has the object's ID, and is not known to be another program.
struct MatchingFile {
    rank: MatchRank,
    candidate: Candidate,
    fingerprint: Option<Fingerprint>,
}

/// The files with an object's ID.
pub struct MatchingFiles<'a> {
    object: &'a Object,
    page_size: u64,
    locator: &'a Locator,
    matches: Vec<MatchingFile>,
    /// The files that have the ID, but are other programs.
    mismatches: Vec<Elf>,
    /// Whether some debug file fits both the mapped file and one of `mismatches`.
    has_ambiguous_debug_file: bool,
    pub problems: Vec<String>,
    /// Why files with the ID were not used. These are reported only if a name is missing.
    pub rejections: Vec<String>,
}

impl MatchingFile {
    fn elf(&self) -> &Elf {
        &self.candidate.elf
    }
}

impl<'a> MatchingFiles<'a> {
    pub fn find(object: &'a Object, page_size: u64, locator: &'a Locator) -> Self {
        let mut files = Self {
            object,
            page_size,
            locator,
            matches: Vec::new(),
            mismatches: Vec::new(),
            has_ambiguous_debug_file: false,
            problems: Vec::new(),
            rejections: Vec::new(),
        };
        // A debug file is compared with the binary, so binaries are added first.
        let mut debug_files = Vec::new();
        for found in locator.find(object) {
            match found {
                Ok(it) if it.elf.is_debug_file => debug_files.push(it),
                Ok(binary) => files.add(binary),
                Err(error) => files.problems.push(format!("{error:#}")),
            }
        }
        files.follow_debug_link();
        debug_files.into_iter().for_each(|it| files.add(it));

        if !files.has_dwarf() {
            files.download(Artifact::DebugFile);
        }
        let has_code = files.binary(MatchRank::SameLayout).is_some();
        if !has_code && (object.segments.is_empty() || !files.has_dwarf()) {
            files.download(Artifact::Executable);
        }
        files.matches.sort_by_key(|it| it.rank);
        files
    }

    fn download(&mut self, artifact: Artifact) {
        if let Some(candidate) = self.locator.download(self.object, artifact) {
            self.add(candidate);
        }
    }

    fn has_dwarf(&self) -> bool {
        self.matches
            .iter()
            .any(|it| it.elf().detail == Detail::Dwarf)
    }

    /// The binary that is closest to the mapped one, if it is at least this close.
    fn binary(&self, least: MatchRank) -> Option<&MatchingFile> {
        let binaries = self.matches.iter().filter(|it| !it.elf().is_debug_file);
        let closest = binaries.min_by_key(|it| it.rank);
        closest.filter(|it| it.rank <= least)
    }

    /// Hashing is slow, so a file gets no fingerprint if a look at its headers is enough.
    fn classify(&self, candidate: &Candidate) -> (MatchRank, Option<Fingerprint>) {
        let elf = &candidate.elf;
        let known = self.binary(MatchRank::SameCode).map(MatchingFile::elf);
        if elf.is_debug_file {
            return (similarity::of_debug_file(self.object, elf, known), None);
        }
        if known.is_some_and(|known| !similarity::same_sections(known, elf)) {
            return (MatchRank::Mismatch, None);
        }
        let is_file = |mapped: &Fingerprint| {
            self.locator.is_stored_as(candidate, mapped)
                || file_digest(&candidate.file).ok() == Some(mapped.file)
        };
        let own = match self.object.identity {
            Identity::Known(mapped) if is_file(&mapped) => Some(mapped),
            _ => fingerprint(&candidate.file, elf).ok(),
        };
        let rank = similarity::of_binary(self.object, candidate, own.as_ref());
        (rank, own)
    }

    fn add(&mut self, candidate: Candidate) {
        let (rank, fingerprint) = self.classify(&candidate);
        let is_known = |it: &MatchingFile| {
            it.candidate.inode() == candidate.inode()
                || fingerprint.is_some() && it.fingerprint == fingerprint
        };
        if self.matches.iter().any(is_known) {
            return;
        }
        let (elf, path) = (&candidate.elf, text::path(&candidate.path));
        let suits = |other: &Elf| !other.is_debug_file && similarity::same_sections(other, elf);
        let mut reject = |cause| self.rejections.push(format!("{path}: {cause}"));
        if rank == MatchRank::Mismatch {
            reject("it has this ID, but is not the program that ran");
            self.mismatches.push(candidate.elf);
        } else if elf.is_debug_file && self.mismatches.iter().any(suits) {
            reject("it may belong to another program with this ID");
            self.has_ambiguous_debug_file = true;
        } else {
            self.matches.push(MatchingFile {
                rank,
                candidate,
                fingerprint,
            });
        }
    }

    /// Adds the file that the binary's `.gnu_debuglink` names, if its CRC is the one in the link.
    fn follow_debug_link(&mut self) {
        let binary = self.binary(MatchRank::SameLayout);
        let Some((binary, link)) = binary.and_then(|it| Some((it, it.elf().debug_link.as_ref()?)))
        else {
            return;
        };
        let name = Path::new(OsStr::from_bytes(&link.name));
        // A debug file is no more certain than the binary that links to it.
        let rank = binary.rank.max(MatchRank::DebugLink);
        let mut problems = Vec::new();
        for path in self.locator.linked_paths(self.object, name) {
            let (shown, has_name) = (text::path(&path), path.file_name() == name.file_name());
            let opened = Candidate::open(path);
            // The store has the binary under the same ID, and no file holds its own CRC.
            if matches!(&opened, Ok(it) if it.inode() == binary.candidate.inode()) {
                continue;
            }
            let checked = opened.and_then(|it| Ok((similarity::crc(&it.file)? == link.crc, it)));
            match checked {
                Ok((true, candidate)) => {
                    return self.matches.push(MatchingFile {
                        rank,
                        candidate,
                        fingerprint: None,
                    });
                }
                // It has the ID, so it is classified with the other debug files.
                Ok((_, it)) if it.elf.id.is_some() && it.elf.id == self.object.id => {}
                Ok(_) if has_name => {
                    problems.push(format!("{shown}: its CRC is not that in the debug link"))
                }
                Err(error) if has_name => problems.push(format!("{shown}: {error:#}")),
                _ => {}
            }
        }
        self.problems.append(&mut problems);
    }

    /// The segments that turn the mapped file's offsets into `elf`'s addresses. Empty if unknown.
    fn segments(&self, elf: &Elf) -> Vec<Segment> {
        if !self.object.segments.is_empty() {
            return self.object.segments.clone();
        }
        let page = |number: u64| Some(number - number.checked_rem(self.page_size)?);
        let mapped = self.object.mapped_offset;
        let has_offsets = |elf: &&Elf| {
            let mut starts = elf.segments.iter().map(|it| page(it.offset));
            !elf.is_debug_file && (mapped.is_none() || starts.any(|start| start == mapped))
        };
        let binaries = self.matches.iter().map(MatchingFile::elf);
        if let Some(binary) = [elf].into_iter().chain(binaries).find(has_offsets) {
            return binary.segments.clone();
        }
        // A debug file keeps a segment's address but not its offset. The mapping began at the page
        // that holds the segment's start, and the two agree within a page.
        let from_mapping = || {
            let [segment] = elf.segments[..] else {
                return None;
            };
            let offset = mapped?.checked_add(segment.address - page(segment.address)?)?;
            Some(Segment { offset, ..segment })
        };
        Vec::from_iter(from_mapping())
    }

    /// The segments of the closest match.
    pub fn best_segments(&self) -> Vec<Segment> {
        let best = self.matches.first();
        best.map_or(Vec::new(), |it| self.segments(it.elf()))
    }

    /// Whether this debug file lacks the CRC in the mapped file's debug link.
    fn fails_debug_link_crc(&self, file: &MatchingFile) -> bool {
        let mapped = self.binary(MatchRank::Mapped);
        let link = mapped.and_then(|it| it.elf().debug_link.as_ref());
        file.elf().is_debug_file
            && file.rank > MatchRank::DebugLink
            && link.is_some_and(|link| similarity::crc(&file.candidate.file).ok() != Some(link.crc))
    }

    pub fn read_symbols(&mut self, offsets: &[u64]) -> Result<Vec<SymbolSource>> {
        let mut sources = Vec::new();
        for file in &self.matches {
            let segments = self.segments(file.elf());
            if segments.is_empty() {
                continue;
            }
            let address = |&offset| segments.iter().find_map(|it| it.address_of(offset));
            let addresses: Vec<_> = offsets.iter().map(address).collect();
            let findings = read(&file.candidate, &addresses, self.locator, self.object)?;
            let path = text::path(&file.candidate.path);
            // Repacking DWARF changes the CRC, so a repacked file is trusted by its ID.
            if !findings.is_repacked && self.fails_debug_link_crc(file) {
                let cause = "it has this ID, but not the CRC in the debug link";
                self.problems.push(format!("{path}: {cause}"));
                continue;
            }
            let problems = findings.problems.iter().map(|it| format!("{path}: {it}"));
            self.problems.extend(problems);
            let has_all = file.elf().detail == Detail::Dwarf && findings.problems.is_empty();
            sources.push(SymbolSource {
                rank: file.rank,
                path,
                code: file.fingerprint.as_ref().and_then(similarity::code_digest),
                has_symbol_table: file.elf().detail > Detail::Exports,
                findings,
            });
            if has_all && file.rank <= MatchRank::DebugLink {
                // No other file can add anything.
                break;
            }
        }
        Ok(sources)
    }

    /// Why a frame has no name if none of `sources` names it.
    pub fn missing_cause(&self, sources: &[SymbolSource]) -> MissingCause {
        match (sources, &self.matches[..], &self.mismatches[..]) {
            _ if self.has_ambiguous_debug_file => MissingCause::Disputed,
            _ if sources.iter().any(|it| it.has_symbol_table) => MissingCause::NoSymbol,
            ([_, ..], _, _) => MissingCause::Stripped,
            ([], [_, ..], _) => MissingCause::OnlyDebugFile,
            ([], [], [_, ..]) => MissingCause::OtherFile,
            _ if self.locator.distrusts_store(self.object) => MissingCause::Unverified,
            _ => MissingCause::NoFile,
        }
    }
}
