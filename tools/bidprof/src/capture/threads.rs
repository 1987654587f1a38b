// SPDX-License-Identifier: GPL-2.0

//! Takes the stacks of other threads, as they are now. `bpf/threads.h` is the BPF half.

use std::io::{self, BufRead, BufReader, Read};
use std::ptr::NonNull;

use anyhow::{Context, Result};
use bidprof_format::ThreadStatus;
use libbpf_rs::{AsRawLibbpf, Iter, Link, ProgramMut};

use super::bpf::Recorder;
use super::libbpf::with_log;
use super::sample::Sample;
use crate::interpreter::Decoder;
use crate::skeleton::types;

/// Less than the kernel's buffer. If that fills up, its last thread is unwound a second time.
const READ_SIZE: usize = 16 << 10;

/// Which of the recorded threads to take.
#[derive(Clone, Copy)]
pub enum ThreadChoice {
    All,
    Process(u32),
    Thread(u32),
}

pub struct ThreadStack {
    pub sample: Sample,
    pub status: ThreadStatus,
    /// The thread was on a CPU, so it has no kernel frames.
    pub is_on_cpu: bool,
}

impl ThreadStack {
    fn read(input: &mut impl Read, decoder: &mut Decoder) -> Result<Self> {
        let mut header = [0; size_of::<types::thread>()];
        input.read_exact(&mut header)?;
        let thread: types::thread = bytemuck::pod_read_unaligned(&header);
        let mut frames = vec![0; thread.sample.length as usize - size_of::<types::sample>()];
        input.read_exact(&mut frames)?;

        let mut sample = Sample::parse(&thread.sample, &frames, decoder);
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

/// libbpf-rs has no options for an iterator over tasks.
fn attach_iterator(program: &ProgramMut<'_>, choice: ThreadChoice) -> libbpf_rs::Result<Link> {
    let mut info = libbpf_sys::bpf_iter_link_info::default();
    match choice {
        ThreadChoice::All => {}
        ThreadChoice::Process(pid) => info.task.pid = pid,
        ThreadChoice::Thread(tid) => info.task.tid = tid,
    }
    let options = libbpf_sys::bpf_iter_attach_opts {
        sz: size_of::<libbpf_sys::bpf_iter_attach_opts>() as _,
        link_info_len: size_of_val(&info) as u32,
        link_info: &mut info,
        ..Default::default()
    };
    let program = program.as_libbpf_object().as_ptr();
    // SAFETY: The program is loaded, and `options` and `info` outlive the call.
    let link = unsafe { libbpf_sys::bpf_program__attach_iter(program, &options) };
    let link = NonNull::new(link).ok_or_else(io::Error::last_os_error)?;
    // SAFETY: The link is new, so nothing else owns it.
    Ok(unsafe { Link::from_ptr(link) })
}

impl Recorder {
    /// Whether `thread_stacks` can work.
    pub fn can_take_thread_stacks(&self) -> bool {
        self.skeleton.progs.on_thread.autoload()
    }

    /// They have interpreted frames only with `Trigger::InterpretedSnapshot`.
    pub fn thread_stacks(
        &self,
        choice: ThreadChoice,
        decoder: &mut Decoder,
    ) -> Result<Vec<ThreadStack>> {
        let programs = &self.skeleton.progs;
        let mut program = &programs.on_interpreted_thread;
        if !program.autoload() {
            program = &programs.on_thread;
        }
        let mut read_all = || {
            let link = with_log(|| attach_iterator(program, choice))?;
            let mut input = BufReader::with_capacity(READ_SIZE, with_log(|| Iter::new(&link))?);
            let mut threads = Vec::new();
            while !input.fill_buf()?.is_empty() {
                threads.push(ThreadStack::read(&mut input, decoder)?);
            }
            anyhow::Ok(threads)
        };
        read_all().context("cannot take the stacks of threads")
    }
}
