// SPDX-License-Identifier: GPL-2.0

//! Runs a job in a child process whose time and memory are limited.
//!
//! Anybody can craft debug data. It may make a reader panic, overflow its stack, loop or allocate
//! without end, and a file may shrink while it is mapped. All of that ends only the child.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::panic::{self, AssertUnwindSafe};

use anyhow::{Context, Result, anyhow};
use bidprof_format::wire::{Fields, put_bytes};
use rustix::process::{self, DumpableBehavior, Pid, Resource, Rlimit, Signal, WaitOptions};

use super::findings::Findings;

const BASE_SECONDS: u64 = 20;
const SECONDS_PER_MIB: u64 = 2;
const BASE_MEMORY: u64 = 256 << 20;
const MEMORY_PER_BYTE: u64 = 128;

/// The job's handle on its limits and on the pipe to the parent.
pub struct Sandbox {
    pipe: File,
    inherited_memory: u64,
    /// The size on disk of the files that the job has opened.
    input: Cell<u64>,
}

pub struct Outcome {
    /// The last findings that the job sent.
    pub findings: Option<Findings>,
    /// Why the job did not run to its end.
    pub failure: Option<&'static str>,
}

impl Sandbox {
    /// Raises the limits for a further `bytes` of input.
    pub fn allow_for(&self, bytes: u64) -> io::Result<()> {
        let input = self.input.get().saturating_add(bytes);
        self.input.set(input);
        let memory = input.saturating_mul(MEMORY_PER_BYTE);
        let memory = memory.saturating_add(self.inherited_memory + BASE_MEMORY);
        let seconds = BASE_SECONDS + (input >> 20) * SECONDS_PER_MIB;
        limit(Resource::Data, memory)?;
        limit(Resource::Cpu, seconds)
    }

    /// Replaces the findings that the parent gets.
    pub fn send(&self, findings: &Findings) -> Result<()> {
        let mut framed = Vec::new();
        put_bytes(&mut framed, &postcard::to_allocvec(findings)?);
        Ok((&self.pipe).write_all(&framed)?)
    }

    fn enter(pipe: File) -> Result<Self> {
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent reports a failure, so the child prints nothing.
        rustix::stdio::dup2_stderr(File::create("/dev/null")?)?;
        // The sixth field counts the pages of data and stack.
        let pages = fs::read_to_string("/proc/self/statm")?;
        let pages: u64 = pages.split(' ').nth(5).unwrap_or_default().parse()?;
        let sandbox = Self {
            pipe,
            inherited_memory: pages * rustix::param::page_size() as u64,
            input: Cell::new(0),
        };
        sandbox.allow_for(0)?;
        Ok(sandbox)
    }
}

fn limit(resource: Resource, wanted: u64) -> io::Result<()> {
    let maximum = process::getrlimit(resource).maximum;
    let current = Some(wanted.min(maximum.unwrap_or(u64::MAX)));
    Ok(process::setrlimit(resource, Rlimit { current, maximum })?)
}

/// Turns a panic in `step` into an error, so that the job can go on with its other steps.
pub fn catch_panic<T>(step: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(step)).unwrap_or_else(|_| Err(anyhow!("it is damaged")))
}

/// The calling process must have no other thread, whose locks would stay held in the child.
pub fn run(job: impl FnOnce(&Sandbox) -> Result<()>) -> Result<Outcome> {
    let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    // SAFETY: The commands that name frames start no thread, and libdebuginfod's threads end with
    // their request, so the child may run any code.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()).context("cannot start a process"),
        child => Pid::from_raw(child),
    };
    let Some(child) = child else {
        drop(reader);
        let result = catch_panic(|| job(&Sandbox::enter(writer.into())?));
        // SAFETY: It has no preconditions, and skips the destructors of the parent's values.
        unsafe { libc::_exit(result.is_err().into()) }
    };
    drop(writer);

    let mut received = Vec::new();
    File::from(reader).read_to_end(&mut received)?;
    let mut messages = Fields(&received);
    let message = std::iter::from_fn(|| messages.bytes()).last();
    // With SIGCHLD ignored there is no status, and only the messages tell how far the job got.
    let status = process::waitpid(Some(child), WaitOptions::empty()).unwrap_or(None);
    let failure = status.and_then(|(_, status)| match status.terminating_signal() {
        None if status.exit_status() == Some(0) => None,
        None => Some("its reader failed"),
        Some(libc::SIGXCPU) => Some("reading it passed the limit on time"),
        Some(libc::SIGBUS) => Some("it shrank while it was read"),
        Some(_) => Some("reading it passed the limit on memory or on nesting"),
    });
    let findings = message.and_then(|it| postcard::from_bytes(it).ok());
    Ok(Outcome { findings, failure })
}
