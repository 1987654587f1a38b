// SPDX-License-Identifier: GPL-2.0

//! The names that `bidprof pack` puts into a recording, as `docs/bidprof-format.md` defines them.

use bidprof_format::MAX_TABLE_BYTES;
use bidprof_format::wire::{Fields, put_bytes, put_number};

use super::interner::Interner;
use super::naming::{NamedFrame, PackedNames};
use super::{FrameIndex, Profile};
use crate::symbolize::{MissingCause, Symbol};
use crate::text;

/// In the file, a cause is its position in this list, counted from 1.
const MISSING_CAUSES: [MissingCause; 7] = [
    MissingCause::NoSymbol,
    MissingCause::Stripped,
    MissingCause::NoFile,
    MissingCause::OnlyDebugFile,
    MissingCause::OtherFile,
    MissingCause::Disputed,
    MissingCause::Unverified,
];

impl Profile {
    /// `frames` has the profile's frame for each frame of the recording.
    pub fn pack_names(&self, frames: &[Option<FrameIndex>]) -> Vec<u8> {
        let mut strings = Interner::<&String>::default();
        let (mut entries, mut count) = (Vec::new(), 0);
        let mut put = |number: u32| put_number(&mut entries, number.into());
        for (index, frame) in (0..).zip(frames) {
            let Some(frame) = frame.filter(|&it| self.frames[it].recorded_name.is_none()) else {
                continue;
            };
            let location = &self.locations[frame];
            let mut causes = (1..).zip(MISSING_CAUSES);
            let cause = causes.find(|&(_, it)| Some(it) == location.missing);
            put(index);
            put(cause.map_or(0, |(number, _)| number));
            put(location.lines.len() as u32);
            for line in &location.lines {
                put(strings.add(&self.functions[line.function].name));
                put(strings.add(&self.strings[line.file]));
                put(line.line);
            }
            count += 1;
        }
        let mut out = Vec::new();
        put_number(&mut out, strings.len() as u64);
        for string in strings.iter() {
            put_bytes(&mut out, string.as_bytes());
        }
        put_number(&mut out, count);
        out.append(&mut entries);
        out
    }
}

/// Adds a recording's packed names to `names`, where a name replaces only a placeholder. `frames`
/// has the profile's frame for each frame of the recording. Returns `None` if `bytes` is malformed.
pub fn unpack(bytes: &[u8], frames: &[Option<FrameIndex>], names: &mut PackedNames) -> Option<()> {
    let fields = &mut Fields(bytes);
    // One byte can refer to a long name, so the memory of the copies is limited.
    let mut used = 0;
    let mut charge = |bytes: usize| {
        used += bytes + size_of::<Symbol>();
        (used <= MAX_TABLE_BYTES).then_some(())
    };
    let strings = (0..fields.number()?).map(|_| charge(0).and(fields.bytes()));
    let strings: Vec<_> = strings.collect::<Option<_>>()?;
    for _ in 0..fields.number()? {
        let frame = fields.one_of(frames)?;
        let missing = fields.optional_index(MISSING_CAUSES.len())?;
        let missing = missing.map(|it| MISSING_CAUSES[it as usize]);
        let mut symbols = Vec::new();
        for _ in 0..fields.number().filter(|&lines| lines > 0)? {
            let name = text::printable(fields.one_of(&strings)?);
            let file = text::printable(fields.one_of(&strings)?);
            let line = fields.number()?.try_into().ok()?;
            charge(name.len() + file.len())?;
            symbols.push(Symbol { name, file, line });
        }
        let Some(frame) = frame else { continue };
        if names.get(&frame).is_none_or(|it| it.missing.is_some()) {
            names.insert(frame, NamedFrame { symbols, missing });
        }
    }
    Some(())
}
