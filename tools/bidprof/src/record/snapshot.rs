// SPDX-License-Identifier: GPL-2.0

//! Makes the recording for `bidprof stacks`: one sample of each thread.
//!
//! The processes may be stuck, and then so is whoever reads their mappings or their files. So
//! workers do that, and are given up on. A thread that waits for a FUSE server cannot even be
//! killed, and keeps its process from exiting, so the workers are in a child process.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use bidprof_format::{Info, Source, SourceKind};
use foldhash::{HashMap, HashSet};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, waitpid};
use rustix::time::ClockId;

use super::collector::Collector;
use super::interpreted_threads::InterpretedThreads;
use super::recording_files::{Losses, RecordingFiles, RecordingOutput};
use super::target::{RecordTarget, exit_fd, exits_within};
use crate::capture::bpf::{Recorder, Trigger};
use crate::capture::requirements;
use crate::capture::threads::ThreadStack;
use crate::cli;
use crate::clock::{self, MILLISECOND, SECOND, Time};
use crate::interpreter::{Decoder, LoadedInterpreter};
use crate::objects::binaries::Binaries;
use crate::objects::store::Store;
use crate::pool::{Pool, lock};
use crate::procfs::{self, ProcessMaps};
use crate::warnings::Warnings;

/// Workers that have used no CPU time for this long are taken to be stuck.
const STALL_TIMEOUT: Time = 2 * SECOND;
/// The limit for each step, even if the workers are not stuck.
const STEP_TIMEOUT: Time = 60 * SECOND;
/// A child that has done its job and takes longer than this to exit is left behind.
const EXIT_TIMEOUT: Time = 200 * MILLISECOND;
/// Each stuck process or file takes one thread, and must leave some for the others.
const MAX_WORKERS: usize = 1024;

struct Snapshot {
    recorder: Rc<Recorder>,
    threads: Vec<ThreadStack>,
    info: Info,
    start: Time,
    end: Time,
    warnings: Warnings,
}

/// Returns the recording, in memory. The calling process must have no other thread.
pub fn take(options: &cli::Stacks, store: &Store) -> Result<File> {
    let warnings = Warnings::default();
    let target = RecordTarget::running(options.cgroup.as_deref(), &options.pid, &warnings)?;
    requirements::check_thread_stacks()?;
    requirements::check(None)?;
    let recorder = Recorder::load(target.scope(), &Trigger::Snapshot, false)?;
    target.follow_named(&recorder)?;
    let start = clock::now();
    let snapshot = Snapshot {
        threads: recorder.thread_stacks(target.thread_choice(), &mut Decoder::default())?,
        recorder: Rc::new(recorder),
        info: super::info(&[], &target),
        start,
        end: clock::now(),
        warnings,
    };
    let mut file = File::from(memfd_create("stacks", MemfdFlags::CLOEXEC)?);
    run_in_child(|| snapshot.write(file.try_clone()?, store))?;
    file.rewind()?;
    Ok(file)
}

/// Waits for `job` to return, but only briefly for the child to exit.
fn run_in_child(job: impl FnOnce() -> Result<()>) -> Result<()> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
    // SAFETY: This process has no other thread, so the child may run any code.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()).context("cannot start a process"),
        0 => {
            let outcome = detach().and_then(|()| job());
            let error = outcome.err().map(|it| format!("{it:#}"));
            let _ = writeln!(File::from(writer), "{}", error.unwrap_or_default());
            // SAFETY: It has no preconditions, and skips the destructors of the parent's values.
            unsafe { libc::_exit(0) }
        }
        child => child,
    };
    drop(writer);
    let mut line = String::new();
    BufReader::new(File::from(reader)).read_line(&mut line)?;
    if exit_fd(child as u32).is_ok_and(|it| exits_within(EXIT_TIMEOUT, &it)) {
        let _ = waitpid(Pid::from_raw(child), WaitOptions::empty());
    }
    match line.strip_suffix('\n') {
        Some("") => Ok(()),
        Some(error) => bail!("{error}"),
        None => bail!("the process that reads the binaries has died"),
    }
}

/// Whoever reads bidprof's output must see it end, even if the child never exits.
fn detach() -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(rustix::stdio::dup2_stderr(&null)?)
}

/// Calls `is_done` until it returns true, or the workers are stuck or have taken too long.
fn wait_for_workers(mut is_done: impl FnMut() -> bool) {
    let cpu_time = || {
        let own = clock::read(ClockId::ThreadCPUTime);
        clock::read(ClockId::ProcessCPUTime).saturating_sub(own)
    };
    let start = clock::now();
    let (mut used, mut last_progress) = (cpu_time(), start);
    clock::poll_until(|| {
        if is_done() {
            return true;
        }
        let now = clock::now();
        if cpu_time() > used + MILLISECOND {
            (used, last_progress) = (cpu_time(), now);
        }
        now > last_progress + STALL_TIMEOUT || now > start + STEP_TIMEOUT
    });
}

