// SPDX-License-Identifier: GPL-2.0

//! The loop that drains the rings, and its end.

use std::io;
use std::process::ExitCode;
use std::rc::Rc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};

use super::collector::Collector;
use super::series::Losses;
use super::signals::Signals;
use super::status::Status;
use super::target::Target;
use crate::capture::bpf::{Attached, Recorder};
use crate::capture::rings::Rings;
use crate::clock::{self, MILLISECOND, SECOND, Time};
use crate::{cli, text};

/// A kill loses at most this much of the recording.
const FLUSH_INTERVAL: Time = 250 * MILLISECOND;
/// How long the end waits for workers: when a time or a signal ended the run, and otherwise.
const HURRIED_GRACE: Time = 10 * SECOND;
const GRACE: Time = 60 * SECOND;
/// How long the command runs on after its time, for its files to be opened.
const COMMAND_GRACE: Time = 2 * SECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    TargetEnded,
    TimeUp,
    Signal,
}

pub struct Session {
    recorder: Rc<Recorder>,
    rings: Rings,
    collector: Collector,
    signals: Signals,
    status: Status,
    start: Time,
    /// All events up to here have been handled.
    drained: Time,
    module_loads: u64,
    /// What had been lost when the current file began.
    losses_before: Losses,
}

impl Session {
    pub fn new(
        recorder: Rc<Recorder>,
        rings: Rings,
        collector: Collector,
        signals: Signals,
        status: Status,
        start: Time,
    ) -> Self {
        Self {
            recorder,
            rings,
            collector,
            signals,
            status,
            start,
            drained: start,
            module_loads: 0,
            losses_before: [0, 0],
        }
    }

    /// Counts the waits of those of these threads, given with their process, that are blocked.
    pub fn adopt_blocked(&mut self, threads: &[(u32, u32)]) {
        let adopt = |&&(pid, tid): &&(u32, u32)| {
            self.recorder.await_thread(tid) && self.collector.waits.adopt(pid, tid, self.start)
        };
        let blocked = threads.iter().filter(adopt).count();
        if blocked > 0 {
            self.collector.warnings.add(format!(
                "the recording began with {} blocked; such a wait counts from then on, and has no \
                 stack but the kernel function that it is in",
                text::count(blocked as u64, "thread")
            ));
        }
    }

    pub fn run(
        mut self,
        options: &cli::Record,
        mut attached: Attached,
        mut target: Target,
    ) -> Result<ExitCode> {
        let stopped = self.record(options, &mut attached, &mut target);
        let stop = *stopped.as_ref().unwrap_or(&Stop::TimeUp);

        // Detaching takes a while. Its samples are kept, but a wait ends with the recording.
        let end = clock::now();
        self.drain(end);
        self.collector.split_waits(end);
        drop(attached);
        if !options.off_cpu {
            self.drain(clock::now());
        }
        self.end_file(end);

        let mut deadline = clock::now()
            + if stop == Stop::TargetEnded {
                GRACE
            } else {
                HURRIED_GRACE
            };
        let command_deadline = clock::now() + COMMAND_GRACE;
        self.wait(&mut deadline, |it| {
            it.is_settled() || clock::now() > command_deadline
        });
        let exit_code = target.end(stop == Stop::Signal);
        self.collector.let_go();
        self.wait(&mut deadline, Collector::is_done);
        self.collector.write_all();
        for path in self.collector.binaries.unfinished() {
            let name = text::printable(&path);
            self.collector
                .warnings
                .add(format!("cannot read {name}: it took too long"));
        }
        self.pass_warnings();

        let written = stopped.map(drop).and(self.close(if stop == Stop::Signal {
            clock::now() + HURRIED_GRACE
        } else {
            Time::MAX
        }));
        self.status
            .end(&self.collector.series, end - self.start, self.losses()[0]);
        written.with_context(|| {
            format!(
                "{} is cut off; `report` reads what was written",
                self.status.output
            )
        })?;
        exit_code
    }

