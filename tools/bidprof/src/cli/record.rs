// SPDX-License-Identifier: GPL-2.0

//! The flags of `bidprof record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueHint, value_parser};

use crate::endpoint::Endpoint;

#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true).multiple(true))]
pub struct Record {
    /// Write the recording to FILE, or with `-` to standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,

    /// Samples a second on each CPU [default: 999, or the kernel's limit if that is lower]
    #[arg(short = 'F', long, value_name = "HZ")]
    #[arg(value_parser = value_parser!(u32).range(1..), conflicts_with_all = ["bpf", "probe"])]
    pub frequency: Option<u32>,

    /// Record where threads are blocked and for how long, not where they run
    #[arg(long, conflicts_with_all = ["frequency", "bpf", "probe"])]
    pub off_cpu: bool,

    /// Record both where threads run and where they wait, weighed in time
    #[arg(long, conflicts_with_all = ["off_cpu", "bpf", "probe"])]
    pub wall: bool,

    /// Walk user stacks by frame pointers, even where the kernel can unwind them
    #[arg(long)]
    pub frame_pointers: bool,

    /// Stop after this long, and end CMD
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    pub duration: Option<Duration>,

    /// Record running processes, with their threads and children
    #[arg(short, long, group = "target", value_parser = value_parser!(u32).range(1..1 << 31))]
    #[arg(value_name = "PID[,PID]...", value_delimiter = ',', conflicts_with_all = ["all", "cgroup"])]
    pub pid: Vec<u32>,

    /// Record what runs in this cgroup or below it, such as /system.slice/nginx.service
    #[arg(long, group = "target", value_name = "PATH", value_hint = ValueHint::DirPath)]
    pub cgroup: Option<PathBuf>,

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

    /// Remove the binaries that were sampled the longest ago, to keep the store within SIZE
    #[arg(long, value_name = "SIZE", value_parser = size, conflicts_with = "no_store")]
    pub max_store: Option<u64>,

    /// Begin a new file this often. -o is then a folder
    #[arg(long, value_name = "SECONDS", value_parser = period)]
    pub rotate: Option<Duration>,

    /// Remove the oldest files, pushed ones first, to keep the folder within SIZE, such as 500M
    #[arg(long, value_name = "SIZE", value_parser = size, requires = "rotate")]
    pub max_size: Option<u64>,

    /// Send each finished file to this OTLP/HTTP server, as `bidprof push` does
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url, requires = "rotate")]
    pub push: Option<Endpoint>,

    /// Keep a label in the recording, such as service=web
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,

    /// Print only warnings and errors
    #[arg(short, long)]
    pub quiet: bool,

    /// Run and record this command, with its threads and children
    #[arg(group = "target", value_name = "CMD", trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments, conflicts_with_all = ["all", "pid", "cgroup"])]
    pub command: Vec<OsString>,
}

impl Record {
    pub fn records_waits(&self) -> bool {
        self.off_cpu || self.wall
    }

    pub fn writes_to_stdout(&self) -> bool {
        matches!(self.output.to_str(), Some("-" | "/dev/stdout"))
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, _)| !key.is_empty())
        .ok_or("expected KEY=VALUE, such as service=web")?;
    if text.len() > 4096 {
        return Err("a label has at most 4096 bytes");
    }
    Ok((key.into(), value.into()))
}

fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.to_ascii_uppercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let prefix = unit.strip_suffix("IB").or(unit.strip_suffix('B'));
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|it| *it == prefix.unwrap_or(unit));
    let bytes = match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) => number * 1024f64.powi(power as i32),
        _ => 0.0,
    };
    (bytes >= 1.0)
        .then_some(bytes as u64)
        .ok_or("expected a size above 0, such as 500M or 2G")
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let period = seconds(text)?;
    (period >= Duration::from_millis(100))
        .then_some(period)
        .ok_or("a file lasts at least 0.1 seconds")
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
    fn a_size_has_a_binary_unit_in_either_case() {
        let sizes = ["7", "7B", "1.5k", "2 MiB", "1gb", "0.1", "M", "1KK"].map(super::size);
        let expected = [7, 7, 1536, 2 << 20, 1 << 30, 0, 0, 0];
        assert_eq!(sizes.map(|it| it.unwrap_or(0)), expected);
    }

    #[test]
    fn record_takes_one_target_and_sane_numbers() {
        for good in [
            "-a",
            "-p 1 -d 0.5",
            "-F 99 -- ls -l",
            "--probe a=b -a",
            "-a --wall -F 99",
            "-p 1,2 -p 3 --off-cpu --label a=b=c",
            "--cgroup /x --rotate 60 --max-size 1.5G --max-store 500MiB",
        ] {
            assert!(parses(&format!("record -o f {good}")), "{good}");
        }
        for bad in [
            "-F 99",
            "-a -p 1",
            "-p 1,",
            "--cgroup /x -p 1",
            "--cgroup /x -- ls",
            "-a --off-cpu -F 9",
            "-a --wall --off-cpu",
            "-a --wall --probe a=b",
            "-a --label a",
            "-a --label =b",
            "-a --rotate 0.01",
            "-a --max-size 1G",
            "-a --max-store 1X",
            "-a --max-store 0",
            "-a -- ls",
            "-p 0",
            "-p 4294967295",
            "-a -F 0",
            "-a --push http://a",
            "-a --rotate 1 --push a:4318",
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
