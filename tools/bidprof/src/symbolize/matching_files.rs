// SPDX-License-Identifier: GPL-2.0

//! Finds the files that may name an object's frames, and reads their symbols.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use bidprof_format::{Fingerprint, Identity, Object, Segment};

use super::debuginfod::Artifact;
use super::locate::{Candidate, Locator};
use super::read::read;
use super::resolver::SymbolSource;
use super::similarity::{self, Similarity};
use crate::objects::elf::{Detail, Elf};
use crate::objects::fingerprint::{file_digest, fingerprint};
use crate::text;

pub struct MatchingFile {
    similarity: Similarity,
    pub candidate: Candidate,
    fingerprint: Option<Fingerprint>,
}

/// The files with an object's ID.
pub struct MatchingFiles<'a> {
    object: &'a Object,
    page_size: u64,
    pub matches: Vec<MatchingFile>,
    /// The files that have the ID, but are other programs.
    pub mismatches: Vec<Elf>,
    /// Some debug file fits both the mapped file and a mismatch.
    pub has_ambiguous_debug_file: bool,
    pub problems: Vec<String>,
    /// Why files with the ID were not used. Of interest only if a name is missing.
    pub rejections: Vec<String>,
}

impl<'a> MatchingFiles<'a> {
    pub fn find(object: &'a Object, page_size: u64, locator: &Locator) -> Self {
        let mut files = Self {
            object,
            page_size,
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
                Ok(binary) => files.add(binary, locator),
                Err(error) => files.problems.push(format!("{error:#}")),
            }
        }
        files.follow_link(locator);
        debug_files
            .into_iter()
            .for_each(|it| files.add(it, locator));

