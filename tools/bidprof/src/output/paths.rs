// SPDX-License-Identifier: GPL-2.0

//! Stacks as sorted sequences of names, for the folded format and the flame graph.
//!
//! A path is the thread, then the probe if there are several, then the functions from the
//! outermost. They are sorted a few names at a time, which takes no memory of their size and
//! reads each stack only once or twice.

use std::io;
use std::ops::Range;

use crate::profile::{Profile, Side, Stack, Unit};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Label,
    User,
    Kernel,
    Unnamed,
}

pub struct Paths<'a> {
    profile: &'a Profile,
    /// Sorted and distinct, so that comparing indices compares names.
    pub names: Vec<(String, Role)>,
    /// For each frame, its part of `functions`.
    of_frame: Vec<Range<u32>>,
    /// Each frame's function, followed by those that were inlined in it.
    functions: Vec<u32>,
    /// For each owner, the names that its paths start with.
    labels: Vec<[Option<u32>; 2]>,
}

/// What a path weighs in the profile, and in its base.
#[derive(Clone, Copy, Default)]
pub struct Weights {
    pub main: u64,
    pub base: u64,
}

/// Two builds of a program are often compared under two names, which would part all their paths.
fn threads_differ(profile: &Profile) -> bool {
    let busiest = profile
        .stacks_of(Side::Main)
        .max_by_key(|it| profile.weight(it));
    let thread = busiest.map(|it| profile.owner(it).thread);
    profile.has_base
        && !profile
            .owners
            .iter()
            .any(|it| it.side == Side::Base && Some(it.thread) == thread)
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
    pub fn new(profile: &'a Profile, spell: impl Fn(&str) -> String) -> Self {
        let mut roles = vec![Role::User; profile.functions.len()];
        for (frame, location) in (0..).zip(&profile.locations) {
            let role = &mut roles[location.lines[0].function as usize];
            if profile.is_kernel(frame) {
                *role = Role::Kernel;
            } else if location.missing.is_some() || profile.is_gap(frame) {
                *role = Role::Unnamed;
            }
        }
        let functions = profile.functions.iter().map(|it| spell(&it.name));
        let functions: Vec<_> = functions.zip(roles).collect();
        let label = |string: u32| match &profile.strings[string][..] {
            "" => ("[unnamed]".to_owned(), Role::Label),
            name => (spell(name), Role::Label),
        };
        let has_thread = !threads_differ(profile);
        let has_probe = profile.unit == Unit::Hits && profile.about.sources.len() > 1;
        let labels = profile.owners.iter();
        let labels: Vec<_> = labels
            .map(|it| {
                [
                    has_thread.then(|| label(it.thread)),
                    has_probe.then(|| label(it.source)),
                ]
            })
            .collect();

        // A thread that is named as a function takes that one's role.
        let mut names: Vec<_> = functions
            .iter()
            .chain(labels.iter().flatten().flatten())
            .cloned()
            .collect();
        names.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        names.dedup_by(|a, b| a.0 == b.0);
        let rank = |(name, _)| names.partition_point(|other| other.0 < name) as u32;
        let of_function: Vec<u32> = functions.into_iter().map(rank).collect();
        let labels = labels
            .into_iter()
            .map(|pair| pair.map(|it| it.map(rank)))
            .collect();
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
            labels,
            names,
        }
    }

    fn functions(&self, frame: u32) -> &[u32] {
        let Range { start, end } = self.of_frame[frame as usize];
        &self.functions[start as usize..end as usize]
    }

    fn stack(&self, cursor: &Cursor) -> &Stack {
        &self.profile.stacks[cursor.stack as usize]
    }

    /// A cursor that has read the labels.
    fn start(&self, index: u32, stack: &Stack) -> Cursor {
        let [thread, probe] =
            self.labels[stack.owner as usize].map(|it| u64::from(it.unwrap_or(0)));
        Cursor {
            key: ((thread + 1) << 32) | probe,
            stack: index,
            frames_left: self.profile.frames_of(stack).len() as u16,
            within_frame: 0,
        }
    }

    /// Reads as many names as fit in the key. Each is one up, so that a shorter path sorts first.
    fn advance(&self, cursor: &mut Cursor) {
        let frames = self.profile.frames_of(self.stack(cursor));
        let bits = self.names.len().max(1).ilog2() + 1;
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
        path.clear();
        path.extend(self.labels[stack.owner as usize].iter().flatten());
        for &frame in self.profile.frames_of(stack).iter().rev() {
            self.functions(frame).iter().for_each(|&it| path.push(it));
        }
    }

    /// Gives `visit` each distinct path, as indices into `names`, and its weights, in order.
    pub fn for_each(
        &self,
        mut visit: impl FnMut(&[u32], Weights) -> io::Result<()>,
    ) -> io::Result<()> {
        let stacks = &self.profile.stacks;
        let mut cursors = Vec::with_capacity(stacks.len());
        cursors.extend(
            (0..)
                .zip(stacks)
                .map(|(index, stack)| self.start(index, stack)),
        );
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
                let mut weights = Weights::default();
                for stack in alike.iter().map(|it| self.stack(it)) {
                    *match self.profile.owner(stack).side {
                        Side::Main => &mut weights.main,
                        Side::Base => &mut weights.base,
                    } += self.profile.weight(stack);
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
