// SPDX-License-Identifier: GPL-2.0

//! How many user stacks reach the start of their thread, and what to do about the others.

use std::cmp::Reverse;

use bidprof_format::{Object, ObjectKind, StackEnd};

use crate::profile::{Profile, Side, Stack, short_name};
use crate::text::{self, percent};

/// The most user frames that a walk by frame pointers gives.
const FRAME_POINTER_DEPTH: usize = 127;
/// Frame pointers always cut some stacks short: those caught in a prologue, for one.
const TOLERATED_PERCENT: f64 = 10.0;
const TOLERATED_WITH_UNWINDER_PERCENT: f64 = 2.0;

/// Functions that programs and threads start in.
const ROOTS: [&str; 12] = [
    "main",
    "_start",
    "_dl_start",
    "_dl_start_user",
    "__libc_start_main",
    "__libc_start_call_main",
    "start_thread",
    "clone",
    "clone3",
    "runtime.goexit",
    "runtime.mstart",
    "runtime.mcall",
];

/// Why stacks end too soon.
#[derive(Clone, Copy)]
enum Cause {
    NoFramePointer,
    TablesUnread,
    NoRule,
}

const CAUSES: [Cause; 3] = [Cause::NoFramePointer, Cause::TablesUnread, Cause::NoRule];

/// In samples.
#[derive(Default)]
pub struct Wholeness {
    user: u64,
    whole: u64,
    /// Those that were judged by their functions, since no unwinder said how they end.
    guessed: u64,
    too_deep: u64,
    depth_limit: usize,
    /// By cause, and by the object in which they end.
    cut_short: [Vec<u64>; 3],
}

fn is_libc(object: &Object) -> bool {
    let name = text::file_name(&object.path);
    [&b"libc.so"[..], b"libc-", b"libpthread", b"ld-musl"]
        .iter()
        .any(|it| name.starts_with(it))
}

fn is_loader(object: &Object) -> bool {
    text::file_name(&object.path).starts_with(b"ld-linux")
}

/// Whether user frames, innermost first, seem to reach the start of their thread.
fn looks_whole(profile: &Profile, frames: &[u32], is_root: &[bool]) -> bool {
    let in_libc = |&frame: &u32| is_libc(profile.object_of(frame));
    // Without symbols, a call out of libc is taken for the start.
    frames.iter().rev().any(|&frame| is_root[frame as usize])
        || frames.last().is_some_and(in_libc) && !frames.iter().all(in_libc)
}

pub fn user_frames<'a>(profile: &'a Profile, stack: &Stack) -> &'a [u32] {
    let frames = profile.frames_of(stack);
    &frames[frames
        .iter()
        .take_while(|&&it| profile.is_kernel(it))
        .count()..]
}

impl Wholeness {
    pub fn new(profile: &Profile) -> Self {
        let mut tally = Self {
            cut_short: CAUSES.map(|_| vec![0; profile.objects.len()]),
            ..Self::default()
        };
        let has_root = |frame| {
            let mut names = profile
                .lines(frame)
                .iter()
                .map(|it| &profile.functions[it.function].name);
            names.any(|name| ROOTS.contains(&name.as_str()))
        };
        let is_root: Vec<_> = (0..profile.frames.len() as u32).map(has_root).collect();
        for stack in profile.stacks_of(Side::Main) {
            tally.add(profile, stack, &is_root);
        }
        tally
    }

    fn add(&mut self, profile: &Profile, stack: &Stack, is_root: &[bool]) {
        let (frames, samples) = (user_frames(profile, stack), stack.amount.samples);
        let Some(&outermost) = frames.last() else {
            return;
        };
        self.user += samples;
        self.guessed += if stack.end == StackEnd::Unknown {
            samples
        } else {
            0
        };
        let object = profile.frames[outermost].object as usize;
        let is_too_deep = stack.end == StackEnd::TooDeep
            || stack.end == StackEnd::Unknown && frames.len() >= FRAME_POINTER_DEPTH;
        *match stack.end {
            _ if is_too_deep => {
                self.depth_limit = self.depth_limit.max(frames.len());
                &mut self.too_deep
            }
            StackEnd::Unknown if !looks_whole(profile, frames, is_root) => {
                &mut self.cut_short[Cause::NoFramePointer as usize][object]
            }
            StackEnd::TablesUnread => &mut self.cut_short[Cause::TablesUnread as usize][object],
            // Go and the dynamic loader have no unwinding tables to mark their outermost frame.
            StackEnd::Stopped
                if !is_root[outermost as usize] && !is_loader(&profile.objects[object]) =>
            {
                &mut self.cut_short[Cause::NoRule as usize][object]
            }
            _ => &mut self.whole,
        } += samples;
    }

    /// Such as "99.5% of user stacks whole". `None` if there are no user stacks.
    pub fn headline(&self) -> Option<String> {
        let share = percent(self.whole, self.user);
        (self.user > 0).then(|| match self.guessed * 2 > self.user {
            true => format!("about {share:.0}% of user stacks whole"),
            false => format!("{share:.1}% of user stacks whole"),
        })
    }

    pub fn warnings(&self, profile: &Profile) -> Vec<String> {
        let too_deep = (self.too_deep > 0).then(|| {
            format!(
                "{} reached the limit of {} user frames; outer callers are missing",
                text::count(self.too_deep, "sample"),
                self.depth_limit
            )
        });
        let causes = CAUSES
            .into_iter()
            .filter_map(|cause| self.advice(profile, cause));
        too_deep.into_iter().chain(causes).collect()
    }

    fn advice(&self, profile: &Profile, cause: Cause) -> Option<String> {
        let ends = &self.cut_short[cause as usize];
        let share = percent(ends.iter().sum(), self.user);
        let mut ends: Vec<_> = ends
            .iter()
            .zip(&profile.objects)
            .filter(|&(&samples, _)| samples > 0)
            .collect();
        ends.sort_by_key(|&(samples, _)| Reverse(samples));
        let is_generated = ends.first()?.1.kind == ObjectKind::Anonymous;
        let names: Vec<_> = ends.iter().take(3).map(|(_, it)| short_name(it)).collect();
        let names = names.join(", ");
        let stacks = format!("{share:.0}% of user stacks");
        Some(match cause {
            Cause::NoFramePointer if share <= TOLERATED_PERCENT => return None,
            _ if share <= TOLERATED_WITH_UNWINDER_PERCENT => return None,
            Cause::NoFramePointer | Cause::NoRule if is_generated => format!(
                "{stacks} end in generated code, most in {names}; have its runtime keep frame \
                 pointers (Java: -XX:+PreserveFramePointer)"
            ),
            Cause::NoFramePointer if self.guessed < self.user => format!(
                "{stacks} look cut short by missing frame pointers, most in {names}; the unwinder \
                 did not serve these, so build with -fno-omit-frame-pointer"
            ),
            Cause::NoFramePointer => format!(
                "{stacks} look cut short by missing frame pointers, most in {names}; record on a \
                 kernel with CONFIG_UNWIND_USER_EH_FRAME, or build with -fno-omit-frame-pointer \
                 (Rust: -C force-frame-pointers=yes)"
            ),
            Cause::TablesUnread => format!(
                "{stacks} end where the unwinding tables were not in memory yet, most in {names}; \
                 record again or for longer, now that they have been read"
            ),
            Cause::NoRule => format!(
                "{stacks} end in code that has neither unwinding tables nor frame pointers, most in \
                 {names}; build with -fasynchronous-unwind-tables, and link with --eh-frame-hdr"
            ),
        })
    }
}
