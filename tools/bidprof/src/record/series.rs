// SPDX-License-Identifier: GPL-2.0

//! The files of one run. A file whose time is over stays open until all that it needs has come.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::rc::Rc;
use std::time::SystemTime;

use bidprof_format::{Info, Progress, Source};

use super::kernel_frames::{KernelFrames, KernelPlaces};
use super::recording::{ObjectKey, Recording};
use super::rotation::Rotation;
use super::sink::{Closing, Sink};
use super::user_frames::{SampleContext, UserFrames};
use crate::capture::events::Sample;
use crate::clock::{self, SECOND, Time};
use crate::objects::binaries::Binaries;
use crate::objects::kernel::KernelSymbols;
use crate::objects::memory::Memory;
use crate::process::cgroups::CgroupPath;
use crate::process::jit::Jit;
use crate::warnings::Warnings;
use crate::whole_share::WholeShare;

/// How long a finished file waits for fingerprints.
const PATIENCE: Time = 60 * SECOND;
const ALREADY_BLOCKED: &[u8] = b"[blocked since before the recording]";

/// A sample, with its process as it was then.
#[derive(Clone)]
pub struct Taken<'a> {
    pub sample: Sample<'a>,
    pub time: Time,
    /// How long the thread was blocked from `time` on.
    pub wait: Option<u64>,
    pub memory: Rc<Memory>,
    /// Set if a frame is in generated code.
    pub jit: Option<Rc<Jit>>,
    pub cgroup: Option<CgroupPath>,
    /// For a thread that was blocked from the start, and so has no stack: where it waits.
    pub channel: Option<Rc<[u8]>>,
    /// Empty unless it was set aside.
    pub kernel_places: KernelPlaces,
}

impl Taken<'_> {
    pub fn into_owned(self) -> Taken<'static> {
        Taken {
            sample: self.sample.into_owned(),
            time: self.time,
            wait: self.wait,
            memory: self.memory,
            jit: self.jit,
            cgroup: self.cgroup,
            channel: self.channel,
            kernel_places: self.kernel_places,
        }
    }
}

pub enum Place {
    File(File),
    Folder(Rotation),
}

/// Over all files.
#[derive(Default)]
pub struct Totals {
    pub samples: u64,
    pub user_frames: u64,
    pub raw_frames: u64,
    pub whole: WholeShare,
    pub files: u64,
    /// Of the files that have been closed.
    bytes: u64,
}

/// The samples and the records of mappings that have been lost since the run began.
pub type Losses = [u64; 2];

struct Open {
    recording: Recording,
    user_frames: UserFrames,
    kernel_frames: KernelFrames,
    losses_before: Losses,
    /// Set when its time is over.
    end: Option<(Time, Losses)>,
}

impl Open {
    fn progress(&self, now: Time, losses: Losses) -> Progress {
        let (end, losses) = self.end.unwrap_or((now, losses));
        Progress {
            duration: end.saturating_sub(self.recording.start),
            lost_samples: losses[0] - self.losses_before[0],
            lost_events: losses[1] - self.losses_before[1],
        }
    }
}

pub struct Series {
    place: Place,
    info: Info,
    pub sources: Vec<Source>,
    /// The oldest first.
    open: VecDeque<Open>,
    closing: Vec<Closing>,
    pub totals: Totals,
    /// Kept between samples only for its memory.
    stack: Vec<u32>,
}

impl Series {
    pub fn new(place: Place, info: Info) -> Self {
        Self {
            place,
            info,
            sources: Vec::new(),
            open: VecDeque::new(),
            closing: Vec::new(),
            totals: Totals::default(),
            stack: Vec::new(),
        }
    }

    pub fn begin_file(&mut self, start: Time, losses_before: Losses) -> io::Result<()> {
        let wall = clock::wall(start);
        self.info.start_time = wall
            .duration_since(SystemTime::UNIX_EPOCH)
            .map_or(0, clock::span);
        if let Some(boot) = &mut self.info.boot {
            boot.start = start;
        }
        let sink = match &self.place {
            Place::File(file) => Sink::start(file.try_clone()?),
            Place::Folder(rotation) => Sink::start(rotation.file(wall)),
        };
        self.open.push_back(Open {
            recording: Recording::new(sink?, &self.info, &self.sources, start),
            user_frames: UserFrames::new(),
            kernel_frames: KernelFrames::default(),
            losses_before,
            end: None,
        });
        self.totals.files += 1;
        Ok(())
    }

