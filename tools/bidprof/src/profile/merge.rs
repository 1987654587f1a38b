// SPDX-License-Identifier: GPL-2.0

//! Adds recordings to a profile, one at a time. Only distinct stacks take memory.

use std::hash::BuildHasher;
use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use bidprof_format::{
    BuildId, Ending, FileKey, Frame, Identity, Object, ObjectKind, Reader, Recording, Sample,
};
use bidprof_format::{MAX_WEIGHT, ReadError};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::filter::{Filter, Misses};
use super::overlap::Overlaps;
use super::packed::{Packed, unpack};
use super::table::Table;
use super::{Amount, Origin, Owner, Profile, Stack, TimelineSample, Unit};
use crate::symbolize::Locator;
use crate::text;

/// The frames of all distinct stacks together, at 4 bytes each.
const MAX_STACK_FRAMES: usize = 1 << 29;
/// Distinct ones. Naming a frame takes some hundred bytes, and an object may take a process.
const MAX_FRAMES: usize = 1 << 23;
const MAX_OBJECTS: usize = 1 << 17;
/// More would not fit in a browser either.
const MAX_EVENTS: usize = 20_000_000;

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

/// Objects with equal keys are one file. The path counts only where there is no ID.
#[derive(PartialEq, Eq, Hash)]
struct ObjectIdentity {
    kind: u8,
    id: Option<BuildId>,
    identity: Identity,
    segments: Vec<[u64; 3]>,
    path: Vec<u8>,
    /// Only of an unread file.
    file_key: Option<FileKey>,
}

/// The samples of one recording that passed the filter, in that recording's numbers.
#[derive(Default)]
struct Sums {
    /// By stack, where tasks are not told apart.
    of_stack: Vec<Amount>,
    /// Pairs of a stack and a task, where they are.
    pairs: Table<(u32, u32)>,
    of_pair: Vec<Amount>,
}

pub struct Merger<'a> {
    profile: Profile,
    filter: &'a Filter,
    keep: Keep,
    side: Side,
    /// Where the side's first recording starts.
    start: Option<u64>,
    misses: Misses,
    overlaps: Overlaps,
    /// The samples of this side: before the filter, and after it.
    offered: u64,
    taken: u64,
    span: Option<Range<u64>>,
    total: Amount,
    /// The first recording that has a unit, that unit, and its rate.
    first: Option<(String, Unit, u64)>,
    objects: HashMap<ObjectIdentity, u32>,
    page_sizes: Vec<u64>,
    /// By frame.
    packed: HashMap<u32, Packed>,
    stacks: HashTable<u32>,
    state: RandomState,
}

fn grown<T: Default + Clone>(list: &mut Vec<T>, index: u32) -> &mut T {
    list.resize(list.len().max(index as usize + 1), T::default());
    &mut list[index as usize]
}

fn key_of(object: &Object) -> ObjectIdentity {
    let segments = object
        .segments
        .iter()
        .map(|it| [it.offset, it.address, it.size]);
    let path = if object.id.is_some() {
        &[][..]
    } else {
        &object.path
    };
    let is_unread = object.identity == Identity::Unread;
    ObjectIdentity {
        kind: object.kind as u8,
        id: object.id.clone(),
        identity: object.identity,
        segments: segments.collect(),
        path: path.to_vec(),
        file_key: if is_unread { object.key.clone() } else { None },
    }
}

impl<'a> Merger<'a> {
    pub fn new(filter: &'a Filter, keep: Keep) -> Self {
        Self {
            profile: Profile {
                strings: Table::starting_with(String::new()),
                origins: Table::starting_with(Origin::default()),
                ..Profile::default()
            },
            filter,
            keep,
            side: Side::Main,
            start: None,
            misses: Misses::default(),
            overlaps: Overlaps::default(),
            offered: 0,
            taken: 0,
            span: None,
            total: Amount::default(),
            first: None,
            objects: HashMap::default(),
            page_sizes: Vec::new(),
            packed: HashMap::default(),
            stacks: HashTable::new(),
            state: RandomState::default(),
        }
    }

    /// Times in the filter count from `start`, or else from that of the next recording.
    pub fn begin(&mut self, side: Side, start: Option<u64>) {
        self.profile.has_base |= side == Side::Base;
        (self.side, self.start, self.span) = (side, start, None);
        (self.misses, self.offered, self.taken) = (Misses::default(), 0, 0);
        self.overlaps = Overlaps::default();
    }

