// SPDX-License-Identifier: GPL-2.0

//! One or more recordings, filtered and merged, with a name for every frame.
//!
//! A `u32` is an index into one of [`Profile`]'s tables.

mod builder;
mod filter;
pub mod interner;
mod merge;
mod naming;
mod overlap;
mod packed;
mod selection;
mod unit;

use std::ops::Range;

use bidprof_format::{Frame, Object, ObjectKind, StackEnd};

use crate::symbolize::MissingCause;
use crate::text;
pub use filter::{Filter, Moment};
use interner::Interner;
pub use merge::Merger;
pub use unit::Unit;

/// How finely samples are told apart, beyond their stack and their thread's name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keep {
    Stacks,
    /// Also by host, labels and cgroup.
    Origins,
    /// Also by process, and by whether the thread is its main one.
    Processes,
    Threads,
    /// By thread, and each sample with its time.
    Timeline,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Side {
    #[default]
    Main,
    /// What `--diff` compares with.
    Base,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    /// The first object of its program. Copies of one program share their functions.
    pub object: u32,
    /// The name is only an ID and an offset, or an address.
    pub is_placeholder: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: u32,
    /// A string, which may be empty.
    pub file: u32,
    pub line: u32,
}

/// What one frame stands for.
#[derive(Clone, Default)]
pub struct Location {
    /// Inlined functions first, from the innermost. Never empty.
    pub lines: Vec<Line>,
    /// If set, the function's name is only an ID and an offset.
    pub missing: Option<MissingCause>,
}

/// Where a recording was made.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub host: String,
    pub labels: Vec<(String, String)>,
}

/// Whose samples a stack holds. A field that [`Keep`] does not ask for is 0 or empty.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    pub side: Side,
    pub origin: u32,
    /// A string.
    pub cgroup: u32,
    pub pid: u32,
    pub tid: u32,
    /// The string that names the thread.
    pub thread: u32,
    /// The string that names the probe or the clock.
    pub source: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub samples: u64,
    /// Spent on a CPU or waiting. 0 for a probe.
    pub nanoseconds: u64,
}

pub struct Stack {
    pub owner: u32,
    pub end: StackEnd,
    pub amount: Amount,
    frames: Range<u32>,
}

/// One sample, for a timeline.
pub struct TimelineSample {
    /// Nanoseconds since 1970.
    pub time: u64,
    /// How long it stands for.
    pub nanoseconds: u64,
    pub stack: u32,
}

/// What is known of the recordings as a whole.
#[derive(Default)]
pub struct About {
    pub recordings: u64,
    /// What the first one recorded.
    pub subject: String,
    /// From the first start to the last end, within the filter's times, in nanoseconds since 1970.
    pub span: Range<u64>,
    /// The nanoseconds that were recorded, added up.
    pub duration: u64,
    /// The strings that name the probes or the clocks.
    pub sources: Vec<u32>,
    /// Samples a second, in the first recording.
    pub frequency: u64,
    pub lost_samples: u64,
    /// The samples that the filter left out.
    pub left_out: u64,
    pub warnings: Interner<String>,
    /// Debug data that was found, and could not be used.
    pub problems: Interner<String>,
}

#[derive(Default)]
pub struct Profile {
    pub about: About,
    pub unit: Unit,
    /// It also holds the stacks of a base to compare with.
    pub has_base: bool,
    /// The first is empty.
    pub strings: Interner<String>,
    pub origins: Interner<Origin>,
    pub owners: Interner<Owner>,
    pub objects: Vec<Object>,
    pub frames: Interner<Frame>,
    /// One for each frame.
    pub locations: Vec<Location>,
    pub functions: Interner<Function>,
    /// Distinct, and each with a sample.
    pub stacks: Vec<Stack>,
    stack_frames: Vec<u32>,
    /// Empty unless [`Keep::Timeline`] was asked for.
    pub events: Vec<TimelineSample>,
}

impl About {
    /// The nanoseconds that one sample stands for.
    pub fn period(&self) -> u64 {
        1_000_000_000u64.checked_div(self.frequency).unwrap_or(0)
    }
}

impl Amount {
    pub fn add(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
    }
}

/// The file's name without its directory, or the ID if no path is known.
pub fn short_name(object: &Object) -> String {
    let path = object.path.strip_suffix(b" (deleted)");
    match (text::file_name(path.unwrap_or(&object.path)), &object.id) {
        ([], Some(id)) => id.to_string(),
        (name, _) => text::printable(name),
    }
}

