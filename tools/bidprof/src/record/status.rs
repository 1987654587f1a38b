// SPDX-License-Identifier: GPL-2.0

//! The live line and the summary.

use std::io::{self, IsTerminal, Write};

use bidprof_format::{Progress, Source, SourceKind};

use super::collector::Collector;
use super::target::Target;
use crate::cli;
use crate::text::{self, say};

const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Status {
    output: String,
    quiet: bool,
    live: bool,
}

fn totals(collector: &Collector, progress: &Progress) -> String {
    format!(
        "{} in {:.1} s, {} lost, {:.1}% raw frames, {} KiB",
        text::count(collector.samples, "sample"),
        progress.duration as f64 / 1e9,
        progress.lost_samples,
        text::percent(collector.user_frames.raw, collector.user_frames.total),
        collector.writer.bytes_written().div_ceil(1024),
    )
}

impl Status {
    pub fn begin(options: &cli::Record, target: &Target, sources: &[Source]) -> Self {
        let how = match sources {
            [source] if source.kind != SourceKind::Probe => {
                format!(
                    "{} Hz by {}",
                    source.frequency,
                    text::printable(&source.name)
                )
            }
            probes => text::count(probes.len() as u64, "probe"),
        };
        if !options.quiet {
            say!("recording {target} at {how}; Ctrl-C stops");
        }
        Self {
            output: text::path(&options.output),
            quiet: options.quiet,
            live: !options.quiet && io::stderr().is_terminal(),
        }
    }

    pub fn update(&self, collector: &Collector, progress: &Progress) {
        self.draw(|| totals(collector, progress));
    }

    fn draw(&self, line: impl FnOnce() -> String) {
        if self.live {
            let _ = io::stderr().write_all(format!("{CLEAR_LINE}{}\r", line()).as_bytes());
        }
    }

    pub fn end(self, collector: &Collector, progress: &Progress, unfollowed: u64) {
        self.draw(String::new);
        if !self.quiet {
            say!("{}: {}", self.output, totals(collector, progress));
        }
        if progress.lost_samples > 0 {
            say!(
                "warning: {} came faster than bidprof could take them; lower -F, or filter the probe",
                text::count(progress.lost_samples, "sample")
            );
        }
        if progress.lost_events > 0 {
            say!(
                "warning: the kernel dropped {} of mappings and forks; some frames may lack names",
                text::count(progress.lost_events, "record")
            );
        }
        if unfollowed > 0 {
            say!("warning: too many processes at once, {unfollowed} were not followed; use -a");
        }
    }
}
