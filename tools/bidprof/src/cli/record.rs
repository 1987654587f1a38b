// SPDX-License-Identifier: GPL-2.0

//! The flags of `bidprof record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueHint, value_parser};

#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true))]
pub struct Record {
    /// Write the recording to FILE
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,

    /// Samples a second on each CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 999)]
    #[arg(value_parser = value_parser!(u32).range(1..), conflicts_with_all = ["bpf", "probe"])]
    pub frequency: u32,

    /// Stop after this long, and end CMD
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    pub duration: Option<Duration>,

    /// Record a running process, with its threads and children
    #[arg(short, long, group = "target", value_parser = value_parser!(u32).range(1..1 << 31))]
    pub pid: Option<u32>,

    /// Record every process
    #[arg(short, long, group = "target")]
    pub all: bool,

    /// Attach the programs in this BPF object, and record a stack when one returns non-zero
    #[arg(long, value_name = "OBJECT.o")]
    pub bpf: Vec<PathBuf>,

    /// Record a stack each time that POINT is passed: kprobe/FUNCTION[+OFFSET],
    /// kretprobe/FUNCTION, uprobe/FILE:FUNCTION[+OFFSET], uretprobe/FILE:FUNCTION,
    /// tracepoint/CATEGORY/NAME or NAME=FUNCTION[+OFFSET]
    #[arg(long, value_name = "POINT", verbatim_doc_comment)]
    pub probe: Vec<String>,

    /// Keep sampled binaries in DIR [default: $BIDPROF_STORE, else ~/.cache/bidprof]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub store: Option<PathBuf>,

    /// Keep no binaries
    #[arg(short = 'N', long, conflicts_with = "store")]
    pub no_store: bool,

    /// Print only warnings and errors
    #[arg(short, long)]
    pub quiet: bool,

    /// Run and record this command, with its threads and children
    #[arg(group = "target", value_name = "CMD", trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a number of seconds above 0, such as 10 or 0.5")
}

#[cfg(test)]
mod tests {
    use crate::cli::tests::parses;

    #[test]
    fn record_takes_one_target_and_sane_numbers() {
        for good in ["-a", "-p 1 -d 0.5", "-F 99 -- ls -l", "--probe a=b -a"] {
            assert!(parses(&format!("record -o f {good}")), "{good}");
        }
        for bad in [
            "-F 99",
            "-a -p 1",
            "-a -- ls",
            "-p 0",
            "-p 4294967295",
            "-a -F 0",
            "-a -d 0",
            "-a -d nan",
            "-a -d 1e99",
            "-a -d 1,5",
            "-a -F 9 --probe a=b",
            "-a --no-store --store d",
        ] {
            assert!(!parses(&format!("record -o f {bad}")), "{bad}");
        }
    }
}