/// `None` also where the ID is only a hash of the content.
pub fn build_id(object: &Object) -> Option<String> {
    let id = object
        .id
        .as_ref()
        .filter(|_| object.kind != ObjectKind::HashedFile);
    id.map(ToString::to_string)
}

impl Profile {
    /// Innermost first.
    pub fn frames_of(&self, stack: &Stack) -> &[u32] {
        &self.stack_frames[stack.frames.start as usize..stack.frames.end as usize]
    }

    pub fn lines(&self, frame: u32) -> &[Line] {
        &self.locations[frame as usize].lines
    }

    /// Innermost first, with the inlined functions.
    pub fn lines_of(&self, stack: &Stack) -> impl DoubleEndedIterator<Item = &Line> {
        self.frames_of(stack).iter().flat_map(|&it| self.lines(it))
    }

    pub fn object_of(&self, frame: u32) -> &Object {
        &self.objects[self.frames[frame].object as usize]
    }

    pub fn is_kernel(&self, frame: u32) -> bool {
        self.object_of(frame).kind == ObjectKind::Kernel
    }

    /// Whether it is `[gap]`, which stands where callers may be missing.
    pub fn is_gap(&self, frame: u32) -> bool {
        self.object_of(frame).kind == ObjectKind::Gap
    }

    pub fn binary_of(&self, function: u32) -> String {
        short_name(&self.objects[self.functions[function].object as usize])
    }

    /// For people, to whom a binary's name says more than its ID.
    pub fn shown_name(&self, function: u32) -> String {
        let Function {
            name,
            is_placeholder,
            ..
        } = &self.functions[function];
        match name.rsplit_once('+') {
            Some((_, offset)) if *is_placeholder => {
                format!("{}+{offset}", self.binary_of(function))
            }
            _ => name.clone(),
        }
    }

    pub fn innermost_user_frame(&self, stack: &Stack) -> Option<u32> {
        let mut frames = self.frames_of(stack).iter().copied();
        frames.find(|&it| !self.is_kernel(it) && !self.is_gap(it))
    }

    /// The frame whose *self* a stack counts in. All waits end in the scheduler, and all hits at
    /// their probe, so for those it is the user code that led there.
    pub fn self_frame(&self, stack: &Stack) -> Option<u32> {
        let mut frames = self.frames_of(stack).iter().copied();
        let innermost = frames.find(|&it| !self.is_gap(it));
        match self.unit {
            Unit::Samples | Unit::CpuTime => innermost,
            Unit::Hits | Unit::WaitTime => self.innermost_user_frame(stack).or(innermost),
        }
    }

    pub fn owner(&self, stack: &Stack) -> &Owner {
        &self.owners[stack.owner]
    }

    /// In the profile's unit.
    pub fn weight(&self, stack: &Stack) -> u64 {
        self.unit.weight(stack.amount)
    }

    pub fn stacks_of(&self, side: Side) -> impl Iterator<Item = &Stack> {
        self.stacks
            .iter()
            .filter(move |it| self.owner(it).side == side)
    }

    pub fn total(&self, side: Side) -> Amount {
        let mut total = Amount::default();
        self.stacks_of(side).for_each(|it| total.add(it.amount));
        total
    }

    pub fn total_weight(&self, side: Side) -> u64 {
        self.unit.weight(self.total(side))
    }

    /// Such as "12 samples in 1.0 s, by cycles at 999 Hz".
    pub fn totals(&self) -> String {
        let (about, total) = (&self.about, self.total(Side::Main));
        let sources: Vec<_> = about
            .sources
            .iter()
            .map(|&it| &self.strings[it][..])
            .collect();
        let how = match (self.unit, &sources[..]) {
            (_, []) => String::new(),
            (Unit::Hits, [probe]) => format!(", at {probe}"),
            (Unit::Hits, probes) => format!(", at {} probes", probes.len()),
            (Unit::Samples, clocks) => {
                format!(", by {} at {} Hz", clocks.join(" and "), about.frequency)
            }
            (Unit::CpuTime, _) => format!(
                ", at differing rates, for {} of CPU time",
                self.unit.describe(total.nanoseconds)
            ),
            (Unit::WaitTime, _) => format!(
                ", of {} spent waiting",
                self.unit.describe(total.nanoseconds)
            ),
        };
        let seconds = about.duration as f64 / 1e9;
        format!(
            "{} in {seconds:.1} s{how}",
            text::count(total.samples, "sample")
        )
    }
}
