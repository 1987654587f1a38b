// SPDX-License-Identifier: GPL-2.0

//! The main loop of a recording, and its orderly end.

use std::io;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::collector::Collector;
use super::recording_files::{Losses, RecordingFiles};
use super::signals::Signals;
use super::status::StatusLine;
use super::target::RecordTarget;
use crate::capture::bpf::{Attachments, Recorder};
use crate::capture::rings::Rings;
use crate::clock::{self, MILLISECOND, SECOND, Time};
use crate::warnings::Warnings;
use crate::{cli, text};

/// A kill loses at most this much of the recording.
const FLUSH_INTERVAL: Time = 250 * MILLISECOND;
/// How long to wait for the workers after the recorded processes have exited.
const TIMEOUT_AFTER_EXIT: Time = 60 * SECOND;
/// How long to wait after `-d` or a signal has stopped the recording.
const TIMEOUT_AFTER_STOP: Time = 10 * SECOND;
/// How long the command may run on after the recording, so that its files can be opened.
const COMMAND_TIMEOUT: Time = 2 * SECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
enum StopReason {
    TargetExited,
    TimeUp,
    Signal,
}

/// A recording whose programs are attached.
pub struct Session<'a> {
    pub options: &'a cli::Record,
    pub target: RecordTarget,
    pub attached: Attachments,
    pub recorder: Rc<Recorder>,
    pub rings: Rings,
    pub collector: Collector,
    pub files: RecordingFiles,
    pub signals: Signals,
    pub status: StatusLine<'a>,
    pub warnings: Warnings,
    pub start: Time,
    /// The number of module loads that the collector has been told of.
    pub module_loads: u64,
}

