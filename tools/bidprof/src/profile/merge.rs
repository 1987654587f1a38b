// SPDX-License-Identifier: GPL-2.0

//! Reads recordings into a profile, one at a time. Only distinct stacks take memory.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use bidprof_format::{Ending, MAX_WEIGHT, Reader, Recording, Sample};

use super::builder::{Builder, Sums};
use super::selection::{Selected, Selection};
use super::{Amount, Filter, Keep, Profile, Side, TimelineSample, Unit};
use crate::symbolize::Locator;
use crate::text;

/// Distinct ones. Naming a frame takes some hundred bytes, and an object may take a process.
const MAX_FRAMES: usize = 1 << 23;
const MAX_OBJECTS: usize = 1 << 17;
/// More would not fit in a browser either.
const MAX_EVENTS: usize = 20_000_000;

pub struct Merger<'a> {
    builder: Builder,
    selection: Selection<'a>,
    total: Amount,
    /// The first recording that has a unit, that unit, and its rate.
    first: Option<(String, Unit, u64)>,
}

impl<'a> Merger<'a> {
    pub fn new(filter: &'a Filter, keep: Keep) -> Self {
        Self {
            builder: Builder::new(keep),
            selection: Selection::new(filter, None),
            total: Amount::default(),
            first: None,
        }
    }

    /// Times in the filter count from `start`, or else from that of the next recording.
    pub fn begin(&mut self, side: Side, start: Option<u64>) {
        self.builder.profile.has_base |= side == Side::Base;
        self.builder.side = side;
        self.selection = Selection::new(self.selection.filter, start);
    }

    /// Fails if the filter left nothing of this side's samples.
    pub fn end(&mut self) -> Result<()> {
        let span = self.selection.end()?;
        if self.builder.side == Side::Main {
            let about = &mut self.builder.profile.about;
            (about.span, about.left_out) = (span, self.selection.filtered_out);
        }
        Ok(())
    }

    /// Returns, for each of the recording's frames that is used, the profile's frame.
    pub fn add(&mut self, name: &str, input: impl Read) -> Result<Vec<Option<u32>>> {
        let unreadable = || format!("cannot read {name}");
        let mut reader = Reader::new(input).with_context(unreadable)?;
        let (filter, keep) = (self.selection.filter, self.builder.keep);
        let needs_more = filter.needs_tasks() || filter.needs_times() || keep >= Keep::Processes;
        ensure!(
            reader.recording().version > 1 || !needs_more,
            "{name} has format version 1, which keeps no times, processes, threads or cgroups; \
             only --comm can slice it"
        );
        let first_event = self.builder.profile.events.len();
        let mut sums = Sums::default();
        while let Some(sample) = reader.next_sample().with_context(unreadable)? {
            self.count(reader.recording(), &sample, &mut sums)?;
        }
        let mut recording = reader.finish().with_context(unreadable)?;
        self.check_unit(name, &recording)?;
        self.describe(name, &recording)?;
        let mut frames = vec![None; recording.frames.len()];
        let stacks = self
            .builder
            .add_stacks(&mut recording, &sums, &mut frames)
            .with_context(unreadable)?;
        for event in &mut self.builder.profile.events[first_event..] {
            event.stack = stacks[event.stack as usize];
        }
        ensure!(
            self.builder.profile.frames.len() <= MAX_FRAMES
                && self.builder.profile.objects.len() <= MAX_OBJECTS,
            "with {name}, the report passes the limit of {MAX_FRAMES} distinct frames or of \
             {MAX_OBJECTS} binaries; take a slice with --from and --to, --pid or --comm"
        );
        self.builder
            .add_packed_names(name, &recording.packed_names, &frames);
        Ok(frames)
    }

    fn count(&mut self, recording: &Recording, sample: &Sample, sums: &mut Sums) -> Result<()> {
        let Some(Selected { time, amount }) = self.selection.select(recording, sample)? else {
            return Ok(());
        };
        self.total.add(amount);
        let Builder { profile, keep, .. } = &mut self.builder;
        let task = if *keep > Keep::Stacks {
            sample.task
        } else {
            None
        };
        let Some(pair) = sums.add(sample.stack, task, amount) else {
            return Ok(());
        };
        ensure!(
            profile.events.len().max(pair as usize + 1) < MAX_EVENTS,
            "over {MAX_EVENTS} samples would have to be kept apart; \
             take a slice with --from and --to, --pid or --comm"
        );
        if *keep == Keep::Timeline {
            // `add` replaces the pair by the profile's stack, once that is known.
            profile.events.push(TimelineSample {
                time,
                nanoseconds: amount.nanoseconds,
                stack: pair,
            });
        }
        Ok(())
    }

    fn check_unit(&mut self, name: &str, recording: &Recording) -> Result<()> {
        let profile = &mut self.builder.profile;
        for source in &recording.sources {
            let unit = Unit::of(source);
            let (first, first_unit, rate) = self.first.get_or_insert_with(|| {
                (profile.unit, profile.about.frequency) = (unit, source.frequency);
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
                profile.unit = Unit::CpuTime;
            }
        }
        ensure!(
            profile.unit.weight(self.total) <= MAX_WEIGHT,
            "with {name}, the samples add up to more than can be counted"
        );
        Ok(())
    }

    fn describe(&mut self, name: &str, recording: &Recording) -> Result<()> {
        let (info, progress) = (&recording.info, &recording.progress);
        let duration = self.selection.end_recording(recording)?;
        let Profile { about, strings, .. } = &mut self.builder.profile;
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
        let overlap = self.selection.overlaps.finish(name, recording);
        for warning in ending
            .into_iter()
            .chain(overlap)
            .chain(lost)
            .chain(recorded)
        {
            about.warnings.add(warning);
        }
        if self.builder.side == Side::Base {
            return Ok(());
        }

        if about.recordings == 0 {
            about.subject = text::printable(&info.subject);
        }
        about.recordings += 1;
        about.duration = about.duration.saturating_add(duration);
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

    pub fn finish(self, locator: &Locator) -> Result<Profile> {
        self.builder.finish(locator)
    }
}
