// SPDX-License-Identifier: GPL-2.0

//! Decides how much of each sample counts: what passes the filter, and is in no earlier recording.

use std::ops::Range;

use anyhow::{Result, ensure};
use bidprof_format::{Recording, Sample, Unit};

use super::Amount;
use super::filter::{Filter, FilterMatches};
use super::overlap::{Overlaps, Uncounted};

/// The part of a sample that counts.
pub struct Selected {
    /// Nanoseconds since 1970.
    pub time: u64,
    pub amount: Amount,
}

/// Selects the samples of one side of a comparison.
pub struct Selection<'a> {
    pub filter: &'a Filter,
    pub overlaps: Overlaps,
    /// The filter's relative times count from this time.
    start: Option<u64>,
    /// From the first recording's start to the last one's end.
    span: Option<Range<u64>>,
    matches: FilterMatches,
    has_selected: bool,
    /// The number of samples that the filter left out.
    pub filtered_out: u64,
}

impl<'a> Selection<'a> {
    /// The filter's times count from `start`, or else from the start of the first recording.
    pub fn new(filter: &'a Filter, start: Option<u64>) -> Self {
        Self {
            filter,
            overlaps: Overlaps::default(),
            start,
            span: None,
            matches: FilterMatches::default(),
            has_selected: false,
            filtered_out: 0,
        }
    }

    fn window(&mut self, recording: &Recording) -> Result<Range<u64>> {
        self.filter
            .window(*self.start.get_or_insert(recording.info.start_time))
    }

    pub fn select(&mut self, recording: &Recording, sample: &Sample) -> Result<Option<Selected>> {
        let source = recording.source_of(sample);
        let has_length = source.kind.unit() == Unit::Nanoseconds;
        let (origin, start) = (recording.info.start_time, sample.time.unwrap_or(0));
        let length = if has_length { sample.weight.max(1) } else { 1 };
        let mut span = start..start.saturating_add(length);
        if self.filter.needs_times() {
            // Only the part of a wait that lies in the window counts.
            let window = self.window(recording)?;
            span.start = span.start.max(window.start.saturating_sub(origin));
            span.end = span.end.min(window.end.saturating_sub(origin));
        }
        self.matches.has_sample_in_window |= !span.is_empty();
        if !self.filter.accepts(recording, sample, &mut self.matches) || span.is_empty() {
            self.filtered_out = self.filtered_out.saturating_add(sample.count);
            return Ok(None);
        }
        let Some(Uncounted { start, length }) = self.overlaps.uncounted(recording, sample, span)
        else {
            return Ok(None);
        };
        self.has_selected = true;
        let nanoseconds = if has_length {
            length.min(sample.weight)
        } else {
            let period = 1_000_000_000u64.checked_div(source.frequency);
            period.unwrap_or(0).saturating_mul(sample.count)
        };
        Ok(Some(Selected {
            time: origin.saturating_add(start),
            amount: Amount {
                samples: sample.count,
                nanoseconds,
            },
        }))
    }

    /// Call it after a recording's last sample. Returns how many nanoseconds of the recording lie
    /// within the filter's times.
    pub fn end_recording(&mut self, recording: &Recording) -> Result<u64> {
        let start = recording.info.start_time;
        let end = start.saturating_add(recording.progress.duration);
        let span = self.span.get_or_insert(start..end);
        *span = span.start.min(start)..span.end.max(end);
        let window = self.window(recording)?;
        Ok(end.min(window.end).saturating_sub(start.max(window.start)))
    }

    /// The recordings' span within the filter's times. Fails if the filter left no sample.
    pub fn end(&self) -> Result<Range<u64>> {
        let span = self.span.clone().unwrap_or_default();
        ensure!(
            self.has_selected || self.filtered_out == 0,
            self.filter.explain(&self.matches, &span)
        );
        let window = self.filter.window(self.start.unwrap_or(0))?;
        let start = span.start.max(window.start);
        Ok(start..span.end.min(window.end).max(start))
    }
}
