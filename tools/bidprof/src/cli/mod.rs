// SPDX-License-Identifier: GPL-2.0

//! The command line. The man page and the completions are made from it.

mod record;
mod report;
mod sharing;
mod stacks;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, value_parser};

pub use record::Record;
pub use report::{Format, Report, Symbols, Table};
pub use sharing::{Pack, Push};
pub use stacks::{Stacks, StacksFormat};

/// A profiler that records by build ID and symbolizes later, anywhere
///
/// bidprof records each user frame as an ELF build ID and a file offset. The profile stays
/// readable after the process has exited, and after its binary was deleted or replaced.
#[derive(Parser)]
#[command(name = "bidprof", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Sample a command, a process or the whole system (needs root)
    Record(Record),
    /// Show where each thread is now, without stopping or waking it (needs root)
    Stacks(Stacks),
    /// Name the frames of recordings, and print, draw or export them
    Report(Report),
    /// Put the names of its frames into a recording, for another machine
    Pack(Pack),
    /// Send the recordings in a folder to an OpenTelemetry server
    Push(Push),
    /// Print build IDs
    Id(Id),
    /// Print bidprof.h, which objects for `record --bpf` include
    Header,
    /// Print the man page
    Man,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Id {
    /// ELF files
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// The files that a process runs code from
    #[arg(short, long, value_parser = value_parser!(u32).range(1..1 << 31))]
    pub pid: Option<u32>,

    /// The running kernel
    #[arg(short, long)]
    pub kernel: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn parses(line: &str) -> bool {
        Cli::try_parse_from(["bidprof"].into_iter().chain(line.split(' '))).is_ok()
    }

    #[test]
    fn id_takes_one_kind_of_subject() {
        assert!(parses("id a b") && parses("id --pid 1") && parses("id --kernel"));
        assert!(!parses("id") && !parses("id a --kernel"));
    }
}
