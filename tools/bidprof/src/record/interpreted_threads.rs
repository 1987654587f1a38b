// SPDX-License-Identifier: GPL-2.0

//! Takes the stacks of other threads together with their interpreted frames.
//!
//! Reading another process's memory can block, so this comes after the native stacks have been
//! taken, and in a worker that is given up on. The frames of a running thread change faster than
//! another CPU can read them, so such a thread is sampled on its own CPU.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;

use crate::capture::bpf::{Recorder, Scope, Trigger};
use crate::capture::events::Event;
use crate::capture::rings::Rings;
use crate::capture::threads::{ThreadChoice, ThreadStack};
use crate::clock;
use crate::interpreter::{LoadedInterpreter, Registry};
use crate::pool::map_with_timeout;
use crate::warnings::Warnings;

const PROCESS_TIMEOUT: Duration = Duration::from_secs(10);
const FREQUENCY: u32 = 999;
/// A running thread gets this many chances to be sampled, or to be found waiting.
const MAX_TRIES: usize = 50;
const PAUSE: Duration = Duration::from_millis(2);

/// Each worker has its own, since one that was given up on may still write to the BPF buffers.
struct Reader {
    recorder: Recorder,
    rings: Rings,
    registry: Option<Registry>,
}

impl Reader {
    fn open() -> Result<Self> {
        let recorder = Recorder::load(Scope::Processes, &Trigger::InterpretedSnapshot, false)?;
        Ok(Self {
            rings: Rings::open(&recorder)?,
            registry: recorder.open_registry()?,
            recorder,
        })
    }

    fn take(&mut self, choice: ThreadChoice) -> Result<Vec<ThreadStack>> {
        self.recorder.thread_stacks(choice, &mut self.rings.decoder)
    }

    fn read_process(
        &mut self,
        pid: u32,
        interpreter: LoadedInterpreter,
    ) -> Result<Vec<ThreadStack>> {
        self.registry.iter().for_each(|it| it.add(pid, interpreter));
        self.recorder.follow(pid, clock::now());
        let threads = self.take(ThreadChoice::Process(pid))?;
        let (running, mut found): (Vec<_>, _) = threads.into_iter().partition(|it| it.is_on_cpu);
        let mut running = HashMap::from_iter(running.into_iter().map(|it| (it.sample.tid, it)));
        if !running.is_empty() {
            self.retake_running(&mut running, &mut found)?;
        }
        self.recorder.unfollow(pid, clock::now());
        Ok(found)
    }

    /// Moves each thread from `running` to `found` once it has a stack with interpreted frames.
    fn retake_running(
        &mut self,
        running: &mut HashMap<u32, ThreadStack>,
        found: &mut Vec<ThreadStack>,
    ) -> Result<()> {
        let trigger = Trigger::Sampling {
            frequency: FREQUENCY,
        };
        let _sampling = self.recorder.attach(trigger, &self.rings.cpus())?;
        for _ in 0..MAX_TRIES {
            sleep(PAUSE);
            self.rings.drain(clock::now(), |_, event| {
                if let Event::Sample(sample) = event {
                    let thread = running.remove(&sample.tid);
                    found.extend(thread.map(|it| ThreadStack { sample, ..it }));
                }
            });
            for tid in Vec::from_iter(running.keys().copied()) {
                match self.take(ThreadChoice::Thread(tid))?.pop() {
                    Some(thread) if thread.is_on_cpu => continue,
                    thread => found.extend(thread),
                }
                running.remove(&tid);
            }
            if running.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

/// Replaces the stacks of the threads of these processes by new ones, with interpreted frames.
pub fn retake(
    threads: &mut [ThreadStack],
    processes: &[(u32, LoadedInterpreter)],
    warnings: &Warnings,
) {
    let new_job = || {
        let mut reader = Reader::open().map_err(|error| format!("{error:#}"));
        move |(pid, interpreter)| {
            let reader = reader.as_mut().map_err(|error| error.clone())?;
            let threads = reader.read_process(pid, interpreter);
            threads.map_err(|error| format!("{error:#}"))
        }
    };
    let mut retaken = HashMap::default();
    let results = map_with_timeout(processes, PROCESS_TIMEOUT, new_job);
    for ((pid, _), result) in processes.iter().zip(results) {
        match result.unwrap_or(Err("its memory could not be read in time".into())) {
            Ok(threads) => retaken.extend(threads.into_iter().map(|it| (it.sample.tid, it))),
            Err(cause) => warnings.add(format!("process {pid} has only native frames: {cause}")),
        }
    }
    for thread in threads {
        if let Some(new) = retaken.remove(&thread.sample.tid) {
            *thread = new;
        }
    }
}
