// SPDX-License-Identifier: GPL-2.0

//! Stacks as sorted sequences of names, for the folded format and the flame graph.
//!
//! A path is the thread, then the probe if there are several, then the functions from the
//! outermost. They are sorted a few names at a time, which takes no memory of their size and
//! reads each stack only once or twice.

use std::io;
use std::ops::Range;

use bidprof_format::Stack;

use crate::profile::Profile;
use crate::text;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Label,
    User,
    Kernel,
    Unnamed,
}

pub struct Paths<'a> {
    profile: &'a Profile<'a>,
    /// Sorted and distinct, so that comparing indices compares names.
    pub names: Vec<(String, Role)>,
    /// For each frame, its part of `functions`.
    of_frame: Vec<Range<u32>>,
    /// Each frame's function, followed by those that were inlined in it.
    functions: Vec<u32>,
    of_string: Vec<u32>,
    of_source: Vec<u32>,
}

/// How far a stack's path has been read.
struct Cursor {
    /// The names that were read last, the first in the highest bits. 0 past the path's end.
    key: u64,
    stack: u32,
    frames_left: u16,
    /// The names already read of the next frame.
    within_frame: u16,
}

impl<'a> Paths<'a> {
    /// `spell` may make two names equal; their paths then merge.
    pub fn new(profile: &'a Profile<'a>, spell: impl Fn(&str) -> String) -> Self {
        let recording = profile.recording;
        let mut roles = vec![Role::User; profile.functions.len()];
        for (frame, location) in recording.frames.iter().zip(&profile.locations) {
            let kind = recording.objects[frame.object as usize].kind;
            let role = &mut roles[location.lines[0].function as usize];
            if kind == bidprof_format::ObjectKind::Kernel {
                *role = Role::Kernel;
            } else if location.gap.is_some() {
                *role = Role::Unnamed;
            }
        }
        let label = |bytes: &Vec<u8>| match &bytes[..] {
            [] => ("[unnamed]".to_owned(), Role::Label),
            bytes => (spell(&text::printable(bytes)), Role::Label),
        };
        let functions = profile.functions.iter().map(|it| spell(&it.name));
        let functions: Vec<_> = functions.zip(roles).collect();
        let strings: Vec<_> = recording.strings.iter().map(label).collect();
        let sources: Vec<_> = recording.sources.iter().map(|it| label(&it.name)).collect();

        // The strings include kernel symbols, which are to keep their role as functions.
        let mut names = [&functions[..], &strings, &sources].concat();
        names.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        names.dedup_by(|a, b| a.0 == b.0);
        let ranks = |list: Vec<(String, Role)>| {
            let rank = |(name, _)| names.partition_point(|other| other.0 < name) as u32;
            list.into_iter().map(rank).collect()
        };
        let of_function: Vec<u32> = ranks(functions);
        let (mut of_frame, mut functions) = (Vec::new(), Vec::new());
        for location in &profile.locations {
            let start = functions.len() as u32;
            let lines = location.lines.iter().rev().take(u16::MAX.into());
            functions.extend(lines.map(|line| of_function[line.function as usize]));
            of_frame.push(start..functions.len() as u32);
        }
        Self {
            profile,
            of_frame,
            functions,
            of_string: ranks(strings),
            of_source: ranks(sources),
            names,
        }
    }

    fn labels(&self, stack: &Stack) -> (u32, Option<u32>) {
        let probe = (self.of_source.len() > 1).then(|| self.of_source[stack.source as usize]);
        (self.of_string[stack.thread as usize], probe)
    }

    fn functions(&self, frame: u32) -> &[u32] {
        let Range { start, end } = self.of_frame[frame as usize];
        &self.functions[start as usize..end as usize]
    }

    fn stack(&self, cursor: &Cursor) -> &Stack {
        &self.profile.recording.stacks[cursor.stack as usize]
    }

    /// A cursor that has read the labels.
    fn start(&self, index: u32, stack: &Stack) -> Cursor {
        let (thread, probe) = self.labels(stack);
        Cursor {
            key: ((u64::from(thread) + 1) << 32) | u64::from(probe.unwrap_or(0)),
            stack: index,
            frames_left: self.profile.recording.frames_of(stack).len() as u16,
            within_frame: 0,
        }
    }

    /// Reads as many names as fit in the key. Each is one up, so that a shorter path sorts first.
    fn advance(&self, cursor: &mut Cursor) {
        let frames = self.profile.recording.frames_of(self.stack(cursor));
        let bits = self.names.len().ilog2() + 1;
        let mut free = u64::BITS;
        cursor.key = 0;
        while cursor.frames_left > 0 && free >= bits {
            let names = self.functions(frames[usize::from(cursor.frames_left) - 1]);
            free -= bits;
            cursor.key |= (u64::from(names[usize::from(cursor.within_frame)]) + 1) << free;
            cursor.within_frame += 1;
            if usize::from(cursor.within_frame) == names.len() {
                (cursor.frames_left, cursor.within_frame) = (cursor.frames_left - 1, 0);
            }
        }
    }

    fn spell_out(&self, stack: &Stack, path: &mut Vec<u32>) {
        let (thread, probe) = self.labels(stack);
        path.clear();
        path.push(thread);
        path.extend(probe);
        for &frame in self.profile.recording.frames_of(stack).iter().rev() {
            self.functions(frame).iter().for_each(|&it| path.push(it));
        }
    }

    /// Gives `visit` each distinct path, as indices into `names`, and its samples, in order.
    pub fn for_each(&self, mut visit: impl FnMut(&[u32], u64) -> io::Result<()>) -> io::Result<()> {
        let stacks = &self.profile.recording.stacks;
        let mut cursors = Vec::with_capacity(stacks.len());
        let sampled = (0..).zip(stacks).filter(|(_, stack)| stack.samples > 0);
        cursors.extend(sampled.map(|(index, stack)| self.start(index, stack)));
        cursors.sort_unstable_by_key(|cursor| cursor.key);

        // The ends of nested runs. The paths in a run agree up to their keys, and are sorted by them.
        let mut ends = vec![cursors.len()];
        let (mut next, mut path) = (0, Vec::new());
        while let Some(&end) = ends.last() {
            let Some(alike) = cursors[next..end]
                .chunk_by_mut(|a, b| a.key == b.key)
                .next()
            else {
                ends.pop();
                continue;
            };
            if alike.len() == 1 || alike[0].key == 0 {
                self.spell_out(self.stack(&alike[0]), &mut path);
                visit(&path, alike.iter().map(|it| self.stack(it).samples).sum())?;
                next += alike.len();
            } else {
                alike.iter_mut().for_each(|cursor| self.advance(cursor));
                alike.sort_unstable_by_key(|cursor| cursor.key);
                ends.push(next + alike.len());
            }
        }
        Ok(())
    }
}
