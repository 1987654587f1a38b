// SPDX-License-Identifier: GPL-2.0

//! What `record` prints: the live line, the warnings and the summary.

use std::io::{self, IsTerminal, Write};

use bidprof_format::{Progress, Source, SourceKind};

use super::recording_files::RecordingFiles;
use super::target::RecordTarget;
use crate::cli;
use crate::clock::Time;
use crate::text::{self, percent, say};

const CLEAR_LINE: &str = "\r\x1b[K";

pub struct StatusLine<'a> {
    options: &'a cli::Record,
    kind: SourceKind,
    /// Whether to draw the live line.
    is_live: bool,
}

impl<'a> StatusLine<'a> {
    pub fn begin(options: &'a cli::Record, target: &RecordTarget, sources: &[Source]) -> Self {
        let Source {
            kind,
            frequency,
            ref name,
        } = sources[0];
        let how = match kind {
            SourceKind::OffCpu => "off the CPU".into(),
            SourceKind::Running => format!(
                "on and off the CPU, at {frequency} Hz by {}",
                text::printable(name)
            ),
            SourceKind::Probe => format!("at {}", text::count(sources.len() as u64, "probe")),
            _ => format!("at {frequency} Hz by {}", text::printable(name)),
        };
        if !options.quiet {
            say!("recording {target} {how}; Ctrl-C stops");
        }
        let is_live = !options.quiet && io::stderr().is_terminal();
        Self {
            options,
            kind,
            is_live,
        }
    }

    fn summary(&self, files: &RecordingFiles, duration: Time) -> String {
        let totals = &files.totals;
        let noun = if self.options.off_cpu {
            "wait"
        } else {
            "sample"
        };
        let mut line = format!(
            "{} in {:.1} s, {} lost, {:.1}% raw frames",
            text::count(totals.samples, noun),
            duration as f64 / 1e9,
            totals.losses.samples,
            percent(totals.user_frames.raw, totals.user_frames.all),
        );
        if let Some(share) = totals.whole_stacks.percent() {
            line += &format!(", {share:.1}% whole stacks");
        }
        line += &format!(", {} KiB", files.bytes().div_ceil(1024));
        if totals.files > 1 {
            line += &format!(" in {} files", totals.files);
        }
        line
    }

    pub fn update(&self, files: &RecordingFiles, duration: Time) {
        self.draw(&self.summary(files, duration));
    }

    fn draw(&self, line: &str) {
        if self.is_live {
            let _ = io::stderr().write_all(format!("{CLEAR_LINE}{line}\r").as_bytes());
        }
    }

    pub fn warn(&self, warning: &str) {
        self.draw("");
        say!("warning: {warning}");
    }

    /// These warnings are only printed. The file has the counts themselves.
    pub fn warn_of_losses(&self, file: Progress) {
        if file.lost_samples > 0 {
            let samples = text::count(file.lost_samples, "sample");
            let remedy = match self.kind {
                SourceKind::OffCpu | SourceKind::Running => "record fewer processes",
                SourceKind::Probe => "filter the probe",
                _ => "lower -F",
            };
            self.warn(&format!(
                "{samples} came faster than bidprof could take them; {remedy}"
            ));
        }
        if file.lost_events > 0 {
            let records = text::count(file.lost_events, "record");
            self.warn(&format!(
                "the kernel dropped {records} of mappings and forks; some frames may lack names"
            ));
        }
    }

    pub fn end(&self, files: &RecordingFiles, duration: Time) {
        self.draw("");
        let (options, totals) = (self.options, &files.totals);
        if !options.quiet {
            say!(
                "{}: {}",
                text::path(&options.output),
                self.summary(files, duration)
            );
            let none_unwound =
                totals.user_frames.all > 0 && totals.whole_stacks.percent().is_none();
            if none_unwound && !options.frame_pointers {
                say!(
                    "user stacks were walked by frame pointers, and end at code without them; \
                     whole ones need a 64-bit program, and a kernel with \
                     CONFIG_UNWIND_USER_EH_FRAME=y"
                );
            }
        }
        if matches!(self.kind, SourceKind::CpuClock | SourceKind::Cycles) && totals.samples == 0 {
            say!(
                "no samples: nothing ran on a CPU for long enough; --off-cpu shows where threads wait"
            );
        }
    }
}
