// SPDX-License-Identifier: GPL-2.0

//! `bidprof record`, and in `snapshot` the recording for `bidprof stacks`.
//!
//! A BPF program sends each stack to one ring, and perf sends mappings, forks and exits to another.
//! `session` reads them in the order of time, and passes them to `collector`. There `tracker` adds
//! the state of its process to each sample, and `pending` holds the sample until its files are
//! identified. Then `recording_files` picks the file, `kernel_frames` and `user_frames` make the
//! frames, and `writer` encodes them for a `sink`.

mod collector;
mod file_objects;
mod frame_target;
mod interpreted_frames;
mod interpreted_threads;
mod kernel_frames;
mod pending;
mod push_process;
mod recording_files;
mod resolved_frame;
mod retention;
mod rotation;
mod run_times;
mod session;
mod signals;
mod sink;
pub mod snapshot;
mod stack_table;
mod status;
mod target;
mod tracker;
mod user_frames;
mod waits;
mod writer;

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bidprof_format::{Boot, Info};
use foldhash::{HashMap, HashSet};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::capture::bpf::{Recorder, Trigger};
use crate::capture::probes::Probes;
use crate::capture::requirements;
use crate::capture::rings::Rings;
use crate::capture::threads::ThreadChoice;
use crate::clock::{SECOND, Time};
use crate::interpreter::{Decoder, LoadedInterpreter};
use crate::objects::binaries::Binaries;
use crate::objects::kernel::{self, KernelSymbols};
use crate::objects::store::Store;
use crate::private::Output;
use crate::text::{self, say};
use crate::warnings::Warnings;
use crate::{cli, clock, procfs};
use collector::Collector;
use interpreted_threads::InterpretedThreads;
use push_process::PushProcess;
use recording_files::{RecordingFiles, RecordingOutput};
use rotation::Rotation;
use session::Session;
use signals::Signals;
use status::StatusLine;
use target::RecordTarget;

/// How long the start waits for the files of running processes.
const LOOKUP_TIMEOUT: Time = SECOND;

pub fn run(options: &cli::Record) -> Result<ExitCode> {
    let pusher = PushProcess::start(options)?;
    let mut rotation = None;
    let recorded = record(options, &mut rotation);
    pusher.map(PushProcess::finish).transpose()?;
    let Some(Err(loss)) = rotation.map(|it| it.finish()) else {
        return recorded;
    };
    say!("error: {loss}");
    // If the command has failed, its status is the one to pass on.
    if recorded.as_ref().is_ok_and(|it| *it == ExitCode::SUCCESS) {
        return Ok(ExitCode::FAILURE);
    }
    recorded
}

/// Sets everything up, and records. Sets `rotation` once it has opened a folder.
fn record(options: &cli::Record, rotation: &mut Option<Arc<Rotation>>) -> Result<ExitCode> {
    let warnings = Warnings::default();
    let trigger = trigger(options)?;
    let mut target = RecordTarget::new(options, &warnings)?;
    let frequency = trigger.frequency();
    requirements::check(frequency)?;
    let store = store(options)?;
    let (mut uncommitted, output) = open_output(options, rotation)?;
    let signals = Signals::catch()?;
    let open_files = raise_open_files_limit()?;

    let recorder = Recorder::load(target.scope(), &trigger, options.frame_pointers)?;
    let recorder = Rc::new(recorder);
    let rings = Rings::open(&recorder)?;
    let kernel = kernel_symbols(&recorder, &warnings);
    let binaries = Binaries::new(store.as_ref(), options.max_store, &warnings);
    if let Some(registry) = recorder.open_registry()? {
        binaries.registry.get_or_init(|| registry);
    }
    let info = info(&options.label, &target);
    let running = target.follow_running(&recorder)?;
    let mut collector = Collector::new(binaries.clone(), kernel, &running, target.is_everything());
    let interpreted = find_interpreters(&running, &binaries, &mut collector);

    let attached = recorder.attach(trigger, &rings.cpus())?;
    let start = if options.records_waits() {
        let threads = target.threads(&running);
        start_waits(
            frequency,
            threads,
            &interpreted,
            &recorder,
            &mut collector,
            &warnings,
        )?
    } else {
        clock::now()
    };
    if let Some(pid) = target.start(open_files, options.writes_to_stdout())? {
        recorder.follow(pid, clock::now());
        collector.add_command(pid);
    }
    uncommitted.as_mut().map(Output::commit).transpose()?;
    let status = StatusLine::begin(options, &target, &attached.sources);
    let files = RecordingFiles::new(output, info, attached.sources.clone(), &binaries);

    let session = Session {
        options,
        target,
        attached,
        recorder,
        rings,
        collector,
        files,
        signals,
        status,
        warnings,
        start,
        module_loads: 0,
    };
    session.run()
}

/// Each CPU and each mapped file takes descriptors. Returns the former limit.
fn raise_open_files_limit() -> Result<Rlimit> {
    let former = getrlimit(Resource::Nofile);
    let mut raised = former;
    raised.current = former.maximum;
    setrlimit(Resource::Nofile, raised)?;
    Ok(former)
}

