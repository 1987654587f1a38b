// SPDX-License-Identifier: GPL-2.0

//! How many user stacks are whole, and why the others are not.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bidprof_format::{Object, ObjectKind, StackEnd};
use foldhash::HashSet;

use crate::profile::{
    FrameIndex, Line, ObjectIndex, Profile, Side, Stack, StringIndex, short_name,
};
use crate::text::{self, percent};
use crate::whole_share::WholeShare;

/// The most user frames that a walk by frame pointers gives.
const FRAME_POINTER_DEPTH: usize = 127;
/// A cause gets a warning only above this share of stacks. Frame pointers always cut some stacks
/// short, such as those sampled in a prologue.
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

/// Why stacks are not whole.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    NoFramePointer,
    NotUnwound,
    Java,
    Generated,
    NoRule,
    TablesUnread,
    BadTables,
    Busy,
    Unreadable,
    NoRegisters,
    NotTaken,
    Interpreted,
    Unstated,
}

#[derive(Default)]
pub struct Wholeness {
    share: WholeShare,
    /// The weight of the stacks that seem whole, if no stack was unwound.
    seem_whole: u64,
    too_deep_samples: u64,
    /// The depth at which those samples were cut off. One with interpreted frames does not show it.
    depth_limit: Option<usize>,
    /// The weight of the other stacks, by cause and by the object whose caller is missing.
    gaps: BTreeMap<Cause, BTreeMap<ObjectIndex, u64>>,
}

fn is_libc(object: &Object) -> bool {
    let name = text::file_name(&object.path);
    [&b"libc.so"[..], b"libc-", b"libpthread", b"ld-musl"]
        .iter()
        .any(|it| name.starts_with(it))
}

pub fn is_jvm(object: &Object) -> bool {
    text::file_name(&object.path).starts_with(b"libjvm.so")
}

/// Whether user frames, innermost first, seem to reach the start of their thread.
fn looks_whole(profile: &Profile, frames: &[FrameIndex], is_root: &[bool]) -> bool {
    let in_libc = |&frame: &FrameIndex| is_libc(profile.object_of(frame));
    // libc may have no symbols, so a call from it to other code also counts as the start.
    frames.iter().rev().any(|&frame| is_root[frame.0 as usize])
        || frames.last().is_some_and(in_libc) && !frames.iter().all(in_libc)
}

/// For each frame, whether threads start in its function.
fn roots(profile: &Profile) -> Vec<bool> {
    let is_root = |frame| {
        let mut lines = profile.lines(frame).iter();
        lines.any(|it| ROOTS.contains(&profile.functions[it.function].name.as_str()))
    };
    profile.frames.indices().map(is_root).collect()
}

/// The names of the threads that were seen in HotSpot.
fn java_threads(profile: &Profile) -> HashSet<StringIndex> {
    if !profile.objects.iter().any(is_jvm) {
        return HashSet::default();
    }
    let is_java = |stack: &&Stack| {
        let mut frames = profile.frames_of(stack).iter();
        frames.any(|&it| is_jvm(profile.object_of(it)))
    };
    let stacks = profile.stacks.iter().filter(is_java);
    stacks.map(|it| profile.owner(it).thread).collect()
}

/// The frame just inside the outermost gap, or else the outermost one.
fn frame_without_caller(profile: &Profile, frames: &[FrameIndex]) -> Option<FrameIndex> {
    let gap = frames.iter().rposition(|&it| profile.is_gap(it));
    let inner = frames[..gap.unwrap_or(frames.len())].last();
    inner.or(frames.last()).copied()
}

impl Cause {
    fn explain(self, binaries: &str) -> String {
        match self {
            Self::NoFramePointer => format!(
                "look cut short by missing frame pointers, most in {binaries}; record on a kernel \
                 with CONFIG_UNWIND_USER_EH_FRAME, or build with -fno-omit-frame-pointer \
                 (Rust: -C force-frame-pointers=yes)"
            ),
            Self::NotUnwound => format!(
                "were walked by frame pointers alone, as those of 32-bit programs are, and may \
                 lack callers; most end in {binaries}"
            ),
            Self::Java => "have a gap in Java code; run java with -XX:+PreserveFramePointer".into(),
            Self::Generated => "have a gap in generated code that could not be followed".into(),
            Self::NoRule => format!(
                "have a gap in code that has no unwinding tables and could not be followed, most \
                 in {binaries}"
            ),
            Self::TablesUnread => format!(
                "end where the unwinding tables were not in memory yet, or have a gap there, most \
                 in {binaries}; record again or for longer, now that they have been read"
            ),
            Self::BadTables => format!(
                "end at unwinding tables that are wrong or that the kernel cannot follow, most in \
                 {binaries}"
            ),
            Self::Busy => "end because the process's mappings were locked or changing, as in \
                 fork() or mmap()"
                .into(),
            Self::Unreadable => format!(
                "end where the stack was not in memory or could not be read, most in {binaries}"
            ),
            Self::NoRegisters => "are missing because the kernel was saving or replacing the \
                 user registers, as in execve() or around a signal"
                .into(),
            Self::NotTaken => "could not be taken: the thread kept running, is 32-bit, was in \
                 execve() or may not be traced"
                .into(),
            Self::Interpreted => "lack Python frames, which were taken before bidprof had found \
                 the interpreter, could not be read, or were past the limit on depth"
                .into(),
            Self::Unstated => format!(
                "end in code that has neither unwinding tables nor frame pointers, or for another \
                 cause that the kernel did not give, most in {binaries}"
            ),
        }
    }
}

