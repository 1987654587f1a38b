// SPDX-License-Identifier: GPL-2.0

//! Gives each frame of a profile its functions.

use anyhow::Result;
use bidprof_format::{Frame, Identity, Object, ObjectKind};
use foldhash::HashMap;

use super::packed::Packed;
use super::{Function, Line, Location, Profile, short_name};
use crate::symbolize::{FrameName, Locator, MissingCause, Symbol, name_offsets};

/// `offset` is that of the function, if it is known, so that its samples stay together.
fn placeholder(object: &Object, offset: u64) -> String {
    match (&object.id, object.kind, offset) {
        (_, ObjectKind::Anonymous, 0) => "[unknown]".to_owned(),
        (_, ObjectKind::Anonymous, address) => format!("{address:#x}"),
        (Some(id), _, offset) => format!("{id}+{offset:#x}"),
        (None, _, offset) => format!("{}+{offset:#x}", short_name(object)),
    }
}

/// Of two objects with one ID.
fn may_be_one_program(a: &Object, b: &Object) -> bool {
    match (a.identity, b.identity) {
        (Identity::Known(a), Identity::Known(b)) => a.code == b.code,
        _ => a.segments.is_empty() || b.segments.is_empty() || a.segments == b.segments,
    }
}

/// For each object, the first that is the same program.
fn programs(objects: &[Object]) -> Vec<u32> {
    let mut with_id: HashMap<_, Vec<u32>> = HashMap::default();
    let first = |(index, object): (u32, &'_ Object)| {
        let Some(id) = object.id.clone() else {
            return index;
        };
        let known = with_id.entry(id).or_default();
        let same = known
            .iter()
            .copied()
            .find(|&it| may_be_one_program(&objects[it as usize], object));
        known.extend(same.is_none().then_some(index));
        same.unwrap_or(index)
    };
    (0..).zip(objects).map(first).collect()
}

impl Profile {
    /// Takes one object at a time, so that only one's debug data is in memory.
    pub(super) fn name_frames(
        &mut self,
        page_sizes: &[u64],
        mut packed: HashMap<u32, Packed>,
        locator: &Locator,
    ) -> Result<()> {
        self.objects.iter_mut().for_each(|it| locator.identify(it));
        let programs = programs(&self.objects);
        let mut unnamed = vec![Vec::new(); self.objects.len()];
        self.locations = vec![Location::default(); self.frames.len()];
        for index in 0..self.frames.len() as u32 {
            let Frame { object, symbol, .. } = self.frames[index];
            match symbol {
                Some(name) => {
                    let symbol = Symbol::named(self.strings[name].clone());
                    self.set_lines(index, programs[object as usize], vec![symbol], None);
                }
                None => match packed.get(&index) {
                    Some(known) if known.symbols.iter().any(|it| !it.file.is_empty()) => {
                        self.set_lines(
                            index,
                            programs[object as usize],
                            known.symbols.clone(),
                            None,
                        );
                    }
                    _ => unnamed[object as usize].push(index),
                },
            }
        }

        for (index, frames) in unnamed.into_iter().enumerate() {
            let object = &self.objects[index];
            let looked_up = |&frame: &u32| {
                let frame = &self.frames[frame];
                frame.offset.saturating_sub(frame.return_address.into())
            };
            let offsets: Vec<_> = frames.iter().map(looked_up).collect();
            let is_file = matches!(object.kind, ObjectKind::File | ObjectKind::HashedFile);
            let (names, problems) = if is_file && !frames.is_empty() {
                name_offsets(object, &offsets, page_sizes[index], locator)?
            } else {
                (
                    vec![FrameName::Missing(MissingCause::NoFile, None); frames.len()],
                    Vec::new(),
                )
            };
            let binary = short_name(object);
            for problem in problems {
                self.about
                    .problems
                    .add(format!("for {binary}, cannot use {problem}"));
            }
            for (frame, name) in frames.into_iter().zip(names) {
                let (symbols, missing) =
                    self.combine_with_packed(frame, name, packed.remove(&frame));
                self.set_lines(frame, programs[index], symbols, missing);
            }
        }
        Ok(())
    }

    /// Files on this machine only add to what was packed.
    fn combine_with_packed(
        &self,
        frame: u32,
        found: FrameName,
        packed: Option<Packed>,
    ) -> (Vec<Symbol>, Option<MissingCause>) {
        let function = |symbols: &[Symbol]| symbols.last().map(|it| it.name.clone());
        match (found, packed) {
            (
                FrameName::Known(found),
                Some(Packed {
                    symbols,
                    missing: None,
                }),
            ) if function(&found) != function(&symbols) => (symbols, None),
            (FrameName::Known(found), _) => (found, None),
            (FrameName::Missing(..), Some(Packed { symbols, missing })) => (symbols, missing),
            (FrameName::Missing(missing, start), None) => {
                let offset = start.unwrap_or(self.frames[frame].offset);
                (
                    vec![Symbol::named(placeholder(self.object_of(frame), offset))],
                    Some(missing),
                )
            }
        }
    }

    fn set_lines(
        &mut self,
        frame: u32,
        object: u32,
        symbols: Vec<Symbol>,
        missing: Option<MissingCause>,
    ) {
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
        self.locations[frame as usize] = Location { lines, missing };
    }
}
