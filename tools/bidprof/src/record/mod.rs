// SPDX-License-Identifier: GPL-2.0

//! `bidprof record`.
//!
//! A BPF program sends each stack to a ring, and the kernel sends mappings, forks and exits
//! to another. `rings` merges them by time, and `collector` writes the recording.

mod collector;
mod status;
mod target;
mod user_frames;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use bidprof_format::{Info, Progress, Writer};
use rustix::process::{Resource, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::capture::bpf::Recorder;
use crate::capture::probes::Probes;
use crate::capture::rings::Rings;
use crate::capture::{requirements, sample_rings};
use crate::objects::binaries::Binaries;
use crate::objects::kallsyms::KernelSymbols;
use crate::objects::store::{Keeper, Store};
use crate::private::Output;
use crate::text::{self, say};
use crate::{cli, procfs};
use collector::Collector;
use status::Status;
use target::Target;

/// A kill loses at most this much of the recording.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);

pub fn run(options: &cli::Record) -> Result<ExitCode> {
    let probes = Probes::parse(&options.bpf, &options.probe)?;
    let mut target = Target::new(options)?;
    requirements::check(probes.is_empty().then_some(options.frequency))?;
    let keeper = keeper(options)?;
    let interrupted = catch_signals()?;
    let mut output = Output::open(&options.output)?;

    let open_files = getrlimit(Resource::Nofile);
    let mut most_open_files = open_files;
    most_open_files.current = open_files.maximum;
    setrlimit(Resource::Nofile, most_open_files)?;

    let recorder = Recorder::load(target.scope(), &probes.kinds())?;
    let probes = probes.load(&recorder)?;
    let kernel_symbols = KernelSymbols::load();
    let mut rings = Rings::open(&recorder)?;
    let writer = Writer::new(output.file()?, &info(&target));
    let mut collector = Collector::new(writer, Binaries::new(keeper), kernel_symbols, options.all);
    match &target {
        Target::All => collector.scan(&procfs::processes()),
        Target::Process { pid, .. } => collector.scan(&recorder.follow_family(*pid)?),
        Target::Command { .. } => {}
    }

    let attached = if probes.is_empty() {
        recorder.attach_ticks(rings.cpus(), options.frequency)?
    } else {
        probes.attach(&recorder)?
    };
    let started = Instant::now();
    if let Some(pid) = target.start(open_files)? {
        collector.expect(pid);
    }
    output.commit()?;
    collector.begin(&attached.sources);
    let status = Status::begin(options, &target, &attached.sources);

    let progress = |collector: &Collector| Progress {
        duration: started.elapsed().as_nanos() as u64,
        lost_samples: recorder.counters().lost_samples,
        lost_events: collector.lost_events,
    };
    let limit = options.duration.unwrap_or(Duration::MAX);
    let mut next_flush = Duration::ZERO;
    let mut written = Ok(());
    while written.is_ok() && !interrupted.load(Ordering::Relaxed) {
        let elapsed = started.elapsed();
        if elapsed >= limit {
            break;
        } else if elapsed >= next_flush {
            next_flush = elapsed + FLUSH_INTERVAL;
            let progress = progress(&collector);
            written = collector.writer.flush(&progress);
            status.update(&collector, &progress);
        } else if rings.wait(next_flush.min(limit) - elapsed, target.exit_fd())? {
            break;
        } else {
            rings.drain(|event| collector.handle(event));
        }
    }

    // Detaching takes a while, but yields no samples.
    let duration = started.elapsed().as_nanos() as u64;
    drop(attached);
    rings.drain(|event| collector.handle(event));
    let progress = Progress {
        duration,
        ..progress(&collector)
    };
    let written = written.and_then(|()| collector.writer.finish(&progress));
    status.end(&collector, &progress, recorder.counters().unfollowed);
    if sample_rings::online_cpus() as usize > rings.cpus().len() {
        say!("warning: a CPU came online meanwhile; what ran on it is missing, or may lack names");
    }
    let exit_code = target.end(interrupted.load(Ordering::Relaxed));
    for failure in collector.close() {
        say!("warning: {failure:#}");
    }
    let name = text::path(&options.output);
    written.context(format!(
        "{name} is cut off; `report` reads what was written"
    ))?;
    exit_code
}

fn keeper(options: &cli::Record) -> Result<Option<Keeper>> {
    if options.no_store {
        return Ok(None);
    }
    let store = Store::locate(options.store.as_deref()).context(
        "there is no place for the store, as HOME is not set; give --store or --no-store",
    )?;
    Ok(Some(Keeper::start(store)))
}

/// Handlers, unlike ignored signals, do not pass to the command.
fn catch_signals() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::default();
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        if signal != SIGHUP || !is_ignored(SIGHUP) {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
    }
    // Then a file size limit is an error from `write`, as a full disk is.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(interrupted)
}

/// As nohup leaves SIGHUP.
fn is_ignored(signal: i32) -> bool {
    procfs::status(std::process::id(), "SigIgn")
        .and_then(|mask| u64::from_str_radix(&mask, 16).ok())
        .is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
}

fn info(target: &Target) -> Info {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Info {
        start_time: since_1970.as_nanos() as u64,
        page_size: rustix::param::page_size() as u64,
        subject: target.to_string().into_bytes(),
        kernel_release: rustix::system::uname().release().to_bytes().to_vec(),
        host: rustix::system::uname().nodename().to_bytes().to_vec(),
        labels: Vec::new(),
    }
}
