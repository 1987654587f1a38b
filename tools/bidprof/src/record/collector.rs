// SPDX-License-Identifier: GPL-2.0

//! Turns events into a recording. Each string, frame and stack is written once.

use std::fs::File;
use std::rc::Rc;

use bidprof_format::{Frame, Object, ObjectKind, Source, Writer};
use foldhash::HashMap;

use super::binaries::{ANONYMOUS, Binaries, BinaryIndex, Held};
use super::events::{Event, Sample, UserFrame};
use super::kallsyms::KernelSymbols;
use super::processes::Process;
use crate::elf;
use crate::procfs::{self, Mapping};

/// Where a user frame points.
#[derive(Clone, Copy)]
struct Place {
    binary: BinaryIndex,
    offset: u64,
    raw: bool,
    is_code: bool,
}

pub struct Collector {
    pub writer: Writer<File>,
    pub samples: u64,
    pub user_frames: u64,
    pub raw_frames: u64,
    pub lost_events: u64,

    follow_all: bool,
    processes: HashMap<u32, Process<Held>>,
    binaries: Binaries,
    kernel_symbols: KernelSymbols,
    kernel: u32,

    strings: HashMap<Vec<u8>, u32>,
    /// By address, and whether it is a return address.
    kernel_frames: HashMap<(u64, bool), u32>,
    frames: HashMap<Frame, u32>,
    /// By source, thread name and frames.
    stacks: HashMap<Box<[u32]>, u32>,

    // Kept between samples only for their memory.
    places: Vec<Place>,
    stack: Vec<u32>,
}

impl Collector {
    pub fn new(
        mut writer: Writer<File>,
        binaries: Binaries,
        kernel_symbols: KernelSymbols,
        follow_all: bool,
    ) -> Self {
        let kernel = Object::new(ObjectKind::Kernel, elf::kernel_id().ok(), b"[kernel]");
        Self {
            kernel: writer.object(&kernel),
            writer,
            samples: 0,
            user_frames: 0,
            raw_frames: 0,
            lost_events: 0,
            follow_all,
            processes: HashMap::default(),
            binaries,
            kernel_symbols,
            strings: HashMap::default(),
            kernel_frames: HashMap::default(),
            frames: HashMap::default(),
            stacks: HashMap::default(),
            places: Vec::new(),
            stack: Vec::new(),
        }
    }

    pub fn begin(&mut self, sources: &[Source]) {
        for source in sources {
            self.writer.source(source);
        }
    }

    /// Waits for the store. Returns its failures.
    pub fn close(self) -> Vec<anyhow::Error> {
        self.binaries.close()
    }

    /// Takes on a process whose exec is among the events to come.
    pub fn expect(&mut self, pid: u32) {
        let process = Process::new(pid, std::process::id(), Rc::default());
        self.processes.insert(pid, process);
    }

    /// Takes on processes that already run.
    pub fn scan(&mut self, pids: &[u32]) {
        for &pid in pids {
            let mappings = procfs::mappings(pid).unwrap_or_default();
            let mut process = Process::new(pid, procfs::parent(pid).unwrap_or(0), Rc::default());
            process.threads.extend(procfs::threads(pid));
            self.processes.insert(pid, process);
            for mapping in mappings {
                self.map(pid, &mapping);
            }
        }
    }

