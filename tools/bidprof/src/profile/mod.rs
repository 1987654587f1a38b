// SPDX-License-Identifier: GPL-2.0

//! One or more recordings, filtered and merged, with a name for every frame.

mod builder;
mod filter;
mod folding;
pub mod indices;
pub mod interner;
mod merge;
mod naming;
mod overlap;
mod packed;
mod selection;
mod sums;
mod unit;

use std::collections::BTreeSet;
use std::ops::Range;

use bidprof_format::{Object, ObjectKind, StackEnd, ThreadStatus};

use crate::symbolize::MissingCause;
use crate::text;
pub use filter::Filter;
pub use indices::{
    FrameIndex, FunctionIndex, ObjectIndex, OriginIndex, OwnerIndex, StackIndex, StringIndex,
};
use interner::Interner;
pub use merge::Merger;
pub use unit::Unit;

/// How finely samples are told apart.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Granularity {
    /// Samples are merged by their stack and their thread's name.
    #[default]
    Stacks,
    /// Also by host, labels and cgroup.
    Origins,
    /// Also by process, and by whether the thread is its main one.
    Processes,
    Threads,
    /// Samples are kept by thread, each with its time.
    Timeline,
}

/// Which side of a comparison a stack is on. Without `--diff`, all are on the main side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Side {
    #[default]
    Main,
    /// What `--diff` compares with.
    Base,
}

/// A weight in the profile, and in the baseline that `--diff` compares it with.
#[derive(Clone, Copy, Default)]
pub struct Weights {
    pub main: u64,
    pub base: u64,
}

/// A place in an object's code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    pub object: ObjectIndex,
    pub offset: u64,
    /// The kernel gave an address, not a build ID.
    pub is_raw: bool,
    is_return_address: bool,
    /// The recorder names kernel frames, generated code and interpreted code itself.
    recorded_name: Option<StringIndex>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    /// Copies of one program share their functions, which refer to the first copy.
    pub object: ObjectIndex,
    /// The name is only an ID and an offset, or an address.
    pub is_placeholder: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: FunctionIndex,
    /// Empty if the source is not known.
    pub file: StringIndex,
    pub line: u32,
}

/// The functions and source lines of one frame.
#[derive(Clone, Default)]
pub struct Location {
    /// Inlined functions first, from the innermost. Never empty.
    pub lines: Vec<Line>,
    /// Why the frame has only a placeholder for a name.
    pub missing: Option<MissingCause>,
}

/// Where a recording was made.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub host: String,
    pub labels: Vec<(String, String)>,
}

/// Whose samples a stack holds. A field that [`Granularity`] does not ask for is 0 or empty.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SampleContext {
    pub side: Side,
    pub origin: OriginIndex,
    pub cgroup: StringIndex,
    pub pid: u32,
    pub tid: u32,
    /// The thread's name.
    pub thread: StringIndex,
    /// The name of the probe or the clock.
    pub source: StringIndex,
    pub is_wait: bool,
    /// Only in a snapshot.
    pub status: Option<ThreadStatus>,
}

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub samples: u64,
    /// Spent on a CPU or waiting. 0 for a probe or a snapshot.
    pub nanoseconds: u64,
}

pub struct Stack {
    pub owner: OwnerIndex,
    pub end: StackEnd,
    pub amount: Amount,
    /// In `Profile::stack_frames`.
    frames: Range<u32>,
}

/// One sample, for a timeline.
pub struct TimelineSample {
    /// Nanoseconds since 1970.
    pub time: u64,
    /// The CPU time that the sample stands for, or the length of its wait.
    pub nanoseconds: u64,
    pub stack: StackIndex,
}

/// What is known of the recordings as a whole.
#[derive(Default)]
pub struct ProfileInfo {
    pub recordings: u64,
    /// What was recorded, as the first recording describes it.
    pub subject: String,
    /// From the first start to the last end, within the filter's times, in nanoseconds since 1970.
    pub span: Range<u64>,
    /// The nanoseconds that were recorded, added up.
    pub duration: u64,
    /// The names of the probes or the clocks.
    pub sources: BTreeSet<StringIndex>,
    /// Samples a second, in the first recording.
    pub frequency: u64,
    pub lost_samples: u64,
    /// The number of samples that the filter left out.
    pub filtered_out: u64,
    pub warnings: Interner<String>,
    /// Debug data that was found, and could not be used.
    pub problems: Interner<String>,
}

#[derive(Default)]
pub struct Profile {
    pub info: ProfileInfo,
    pub unit: Unit,
    /// Whether some stacks are on [`Side::Base`].
    pub has_base: bool,
    pub strings: Interner<String, StringIndex>,
    pub origins: Interner<Origin, OriginIndex>,
    pub owners: Interner<SampleContext, OwnerIndex>,
    pub objects: Vec<Object>,
    pub frames: Interner<Frame, FrameIndex>,
    /// One for each frame.
    pub locations: Vec<Location>,
    pub functions: Interner<Function, FunctionIndex>,
    /// No two are equal, and each has a sample.
    pub stacks: Vec<Stack>,
    stack_frames: Vec<FrameIndex>,
    /// Empty unless [`Granularity::Timeline`] was asked for.
    pub timeline: Vec<TimelineSample>,
}

