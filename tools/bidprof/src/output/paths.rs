// SPDX-License-Identifier: GPL-2.0

//! Stacks as sorted sequences of names, for the folded format and the flame graph.
//!
//! A path is the thread, then the probe if there are several, then the functions from the
//! outermost.
//!
//! Paths are sorted by a radix sort, whose digit is as many names as fit in 64 bits. Comparing
//! whole paths instead is much slower, and storing them takes much more memory.

use std::io;
use std::ops::Range;

use bidprof_format::{WAITING, WAITING_FOR_CPU};

use crate::profile::indices::indices;
use crate::profile::{FrameIndex, Profile, Side, Stack, StackIndex, Unit, Weights};

indices! { NameIndex }

/// What a name stands for, which decides its colour.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A thread or a probe.
    Synthetic,
    User,
    Interpreted,
    Kernel,
    Unnamed,
    /// The frame that marks a wait in a profile of wall time.
    Wait,
}

#[derive(Clone)]
pub struct PathName {
    pub text: String,
    pub role: Role,
}

impl PathName {
    pub fn synthetic(text: String) -> Self {
        let role = Role::Synthetic;
        Self { text, role }
    }
}

pub struct Paths<'a> {
    profile: &'a Profile,
    /// Sorted and distinct, so that comparing indices compares names.
    pub names: Vec<PathName>,
    /// For each frame, its part of `functions`.
    of_frame: Vec<Range<u32>>,
    /// Each frame's function, followed by the functions that were inlined in it.
    functions: Vec<NameIndex>,
    /// For each owner, the names that its paths start with. All owners have equally many.
    labels: Vec<Vec<NameIndex>>,
}

/// Whether the base lacks the busiest thread. Two builds of a program are often run under two
/// names, and with the thread's name in them, none of their paths would match.
fn threads_differ(profile: &Profile) -> bool {
    let stacks = profile.stacks_of(Side::Main);
    let busiest = stacks.max_by_key(|it| profile.weight(it));
    let thread = busiest.map(|it| profile.owner(it).thread);
    let mut owners = profile.owners.iter();
    profile.has_base && !owners.any(|it| it.side == Side::Base && Some(it.thread) == thread)
}

/// How far the sort has read a stack's path.
struct Cursor {
    /// The names that were read last, with the first in the highest bits. 0 past the path's end.
    key: u64,
    stack: StackIndex,
    frames_left: u16,
    /// How many of the next frame's names have been read.
    within_frame: u16,
}

impl<'a> Paths<'a> {
    /// `spell` may make two names equal; their paths then merge.
    pub fn new(profile: &'a Profile, spell: impl Fn(&str) -> String) -> Self {
        let functions = profile.functions.iter().map(|it| PathName {
            text: spell(&it.name),
            role: Role::User,
        });
        let mut functions: Vec<_> = functions.collect();
        for (frame, location) in profile.frames.indices().zip(&profile.locations) {
            let PathName { text, role } = &mut functions[location.lines[0].function];
            if profile.is_kernel(frame) {
                let is_wait = [WAITING, WAITING_FOR_CPU].contains(&text.as_str());
                *role = if is_wait { Role::Wait } else { Role::Kernel };
            } else if profile.is_interpreted(frame) {
                *role = Role::Interpreted;
            } else if location.missing.is_some() || profile.is_gap(frame) {
                *role = Role::Unnamed;
            }
        }
        let label = |string| match &profile.strings[string][..] {
            "" => PathName::synthetic("[unnamed]".to_owned()),
            name => PathName::synthetic(spell(name)),
        };
        let has_thread = !threads_differ(profile);
        let has_probe = profile.unit == Unit::Hits && profile.info.sources.len() > 1;
        let labels = profile.owners.iter().map(|it| {
            let strings = [
                has_thread.then_some(it.thread),
                has_probe.then_some(it.source),
            ];
            Vec::from_iter(strings.into_iter().flatten().map(label))
        });
        let labels: Vec<_> = labels.collect();

        // If a thread and a function have the same name, the function's role wins.
        let mut names = [&functions[..], &labels.concat()].concat();
        names.sort_unstable_by(|a, b| a.text.cmp(&b.text).then(b.role.cmp(&a.role)));
        names.dedup_by(|a, b| a.text == b.text);
        let indices = |list: &Vec<PathName>| -> Vec<_> {
            let position = |name: &PathName| names.partition_point(|it| it.text < name.text);
            list.iter()
                .map(|it| NameIndex(position(it) as u32))
                .collect()
        };
        let (of_function, labels) = (indices(&functions), labels.iter().map(indices).collect());
        let (mut of_frame, mut functions) = (Vec::new(), Vec::new());
        for location in &profile.locations {
            let start = functions.len() as u32;
            let lines = location.lines.iter().rev().take(u16::MAX.into());
            functions.extend(lines.map(|line| of_function[line.function]));
            of_frame.push(start..functions.len() as u32);
        }
        Self {
            profile,
            of_frame,
            functions,
            labels,
            names,
        }
    }

