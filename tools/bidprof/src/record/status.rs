// SPDX-License-Identifier: GPL-2.0

//! The live line, the warnings and the summary.

use std::io::{self, IsTerminal, Write};

use bidprof_format::{Source, SourceKind};

use super::series::Series;
use super::target::Target;
use crate::cli;
use crate::clock::Time;
use crate::text::{self, percent, say};

const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Status {
    pub output: String,
    quiet: bool,
    live: bool,
    wants_unwinder: bool,
    /// What to do about lost samples.
    remedy: &'static str,
}

fn totals(series: &Series, duration: Time, lost: u64) -> String {
    let totals = &series.totals;
    let noun = if series.sources[0].kind == SourceKind::OffCpu {
        "wait"
    } else {
        "sample"
    };
    let mut line = format!(
        "{} in {:.1} s, {lost} lost, {:.1}% raw frames",
        text::count(totals.samples, noun),
        duration as f64 / 1e9,
        percent(totals.raw_frames, totals.user_frames),
    );
    if let Some(share) = totals.whole.percent() {
        line += &format!(", {share:.1}% whole stacks");
    }
    line += &format!(", {} KiB", series.bytes().div_ceil(1024));
    if totals.files > 1 {
        line += &format!(" in {} files", totals.files);
    }
    line
}

impl Status {
    pub fn begin(options: &cli::Record, target: &Target, sources: &[Source]) -> Self {
        let source = &sources[0];
        let (how, remedy) = match source.kind {
            SourceKind::OffCpu => ("off the CPU".into(), "record fewer processes"),
            SourceKind::Probe => (
                format!("at {}", text::count(sources.len() as u64, "probe")),
                "filter the probe",
            ),
            _ => (
                format!(
                    "at {} Hz by {}",
                    source.frequency,
                    text::printable(&source.name)
                ),
                "lower -F",
            ),
        };
        if !options.quiet {
            say!("recording {target} {how}; Ctrl-C stops");
        }
        Self {
            output: text::path(&options.output),
            quiet: options.quiet,
            live: !options.quiet && io::stderr().is_terminal(),
            wants_unwinder: !options.frame_pointers,
            remedy,
        }
    }

    pub fn update(&self, series: &Series, duration: Time, lost: u64) {
        self.draw(|| totals(series, duration, lost));
    }

    fn draw(&self, line: impl FnOnce() -> String) {
        if self.live {
            let _ = io::stderr().write_all(format!("{CLEAR_LINE}{}\r", line()).as_bytes());
        }
    }

    pub fn warn(&self, warning: &str) {
        self.draw(String::new);
        say!("warning: {warning}");
    }

    /// The recording has these counts too.
    pub fn warn_of_losses(&self, samples: u64, events: u64) {
        if samples > 0 {
            let samples = text::count(samples, "sample");
            self.warn(&format!(
                "{samples} came faster than bidprof could take them; {}",
                self.remedy
            ));
        }
        if events > 0 {
            let records = text::count(events, "record");
            self.warn(&format!(
                "the kernel dropped {records} of mappings and forks; some frames may lack names"
            ));
        }
    }

    pub fn end(&self, series: &Series, duration: Time, lost: u64) {
        self.draw(String::new);
        let is_sampling = matches!(
            series.sources[0].kind,
            SourceKind::CpuClock | SourceKind::Cycles
        );
        if !self.quiet {
            say!("{}: {}", self.output, totals(series, duration, lost));
            let totals = &series.totals;
            if self.wants_unwinder && totals.user_frames > 0 && totals.whole.percent().is_none() {
                say!(
                    "user stacks were walked by frame pointers, and end at code without them; \
                     whole ones need a 64-bit program, and a kernel with \
                     CONFIG_UNWIND_USER_EH_FRAME=y"
                );
            }
        }
        if is_sampling && series.totals.samples == 0 {
            say!(
                "no samples: nothing ran on a CPU for long enough; --off-cpu shows where threads wait"
            );
        }
    }
}
