// SPDX-License-Identifier: GPL-2.0

//! A recording with a name for every frame.

use bidprof_format::{Frame, Object, ObjectKind, Recording, SourceKind};
use foldhash::HashMap;

use crate::symbolize::{Gap, Locator, Names, Symbol};
use crate::text;

pub struct Function {
    pub name: String,
    pub object: u32,
    /// Its source file, or empty.
    pub file: String,
}

#[derive(Clone, Copy)]
pub struct Line {
    pub function: u32,
    pub line: u32,
}

/// What one frame of the recording stands for.
#[derive(Clone, Default)]
pub struct Location {
    /// Inlined functions first, from the innermost. Never empty.
    pub lines: Vec<Line>,
    /// If set, the function's name is only an ID and an offset.
    pub gap: Option<Gap>,
}

pub struct Profile<'a> {
    pub recording: &'a Recording,
    pub functions: Vec<Function>,
    /// One for each of the recording's frames.
    pub locations: Vec<Location>,
}

fn placeholder(object: &Object, frame: &Frame) -> String {
    match (&object.id, object.kind, frame.offset) {
        (_, ObjectKind::Anonymous, 0) => "[unknown]".to_owned(),
        (_, ObjectKind::Anonymous, address) => format!("{address:#x}"),
        (Some(id), _, offset) => format!("{id}+{offset:#x}"),
        (None, _, offset) => format!("{}+{offset:#x}", short_name(object)),
    }
}

/// The file's name without its directory, or the ID if no path is known.
pub fn short_name(object: &Object) -> String {
    let path = object
        .path
        .strip_suffix(b" (deleted)")
        .unwrap_or(&object.path);
    match (text::file_name(path), &object.id) {
        ([], Some(id)) => id.to_string(),
        (name, _) => text::printable(name),
    }
}

impl<'a> Profile<'a> {
    /// Takes one object at a time, so that only one's debug information is in memory.
    pub fn new(recording: &'a Recording, locator: &mut Locator) -> Self {
        let mut frames_by_object = vec![Vec::new(); recording.objects.len()];
        for (index, frame) in recording.frames.iter().enumerate() {
            frames_by_object[frame.object as usize].push(index);
        }
        let mut profile = Self {
            recording,
            functions: Vec::new(),
            locations: vec![Location::default(); recording.frames.len()],
        };
        for (object, frames) in recording.objects.iter().zip(frames_by_object) {
            if !frames.is_empty() {
                profile.name_frames(object, &frames, locator);
            }
        }
        profile
    }

    fn name_frames(&mut self, object: &Object, frames: &[usize], locator: &mut Locator) {
        let candidates = match object.kind {
            ObjectKind::File | ObjectKind::HashedFile => locator.find(object),
            ObjectKind::Kernel | ObjectKind::Anonymous => Vec::new(),
        };
        let names = Names::new(object, candidates, self.recording.info.page_size);
        let mut functions = HashMap::default();
        for &index in frames {
            let frame = &self.recording.frames[index];
            let symbols = match frame.symbol {
                Some(name) => Ok(vec![Symbol::named(self.string(name))]),
                None => names.at(frame.offset.saturating_sub(frame.return_address.into())),
            };
            let location = &mut self.locations[index];
            location.gap = symbols.as_ref().err().copied();
            let symbols =
                symbols.unwrap_or_else(|_| vec![Symbol::named(placeholder(object, frame))]);
            for Symbol { name, file, line } in symbols {
                let function = *functions.entry(name).or_insert_with_key(|name| {
                    self.functions.push(Function {
                        name: name.clone(),
                        object: frame.object,
                        file,
                    });
                    self.functions.len() as u32 - 1
                });
                location.lines.push(Line { function, line });
            }
        }
    }

    pub fn string(&self, index: u32) -> String {
        text::printable(&self.recording.strings[index as usize])
    }

    pub fn lines(&self, frame: u32) -> &[Line] {
        &self.locations[frame as usize].lines
    }

    /// Such as "12 samples in 1.0 s, by cycles at 999 Hz".
    pub fn totals(&self) -> String {
        let recording = self.recording;
        let how = match &recording.sources[..] {
            [] => String::new(),
            [source] if source.kind == SourceKind::Probe => {
                format!(", at {}", text::printable(&source.name))
            }
            [source] => format!(
                ", by {} at {} Hz",
                text::printable(&source.name),
                source.frequency
            ),
            sources => format!(", at {} probes", sources.len()),
        };
        let seconds = recording.progress.duration as f64 / 1e9;
        format!(
            "{} in {seconds:.1} s{how}",
            text::count(recording.samples, "sample")
        )
    }
}