impl ProfileInfo {
    /// The nanoseconds that one sample stands for.
    pub fn period(&self) -> u64 {
        1_000_000_000u64.checked_div(self.frequency).unwrap_or(0)
    }
}

impl Weights {
    /// How much the share of `totals` has grown since the base, in percentage points.
    pub fn change(self, totals: Self) -> f64 {
        text::percent(self.main, totals.main) - text::percent(self.base, totals.base)
    }
}

impl Frame {
    /// The offset to look up. For a return address, it lies in the call before it.
    pub fn code_offset(&self) -> u64 {
        self.offset.saturating_sub(self.is_return_address.into())
    }
}

impl Stack {
    fn frames_in<'a>(&self, stack_frames: &'a [FrameIndex]) -> &'a [FrameIndex] {
        &stack_frames[self.frames.start as usize..self.frames.end as usize]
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

/// Empty if the object has no ID, or if its ID is only a hash of its content.
pub fn build_id(object: &Object) -> String {
    match &object.id {
        Some(id) if object.kind != ObjectKind::HashedFile => id.to_string(),
        _ => String::new(),
    }
}

impl Profile {
    /// Innermost first.
    pub fn frames_of(&self, stack: &Stack) -> &[FrameIndex] {
        stack.frames_in(&self.stack_frames)
    }

    /// The frames outside the kernel, innermost first.
    pub fn user_frames(&self, stack: &Stack) -> &[FrameIndex] {
        let frames = self.frames_of(stack);
        &frames[frames.iter().take_while(|&&it| self.is_kernel(it)).count()..]
    }

    pub fn lines(&self, frame: FrameIndex) -> &[Line] {
        &self.locations[frame].lines
    }

    /// Innermost first, with the inlined functions.
    pub fn lines_of(&self, stack: &Stack) -> impl DoubleEndedIterator<Item = &Line> {
        self.frames_of(stack).iter().flat_map(|&it| self.lines(it))
    }

    pub fn object_of(&self, frame: FrameIndex) -> &Object {
        &self.objects[self.frames[frame].object]
    }

    pub fn is_kernel(&self, frame: FrameIndex) -> bool {
        self.object_of(frame).kind == ObjectKind::Kernel
    }

    pub fn is_interpreted(&self, frame: FrameIndex) -> bool {
        self.object_of(frame).kind.is_interpreted()
    }

    /// Whether the frame is `[gap]`, which stands where callers may be missing.
    pub fn is_gap(&self, frame: FrameIndex) -> bool {
        self.object_of(frame).kind == ObjectKind::Gap
    }

    pub fn binary_of(&self, function: FunctionIndex) -> String {
        short_name(&self.objects[self.functions[function].object])
    }

    /// A placeholder shows its binary's name, which tells a reader more than the ID does.
    pub fn shown_name(&self, index: FunctionIndex) -> String {
        let function = &self.functions[index];
        match function.name.rsplit_once('+') {
            Some((_, offset)) if function.is_placeholder => {
                format!("{}+{offset}", self.binary_of(index))
            }
            _ => function.name.clone(),
        }
    }

    pub fn innermost_user_frame(&self, stack: &Stack) -> Option<FrameIndex> {
        let mut frames = self.frames_of(stack).iter().copied();
        frames.find(|&it| !self.is_kernel(it) && !self.is_gap(it))
    }

    pub fn is_wait(&self, stack: &Stack) -> bool {
        self.owner(stack).is_wait
    }

    /// Whether the stack is judged by its innermost user frame, since all waits end in the
    /// scheduler, as most threads do, and all hits at their probe.
    pub fn goes_by_user_frame(&self, stack: &Stack) -> bool {
        matches!(self.unit, Unit::Hits | Unit::Threads) || self.is_wait(stack)
    }

    /// The frame that gets the stack's weight in the column *self*.
    pub fn self_frame(&self, stack: &Stack) -> Option<FrameIndex> {
        let mut frames = self.frames_of(stack).iter().copied();
        let innermost = frames.find(|&it| !self.is_gap(it));
        if self.goes_by_user_frame(stack) {
            return self.innermost_user_frame(stack).or(innermost);
        }
        innermost
    }

    pub fn owner(&self, stack: &Stack) -> &SampleContext {
        &self.owners[stack.owner]
    }

    /// The name of the probe that was hit. Empty unless the profile counts hits.
    pub fn probe(&self, owner: &SampleContext) -> &str {
        match self.unit {
            Unit::Hits => &self.strings[owner.source],
            _ => "",
        }
    }

    /// "running" or "waiting". Empty unless the profile has both.
    pub fn activity(&self, owner: &SampleContext) -> &'static str {
        match self.unit {
            Unit::WallTime if owner.is_wait => "waiting",
            Unit::WallTime => "running",
            _ => "",
        }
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

    pub fn total_weights(&self) -> Weights {
        Weights {
            main: self.unit.weight(self.total(Side::Main)),
            base: self.unit.weight(self.total(Side::Base)),
        }
    }
}