/// Finds and registers the running processes that have an interpreter. If its file takes too long
/// to open, a process is registered at its first sample instead.
fn find_interpreters(
    running: &[u32],
    binaries: &Arc<Binaries>,
    collector: &mut Collector,
) -> Vec<(u32, LoadedInterpreter)> {
    binaries.wake_workers(clock::now());
    if binaries.registry.get().is_none() {
        return Vec::new();
    }
    let deadline = clock::now() + LOOKUP_TIMEOUT;
    clock::poll_until(|| {
        binaries.wake_workers(clock::now());
        binaries.lookup_pool.backlog() == 0 || clock::now() >= deadline
    });
    let found = collector.interpreted_processes(running.iter().copied());
    for &(pid, interpreter) in &found {
        binaries.register(pid, Some(interpreter));
    }
    found
}

/// Begins a wait for each of `threads` that is waiting already. Returns the recording's start.
///
/// That is after the stacks have been taken. So if a thread has run since its stack was taken, or
/// just before, the scheduler's events replace its wait before any of it counts.
///
/// `frequency` is that of the samples of `--wall`, and `None` for `--off-cpu`.
fn start_waits(
    frequency: Option<u32>,
    mut threads: Vec<(u32, u32)>,
    interpreted: &[(u32, LoadedInterpreter)],
    recorder: &Recorder,
    collector: &mut Collector,
    warnings: &Warnings,
) -> Result<Time> {
    threads.retain(|&(_, tid)| recorder.report_next_run(tid));
    let mut stacks = HashMap::default();
    if recorder.can_take_thread_stacks() {
        let mut all = recorder.thread_stacks(ThreadChoice::All, &mut Decoder::default())?;
        let pids = HashSet::from_iter(all.iter().map(|it| it.sample.pid));
        let recorded = interpreted.iter().filter(|(pid, _)| pids.contains(pid));
        let recorded = Vec::from_iter(recorded.copied());
        if !recorded.is_empty() {
            InterpretedThreads::take(&recorded)?.replace(&mut all);
        }
        let unwound = all
            .into_iter()
            .filter(|it| !it.sample.user_frames.is_empty());
        stacks.extend(unwound.map(|it| (it.sample.tid, it)));
    }
    let start = clock::now();
    collector.start_waits(start, frequency.map(|it| SECOND / u64::from(it)));
    let mut without_stack = 0;
    for (pid, tid) in threads {
        match stacks.remove(&tid) {
            Some(stack) => collector.add_if_waiting(stack),
            None => without_stack += u64::from(collector.add_if_blocked(pid, tid)),
        }
    }
    if without_stack > 0 {
        warnings.add(format!(
            "the recording began with {} blocked whose stack could not be taken; such a wait \
             shows only the kernel function that it is in",
            text::count(without_stack, "thread")
        ));
    }
    Ok(start)
}

fn trigger(options: &cli::Record) -> Result<Trigger> {
    let frequency = options
        .frequency
        .unwrap_or_else(requirements::default_frequency);
    if options.off_cpu {
        Ok(Trigger::Waits)
    } else if options.wall {
        Ok(Trigger::Wall { frequency })
    } else if options.bpf.is_empty() && options.probe.is_empty() {
        Ok(Trigger::Sampling { frequency })
    } else {
        Probes::parse(&options.bpf, &options.probe).map(Trigger::Probes)
    }
}

fn kernel_symbols(recorder: &Rc<Recorder>, warnings: &Warnings) -> KernelSymbols {
    let shared = recorder.clone();
    let ask_kernel = Box::new(move |address| shared.kernel_symbol(address));
    let mut symbols = KernelSymbols::new(ask_kernel, kernel::image_start());
    // A BPF program may be unloaded before its first sample is handled, so name them all now.
    for function in recorder.bpf_functions() {
        symbols.add_bpf_function(function, 0);
    }
    if let Err(error) = requirements::need("/proc/kallsyms", "CONFIG_KALLSYMS=y") {
        warnings.add(format!("kernel frames will have no names: {error}"));
    }
    symbols
}

/// For a single file, also returns the `Output`, which keeps a former file until its `commit`.
fn open_output(
    options: &cli::Record,
    rotation: &mut Option<Arc<Rotation>>,
) -> Result<(Option<Output>, RecordingOutput)> {
    if options.rotate.is_some() {
        ensure!(
            options.output != Path::new("-"),
            "with --rotate, -o is a folder, and cannot be standard output"
        );
        let opened = Rotation::open(&options.output, options.max_size, options.push.is_some())?;
        return Ok((
            None,
            RecordingOutput::Folder(rotation.insert(opened).clone()),
        ));
    }
    let output = Output::open(&options.output)?;
    let file = output.file()?;
    ensure!(
        !file.is_terminal(),
        "a recording is binary; send it to a file or a pipe, not to the terminal"
    );
    Ok((Some(output), RecordingOutput::File(file)))
}

fn store(options: &cli::Record) -> Result<Option<Store>> {
    let advice = "there is no place for the store, as HOME is not set; give --store or --no-store";
    (!options.no_store)
        .then(|| Store::locate(options.store.as_deref()).context(advice))
        .transpose()
}

fn info(given_labels: &[(String, String)], target: &RecordTarget) -> Info {
    let system = rustix::system::uname();
    let mut labels: Vec<(Vec<u8>, Vec<u8>)> = Vec::new();
    for (key, value) in given_labels {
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