    pub fn end_file(&mut self, end: Time, losses: Losses) {
        if let Some(open) = self.open.back_mut() {
            open.end = Some((end, losses));
        }
    }

    pub fn write(
        &mut self,
        taken: &Taken<'_>,
        symbols: &mut KernelSymbols,
        binaries: &Binaries,
        warnings: &Warnings,
    ) {
        let Taken {
            sample, time, wait, ..
        } = taken;
        let newest_begun = self.open.iter().rposition(|it| it.recording.start <= *time);
        let Some(Open {
            recording,
            user_frames,
            kernel_frames,
            ..
        }) = self.open.get_mut(newest_begun.unwrap_or(0))
        else {
            return;
        };
        let (stack, totals) = (&mut self.stack, &mut self.totals);
        stack.clear();
        kernel_frames.append(taken, symbols, recording, stack);
        if let Some(channel) = &taken.channel {
            let names = [channel, ALREADY_BLOCKED]
                .into_iter()
                .filter(|name| !name.is_empty());
            stack.extend(names.map(|name| recording.named_frame(ObjectKey::Kernel, name)));
        }
        if sample.has_user_stack() {
            let context = SampleContext {
                sample,
                time: *time,
                memory: &taken.memory,
                jit: taken.jit.as_ref(),
                binaries,
                warnings,
            };
            let counts = user_frames.append(&context, recording, stack);
            totals.raw_frames += counts.raw;
            totals.user_frames += counts.all;
        }
        if sample.has_user_stack() || wait.is_some() {
            totals.whole.add(sample.head.end, wait.unwrap_or(1));
        }
        recording.sample(
            &sample.head,
            taken.cgroup.as_ref(),
            stack,
            *time,
            wait.unwrap_or(0),
        );
        totals.samples += 1;
    }

    pub fn warn(&mut self, warning: &str) {
        self.open
            .iter_mut()
            .for_each(|it| it.recording.warn(warning));
    }

    /// Writes out what there is. Closes each file that is over, unless it awaits fingerprints, or
    /// the sample taken at `oldest_unwritten`.
    pub fn flush(&mut self, now: Time, losses: Losses, oldest_unwritten: Time) -> io::Result<()> {
        for open in &mut self.open {
            open.recording.catch_up();
            open.recording.flush(&open.progress(now, losses))?;
        }
        let is_complete = |open: &Open| {
            open.end.is_some_and(|(end, _)| {
                end < oldest_unwritten
                    && (!open.recording.awaits_fingerprints() || now > end + PATIENCE)
            })
        };
        while let Some(index) = self.open.iter().position(is_complete) {
            self.close(index)?;
        }
        self.is_closed().map(drop)
    }

    fn close(&mut self, index: usize) -> io::Result<()> {
        if let Some(mut open) = self.open.remove(index) {
            open.recording.catch_up();
            let progress = open.progress(0, open.losses_before);
            let (bytes, sink) = open.recording.finish(&progress)?;
            self.totals.bytes += bytes;
            self.closing.push(sink.close());
        }
        Ok(())
    }

    /// Their time must be over.
    pub fn close_all(&mut self) -> io::Result<()> {
        (0..self.open.len()).try_for_each(|_| self.close(0))
    }

    /// Whether all files that were closed are on the disk.
    pub fn is_closed(&mut self) -> io::Result<bool> {
        while let Some(index) = self.closing.iter().position(Closing::is_done) {
            self.closing.remove(index).outcome()?;
        }
        Ok(self.closing.is_empty())
    }

    pub fn is_nearly_full(&self) -> bool {
        self.open
            .back()
            .is_some_and(|it| it.recording.is_nearly_full())
    }

    pub fn bytes(&self) -> u64 {
        self.totals.bytes
            + self
                .open
                .iter()
                .map(|it| it.recording.bytes_written())
                .sum::<u64>()
    }
}