    /// Fails if the filter left nothing of this side's samples.
    pub fn end(&mut self) -> Result<()> {
        let span = self.span.clone().unwrap_or_default();
        ensure!(
            self.taken > 0 || self.offered == 0,
            self.filter.explain(&self.misses, &span)
        );
        if self.side == Side::Main {
            self.profile.about.left_out = self.offered - self.taken;
            let window = self.filter.window(self.start.unwrap_or(0))?;
            let start = span.start.max(window.start);
            self.profile.about.span = start..span.end.min(window.end).max(start);
        }
        Ok(())
    }

    /// Returns, for each of the recording's frames that is used, the profile's frame.
    pub fn add(&mut self, name: &str, input: impl Read) -> Result<Vec<Option<u32>>> {
        let unreadable = || format!("cannot read {name}");
        let mut reader = Reader::new(input).with_context(unreadable)?;
        let needs_more =
            self.filter.needs_tasks() || self.filter.needs_times() || self.keep >= Keep::Processes;
        ensure!(
            reader.recording().version > 1 || !needs_more,
            "{name} has format version 1, which keeps no times, processes, threads or cgroups; \
             only --comm can slice it"
        );
        let first_event = self.profile.events.len();
        let mut sums = Sums::default();
        while let Some(sample) = reader.next_sample().with_context(unreadable)? {
            self.count(reader.recording(), &sample, &mut sums)?;
        }
        let mut recording = reader.finish().with_context(unreadable)?;
        self.check_unit(name, &recording)?;
        self.describe(name, &recording)?;
        let mut frames = vec![None; recording.frames.len()];
        let stacks = self
            .add_stacks(&mut recording, &sums, &mut frames)
            .with_context(unreadable)?;
        for event in &mut self.profile.events[first_event..] {
            event.stack = stacks[event.stack as usize];
        }
        ensure!(
            self.profile.frames.len() <= MAX_FRAMES && self.profile.objects.len() <= MAX_OBJECTS,
            "with {name}, the report passes the limit of {MAX_FRAMES} distinct frames or of \
             {MAX_OBJECTS} binaries; take a slice with --from and --to, --pid or --comm"
        );
        self.add_packed_names(name, &recording.packed_names, &frames);
        Ok(frames)
    }

    fn add_packed_names(&mut self, name: &str, names: &[u8], frames: &[Option<u32>]) {
        let keep = |frame: u32, packed: Packed| {
            if let Some(frame) = frames[frame as usize] {
                if self
                    .packed
                    .get(&frame)
                    .is_none_or(|known| known.missing.is_some())
                {
                    self.packed.insert(frame, packed);
                }
            }
        };
        if !names.is_empty() && unpack(names, frames.len(), keep).is_none() {
            self.profile.about.warnings.add(format!(
                "the names that were packed into {name} are damaged"
            ));
        }
    }

    fn window(&mut self, recording: &Recording) -> Result<Range<u64>> {
        self.filter
            .window(*self.start.get_or_insert(recording.info.start_time))
    }

    fn count(&mut self, recording: &Recording, sample: &Sample, sums: &mut Sums) -> Result<()> {
        let source = &recording.sources[recording.stacks[sample.stack as usize].source as usize];
        let is_wait = Unit::of(source) == Unit::WaitTime;
        let (origin, start) = (recording.info.start_time, sample.time.unwrap_or(0));
        let length = if is_wait { sample.weight.max(1) } else { 1 };
        let mut span = start..start.saturating_add(length);
        if self.filter.needs_times() {
            // Only the part of a wait that lies in the window counts.
            let window = self.window(recording)?;
            span.start = span.start.max(window.start.saturating_sub(origin));
            span.end = span.end.min(window.end.saturating_sub(origin));
        }
        if !span.is_empty() {
            self.misses.note_in_time();
        }
        if !self.filter.takes_owner(recording, sample, &mut self.misses) || span.is_empty() {
            self.offered = self.offered.saturating_add(sample.count);
            return Ok(());
        }
        let Some((start, length)) = self.overlaps.uncounted(recording, sample, span) else {
            return Ok(());
        };
        self.offered = self.offered.saturating_add(sample.count);
        let time = origin.saturating_add(start);
        let nanoseconds = if is_wait {
            length.min(sample.weight)
        } else {
            let period = 1_000_000_000u64.checked_div(source.frequency);
            period.unwrap_or(0).saturating_mul(sample.count)
        };

        let amount = Amount {
            samples: sample.count,
            nanoseconds,
        };
        self.taken = self.taken.saturating_add(sample.count);
        self.total.add(amount);
        let Some(task) = sample.task.filter(|_| self.keep > Keep::Stacks) else {
            grown(&mut sums.of_stack, sample.stack).add(amount);
            return Ok(());
        };
        let pair = sums.pairs.add((sample.stack, task));
        grown(&mut sums.of_pair, pair).add(amount);
        ensure!(
            sums.pairs.len().max(self.profile.events.len()) < MAX_EVENTS,
            "over {MAX_EVENTS} samples would have to be kept apart; \
             take a slice with --from and --to, --pid or --comm"
        );
        if self.keep == Keep::Timeline {
            self.profile.events.push(TimelineSample {
                time,
                nanoseconds,
                stack: pair,
            });
        }
        Ok(())
    }

