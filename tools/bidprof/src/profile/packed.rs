// SPDX-License-Identifier: GPL-2.0

//! The names that `bidprof pack` puts into a recording, as `docs/bidprof-format.md` defines them.

use bidprof_format::MAX_TABLE_BYTES;
use bidprof_format::wire::{Fields, put_bytes, put_number};

use super::Profile;
use super::interner::Interner;
use crate::symbolize::{MissingCause, Symbol};
use crate::text;

/// Their numbers in the file, from 1.
const MISSING_CAUSES: [MissingCause; 7] = [
    MissingCause::NoSymbol,
    MissingCause::Stripped,
    MissingCause::NoFile,
    MissingCause::OnlyDebugFile,
    MissingCause::OtherFile,
    MissingCause::Disputed,
    MissingCause::Unverified,
];

/// What a frame was called where it was packed.
pub struct Packed {
    pub symbols: Vec<Symbol>,
    pub missing: Option<MissingCause>,
}

impl Profile {
    /// `frames` has, for each frame of a recording, the profile's frame.
    pub fn pack_names(&self, frames: &[Option<u32>]) -> Vec<u8> {
        let (mut strings, mut entries, mut count) = (Interner::default(), Vec::new(), 0);
        for (index, frame) in (0..).zip(frames) {
            let Some(frame) = frame.filter(|&it| self.frames[it].symbol.is_none()) else {
                continue;
            };
            let location = &self.locations[frame as usize];
            let missing = MISSING_CAUSES
                .iter()
                .position(|&it| Some(it) == location.missing)
                .map_or(0, |it| it + 1);
            let mut numbers = vec![index, missing as u32, location.lines.len() as u32];
            for line in &location.lines {
                let (name, file) = (
                    &self.functions[line.function].name,
                    &self.strings[line.file],
                );
                numbers.extend([strings.add(name), strings.add(file), line.line]);
            }
            numbers
                .into_iter()
                .for_each(|it| put_number(&mut entries, it.into()));
            count += 1;
        }
        let mut out = Vec::new();
        put_number(&mut out, strings.len() as u64);
        strings
            .iter()
            .for_each(|it| put_bytes(&mut out, it.as_bytes()));
        put_number(&mut out, count);
        out.append(&mut entries);
        out
    }
}

/// Gives `visit` each of a recording's `frames` that has names. `None` if they are malformed.
pub fn unpack(bytes: &[u8], frames: usize, mut visit: impl FnMut(u32, Packed)) -> Option<()> {
    let fields = &mut Fields(bytes);
    // A byte can stand for a long name.
    let mut room = MAX_TABLE_BYTES;
    let mut spend = |bytes: usize| {
        room.checked_sub(bytes + size_of::<Symbol>())
            .map(|left| room = left)
    };
    let strings = (0..fields.number()?).map(|_| fields.bytes().filter(|_| spend(0).is_some()));
    let strings: Vec<_> = strings.collect::<Option<_>>()?;
    for _ in 0..fields.number()? {
        let (frame, missing) = (
            fields.index(frames)?,
            fields.optional_index(MISSING_CAUSES.len())?,
        );
        let mut symbols = Vec::new();
        for _ in 0..Some(fields.number()?).filter(|&lines| lines > 0)? {
            let mut string = || {
                Some(text::printable(
                    strings[fields.index(strings.len())? as usize],
                ))
            };
            let (name, file) = (string()?, string()?);
            spend(name.len() + file.len())?;
            symbols.push(Symbol {
                name,
                file,
                line: fields.number()?.try_into().ok()?,
            });
        }
        visit(
            frame,
            Packed {
                symbols,
                missing: missing.map(|it| MISSING_CAUSES[it as usize]),
            },
        );
    }
    Some(())
}