    fn functions(&self, frame: FrameIndex) -> &[NameIndex] {
        let Range { start, end } = self.of_frame[frame];
        &self.functions[start as usize..end as usize]
    }

    fn stack(&self, cursor: &Cursor) -> &Stack {
        &self.profile.stacks[cursor.stack]
    }

    /// A cursor whose key holds the stack's labels.
    fn start(&self, index: StackIndex) -> Cursor {
        let stack = &self.profile.stacks[index];
        let labels = self.labels[stack.owner].iter();
        Cursor {
            key: labels.fold(0, |key, name| (key << 32) | u64::from(name.0)) + 1,
            stack: index,
            frames_left: self.profile.frames_of(stack).len() as u16,
            within_frame: 0,
        }
    }

    /// Reads as many names as fit in the key. Each is stored plus 1, so that a path that has ended
    /// sorts before a longer one.
    fn advance(&self, cursor: &mut Cursor) {
        let frames = self.profile.frames_of(self.stack(cursor));
        let bits = self.names.len().max(1).ilog2() + 1;
        let mut free = u64::BITS;
        cursor.key = 0;
        while cursor.frames_left > 0 && free >= bits {
            let names = self.functions(frames[usize::from(cursor.frames_left) - 1]);
            free -= bits;
            cursor.key |= (u64::from(names[usize::from(cursor.within_frame)].0) + 1) << free;
            cursor.within_frame += 1;
            if usize::from(cursor.within_frame) == names.len() {
                (cursor.frames_left, cursor.within_frame) = (cursor.frames_left - 1, 0);
            }
        }
    }

    fn spell_out(&self, stack: &Stack, path: &mut Vec<NameIndex>) {
        path.clear();
        path.extend(&self.labels[stack.owner]);
        for &frame in self.profile.frames_of(stack).iter().rev() {
            self.functions(frame).iter().for_each(|&it| path.push(it));
        }
    }

    /// Calls `visit` with each distinct path and its weights, in sorted order.
    pub fn for_each(
        &self,
        mut visit: impl FnMut(&[NameIndex], Weights) -> io::Result<()>,
    ) -> io::Result<()> {
        let stacks = (0..self.profile.stacks.len() as u32).map(StackIndex);
        let mut cursors: Vec<_> = stacks.map(|it| self.start(it)).collect();
        cursors.sort_unstable_by_key(|cursor| cursor.key);

        // The ends of nested runs of cursors. Within a run, the paths are equal before their keys,
        // and the cursors are sorted by key.
        let mut ends = vec![cursors.len()];
        let (mut next, mut path) = (0, Vec::new());
        while let Some(&end) = ends.last() {
            let mut groups = cursors[next..end].chunk_by_mut(|a, b| a.key == b.key);
            let Some(alike) = groups.next() else {
                ends.pop();
                continue;
            };
            if alike.len() == 1 || alike[0].key == 0 {
                self.spell_out(self.stack(&alike[0]), &mut path);
                let mut weights = Weights::default();
                for stack in alike.iter().map(|it| self.stack(it)) {
                    match self.profile.owner(stack).side {
                        Side::Main => weights.main += self.profile.weight(stack),
                        Side::Base => weights.base += self.profile.weight(stack),
                    }
                }
                visit(&path, weights)?;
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