impl Wholeness {
    pub fn new(profile: &Profile) -> Self {
        let mut wholeness = Self::default();
        for stack in profile.stacks_of(Side::Main) {
            if profile.is_wait(stack) || !profile.user_frames(stack).is_empty() {
                wholeness.share.add(stack.end, profile.weight(stack));
            }
        }
        let (is_root, java_threads) = (roots(profile), java_threads(profile));
        for stack in profile.stacks_of(Side::Main) {
            if stack.end != StackEnd::Whole {
                let is_java = java_threads.contains(&profile.owner(stack).thread);
                wholeness.find_cause(profile, stack, &is_root, is_java);
            }
        }
        wholeness
    }

    fn find_cause(&mut self, profile: &Profile, stack: &Stack, is_root: &[bool], is_java: bool) {
        let (frames, weight) = (profile.user_frames(stack), profile.weight(stack));
        let Some(frame) = frame_without_caller(profile, frames) else {
            return;
        };
        // HotSpot's interpreter keeps a frame pointer whatever the options.
        let is_interpreter = |it: &Line| profile.functions[it.function].name == "Interpreter";
        let is_java = is_java && !profile.lines(frame).iter().any(is_interpreter);
        let or_generated = |cause| match profile.object_of(frame).kind {
            ObjectKind::Anonymous if is_java => Cause::Java,
            ObjectKind::Anonymous => Cause::Generated,
            _ => cause,
        };
        let cause = match stack.end {
            StackEnd::Whole | StackEnd::KernelThread | StackEnd::Exited => return,
            StackEnd::Unknown if frames.len() < FRAME_POINTER_DEPTH => {
                if self.share.percent().is_some() {
                    Cause::NotUnwound
                } else if looks_whole(profile, frames, is_root) {
                    self.seem_whole += weight;
                    return;
                } else {
                    or_generated(Cause::NoFramePointer)
                }
            }
            StackEnd::Unknown | StackEnd::TooDeep => {
                let depth = frames.iter().filter(|&&it| !profile.is_gap(it)).count();
                if !frames.iter().any(|&it| profile.is_interpreted(it)) {
                    self.depth_limit = self.depth_limit.max(Some(depth));
                }
                self.too_deep_samples += stack.amount.samples;
                return;
            }
            StackEnd::Guessed | StackEnd::NoRule => or_generated(Cause::NoRule),
            StackEnd::Stopped => or_generated(Cause::Unstated),
            StackEnd::Unreadable => or_generated(Cause::Unreadable),
            StackEnd::TablesUnread => Cause::TablesUnread,
            StackEnd::BadTables => Cause::BadTables,
            StackEnd::Interpreted => Cause::Interpreted,
            StackEnd::Busy => Cause::Busy,
            StackEnd::NoRegisters => Cause::NoRegisters,
            StackEnd::Ran | StackEnd::Compat | StackEnd::InExecve | StackEnd::Denied => {
                Cause::NotTaken
            }
        };
        let objects = self.gaps.entry(cause).or_default();
        *objects.entry(profile.frames[frame].object).or_default() += weight;
    }

    /// Such as ", 99.5% of user stacks whole". Empty if there are no user stacks.
    pub fn headline(&self) -> String {
        let guess = percent(self.seem_whole, self.share.total);
        match self.share.percent() {
            _ if self.share.total == 0 => String::new(),
            Some(share) => format!(", {share:.1}% of user stacks whole"),
            None => format!(", about {guess:.0}% of user stacks whole at best"),
        }
    }

    pub fn warnings(&self, profile: &Profile) -> Vec<String> {
        let mut warnings = Vec::new();
        let (tolerated, remedy) = match self.share.percent() {
            Some(_) => (
                TOLERATED_WITH_UNWINDER_PERCENT,
                "; the sysctl kernel.perf_event_max_stack sets it",
            ),
            None => (TOLERATED_PERCENT, ""),
        };
        if self.too_deep_samples > 0 {
            let limit = match self.depth_limit {
                Some(depth) => format!("of {depth} user"),
                None => "on native".to_owned(),
            };
            warnings.push(format!(
                "{} reached the limit {limit} frames; outer callers are missing{remedy}",
                text::count(self.too_deep_samples, "sample"),
            ));
        }
        for (&cause, objects) in &self.gaps {
            let share = percent(objects.values().sum(), self.share.total);
            if share <= tolerated {
                continue;
            }
            let mut objects: Vec<_> = objects.iter().collect();
            objects.sort_by_key(|&(_, weight)| Reverse(weight));
            let most = objects.iter().take(3).map(|&(&it, _)| &profile.objects[it]);
            let names: Vec<_> = most.map(short_name).collect();
            let explanation = cause.explain(&names.join(", "));
            warnings.push(format!("{share:.0}% of user stacks {explanation}"));
        }
        warnings
    }
}
