// SPDX-License-Identifier: GPL-2.0

//! Takes the stacks of other threads again, with their interpreted frames.
//!
//! That needs a larger BPF program, and the interpreters' addresses. So it is a second pass, which
//! only the processes with an interpreter pay for.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;

use crate::capture::bpf::{Recorder, Scope, Trigger};
use crate::capture::events::Event;
use crate::capture::requirements;
use crate::capture::rings::Rings;
use crate::capture::threads::{ThreadChoice, ThreadStack};
use crate::clock;
use crate::interpreter::LoadedInterpreter;

/// A running thread gets this many chances to be sampled, or to be found waiting.
const MAX_TRIES: usize = 50;
const PAUSE: Duration = Duration::from_millis(2);

pub struct InterpretedThreads {
    recorder: Recorder,
    rings: Rings,
    /// By thread ID.
    stacks: HashMap<u32, ThreadStack>,
}

impl InterpretedThreads {
    /// A thread that is on a CPU gets no interpreted frames yet.
    pub fn take(processes: &[(u32, LoadedInterpreter)]) -> Result<Self> {
        let recorder = Recorder::load(Scope::Processes, &Trigger::InterpretedSnapshot, false)?;
        let (mut rings, registry) = (Rings::open(&recorder)?, recorder.open_registry()?);
        let mut stacks = HashMap::default();
        for &(pid, interpreter) in processes {
            registry.iter().for_each(|it| it.add(pid, interpreter));
            recorder.follow(pid, clock::now());
            let threads = recorder.thread_stacks(ThreadChoice::Process(pid), &mut rings.decoder)?;
            stacks.extend(threads.into_iter().map(|it| (it.sample.tid, it)));
        }
        Ok(Self {
            recorder,
            rings,
            stacks,
        })
    }

    /// The frames of a running thread change faster than another CPU can read them. So this samples
    /// each such thread on its own CPU, unless it is found waiting first.
    pub fn sample_running(&mut self) -> Result<()> {
        let running = self.stacks.values().filter(|it| it.is_on_cpu);
        let mut running = Vec::from_iter(running.map(|it| it.sample.tid));
        if running.is_empty() {
            return Ok(());
        }
        let trigger = Trigger::Sampling {
            frequency: requirements::default_frequency(),
        };
        let _sampling = self.recorder.attach(trigger, &self.rings.cpus())?;
        for _ in 0..MAX_TRIES {
            sleep(PAUSE);
            self.rings.drain(clock::now(), |_, event| {
                if let Event::Sample(sample) = event {
                    if let Some(index) = running.iter().position(|&tid| tid == sample.tid) {
                        let entry = self.stacks.entry(running.swap_remove(index));
                        entry.and_modify(|thread| thread.sample = sample);
                    }
                }
            });
            for tid in std::mem::take(&mut running) {
                let (choice, decoder) = (ThreadChoice::Thread(tid), &mut self.rings.decoder);
                match self.recorder.thread_stacks(choice, decoder)?.pop() {
                    Some(thread) if thread.is_on_cpu => running.push(tid),
                    thread => self.stacks.extend(thread.map(|it| (tid, it))),
                }
            }
            if running.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Puts the new stacks in place of those of the same threads.
    pub fn replace(mut self, threads: &mut [ThreadStack]) {
        for thread in threads {
            if let Some(new) = self.stacks.remove(&thread.sample.tid) {
                *thread = new;
            }
        }
    }
}
