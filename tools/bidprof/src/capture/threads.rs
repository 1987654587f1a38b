// SPDX-License-Identifier: GPL-2.0

//! Takes the stacks of other threads, as they are now. `bpf/threads.h` is the BPF half.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result};
use bidprof_format::ThreadStatus;
use libbpf_rs::{Iter, IterOpts};

use super::bpf::Recorder;
use super::libbpf::with_log;
use super::sample::Sample;
use super::skeleton::types;

/// Less than the kernel's buffer. If that fills up, its last thread is unwound a second time.
const READ_SIZE: usize = 16 << 10;

pub struct ThreadStack {
    pub sample: Sample,
    pub status: ThreadStatus,
    /// The thread was on a CPU, so it has no kernel frames.
    pub is_on_cpu: bool,
}

impl ThreadStack {
    fn read(input: &mut impl Read) -> Result<Self> {
        let mut header = [0; size_of::<types::thread>()];
        input.read_exact(&mut header)?;
        // SAFETY: `header` is as large as the struct, whose fields are all integers.
        let thread = unsafe { header.as_ptr().cast::<types::thread>().read_unaligned() };
        let mut frames = vec![0; thread.sample.length as usize - size_of::<types::sample>()];
        input.read_exact(&mut frames)?;

        let mut sample = Sample::parse(&thread.sample, &frames);
        // In a sample the first address is exact, but here it is a return address too.
        if let Some(first) = sample.kernel_addresses.first_mut() {
            *first = first.wrapping_sub(1);
        }
        Ok(Self {
            sample,
            status: ThreadStatus {
                state: thread.state,
                waited: (thread.waited != u64::MAX).then_some(thread.waited),
            },
            is_on_cpu: thread.on_cpu != 0,
        })
    }
}

impl Recorder {
    /// Whether `thread_stacks` can work.
    pub fn can_take_thread_stacks(&self) -> bool {
        self.skeleton.progs.on_thread.autoload()
    }

    /// The threads that are recorded, in the order of their IDs.
    pub fn thread_stacks(&self) -> Result<Vec<ThreadStack>> {
        let read_all = || {
            let program = &self.skeleton.progs.on_thread;
            let link = with_log(|| program.attach_iter_with_opts(IterOpts::None))?;
            let mut input = BufReader::with_capacity(READ_SIZE, with_log(|| Iter::new(&link))?);
            let mut threads = Vec::new();
            while !input.fill_buf()?.is_empty() {
                threads.push(ThreadStack::read(&mut input)?);
            }
            anyhow::Ok(threads)
        };
        read_all().context("cannot take the stacks of threads")
    }
}
