// SPDX-License-Identifier: GPL-2.0

//! The files that one run writes: a single one, or with `--rotate` one after another.
//!
//! A file stays open after its time span has ended, until its queued samples have arrived, and the
//! *fingerprints* of its binaries: content hashes, which are computed in the background.

use std::fs::File;
use std::io;
use std::sync::Arc;

use bidprof_format::{Info, Progress, Source};

use super::kernel_frames::KernelFrames;
use super::pending::PendingSample;
use super::rotation::Rotation;
use super::sink::{self, Sink, SinkThread};
use super::user_frames::{FrameCounts, UserFrames};
use super::writer::FileWriter;
use crate::clock::{self, SECOND, Time};
use crate::objects::binaries::Binaries;
use crate::whole_share::WholeShare;

/// How long a file waits for fingerprints after its time span has ended.
const FINGERPRINT_TIMEOUT: Time = 60 * SECOND;

pub enum RecordingOutput {
    File(File),
    Folder(Arc<Rotation>),
}

/// What has been lost since the run began.
#[derive(Clone, Copy, Default)]
pub struct Losses {
    pub samples: u64,
    /// Records of mappings, forks and exits.
    pub events: u64,
}

/// The sums over all files of the run.
#[derive(Default)]
pub struct RunTotals {
    pub samples: u64,
    pub user_frames: FrameCounts,
    pub whole_stacks: WholeShare,
    pub losses: Losses,
    pub files: u64,
    /// The size of the closed files.
    closed_bytes: u64,
}

struct OpenRecording {
    writer: FileWriter,
    user_frames: UserFrames,
    kernel_frames: KernelFrames,
    progress: Progress,
    /// Set once the next file has taken over, or the run has ended.
    end: Option<Time>,
}

pub struct RecordingFiles {
    output: RecordingOutput,
    info: Info,
    sources: Vec<Source>,
    binaries: Arc<Binaries>,
    /// The oldest first. The last one is the current file.
    open: Vec<OpenRecording>,
    /// The threads that are writing the rest of closed files.
    closing: Vec<SinkThread>,
    pub totals: RunTotals,
}

impl RecordingFiles {
    pub fn new(
        output: RecordingOutput,
        info: Info,
        sources: Vec<Source>,
        binaries: &Arc<Binaries>,
    ) -> Self {
        Self {
            output,
            info,
            sources,
            binaries: binaries.clone(),
            open: Vec::new(),
            closing: Vec::new(),
            totals: RunTotals::default(),
        }
    }

    pub fn begin_file(&mut self, start: Time) -> io::Result<()> {
        self.info.start_time = clock::unix_time(start);
        if let Some(boot) = &mut self.info.boot {
            boot.start = start;
        }
        let sink = match &self.output {
            RecordingOutput::File(file) => Sink::start(file.try_clone()?),
            RecordingOutput::Folder(rotation) => Sink::start(rotation.file(clock::wall(start))),
        };
        self.open.push(OpenRecording {
            writer: FileWriter::new(sink?, &self.info, &self.sources, start),
            user_frames: UserFrames::new(self.binaries.clone()),
            kernel_frames: KernelFrames::default(),
            progress: Progress::default(),
            end: None,
        });
        self.totals.files += 1;
        Ok(())
    }

    /// Extends the current file up to `now`, and charges the new losses to it.
    pub fn advance(&mut self, now: Time, losses: Losses) {
        let before = std::mem::replace(&mut self.totals.losses, losses);
        if let Some(file) = self.open.last_mut() {
            file.progress.duration = now.saturating_sub(file.writer.start);
            file.progress.lost_samples += losses.samples - before.samples;
            file.progress.lost_events += losses.events - before.events;
        }
    }

    /// Ends the current file, and returns its duration and its own losses.
    pub fn end_file(&mut self, end: Time, losses: Losses) -> Option<Progress> {
        self.advance(end, losses);
        let file = self.open.last_mut()?;
        file.end = Some(end);
        Some(file.progress)
    }

    /// Writes a sample to the file that covers its time.
    pub fn write(&mut self, pending: &PendingSample) {
        let index = self
            .open
            .iter()
            .rposition(|it| it.writer.start <= pending.time);
        let Some(file) = self.open.get_mut(index.unwrap_or(0)) else {
            return;
        };
        let (sample, totals, writer) = (&pending.sample, &mut self.totals, &mut file.writer);
        file.kernel_frames.push(pending, writer);
        let mut end = sample.stack_end;
        if sample.has_user_stack() {
            end = file
                .user_frames
                .push(pending, writer, &mut totals.user_frames);
        }
        writer.sample(pending, end);
        totals.samples += 1;
        if sample.has_user_stack() || pending.wait.is_some() {
            let weight = pending.wait.or(pending.ran).unwrap_or(1);
            totals.whole_stacks.add(end, weight);
        }
    }

    pub fn warn(&mut self, warning: &str) {
        self.open.iter_mut().for_each(|it| it.writer.warn(warning));
    }

    /// Sends what has been written to the disk, and closes the ended files that wait for nothing.
    /// `oldest_unwritten` is the time of the oldest queued sample.
    pub fn flush(&mut self, now: Time, oldest_unwritten: Time) -> io::Result<()> {
        for file in &mut self.open {
            file.writer.flush(&file.progress)?;
        }
        let is_complete = |file: &OpenRecording| {
            file.end.is_some_and(|end| {
                end < oldest_unwritten
                    && (!file.writer.awaits_fingerprints() || now > end + FINGERPRINT_TIMEOUT)
            })
        };
        while let Some(index) = self.open.iter().position(is_complete) {
            self.close(index)?;
        }
        self.join_finished_writers()
    }

    fn close(&mut self, index: usize) -> io::Result<()> {
        let file = self.open.remove(index);
        let (bytes, sink) = file.writer.finish(&file.progress)?;
        self.totals.closed_bytes += bytes;
        self.closing.push(sink.close()?);
        Ok(())
    }

    pub fn close_all(&mut self) -> io::Result<()> {
        (0..self.open.len()).try_for_each(|_| self.close(0))
    }

    fn join_finished_writers(&mut self) -> io::Result<()> {
        while let Some(index) = self.closing.iter().position(SinkThread::is_finished) {
            sink::join(self.closing.remove(index))?;
        }
        Ok(())
    }

    /// Waits until all closed files are on the disk. Fails if writing one has failed.
    pub fn wait_for_disk(&mut self, mut is_interrupted: impl FnMut() -> bool) -> io::Result<()> {
        let mut joined = Ok(());
        clock::poll_until(|| {
            joined = self.join_finished_writers();
            joined.is_err() || self.closing.is_empty() || is_interrupted()
        });
        if joined.is_ok() && !self.closing.is_empty() {
            return Err(io::Error::other("interrupted while it was being written"));
        }
        joined
    }

    pub fn is_near_format_limit(&self) -> bool {
        let current = self.open.last();
        current.is_some_and(|it| it.writer.is_near_format_limit())
    }

    /// The size of all files so far.
    pub fn bytes(&self) -> u64 {
        let open = self.open.iter().map(|it| it.writer.bytes_written());
        self.totals.closed_bytes + open.sum::<u64>()
    }
}
