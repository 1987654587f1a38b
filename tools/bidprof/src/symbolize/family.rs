// SPDX-License-Identifier: GPL-2.0

//! Gathers the files that may name an object's frames, and asks them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use bidprof_format::{Fingerprint, Identity, Object, Segment};

use super::choose::Witness;
use super::debuginfod::Artifact;
use super::kinship::{self, Kinship};
use super::locate::{Candidate, Locator};
use super::read::read;
use crate::objects::elf::{Detail, Elf};
use crate::objects::fingerprint::{file_digest, fingerprint};
use crate::text;

pub struct Relative {
    kinship: Kinship,
    pub candidate: Candidate,
    fingerprint: Option<Fingerprint>,
}

/// The files with an object's ID.
pub struct Family<'a> {
    object: &'a Object,
    page_size: u64,
    pub relatives: Vec<Relative>,
    /// Those of the files that are other programs.
    pub strangers: Vec<Elf>,
    pub has_doubtful: bool,
    pub problems: Vec<String>,
    /// Why files with the ID were not used. Of interest only if a name is missing.
    pub rejections: Vec<String>,
}

impl<'a> Family<'a> {
    pub fn gather(object: &'a Object, page_size: u64, locator: &Locator) -> Self {
        let mut family = Self {
            object,
            page_size,
            relatives: Vec::new(),
            strangers: Vec::new(),
            has_doubtful: false,
            problems: Vec::new(),
            rejections: Vec::new(),
        };
        // A debug file is judged by the binary, so that comes first.
        let mut debug_files = Vec::new();
        for found in locator.find(object) {
            match found {
                Ok(it) if it.elf.is_debug_file => debug_files.push(it),
                Ok(binary) => family.add(binary, locator),
                Err(error) => family.problems.push(format!("{error:#}")),
            }
        }
        family.follow_link(locator);
        debug_files
            .into_iter()
            .for_each(|it| family.add(it, locator));

        if !family.has_dwarf() {
            locator
                .download(object, Artifact::DebugFile)
                .into_iter()
                .for_each(|it| family.add(it, locator));
        }
        let has_code = family
            .relatives
            .iter()
            .any(|it| !it.candidate.elf.is_debug_file);
        if !has_code && (object.segments.is_empty() || !family.has_dwarf()) {
            locator
                .download(object, Artifact::Executable)
                .into_iter()
                .for_each(|it| family.add(it, locator));
        }
        family.relatives.sort_by_key(|it| it.kinship);
        family
    }

    fn has_dwarf(&self) -> bool {
        self.relatives
            .iter()
            .any(|it| it.candidate.elf.detail == Detail::Dwarf)
    }

    /// The binary that is closest to the mapped one, if it is at least this close.
    fn binary(&self, least: Kinship) -> Option<&Relative> {
        let binaries = self
            .relatives
            .iter()
            .filter(|it| !it.candidate.elf.is_debug_file);
        binaries
            .filter(|it| it.kinship <= least)
            .min_by_key(|it| it.kinship)
    }

    /// Hashing is slow, so it is left out where a look at the headers is enough.
    fn judge(&self, candidate: &Candidate, locator: &Locator) -> (Kinship, Option<Fingerprint>) {
        let (elf, known) = (
            &candidate.elf,
            self.binary(Kinship::SameCode).map(|it| &it.candidate.elf),
        );
        if elf.is_debug_file {
            return (kinship::of_debug_file(self.object, elf, known), None);
        }
        if known.is_some_and(|known| !kinship::same_sections(known, elf)) {
            return (Kinship::Stranger, None);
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
            kinship::of_binary(self.object, candidate, own.as_ref()),
            own,
        )
    }