    fn record(
        &mut self,
        options: &cli::Record,
        attached: &mut Attached,
        target: &mut Target,
    ) -> io::Result<Stop> {
        let after = |time: Time, span: Option<Duration>| {
            time.saturating_add(span.map_or(Time::MAX, clock::span))
        };
        let (limit, mut file_end) = (
            after(self.start, options.duration),
            after(self.start, options.rotate),
        );
        let (mut next_flush, mut next_settle) = (self.start, None);
        self.collector.series.begin_file(self.start, [0, 0])?;
        loop {
            let next = next_flush
                .min(limit)
                .min(file_end)
                .min(next_settle.unwrap_or(Time::MAX));
            let has_exited = self
                .rings
                .wait(next.saturating_sub(clock::now()), target.exit_fd())?;
            let now = clock::now();
            if self.signals.take() {
                return Ok(Stop::Signal);
            } else if has_exited && target.note_exit() {
                return Ok(Stop::TargetEnded);
            } else if now >= limit && file_end >= limit {
                return Ok(Stop::TimeUp);
            }

            self.drain(now.min(file_end));
            if self.collector.series.is_nearly_full() && options.rotate.is_none() {
                self.collector.warnings.add(
                    "the recording ends here, as more would not fit in one file; use --rotate",
                );
                return Ok(Stop::TimeUp);
            }
            if now >= file_end || self.collector.series.is_nearly_full() {
                self.rotate()?;
                // After a pause, such as a suspend, there is one long file rather than many.
                file_end = after(self.drained, options.rotate).max(now.min(limit));
            }
            next_settle = self.collector.settle(self.drained);
            if now >= next_flush {
                next_flush = now + FLUSH_INTERVAL;
                self.sample_new_cpus(attached);
                self.pass_warnings();
                let (losses, oldest) = (self.losses(), self.collector.oldest_unwritten());
                self.collector.series.flush(now, losses, oldest)?;
                self.status
                    .update(&self.collector.series, now - self.start, losses[0]);
            }
        }
    }

    fn drain(&mut self, until: Time) {
        let Self {
            recorder,
            collector,
            ..
        } = self;
        let module_loads = recorder.counters().module_loads;
        if std::mem::replace(&mut self.module_loads, module_loads) != module_loads {
            collector.kernel.forget_modules();
        }
        self.rings
            .drain(until, |time, event| collector.handle(time, event));
        self.drained = until;

        // What the BPF programs may have missed.
        let changes = collector.processes.take_changes();
        if recorder.follows_forks {
            changes
                .ended
                .into_iter()
                .for_each(|(pid, time)| recorder.unfollow(pid, time));
            changes
                .born
                .into_iter()
                .for_each(|(pid, time)| _ = recorder.follow(pid, time));
        }
    }

    fn rotate(&mut self) -> io::Result<()> {
        self.collector.split_waits(self.drained);
        self.end_file(self.drained);
        self.pass_warnings();
        self.collector.warnings.forget();
        self.collector
            .series
            .begin_file(self.drained, self.losses_before)
    }

    fn losses(&self) -> Losses {
        [
            self.recorder.counters().lost_samples + self.collector.waits.lost,
            self.collector.lost_events,
        ]
    }

    fn end_file(&mut self, end: Time) {
        let (losses, warnings) = (self.losses(), &self.collector.warnings);
        let [samples, events] = [0, 1].map(|it| losses[it] - self.losses_before[it]);
        self.status.warn_of_losses(samples, events);
        if let unfollowed @ 1.. = self.recorder.counters().unfollowed {
            warnings.add(format!(
                "too many processes at once, {unfollowed} may not have been followed; use -a"
            ));
        }
        if let skipped @ 1.. = self.recorder.skipped_runs() {
            warnings.add(format!(
                "the kernel skipped {skipped} hits on a busy CPU; some may be of recorded processes"
            ));
        }
        self.collector.series.end_file(end, losses);
        self.losses_before = losses;
    }

    fn sample_new_cpus(&mut self, attached: &mut Attached) {
        for cpu in self.rings.notice_new_cpus() {
            // Whatever was mapped on it meanwhile went unseen.
            self.collector.processes.clear();
            self.collector
                .warnings
                .add(match self.recorder.tick_on(cpu, attached) {
                    Ok(()) => format!(
                        "a CPU came online meanwhile; the first moments of CPU {cpu} are missing"
                    ),
                    Err(error) => format!(
                        "a CPU came online meanwhile, but CPU {cpu} cannot be sampled: {error:#}"
                    ),
                });
        }
    }

    fn pass_warnings(&mut self) {
        for warning in self.collector.warnings.take() {
            self.status.warn(&warning);
            self.collector.series.warn(&warning);
        }
    }

    /// Lets the workers go on until `is_done` or the deadline, which a signal brings forward.
    fn wait(&mut self, deadline: &mut Time, is_done: impl Fn(&Collector) -> bool) {
        let mut pause = Duration::from_millis(1);
        loop {
            self.collector.settle(clock::now());
            if is_done(&self.collector) || clock::now() >= *deadline {
                return;
            }
            if self.signals.take() {
                *deadline = (*deadline).min(clock::now() + SECOND);
            }
            sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(16));
        }
    }

    /// Waits for a slow disk or pipe.
    fn close(&mut self, mut deadline: Time) -> io::Result<()> {
        self.collector.series.close_all()?;
        while !self.collector.series.is_closed()? {
            if self.signals.take() {
                deadline = deadline.min(clock::now() + SECOND);
            } else if clock::now() > deadline {
                return Err(io::Error::other("interrupted while it was being written"));
            }
            sleep(Duration::from_millis(1));
        }
        Ok(())
    }
}