    pub fn handle(&mut self, event: Event<'_>) {
        match event {
            Event::Sample(sample) => self.sample(&sample),
            Event::Map { pid, mapping } => self.map(pid, &mapping),
            Event::Fork { parent, pid, tid } => self.fork(parent, pid, tid),
            Event::Exec { pid } => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    *process = Process::new(pid, process.parent, Rc::default());
                }
            }
            Event::Exit { pid, tid } => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.threads.remove(&tid);
                    if process.threads.is_empty() {
                        self.processes.remove(&pid);
                    }
                }
            }
            Event::KernelSymbol {
                address,
                size,
                name,
            } => {
                self.kernel_symbols.add(address, size, name);
                let reused = |known: u64| known.wrapping_sub(address) <= size.into();
                self.kernel_frames.retain(|&(known, _), _| !reused(known));
            }
            // Any mapping may now be stale. Each process is read anew at its next sample.
            Event::Lost(count) => {
                self.lost_events += count;
                self.processes.clear();
            }
        }
    }

    fn fork(&mut self, parent: u32, pid: u32, tid: u32) {
        match self.processes.get_mut(&parent) {
            Some(process) if pid == parent => _ = process.threads.insert(tid),
            Some(process) => {
                let child = Process::new(pid, parent, process.space.clone());
                self.processes.insert(pid, child);
            }
            None if self.follow_all && pid != parent && pid != 0 => self.scan(&[pid]),
            None => {}
        }
    }

    fn map(&mut self, pid: u32, mapping: &Mapping) {
        let Some(process) = self.processes.get_mut(&pid) else {
            return;
        };
        let held = self.binaries.of_mapping(pid, process.parent, mapping);
        let addresses = mapping.addresses.clone();
        let offset = match held.binary {
            ANONYMOUS => addresses.start,
            _ if mapping.has_file() => mapping.offset,
            _ => 0,
        };
        Rc::make_mut(&mut process.space).map(addresses, offset, held);
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        let mut stack = std::mem::take(&mut self.stack);
        stack.clear();
        stack.extend([sample.source.into(), self.string(sample.thread)]);
        for (depth, address) in sample.kernel_frames().enumerate() {
            stack.push(self.kernel_frame(address, depth > 0));
        }
        self.place_user_frames(sample);
        for (depth, place) in self.places.iter().enumerate() {
            let frame = Frame {
                object: self.binaries.sampled(place.binary, &mut self.writer),
                offset: place.offset,
                raw: place.raw,
                return_address: depth > 0,
                symbol: None,
            };
            let known = self.frames.entry(frame);
            stack.push(*known.or_insert_with(|| self.writer.frame(&frame)));
            self.user_frames += 1;
            self.raw_frames += u64::from(place.raw);
        }

        let index = self.stacks.get(&stack[..]).copied().unwrap_or_else(|| {
            let index = self.writer.stack(stack[0], stack[1], &stack[2..]);
            self.stacks.insert(stack[..].into(), index);
            index
        });
        self.writer.sample(index);
        self.samples += 1;
        self.stack = stack;
    }

    fn place_user_frames(&mut self, sample: &Sample<'_>) {
        self.places.clear();
        if sample.user_frames().next().is_none() {
            return;
        }
        if !self.processes.contains_key(&sample.pid) {
            self.scan(&[sample.pid]);
        }
        let space = &self.processes[&sample.pid].space;
        for frame in sample.user_frames() {
            let (binary, offset, raw, is_code) = match frame {
                UserFrame::Valid { id, offset } => {
                    let binary = self.binaries.of_frame(&id);
                    match self.binaries.may_have_code_at(binary, offset) {
                        true => (binary, offset, false, true),
                        false => (ANONYMOUS, 0, true, false),
                    }
                }
                UserFrame::Raw { address } => match space.find(address) {
                    Some((held, offset)) => (held.binary, offset, true, true),
                    None => (ANONYMOUS, address, true, false),
                },
            };
            self.places.push(Place {
                binary,
                offset,
                raw,
                is_code,
            });
        }
        // Past code without frame pointers, the kernel reads data as return addresses.
        let last_code = self.places.iter().rposition(|place| place.is_code);
        self.places.truncate(last_code.unwrap_or(0) + 1);
    }

    fn kernel_frame(&mut self, address: u64, return_address: bool) -> u32 {
        if let Some(&index) = self.kernel_frames.get(&(address, return_address)) {
            return index;
        }
        let inside = address.wrapping_sub(return_address.into());
        let name = self.kernel_symbols.name(inside).map(<[u8]>::to_vec);
        let frame = Frame {
            object: self.kernel,
            offset: self.kernel_symbols.offset(address),
            raw: false,
            return_address,
            symbol: name.map(|name| self.string(&name)),
        };
        let index = self.writer.frame(&frame);
        self.kernel_frames.insert((address, return_address), index);
        index
    }

    fn string(&mut self, text: &[u8]) -> u32 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            let index = self.writer.string(text);
            self.strings.insert(text.to_vec(), index);
            index
        })
    }
}