    fn check_unit(&mut self, name: &str, recording: &Recording) -> Result<()> {
        for source in &recording.sources {
            let unit = Unit::of(source);
            let (first, first_unit, rate) = self.first.get_or_insert_with(|| {
                (self.profile.unit, self.profile.about.frequency) = (unit, source.frequency);
                (name.to_owned(), unit, source.frequency)
            });
            if unit != *first_unit {
                bail!(
                    "the units differ: {first} holds {}, but {name} holds {}",
                    first_unit.meaning(),
                    unit.meaning()
                );
            }
            if unit == Unit::Samples && source.frequency != *rate {
                self.profile.unit = Unit::CpuTime;
            }
        }
        ensure!(
            self.profile.unit.weight(self.total) <= MAX_WEIGHT,
            "with {name}, the samples add up to more than can be counted"
        );
        Ok(())
    }

    fn describe(&mut self, name: &str, recording: &Recording) -> Result<()> {
        let (info, progress) = (&recording.info, &recording.progress);
        let own = info.start_time..info.start_time.saturating_add(progress.duration);
        let window = self.window(recording)?;
        let span = self.span.get_or_insert(own.clone());
        *span = span.start.min(own.start)..span.end.max(own.end);

        let Profile { about, strings, .. } = &mut self.profile;
        let ending = match recording.ending {
            Ending::Complete => None,
            Ending::CutOff => Some(format!("{name} is cut off; this is what it holds")),
            Ending::Damaged(byte) => Some(format!(
                "{name} is damaged at byte {byte}; this is what comes before"
            )),
        };
        let lost = "records of mappings were lost; some frames may lack names";
        let lost = (progress.lost_events > 0).then(|| lost.to_owned());
        let recorded = recording
            .warnings
            .iter()
            .map(|it| format!("while recording: {}", text::printable(it)));
        let overlap = self.overlaps.finish(name, recording);
        for warning in ending
            .into_iter()
            .chain(overlap)
            .chain(lost)
            .chain(recorded)
        {
            about.warnings.add(warning);
        }
        if self.side == Side::Base {
            return Ok(());
        }

        if about.recordings == 0 {
            about.subject = text::printable(&info.subject);
        }
        about.recordings += 1;
        let seen = own
            .end
            .min(window.end)
            .saturating_sub(own.start.max(window.start));
        about.duration = about.duration.saturating_add(seen);
        about.lost_samples = about.lost_samples.saturating_add(progress.lost_samples);
        about.sources.extend(
            recording
                .sources
                .iter()
                .map(|it| strings.add(text::printable(&it.name))),
        );
        about.sources.sort_unstable();
        about.sources.dedup();
        Ok(())
    }

    fn add_frame(
        &mut self,
        recording: &Recording,
        frame: &Frame,
        objects: &mut [Option<u32>],
    ) -> u32 {
        let Profile {
            strings,
            frames,
            objects: merged,
            ..
        } = &mut self.profile;
        let object = &recording.objects[frame.object as usize];
        let index = *objects[frame.object as usize].get_or_insert_with(|| {
            *self.objects.entry(key_of(object)).or_insert_with(|| {
                merged.push(object.clone());
                self.page_sizes.push(recording.info.page_size);
                merged.len() as u32 - 1
            })
        });
        let symbol = frame.symbol.map(|it| {
            let name = &recording.strings[it as usize];
            strings.add(match object.kind {
                ObjectKind::Kernel => crate::symbolize::demangle(name),
                _ => text::printable(name),
            })
        });
        frames.add(Frame {
            object: index,
            symbol,
            ..*frame
        })
    }

    fn add_owner(
        &mut self,
        recording: &Recording,
        stack: u32,
        task: Option<u32>,
        origin: u32,
    ) -> u32 {
        let mut string = |bytes: &[u8]| self.profile.strings.add(text::printable(bytes));
        let stack = &recording.stacks[stack as usize];
        let task = task.map(|it| recording.tasks[it as usize]);
        let from = |least| task.filter(|_| self.keep >= least);
        let owner = Owner {
            side: self.side,
            origin,
            cgroup: task
                .and_then(|it| it.cgroup)
                .map_or(0, |it| string(&recording.strings[it as usize])),
            pid: from(Keep::Processes).map_or(0, |it| it.pid),
            tid: from(Keep::Processes)
                .filter(|it| self.keep >= Keep::Threads || it.tid == it.pid)
                .map_or(0, |it| it.tid),
            thread: string(&recording.strings[stack.thread as usize]),
            source: string(&recording.sources[stack.source as usize].name),
        };
        self.profile.owners.add(owner)
    }

