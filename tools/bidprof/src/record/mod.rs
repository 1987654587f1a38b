// SPDX-License-Identifier: GPL-2.0

//! `bidprof record`.
//!
//! A BPF program sends each stack to a ring, and the kernel sends mappings, forks and exits to
//! another. `session` drains them in the order of time into `collector`, which adds what it knows
//! of the process. `series` turns that into frames, and `recording` writes them.

mod collector;
mod kernel_frames;
mod push_process;
mod recording;
mod retention;
mod rotation;
mod series;
mod session;
mod signals;
mod sink;
mod status;
mod target;
mod user_frames;
mod waits;

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use bidprof_format::{Boot, Info};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::capture::bpf::{Recorder, Trigger};
use crate::capture::probes::Probes;
use crate::capture::requirements;
use crate::capture::rings::Rings;
use crate::objects::binaries::Binaries;
use crate::objects::kernel::{self, KernelSymbols};
use crate::objects::store::Store;
use crate::private::Output;
use crate::text::say;
use crate::warnings::Warnings;
use crate::{cli, clock, procfs};
use collector::Collector;
use push_process::PushProcess;
use rotation::Rotation;
use series::{Place, Series};
use session::Session;
use signals::Signals;
use status::Status;
use target::Target;

pub fn run(options: &cli::Record) -> Result<ExitCode> {
    let pusher = PushProcess::start(options)?;
    let mut rotation = None;
    let recorded = record(options, &mut rotation);
    pusher.map(PushProcess::finish).transpose()?;
    let Some(Err(loss)) = rotation.map(Rotation::finish) else {
        return recorded;
    };
    say!("error: {loss}");
    // The command's own failure comes first.
    recorded.map(|code| {
        if code == ExitCode::SUCCESS {
            ExitCode::FAILURE
        } else {
            code
        }
    })
}

/// Sets `rotation` once it has opened a folder.
fn record(options: &cli::Record, rotation: &mut Option<Rotation>) -> Result<ExitCode> {
    let warnings = Warnings::default();
    let probes = Probes::parse(&options.bpf, &options.probe)?;
    let mut target = Target::new(options, &warnings)?;
    let trigger = match (options.off_cpu, probes.is_empty()) {
        (true, _) => Trigger::Waits,
        (false, true) => Trigger::Ticks {
            frequency: options.frequency,
        },
        (false, false) => Trigger::Probes(probes.kinds()),
    };
    requirements::check(matches!(trigger, Trigger::Ticks { .. }).then_some(options.frequency))?;
    let store = store(options)?;
    let (mut output, place) = open_output(options, rotation)?;
    let signals = Signals::catch()?;
    let open_files = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: open_files.maximum,
            ..open_files
        },
    )?;

    let recorder = Rc::new(Recorder::load(
        target.scope(),
        &trigger,
        options.frame_pointers,
    )?);
    let probes = probes.load(&recorder)?;
    let rings = Rings::open(&recorder)?;
    let asked = recorder.clone();
    let mut kernel = KernelSymbols::new(
        Box::new(move |it| asked.kernel_name(it)),
        kernel::image_start(),
    );
    // One may be unloaded before its first sample is seen.
    for function in recorder.bpf_functions() {
        kernel.add(0, function.address, function.size, function.name.as_bytes());
    }
    requirements::need("/proc/kallsyms", "CONFIG_KALLSYMS=y")
        .unwrap_or_else(|error| warnings.add(format!("kernel frames will have no names: {error}")));
    let binaries = Binaries::new(store.as_ref(), options.max_store, &warnings);
    let series = Series::new(place, info(options, &target));
    let mut collector = Collector::new(series, binaries, kernel, warnings, target.is_everything());
    let running = target.follow_running(&recorder)?;
    collector.scan(&running);
    collector.binaries.work(clock::now());

    let before = clock::now();
    let attached = match trigger {
        Trigger::Ticks { frequency } => recorder.attach_ticks(&rings.cpus(), frequency)?,
        Trigger::Probes(_) => probes.attach(&recorder)?,
        Trigger::Waits => recorder.attach_waits()?,
    };
    let start = if options.off_cpu {
        before
    } else {
        clock::now()
    };
    if let Some(pid) = target.start(open_files, options.writes_to_stdout())? {
        recorder.follow(pid, clock::now());
        collector.processes.expect(pid);
    }
    output.as_mut().map(Output::commit).transpose()?;
    collector.series.sources.clone_from(&attached.sources);
    let status = Status::begin(options, &target, &attached.sources);

    let mut session = Session::new(recorder, rings, collector, signals, status, start);
    if options.off_cpu {
        session.adopt_blocked(&target.threads(&running));
    }
    session.run(options, attached, target)
}

fn open_output(
    options: &cli::Record,
    rotation: &mut Option<Rotation>,
) -> Result<(Option<Output>, Place)> {
    if options.rotate.is_some() {
        ensure!(
            options.output != Path::new("-"),
            "with --rotate, -o is a folder, and cannot be standard output"
        );
        let opened = Rotation::open(&options.output, options.max_size, options.push.is_some())?;
        return Ok((None, Place::Folder(rotation.insert(opened).clone())));
    }
    let output = Output::open(&options.output)?;
    let file = output.file()?;
    ensure!(
        !file.is_terminal(),
        "a recording is binary; send it to a file or a pipe, not to the terminal"
    );
    Ok((Some(output), Place::File(file)))
}

fn store(options: &cli::Record) -> Result<Option<Store>> {
    let advice = "there is no place for the store, as HOME is not set; give --store or --no-store";
    (!options.no_store)
        .then(|| Store::locate(options.store.as_deref()).context(advice))
        .transpose()
}

fn info(options: &cli::Record, target: &Target) -> Info {
    let system = rustix::system::uname();
    let mut labels: Vec<(Vec<u8>, Vec<u8>)> = Vec::new();
    for (key, value) in &options.label {
        labels.retain(|(earlier, _)| earlier != key.as_bytes());
        labels.push((key.clone().into(), value.clone().into()));
    }
    Info {
        start_time: 0,
        page_size: rustix::param::page_size() as u64,
        subject: target.to_string().into_bytes(),
        kernel_release: system.release().to_bytes().to_vec(),
        host: system.nodename().to_bytes().to_vec(),
        labels,
        boot: procfs::boot_id().map(|id| Boot { id, start: 0 }),
    }
}
