// SPDX-License-Identifier: GPL-2.0

//! Finds what two recordings both hold, so that it counts once.

use std::ops::Range;

use bidprof_format::{Boot, Recording, Sample, SourceKind};
use foldhash::HashSet;

/// The files of one recorder can seem to overlap by this many nanoseconds of the wall clock.
const WALL_CLOCK_SLACK: u64 = 50_000_000;

/// The time, the processes and the probes that one recording covers.
struct Coverage {
    name: String,
    boot: Option<Boot>,
    host: Vec<u8>,
    start_time: u64,
    /// Nanoseconds.
    length: u64,
    subject: Vec<u8>,
    pids: HashSet<u32>,
    probes: Vec<Vec<u8>>,
}

impl Coverage {
    fn new(name: &str, recording: &Recording, length: u64) -> Self {
        let (info, sources) = (&recording.info, recording.sources.iter());
        let probes = sources.filter(|it| it.kind == SourceKind::Probe);
        Self {
            name: name.to_owned(),
            boot: info.boot,
            host: info.host.clone(),
            start_time: info.start_time,
            length,
            subject: info.subject.clone(),
            pids: recording.tasks.iter().map(|it| it.pid).collect(),
            probes: probes.map(|it| it.name.clone()).collect(),
        }
    }

    /// Whether this recording's recorder took such samples too, and of the same process.
    fn includes(&self, recording: &Recording, sample: &Sample) -> bool {
        let source = recording.source_of(sample);
        if source.kind == SourceKind::Probe && !self.probes.contains(&source.name) {
            return false;
        }
        let pid = sample.task.map(|it| recording.tasks[it as usize].pid);
        self.subject == b"all processes"
            || self.subject.starts_with(b"cgroup ") && self.subject == recording.info.subject
            || pid.is_some_and(|pid| self.pids.contains(&pid))
    }

    /// A guess for recordings that have no boot ID. It is only good for a warning, since two
    /// machines can have the same name, and a wall clock can be set back.
    fn seems_to_overlap(&self, other: &Self) -> bool {
        let end = |it: &Self| it.start_time.saturating_add(it.length);
        let shared = end(self).min(end(other));
        let shared = shared.saturating_sub(self.start_time.max(other.start_time));
        (self.boot.is_none() || other.boot.is_none())
            && shared > WALL_CLOCK_SLACK
            && self.host == other.host
            && self.probes == other.probes
            && (!self.pids.is_disjoint(&other.pids)
                || self.pids.is_empty() && self.subject == other.subject)
    }
}

/// An earlier recording of the same boot.
struct EarlierSpan {
    /// In `Overlaps::earlier`.
    index: usize,
    /// In nanoseconds from the start of the present recording.
    span: Range<u64>,
    is_overlapped: bool,
}

#[derive(Default)]
pub struct Overlaps {
    earlier: Vec<Coverage>,
    /// Sorted by start. Computed at the present recording's first sample.
    earlier_spans: Option<Vec<EarlierSpan>>,
    /// The end of the present recording's latest sample.
    end: u64,
}

/// The parts of a sample's time that no earlier recording has counted, in nanoseconds.
pub struct Uncounted {
    /// The start of the first part.
    pub start: u64,
    /// The length of all parts together.
    pub length: u64,
}

fn earlier_spans(earlier: &[Coverage], own: Option<Boot>) -> Vec<EarlierSpan> {
    let earlier_span = |(index, coverage): (usize, &Coverage)| {
        let (boot, own) = (coverage.boot?, own?);
        let start = boot.start.saturating_sub(own.start);
        let end = boot.start.saturating_add(coverage.length);
        let span = start..end.saturating_sub(own.start);
        (boot.id == own.id && !span.is_empty()).then_some(EarlierSpan {
            index,
            span,
            is_overlapped: false,
        })
    };
    let mut spans = Vec::from_iter(earlier.iter().enumerate().filter_map(earlier_span));
    spans.sort_by_key(|it| it.span.start);
    spans
}

impl Overlaps {
    /// `span` is the sample's time from the start of its recording, and is not empty.
    pub fn uncounted(
        &mut self,
        recording: &Recording,
        sample: &Sample,
        span: Range<u64>,
    ) -> Option<Uncounted> {
        self.end = self.end.max(span.end);
        let compute = || earlier_spans(&self.earlier, recording.info.boot);
        let spans = self.earlier_spans.get_or_insert_with(compute);
        let (mut position, mut first, mut length) = (span.start, None, 0);
        for it in spans.iter_mut().take_while(|it| it.span.start < span.end) {
            if it.span.end <= position || !self.earlier[it.index].includes(recording, sample) {
                continue;
            }
            it.is_overlapped = true;
            if position < it.span.start {
                first.get_or_insert(position);
                length += it.span.start - position;
            }
            position = it.span.end;
        }
        length += span.end.saturating_sub(position);
        let start = first.unwrap_or(position);
        (length > 0).then_some(Uncounted { start, length })
    }

    /// Call it after a recording's last sample. Returns a warning if the recording overlaps
    /// another.
    pub fn finish(&mut self, name: &str, recording: &Recording) -> Option<String> {
        let length = std::mem::take(&mut self.end).max(recording.progress.duration);
        let own = Coverage::new(name, recording, length);
        let warning = self.warning(&own);
        self.earlier_spans = None;
        self.earlier.push(own);
        warning
    }

    fn warning(&self, own: &Coverage) -> Option<String> {
        let (name, mut spans) = (&own.name, self.earlier_spans.iter().flatten());
        if let Some(span) = spans.find(|it| it.is_overlapped) {
            let other = &self.earlier[span.index].name;
            return Some(format!(
                "{name} overlaps {other}; what both recorded counts once"
            ));
        }
        let other = &self
            .earlier
            .iter()
            .find(|it| it.seems_to_overlap(own))?
            .name;
        Some(format!(
            "{name} seems to overlap {other}, and what both recorded counts twice; before format \
             version 3 that cannot be told for sure, so give only one of them"
        ))
    }
}
