// SPDX-License-Identifier: GPL-2.0

//! Gives each frame of a profile its functions and source lines.

use anyhow::Result;
use bidprof_format::{Identity, Object, ObjectKind};
use foldhash::HashMap;

use super::{FrameIndex, Function, Line, Location, ObjectIndex, Profile, short_name};
use crate::symbolize::{FrameName, Locator, MissingCause, Symbol, name_offsets};
use crate::text;

/// What a frame is called. With `missing`, its only symbol is a placeholder.
pub struct NamedFrame {
    pub symbols: Vec<Symbol>,
    pub missing: Option<MissingCause>,
}

/// The names that `bidprof pack` put into the recordings.
pub type PackedNames = HashMap<FrameIndex, NamedFrame>;

/// `offset` is the function's start if that is known, so that its samples stay together.
fn placeholder(object: &Object, offset: u64) -> String {
    match (&object.id, object.kind, offset) {
        (_, ObjectKind::Anonymous, 0) => "[unknown]".to_owned(),
        (_, ObjectKind::Anonymous, address) => format!("{address:#x}"),
        (Some(id), _, offset) => format!("{id}+{offset:#x}"),
        (None, _, offset) => format!("{}+{offset:#x}", short_name(object)),
    }
}

/// Whether two objects that have the same ID may be copies of one program.
fn may_be_one_program(a: &Object, b: &Object) -> bool {
    match (a.identity, b.identity) {
        (Identity::Known(a), Identity::Known(b)) => a.code == b.code,
        _ => a.segments.is_empty() || b.segments.is_empty() || a.segments == b.segments,
    }
}

/// For each object, the first object that is the same program.
fn programs(objects: &[Object]) -> Vec<ObjectIndex> {
    let mut by_id: HashMap<_, Vec<(ObjectIndex, &Object)>> = HashMap::default();
    let mut programs = Vec::new();
    for (index, object) in (0..).map(ObjectIndex).zip(objects) {
        let known = by_id.entry(&object.id).or_default();
        let same = known.iter().find(|(_, it)| may_be_one_program(it, object));
        programs.push(same.map_or(index, |&(first, _)| first));
        if same.is_none() && object.id.is_some() {
            known.push((index, object));
        }
    }
    programs
}

impl Profile {
    /// Takes one object at a time, so that only one object's debug data is in memory.
    pub(super) fn name_frames(
        &mut self,
        page_sizes: &[u64],
        mut packed: PackedNames,
        locator: &Locator,
    ) -> Result<()> {
        self.objects.iter_mut().for_each(|it| locator.identify(it));
        let programs = programs(&self.objects);
        let mut unnamed = vec![Vec::new(); self.objects.len()];
        self.locations = vec![Location::default(); self.frames.len()];
        for index in self.frames.indices() {
            let frame = self.frames[index];
            let symbols = match (frame.recorded_name, packed.get(&index)) {
                (Some(name), _) if self.is_interpreted(index) => vec![Symbol {
                    name: self.strings[name].clone(),
                    file: text::printable(&self.object_of(index).path),
                    line: frame.offset.try_into().unwrap_or(0),
                }],
                (Some(name), _) => vec![Symbol::named(self.strings[name].clone())],
                (None, Some(it)) if it.symbols.iter().any(Symbol::has_source) => it.symbols.clone(),
                _ => {
                    unnamed[frame.object].push(index);
                    continue;
                }
            };
            self.set_location(index, programs[frame.object], NamedFrame::known(symbols));
        }

        for (index, frames) in unnamed.into_iter().enumerate() {
            let object = &self.objects[index];
            let offsets = frames.iter().map(|&it| self.frames[it].code_offset());
            let offsets: Vec<_> = offsets.collect();
            let (names, problems) = name_offsets(object, &offsets, page_sizes[index], locator)?;
            for problem in problems {
                let problem = format!("for {}, cannot use {problem}", short_name(object));
                self.info.problems.add(problem);
            }
            for (frame, name) in frames.into_iter().zip(names) {
                let named = self.combine(frame, name, packed.remove(&frame));
                self.set_location(frame, programs[index], named);
            }
        }
        Ok(())
    }

    /// The files on this machine can add to a packed name, but cannot change its function.
    fn combine(
        &self,
        frame: FrameIndex,
        found: FrameName,
        packed: Option<NamedFrame>,
    ) -> NamedFrame {
        let function = |symbols: &[Symbol]| symbols.last().map(|it| it.name.clone());
        match (found, packed) {
            (FrameName::Known(found), Some(packed))
                if packed.missing.is_none() && function(&found) != function(&packed.symbols) =>
            {
                packed
            }
            (FrameName::Known(found), _) => NamedFrame::known(found),
            (FrameName::Missing(..), Some(packed)) => packed,
            (FrameName::Missing(cause, start), None) => {
                let offset = start.unwrap_or(self.frames[frame].offset);
                NamedFrame {
                    symbols: vec![Symbol::named(placeholder(self.object_of(frame), offset))],
                    missing: Some(cause),
                }
            }
        }
    }

    fn set_location(&mut self, frame: FrameIndex, object: ObjectIndex, named: NamedFrame) {
        let NamedFrame { symbols, missing } = named;
        let line = |Symbol { name, file, line }| Line {
            function: self.functions.add(Function {
                name,
                object,
                is_placeholder: missing.is_some(),
            }),
            file: self.strings.add(file),
            line,
        };
        let lines = symbols.into_iter().map(line).collect();
        self.locations[frame] = Location { lines, missing };
    }
}

impl NamedFrame {
    fn known(symbols: Vec<Symbol>) -> Self {
        let missing = None;
        Self { symbols, missing }
    }
}