impl Session<'_> {
    pub fn run(mut self) -> Result<ExitCode> {
        let recorded = self.record();
        let reason = *recorded.as_ref().unwrap_or(&StopReason::TimeUp);

        // Detaching takes a while. Samples from that time are kept, but waits end here.
        let end = clock::now();
        self.drain(end);
        self.collector.split_waits(end, &mut self.files);
        self.attached = Attachments::default();
        if !self.options.records_waits() {
            self.drain(clock::now());
        }
        self.end_file(end);

        let exit_code = self.finish_work(reason);
        let written = recorded.and(self.close_files(reason));
        self.status.end(&self.files, end - self.start);
        let name = text::path(&self.options.output);
        written.context(format!(
            "{name} is cut off; `report` reads what was written"
        ))?;
        exit_code
    }

    fn record(&mut self) -> io::Result<StopReason> {
        let after = |time: Time, span: Option<Duration>| {
            time.saturating_add(span.map_or(Time::MAX, clock::nanoseconds))
        };
        let file_length = self.options.rotate;
        let run_end = after(self.start, self.options.duration);
        let mut file_end = after(self.start, file_length);
        let (mut next_flush, mut next_poll) = (self.start, Time::MAX);
        self.files.begin_file(self.start)?;
        loop {
            let next = next_flush.min(next_poll).min(file_end).min(run_end);
            let timeout = next.saturating_sub(clock::now());
            let has_exited = self.rings.wait(timeout, self.target.exit_fd())?;
            let now = clock::now();
            if self.signals.take() {
                return Ok(StopReason::Signal);
            } else if has_exited && self.target.note_exit() {
                return Ok(StopReason::TargetExited);
            } else if now >= run_end && file_end >= run_end {
                return Ok(StopReason::TimeUp);
            }

            let drained = now.min(file_end);
            self.drain(drained);
            if self.files.is_near_format_limit() && file_length.is_none() {
                self.warnings.add(
                    "the recording ends here, as more would not fit in one file; use --rotate",
                );
                return Ok(StopReason::TimeUp);
            }
            if now >= file_end || self.files.is_near_format_limit() {
                self.rotate(drained)?;
                // After a pause, such as a suspend, write one long file rather than many.
                file_end = after(drained, file_length).max(now.min(run_end));
            }
            next_poll = self.collector.poll(drained, &mut self.files);
            if now >= next_flush {
                next_flush = now + FLUSH_INTERVAL;
                self.sample_new_cpus();
                self.report_warnings();
                self.files.advance(now, self.losses());
                self.files.flush(now, self.collector.oldest_unwritten())?;
                self.status.update(&self.files, now - self.start);
            }
        }
    }

    /// Handles all events up to `until`.
    fn drain(&mut self, until: Time) {
        let module_loads = self.recorder.counters().module_loads;
        if std::mem::replace(&mut self.module_loads, module_loads) != module_loads {
            self.collector.forget_modules();
        }
        let lost_events = self.collector.losses().events;
        let handle = |time, event| self.collector.handle(time, event, &mut self.files);
        self.rings.drain(until, handle);
        if self.collector.losses().events != lost_events {
            self.add_missed_processes();
        }

        // The BPF programs can miss a fork or an exit, so correct their map from perf's records.
        let changes = self.collector.take_process_changes();
        if self.recorder.follows_forks {
            for (pid, time) in changes.ended {
                self.recorder.unfollow(pid, time);
            }
            for (pid, time) in changes.forked {
                self.recorder.follow(pid, time);
            }
        }
    }

    /// The BPF programs know of the forks whose records were missed.
    fn add_missed_processes(&mut self) {
        for pid in self.recorder.followed() {
            self.collector.add_stale(pid);
        }
    }

    fn rotate(&mut self, time: Time) -> io::Result<()> {
        self.collector.split_waits(time, &mut self.files);
        self.end_file(time);
        self.report_warnings();
        self.warnings.forget();
        self.files.begin_file(time)
    }

    fn losses(&self) -> Losses {
        let mut losses = self.collector.losses();
        losses.samples += self.recorder.counters().lost_samples;
        losses
    }

    fn end_file(&mut self, end: Time) {
        let progress = self.files.end_file(end, self.losses());
        self.status.warn_of_losses(progress.unwrap_or_default());
        if let unfollowed @ 1.. = self.recorder.counters().unfollowed {
            self.warnings.add(format!(
                "too many processes at once, {unfollowed} may not have been followed; use -a"
            ));
        }
        if let skipped @ 1.. = self.recorder.skipped_runs() {
            self.warnings.add(format!(
                "the kernel skipped {skipped} hits on a busy CPU; some may be of recorded processes"
            ));
        }
    }

    fn sample_new_cpus(&mut self) {
        for cpu in self.rings.add_new_cpus() {
            // The mappings that were made on this CPU until now have been missed.
            self.collector.forget_processes();
            self.add_missed_processes();
            let effect = match self.recorder.start_sampling_on(cpu, &mut self.attached) {
                Ok(()) => format!("; the first moments of CPU {cpu} are missing"),
                Err(error) => format!(", but CPU {cpu} cannot be sampled: {error:#}"),
            };
            self.warnings
                .add(format!("a CPU came online meanwhile{effect}"));
        }
    }

    /// Prints the new warnings, and writes them to the open files.
    fn report_warnings(&mut self) {
        for warning in self.warnings.take() {
            self.status.warn(&warning);
            self.files.warn(&warning);
        }
    }

    /// Ends the command, lets the workers finish, and writes the last samples.
    fn finish_work(&mut self, reason: StopReason) -> Result<ExitCode> {
        let now = clock::now();
        let mut deadline = match reason {
            StopReason::TargetExited => now + TIMEOUT_AFTER_EXIT,
            StopReason::TimeUp | StopReason::Signal => now + TIMEOUT_AFTER_STOP,
        };
        self.wait_for_workers(&mut deadline, |collector| {
            !collector.needs_processes() || clock::now() > now + COMMAND_TIMEOUT
        });
        let exit_code = self.target.end(reason == StopReason::Signal);
        // This starts the last read of each perf map, which a runtime may write as it exits.
        self.collector.forget_processes();
        self.wait_for_workers(&mut deadline, Collector::is_done);
        self.collector.finish(&mut self.files);
        self.report_warnings();
        exit_code
    }

    /// Waits until `is_done` or the deadline. A signal brings the deadline forward.
    fn wait_for_workers(&mut self, deadline: &mut Time, is_done: impl Fn(&Collector) -> bool) {
        clock::poll_until(|| {
            self.collector.poll(clock::now(), &mut self.files);
            if is_done(&self.collector) || clock::now() >= *deadline {
                return true;
            }
            if self.signals.take() {
                *deadline = (*deadline).min(clock::now() + SECOND);
            }
            false
        });
    }

    /// Waits for a slow disk or pipe, with no time limit until a signal has come.
    fn close_files(&mut self, reason: StopReason) -> io::Result<()> {
        let mut deadline = match reason {
            StopReason::Signal => clock::now() + TIMEOUT_AFTER_STOP,
            StopReason::TargetExited | StopReason::TimeUp => Time::MAX,
        };
        self.files.close_all()?;
        self.files.wait_for_disk(|| {
            if self.signals.take() {
                deadline = deadline.min(clock::now() + SECOND);
            }
            clock::now() > deadline
        })
    }
}