        if !files.has_dwarf() {
            locator
                .download(object, Artifact::DebugFile)
                .into_iter()
                .for_each(|it| files.add(it, locator));
        }
        let has_code = files
            .matches
            .iter()
            .any(|it| !it.candidate.elf.is_debug_file);
        if !has_code && (object.segments.is_empty() || !files.has_dwarf()) {
            locator
                .download(object, Artifact::Executable)
                .into_iter()
                .for_each(|it| files.add(it, locator));
        }
        files.matches.sort_by_key(|it| it.similarity);
        files
    }

    fn has_dwarf(&self) -> bool {
        self.matches
            .iter()
            .any(|it| it.candidate.elf.detail == Detail::Dwarf)
    }

    /// The binary that is closest to the mapped one, if it is at least this close.
    fn binary(&self, least: Similarity) -> Option<&MatchingFile> {
        let binaries = self
            .matches
            .iter()
            .filter(|it| !it.candidate.elf.is_debug_file);
        binaries
            .filter(|it| it.similarity <= least)
            .min_by_key(|it| it.similarity)
    }

    /// Hashing is slow, so it is left out where a look at the headers is enough.
    fn classify(
        &self,
        candidate: &Candidate,
        locator: &Locator,
    ) -> (Similarity, Option<Fingerprint>) {
        let (elf, known) = (
            &candidate.elf,
            self.binary(Similarity::SameCode)
                .map(|it| &it.candidate.elf),
        );
        if elf.is_debug_file {
            return (similarity::of_debug_file(self.object, elf, known), None);
        }
        if known.is_some_and(|known| !similarity::same_sections(known, elf)) {
            return (Similarity::Mismatch, None);
        }
        let is_file = |mapped: &Fingerprint| {
            locator.is_stored_as(candidate, mapped)
                || file_digest(&candidate.file).ok() == Some(mapped.file)
        };
        let own = match self.object.identity {
            Identity::Known(mapped) if is_file(&mapped) => Some(mapped),
            _ => fingerprint(&candidate.file, elf).ok(),
        };
        (
            similarity::of_binary(self.object, candidate, own.as_ref()),
            own,
        )
    }

    fn add(&mut self, candidate: Candidate, locator: &Locator) {
        let (similarity, fingerprint) = self.classify(&candidate, locator);
        let is_known = |it: &MatchingFile| {
            it.candidate.inode() == candidate.inode()
                || fingerprint.is_some() && it.fingerprint == fingerprint
        };
        if self.matches.iter().any(is_known) {
            return;
        }
        let (elf, path) = (&candidate.elf, text::path(&candidate.path));
        let suits = |other: &Elf| !other.is_debug_file && similarity::same_sections(other, elf);
        if similarity == Similarity::Mismatch {
            self.rejections.push(format!(
                "{path}: it has this ID, but is not the program that ran"
            ));
            self.mismatches.push(candidate.elf);
        } else if elf.is_debug_file && self.mismatches.iter().any(suits) {
            self.rejections.push(format!(
                "{path}: it may belong to another program with this ID"
            ));
            self.has_ambiguous_debug_file = true;
        } else {
            self.matches.push(MatchingFile {
                similarity,
                candidate,
                fingerprint,
            });
        }
    }

    /// The name and the CRC in the binary's `.gnu_debuglink`.
    fn link(&self) -> Option<(&Path, u32)> {
        let link = self
            .binary(Similarity::SameLayout)?
            .candidate
            .elf
            .debug_link
            .as_ref()?;
        Some((Path::new(OsStr::from_bytes(&link.name)), link.crc))
    }

    fn follow_link(&mut self, locator: &Locator) {
        let (Some((name, crc)), Some(binary)) = (self.link(), self.binary(Similarity::SameLayout))
        else {
            return;
        };
        // A debug file is no more certain than the binary that links to it.
        let similarity = binary.similarity.max(Similarity::Linked);
        let mut problems = Vec::new();
        for path in locator.linked_paths(self.object, name) {
            let (shown, has_name) = (text::path(&path), path.file_name() == name.file_name());
            let opened = Candidate::open(path);
            // The store has the binary under the same ID, and no file holds its own CRC.
            if opened
                .as_ref()
                .is_ok_and(|it| it.inode() == binary.candidate.inode())
            {
                continue;
            }
            let checked = opened.and_then(|it| Ok((similarity::crc(&it.file)? == crc, it)));
            match checked {
                Ok((true, candidate)) => {
                    return self.matches.push(MatchingFile {
                        similarity,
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

    /// How the mapped file's offsets turn into `elf`'s addresses. Empty if that is not known.
    pub fn segments(&self, elf: &Elf) -> Vec<Segment> {
        if !self.object.segments.is_empty() {
            return self.object.segments.clone();
        }
        let page = |number: u64| Some(number - number.checked_rem(self.page_size)?);
        let mapped = self.object.mapped_offset;
        let has_offsets = |elf: &&Elf| {
            let mut starts = elf.segments.iter().map(|it| page(it.offset));
            !elf.is_debug_file && (mapped.is_none() || starts.any(|start| start == mapped))
        };
        let binaries = self.matches.iter().map(|it| &it.candidate.elf);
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

    fn read_source(
        &self,
        matching: &MatchingFile,
        offsets: &[u64],
        locator: &Locator,
    ) -> Result<Option<SymbolSource>> {
        let segments = self.segments(&matching.candidate.elf);
        if segments.is_empty() {
            return Ok(None);
        }
        let address = |&offset| segments.iter().find_map(|it| it.address_of(offset));
        let addresses: Vec<_> = offsets.iter().map(address).collect();
        Ok(Some(SymbolSource {
            similarity: matching.similarity,
            path: text::path(&matching.candidate.path),
            code: matching
                .fingerprint
                .as_ref()
                .and_then(similarity::code_digest),
            has_symbol_table: matching.candidate.elf.detail > Detail::Exports,
            findings: read(&matching.candidate, &addresses, locator, self.object)?,
        }))
    }

    /// Whether this debug file lacks the CRC in the mapped file's debug link. Repacking DWARF also
    /// changes the CRC, so a repacked file is trusted by its ID.
    fn fails_debug_link_crc(&self, matching: &MatchingFile, source: &SymbolSource) -> bool {
        let crc = self
            .binary(Similarity::Mapped)
            .and(self.link())
            .map(|(_, crc)| crc);
        matching.candidate.elf.is_debug_file
            && matching.similarity > Similarity::Linked
            && !source.findings.is_repacked
            && crc.is_some_and(|crc| similarity::crc(&matching.candidate.file).ok() != Some(crc))
    }

    pub fn read_symbols(
        &mut self,
        offsets: &[u64],
        locator: &Locator,
    ) -> Result<Vec<SymbolSource>> {
        let (mut sources, mut problems) = (Vec::new(), Vec::new());
        for matching in &self.matches {
            let Some(mut source) = self.read_source(matching, offsets, locator)? else {
                continue;
            };
            let path = &source.path;
            if self.fails_debug_link_crc(matching, &source) {
                problems.push(format!(
                    "{path}: it has this ID, but not the CRC in the debug link"
                ));
                continue;
            }
            let is_sound = source.findings.problems.is_empty();
            problems.extend(
                source
                    .findings
                    .problems
                    .drain(..)
                    .map(|it| format!("{path}: {it}")),
            );
            sources.push(source);
            let has_dwarf = matching.candidate.elf.detail == Detail::Dwarf;
            if matching.similarity <= Similarity::Linked && has_dwarf && is_sound {
                // No other file can add anything.
                break;
            }
        }
        self.problems.append(&mut problems);
        Ok(sources)
    }
}
