// SPDX-License-Identifier: GPL-2.0

//! Stacks as sorted sequences of names, for the folded format and the flame graph.
//!
//! A path is the thread, then the probe if there are several, then the functions from the
//! outermost. Paths are made as they are needed, so sorting them takes no memory of their size.

use std::cmp::Ordering;
use std::io;

use bidprof_format::Stack;

use super::profile::Profile;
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
    of_function: Vec<u32>,
    of_string: Vec<u32>,
    of_source: Vec<u32>,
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
        Self {
            profile,
            of_function: ranks(functions),
            of_string: ranks(strings),
            of_source: ranks(sources),
            names,
        }
    }

    fn labels(&self, stack: &Stack) -> (u32, Option<u32>) {
        let probe = (self.of_source.len() > 1).then(|| self.of_source[stack.source as usize]);
        (self.of_string[stack.thread as usize], probe)
    }

    fn functions(&self, frames: &[u32]) -> impl Iterator<Item = u32> {
        let lines = frames.iter().flat_map(|&frame| self.profile.lines(frame));
        lines.rev().map(|it| self.of_function[it.function as usize])
    }

    fn compare(&self, a: &Stack, b: &Stack) -> Ordering {
        self.labels(a).cmp(&self.labels(b)).then_with(|| {
            let recording = self.profile.recording;
            let (a, b) = (recording.frames_of(a), recording.frames_of(b));
            let outer = a.iter().rev().zip(b.iter().rev());
            let shared = outer.take_while(|(a, b)| a == b).count();
            let rest = |frames| self.functions(frames);
            rest(&a[..a.len() - shared]).cmp(rest(&b[..b.len() - shared]))
        })
    }

    /// Gives `visit` each distinct path, as indices into `names`, and its samples, in order.
    pub fn for_each(&self, mut visit: impl FnMut(&[u32], u64) -> io::Result<()>) -> io::Result<()> {
        let recording = self.profile.recording;
        let mut stacks: Vec<_> = recording.sampled_stacks().collect();
        stacks.sort_unstable_by(|a, b| self.compare(a, b));
        let mut path = Vec::new();
        for equal in stacks.chunk_by(|a, b| self.compare(a, b).is_eq()) {
            let (thread, probe) = self.labels(equal[0]);
            path.clear();
            path.push(thread);
            path.extend(probe);
            path.extend(self.functions(recording.frames_of(equal[0])));
            visit(&path, equal.iter().map(|stack| stack.samples).sum())?;
        }
        Ok(())
    }
}