    fn add(&mut self, candidate: Candidate, locator: &Locator) {
        let (kinship, fingerprint) = self.judge(&candidate, locator);
        let is_known = |it: &Relative| {
            it.candidate.inode() == candidate.inode()
                || fingerprint.is_some() && it.fingerprint == fingerprint
        };
        if self.relatives.iter().any(is_known) {
            return;
        }
        let (elf, path) = (&candidate.elf, text::path(&candidate.path));
        let suits = |other: &Elf| !other.is_debug_file && kinship::same_sections(other, elf);
        if kinship == Kinship::Stranger {
            self.rejections.push(format!(
                "{path}: it has this ID, but is not the program that ran"
            ));
            self.strangers.push(candidate.elf);
        } else if elf.is_debug_file && self.strangers.iter().any(suits) {
            self.rejections.push(format!(
                "{path}: it may belong to another program with this ID"
            ));
            self.has_doubtful = true;
        } else {
            self.relatives.push(Relative {
                kinship,
                candidate,
                fingerprint,
            });
        }
    }

    /// The name and the CRC in the binary's `.gnu_debuglink`.
    fn link(&self) -> Option<(&Path, u32)> {
        let link = self
            .binary(Kinship::SameLayout)?
            .candidate
            .elf
            .debug_link
            .as_ref()?;
        Some((Path::new(OsStr::from_bytes(&link.name)), link.crc))
    }

    fn follow_link(&mut self, locator: &Locator) {
        let (Some((name, crc)), Some(binary)) = (self.link(), self.binary(Kinship::SameLayout))
        else {
            return;
        };
        // A debug file is no more certain than the binary that vouches for it.
        let kinship = binary.kinship.max(Kinship::Linked);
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
            let checked = opened.and_then(|it| Ok((kinship::crc(&it.file)? == crc, it)));
            match checked {
                Ok((true, candidate)) => {
                    return self.relatives.push(Relative {
                        kinship,
                        candidate,
                        fingerprint: None,
                    });
                }
                // It is judged by its ID.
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
        let binaries = self.relatives.iter().map(|it| &it.candidate.elf);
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

    fn witness(
        &self,
        relative: &Relative,
        offsets: &[u64],
        locator: &Locator,
    ) -> Result<Option<Witness>> {
        let segments = self.segments(&relative.candidate.elf);
        if segments.is_empty() {
            return Ok(None);
        }
        let address = |&offset| segments.iter().find_map(|it| it.address_of(offset));
        let addresses: Vec<_> = offsets.iter().map(address).collect();
        Ok(Some(Witness {
            kinship: relative.kinship,
            path: text::path(&relative.candidate.path),
            code: relative.fingerprint.as_ref().and_then(kinship::code_digest),
            has_symbol_table: relative.candidate.elf.detail > Detail::Exports,
            findings: read(&relative.candidate, &addresses, locator, self.object)?,
        }))
    }

    /// Whether the mapped file's debug link speaks against this debug file. Its CRC also changes
    /// when its DWARF is repacked, and then the ID is trusted.
    fn is_disowned(&self, relative: &Relative, witness: &Witness) -> bool {
        let crc = self
            .binary(Kinship::Mapped)
            .and(self.link())
            .map(|(_, crc)| crc);
        relative.candidate.elf.is_debug_file
            && relative.kinship > Kinship::Linked
            && !witness.findings.is_repacked
            && crc.is_some_and(|crc| kinship::crc(&relative.candidate.file).ok() != Some(crc))
    }

    pub fn hear(&mut self, offsets: &[u64], locator: &Locator) -> Result<Vec<Witness>> {
        let (mut witnesses, mut problems) = (Vec::new(), Vec::new());
        for relative in &self.relatives {
            let Some(mut witness) = self.witness(relative, offsets, locator)? else {
                continue;
            };
            let path = &witness.path;
            if self.is_disowned(relative, &witness) {
                problems.push(format!(
                    "{path}: it has this ID, but not the CRC in the debug link"
                ));
                continue;
            }
            let is_sound = witness.findings.problems.is_empty();
            problems.extend(
                witness
                    .findings
                    .problems
                    .drain(..)
                    .map(|it| format!("{path}: {it}")),
            );
            witnesses.push(witness);
            let has_dwarf = relative.candidate.elf.detail == Detail::Dwarf;
            if relative.kinship <= Kinship::Linked && has_dwarf && is_sound {
                // No other file can add anything.
                break;
            }
        }
        self.problems.append(&mut problems);
        Ok(witnesses)
    }
}