    fn add_origin(&mut self, recording: &Recording) -> u32 {
        if self.keep == Keep::Stacks {
            return 0;
        }
        let labels = recording.info.labels.iter();
        self.profile.origins.add(Origin {
            host: text::printable(&recording.info.host),
            labels: labels
                .map(|(key, value)| (text::printable(key), text::printable(value)))
                .collect(),
        })
    }

    /// Returns the profile's stack for each of `sums.pairs`.
    fn add_stacks(
        &mut self,
        recording: &mut Recording,
        sums: &Sums,
        frames: &mut [Option<u32>],
    ) -> Result<Vec<u32>, ReadError> {
        // The recording's frames are renumbered where they are, and those of new stacks move up
        // over the rest. So a single large recording takes its memory only once.
        let mut all = std::mem::take(&mut self.profile.stack_frames);
        let (base, mut end) = (all.len(), all.len());
        let own = std::mem::take(&mut recording.stack_frames);
        if base + own.len() > MAX_STACK_FRAMES || base > 0 && all.try_reserve(own.len()).is_err() {
            return Err(ReadError::TooLarge);
        }
        if base == 0 {
            all = own
        } else {
            all.extend(own)
        }

        let mut pairs: Vec<_> = (0..)
            .zip(sums.pairs.iter())
            .map(|(index, &pair)| (pair, index))
            .collect();
        pairs.sort_unstable();
        let (mut pairs, mut of_pair) = (pairs.into_iter().peekable(), vec![0; sums.pairs.len()]);
        let mut objects = vec![None; recording.objects.len()];
        let mut owners = HashMap::default();
        let origin = self.add_origin(recording);
        let mut shares = Vec::new();
        for (index, stack) in (0..).zip(&recording.stacks) {
            let whole = sums
                .of_stack
                .get(index as usize)
                .filter(|it| it.samples > 0);
            shares.extend(whole.map(|&amount| (None, amount)));
            while let Some(((_, task), pair)) = pairs.next_if(|((stack, _), _)| *stack == index) {
                shares.push((Some((task, pair)), sums.of_pair[pair as usize]));
            }
            if shares.is_empty() {
                continue;
            }
            let range = end..end + stack.frames.len();
            for (to, from) in range.clone().zip(stack.frames.clone()) {
                let frame = all[base + from] as usize;
                let add = || self.add_frame(recording, &recording.frames[frame], &mut objects);
                all[to] = *frames[frame].get_or_insert_with(add);
            }
            for (part, amount) in shares.drain(..) {
                let task = part.map(|(task, _)| task);
                let owner = owners.entry((stack.thread, stack.source, task));
                let owner =
                    *owner.or_insert_with(|| self.add_owner(recording, index, task, origin));
                let frames = range.start as u32..range.end as u32;
                let (merged, is_new) = self.add_stack(
                    Stack {
                        owner,
                        end: stack.end,
                        amount,
                        frames,
                    },
                    &all,
                );
                end = if is_new { range.end } else { end };
                if let Some((_, pair)) = part {
                    of_pair[pair as usize] = merged;
                }
            }
        }
        all.truncate(end);
        self.profile.stack_frames = all;
        Ok(of_pair)
    }

    /// Returns its index, and whether it is new.
    fn add_stack(&mut self, stack: Stack, all: &[u32]) -> (u32, bool) {
        let key = |it: &Stack| {
            (
                it.owner,
                it.end,
                &all[it.frames.start as usize..it.frames.end as usize],
            )
        };
        let stacks = &mut self.profile.stacks;
        let entry = self.stacks.entry(
            self.state.hash_one(key(&stack)),
            |&index| key(&stacks[index as usize]) == key(&stack),
            |&index| self.state.hash_one(key(&stacks[index as usize])),
        );
        match entry {
            Entry::Occupied(old) => {
                stacks[*old.get() as usize].amount.add(stack.amount);
                (*old.get(), false)
            }
            Entry::Vacant(free) => {
                stacks.push(stack);
                (*free.insert(stacks.len() as u32 - 1).get(), true)
            }
        }
    }

    pub fn finish(self, locator: &Locator) -> Result<Profile> {
        let Self {
            mut profile,
            page_sizes,
            packed,
            ..
        } = self;
        profile.name_frames(&page_sizes, packed, locator)?;
        Ok(profile)
    }
}