/// Adds the mappings that contain one of the sorted `addresses` to `found`. This can block.
fn read_maps(pid: u32, addresses: &[u64], found: &Mutex<HashMap<u32, ProcessMaps>>) {
    let mut maps = ProcessMaps::read(pid);
    maps.mappings.retain(|it| {
        let first = addresses.partition_point(|&address| address < it.addresses.start);
        addresses
            .get(first)
            .is_some_and(|address| it.addresses.contains(address))
    });
    let tid = maps.tid;
    maps.is_locked = true;
    lock(found).insert(pid, maps);
    procfs::wait_for_mmap_lock(tid);
    lock(found).entry(pid).and_modify(|it| it.is_locked = false);
}

impl Snapshot {
    /// Returns an entry for each process that `is_wanted`. Those whose mappings are locked come last.
    fn read_all_maps(&self, is_wanted: impl Fn(u32) -> bool) -> Vec<ProcessMaps> {
        let mut addresses: HashMap<u32, Vec<u64>> = HashMap::default();
        for ThreadStack { sample, .. } in self.threads.iter().filter(|it| is_wanted(it.sample.pid))
        {
            let frames = sample.user_frames.iter();
            let of_process = addresses.entry(sample.pid).or_default();
            of_process.extend(frames.filter_map(|it| it.instruction()));
        }
        let (pool, found) = (Pool::default(), Arc::<Mutex<_>>::default());
        pool.set_max_threads(MAX_WORKERS);
        let mut pids = Vec::new();
        for (pid, mut addresses) in addresses {
            pids.push((pid, !addresses.is_empty()));
            if !addresses.is_empty() {
                addresses.sort_unstable();
                let found = found.clone();
                pool.add(move || read_maps(pid, &addresses, &found));
            }
        }
        wait_for_workers(|| {
            pool.wake();
            pool.backlog() == 0
        });

        let mut all = Vec::new();
        for (pid, has_frames) in pids {
            all.push(match lock(&found).remove(&pid) {
                Some(maps) => maps,
                None if has_frames => ProcessMaps::stuck(pid, &self.warnings),
                None => ProcessMaps::empty(pid),
            });
        }
        all.sort_by_key(|it| (it.is_locked, it.pid));
        all
    }

    /// Takes the stacks of these processes again, with their interpreted frames. Returns their
    /// mappings, since the new stacks can lie in other ones.
    fn retake(&mut self, processes: &[(u32, LoadedInterpreter)]) -> Result<Vec<ProcessMaps>> {
        let mut threads = InterpretedThreads::take(processes)?;
        if let Err(error) = threads.sample_running() {
            let warning = format!("running threads have only native frames: {error:#}");
            self.warnings.add(warning);
        }
        threads.replace(&mut self.threads);
        let pids = HashSet::from_iter(processes.iter().map(|(pid, _)| *pid));
        let mut all = self.read_all_maps(|pid| pids.contains(&pid));
        all.retain(|it| !it.mappings.is_empty());
        Ok(all)
    }

    fn write(mut self, file: File, store: &Store) -> Result<()> {
        super::raise_open_files_limit()?;
        let processes = self.read_all_maps(|_| true);
        // A file is opened through the first process that has it, which should not be a locked one.
        let order: HashMap<_, _> = processes.iter().map(|it| it.pid).zip(0..).collect();
        self.threads.sort_by_key(|it| order[&it.sample.pid]);

        let binaries = Binaries::new(Some(store), None, &self.warnings);
        binaries.set_max_workers(MAX_WORKERS);
        // Dropping it would close files, which can block too.
        std::mem::forget(binaries.clone());
        let kernel = super::kernel_symbols(&self.recorder, &self.warnings);
        let mut collector = Collector::new(binaries.clone(), kernel, &[], false);
        let has_opened_files = || {
            binaries.wake_workers(clock::now());
            binaries.lookup_pool.backlog() == 0
        };
        collector.add_processes(processes);
        wait_for_workers(has_opened_files);
        let interpreted = collector.interpreted_processes(order.into_keys());
        if !interpreted.is_empty() {
            collector.add_processes(self.retake(&interpreted)?);
            wait_for_workers(has_opened_files);
        }
        let source = Source {
            kind: SourceKind::Snapshot,
            frequency: 0,
            name: b"stacks".into(),
        };
        let output = RecordingOutput::File(file);
        let mut files = RecordingFiles::new(output, self.info, vec![source], &binaries);
        files.begin_file(self.start)?;

        for thread in self.threads {
            collector.add_thread_stack(self.start, thread, &mut files);
        }
        // This starts the one read of each perf map.
        collector.forget_processes();
        wait_for_workers(|| {
            collector.poll(clock::now(), &mut files);
            !collector.has_jits()
        });
        collector.write_queued(&mut files);
        wait_for_workers(|| {
            binaries.wake_workers(clock::now());
            binaries.unfinished().is_empty()
        });
        collector.finish(&mut files);

        self.warnings.take().iter().for_each(|it| files.warn(it));
        files.end_file(self.end, Losses::default());
        files.close_all()?;
        Ok(files.wait_for_disk(|| false)?)
    }
}
