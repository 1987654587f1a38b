// SPDX-License-Identifier: GPL-2.0

//! The flags of `bidprof stacks`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, ValueEnum, ValueHint, value_parser};

use super::Symbols;

#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true))]
pub struct Stacks {
    /// The threads of these processes
    #[arg(short, long, group = "target", value_parser = value_parser!(u32).range(1..1 << 31))]
    #[arg(value_name = "PID[,PID]...", value_delimiter = ',')]
    pub pid: Vec<u32>,

    /// The threads in this cgroup or below it, such as /system.slice/nginx.service
    #[arg(long, group = "target", value_name = "PATH", value_hint = ValueHint::DirPath)]
    pub cgroup: Option<PathBuf>,

    /// Every thread
    #[arg(short, long, group = "target")]
    pub all: bool,

    /// What to print [default: text, or nothing with -o]
    #[arg(short, long, value_enum)]
    pub format: Option<StacksFormat>,

    /// Keep a recording in FILE, for `bidprof report`
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Also show an interpreter's own native frames, beside the Python functions that it runs
    #[arg(long)]
    pub all_frames: bool,
    #[command(flatten)]
    pub symbols: Symbols,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum StacksFormat {
    /// Each distinct stack with its threads, those in D state first
    #[default]
    Text,
    /// One line for each stack, with its number of threads
    Folded,
}

#[cfg(test)]
mod tests {
    use crate::cli::tests::parses;

    #[test]
    fn stacks_takes_one_target() {
        for good in ["-a", "-p 1,2 -p 3 -f folded", "--cgroup /x -o f"] {
            assert!(parses(&format!("stacks {good}")), "{good}");
        }
        for bad in ["-f text", "-a -p 1", "-a --cgroup /x", "-p 0", "-a -f svg"] {
            assert!(!parses(&format!("stacks {bad}")), "{bad}");
        }
    }
}
