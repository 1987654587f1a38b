// SPDX-License-Identifier: GPL-2.0

//! Reads recordings into a profile, one at a time. Only distinct stacks take memory.

use std::io::Read;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use bidprof_format::{Ending, MAX_WEIGHT, Reader, Recording, Sample};

use super::builder::{Builder, FrameMap};
use super::packed::unpack;
use super::selection::Selection;
use super::sums::{SampleKey, Sums};
use super::{Amount, Filter, Granularity, Profile, Side, Unit};
use crate::symbolize::Locator;
use crate::text;

/// A longer timeline would not fit in a browser either.
const MAX_TIMELINE: usize = 20_000_000;
const SLICE_ADVICE: &str = "take a slice with --from and --to, --pid or --comm";

pub struct Merger<'a> {
    builder: Builder,
    selection: Selection<'a>,
    total: Amount,
    /// The name of the first recording that has a source. It decides the profile's unit.
    first: Option<String>,
}

impl Merger<'static> {
    pub fn unfiltered(granularity: Granularity) -> Self {
        static ALL: LazyLock<Filter> = LazyLock::new(Filter::default);
        Self::new(&ALL, granularity)
    }
}

impl<'a> Merger<'a> {
    pub fn new(filter: &'a Filter, granularity: Granularity) -> Self {
        Self {
            builder: Builder::new(granularity),
            selection: Selection::new(filter, None),
            total: Amount::default(),
            first: None,
        }
    }

    /// Leaves out an interpreter's native frames where a stack has its interpreted ones.
    pub fn fold_interpreters(&mut self, folds: bool) {
        self.builder.folds_interpreters = folds;
    }

    /// The profile of one recording alone.
    pub fn read_one(
        mut self,
        name: &str,
        input: impl Read,
        locator: &Locator,
    ) -> Result<(Profile, FrameMap)> {
        let frames = self.add(name, input)?;
        self.end_side()?;
        Ok((self.finish(locator)?, frames))
    }

    /// The filter's times count from `start`, or else from the start of the next recording.
    pub fn begin_side(&mut self, side: Side, start: Option<u64>) {
        self.builder.profile.has_base |= side == Side::Base;
        self.builder.side = side;
        self.selection = Selection::new(self.selection.filter, start);
    }

    /// Fails if the filter left out all of this side's samples.
    pub fn end_side(&mut self) -> Result<()> {
        let span = self.selection.end()?;
        if self.builder.side == Side::Main {
            let info = &mut self.builder.profile.info;
            (info.span, info.filtered_out) = (span, self.selection.filtered_out);
        }
        Ok(())
    }

    pub fn add(&mut self, name: &str, input: impl Read) -> Result<FrameMap> {
        let unreadable = || format!("cannot read {name}");
        let mut reader = Reader::new(input).with_context(unreadable)?;
        let filter = self.selection.filter;
        let needs_tasks =
            filter.needs_tasks() || self.builder.granularity >= Granularity::Processes;
        ensure!(
            reader.recording().version > 1 || !(needs_tasks || filter.needs_times()),
            "{name} has format version 1, which keeps no times, processes, threads or cgroups; \
             only --comm can slice it"
        );
        let mut sums = Sums::default();
        while let Some(sample) = reader.next_sample().with_context(unreadable)? {
            self.count(reader.recording(), &sample, &mut sums)?;
        }
        let mut recording = reader.finish().with_context(unreadable)?;
        self.check_unit(name, &recording)?;
        self.add_warnings(name, &recording);
        self.add_info(&recording)?;
        let frames = self.builder.add_stacks(&mut recording, sums);
        let frames = frames.map_err(|cause| anyhow!("with {name}, {cause}; {SLICE_ADVICE}"))?;
        let packed = &recording.packed_names;
        if !packed.is_empty() && unpack(packed, &frames, &mut self.builder.packed).is_none() {
            let warning = format!("the names that were packed into {name} are damaged");
            self.builder.profile.info.warnings.add(warning);
        }
        Ok(frames)
    }

    fn count(&mut self, recording: &Recording, sample: &Sample, sums: &mut Sums) -> Result<()> {
        let Some(selected) = self.selection.select(recording, sample)? else {
            return Ok(());
        };
        let Sample {
            stack, mut task, ..
        } = *sample;
        if self.builder.granularity == Granularity::Stacks {
            task = None;
        }
        let key = SampleKey { stack, task };
        self.total.add(selected.amount);
        sums.add(key, selected.amount);
        if self.builder.granularity == Granularity::Timeline {
            sums.timeline.push((key, selected));
        }
        let timeline = self.builder.profile.timeline.len() + sums.timeline.len();
        ensure!(
            timeline.max(sums.by_task.len()) <= MAX_TIMELINE,
            "over {MAX_TIMELINE} samples would have to be kept apart; {SLICE_ADVICE}"
        );
        Ok(())
    }

    fn check_unit(&mut self, name: &str, recording: &Recording) -> Result<()> {
        let profile = &mut self.builder.profile;
        for source in &recording.sources {
            let unit = Unit::of(source);
            let first = self.first.get_or_insert_with(|| {
                (profile.unit, profile.info.frequency) = (unit, source.frequency);
                name.to_owned()
            });
            let (expected, found) = (profile.unit.meaning(), unit.meaning());
            ensure!(
                found == expected,
                "the units differ: {first} holds {expected}, but {name} holds {found}"
            );
            if unit == Unit::Samples && source.frequency != profile.info.frequency {
                profile.unit = Unit::CpuTime;
            }
        }
        ensure!(
            profile.unit.weight(self.total) <= MAX_WEIGHT,
            "with {name}, the samples add up to more than can be counted"
        );
        Ok(())
    }

    fn add_warnings(&mut self, name: &str, recording: &Recording) {
        let mut warn = |warning| _ = self.builder.profile.info.warnings.add(warning);
        match recording.ending {
            Ending::Complete => {}
            Ending::CutOff => warn(format!("{name} is cut off; this is what it holds")),
            Ending::Damaged(byte) => warn(format!(
                "{name} is damaged at byte {byte}; this is what comes before"
            )),
        }
        if let Some(overlap) = self.selection.overlaps.finish(name, recording) {
            warn(overlap);
        }
        if recording.progress.lost_events > 0 {
            warn("records of mappings were lost; some frames may lack names".to_owned());
        }
        for warning in &recording.warnings {
            warn(format!("while recording: {}", text::printable(warning)));
        }
    }

    fn add_info(&mut self, recording: &Recording) -> Result<()> {
        let duration = self.selection.end_recording(recording)?;
        if self.builder.side == Side::Base {
            return Ok(());
        }
        for source in &recording.sources {
            let name = self.builder.add_string(text::printable(&source.name))?;
            self.builder.profile.info.sources.insert(name);
        }
        let (info, lost) = (
            &mut self.builder.profile.info,
            recording.progress.lost_samples,
        );
        if info.recordings == 0 {
            info.subject = text::printable(&recording.info.subject);
        }
        info.recordings += 1;
        info.duration = info.duration.saturating_add(duration);
        info.lost_samples = info.lost_samples.saturating_add(lost);
        Ok(())
    }

    pub fn finish(self, locator: &Locator) -> Result<Profile> {
        self.builder.finish(locator)
    }
}
