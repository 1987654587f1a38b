// SPDX-License-Identifier: GPL-2.0

//! Turns events into a recording. Each string, frame and stack is written once.

use std::fs::File;
use std::rc::Rc;

use bidprof_format::{Frame, Object, ObjectKind, Source, StackEnd, Task, Writer};
use foldhash::HashMap;

use super::user_frames::UserFrames;
use crate::capture::events::{self, Event, Sample};
use crate::objects::binaries::{ANONYMOUS, Binaries, Held};
use crate::objects::elf;
use crate::objects::kallsyms::KernelSymbols;
use crate::process::address_space::Process;
use crate::procfs::{self, Mapping};

pub struct Collector {
    pub writer: Writer<File>,
    pub samples: u64,
    pub user_frames: UserFrames,
    pub lost_events: u64,

    follow_all: bool,
    processes: HashMap<u32, Process<Held>>,
    binaries: Binaries,
    kernel_symbols: KernelSymbols,
    kernel: u32,

    strings: HashMap<Vec<u8>, u32>,
    tasks: HashMap<Task, u32>,
    /// By address, and whether it is a return address.
    kernel_frames: HashMap<(u64, bool), u32>,
    /// The last sample's thread name, and its string.
    thread: Option<([u8; 16], u32)>,
    /// By source, thread name and frames.
    stacks: HashMap<Box<[u32]>, u32>,

    /// Kept between samples only for its memory.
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
            user_frames: UserFrames::new(),
            lost_events: 0,
            follow_all,
            processes: HashMap::default(),
            binaries,
            kernel_symbols,
            strings: HashMap::default(),
            tasks: HashMap::default(),
            kernel_frames: HashMap::default(),
            thread: None,
            stacks: HashMap::default(),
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
        if self.binaries.has_late_file(held.binary) {
            self.user_frames.forget_recent();
        }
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
        stack.extend([sample.source.into(), self.thread(sample.thread)]);
        for (depth, address) in sample.kernel_frames().enumerate() {
            stack.push(self.kernel_frame(address, depth > 0));
        }
        if !sample.user.is_empty() {
            if !self.processes.contains_key(&sample.pid) {
                self.scan(&[sample.pid]);
            }
            let space = &self.processes[&sample.pid].space;
            let (binaries, writer) = (&mut self.binaries, &mut self.writer);
            (self.user_frames).append(sample.user, space, binaries, writer, &mut stack);
        }

        let index = self.stacks.get(&stack[..]).copied().unwrap_or_else(|| {
            let index = self
                .writer
                .stack(stack[0], stack[1], StackEnd::Unknown, &stack[2..]);
            self.stacks.insert(stack[..].into(), index);
            index
        });
        let task = Task {
            pid: sample.pid,
            tid: sample.pid,
            cgroup: None,
        };
        let task = *self
            .tasks
            .entry(task)
            .or_insert_with(|| self.writer.task(&task));
        self.writer.sample(index, task, 0, 0);
        self.samples += 1;
        self.stack = stack;
    }

    fn thread(&mut self, name: [u8; 16]) -> u32 {
        let index = match self.thread {
            Some((last, index)) if last == name => index,
            _ => self.string(events::until_nul(&name)),
        };
        self.thread = Some((name, index));
        index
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

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use bidprof_format::{BuildId, Info, Progress, Recording, SourceKind};

    use super::*;
    use crate::objects::elf::Elf;
    use crate::procfs::Backing;

    /// No process has it, so files are found by their path.
    const PID: u32 = u32::MAX;

    fn record(events: impl FnOnce(&mut Collector)) -> Recording {
        let mut file = tempfile::tempfile().unwrap();
        let writer = Writer::new(file.try_clone().unwrap(), &Info::default());
        let symbols = KernelSymbols::load();
        let mut collector = Collector::new(writer, Binaries::new(None), symbols, false);
        collector.begin(&[Source {
            kind: SourceKind::CpuClock,
            frequency: 1,
            name: Vec::new(),
        }]);
        collector.expect(PID);
        events(&mut collector);
        collector.writer.finish(&Progress::default()).unwrap();
        file.rewind().unwrap();
        bidprof_format::read(file).unwrap()
    }

    fn map(collector: &mut Collector, id: &BuildId, path: &str) {
        let mapping = Mapping {
            addresses: 0x1000..0x2000,
            offset: 0,
            backing: Backing::Id(id.clone()),
            path: path.into(),
        };
        collector.handle(Event::Map { pid: PID, mapping });
    }

    fn sample(collector: &mut Collector, user: events::UserStack<'_>) {
        collector.handle(Event::Sample(Sample {
            pid: PID,
            source: 0,
            thread: [0; 16],
            kernel: &[],
            user,
        }));
    }

    #[test]
    fn a_raw_frame_follows_what_is_mapped_at_its_address() {
        let ids = [b"old", b"new"].map(|id| BuildId::new(id).unwrap());
        let address = 0x1234u64.to_ne_bytes();
        let recording = record(|collector| {
            for id in &ids {
                map(collector, id, "/gone");
                sample(collector, events::UserStack::Addresses(&address));
            }
        });
        let found = [0, 1].map(|frame| recording.object_of(frame).id.clone());
        assert_eq!(found, ids.map(Some));
    }

    #[test]
    fn a_file_that_turns_up_late_is_noticed_at_a_known_frame() {
        let elf = Elf::read(&File::open("/bin/true").unwrap()).unwrap();
        let (id, offset) = (elf.id.unwrap(), elf.segments[0].offset);
        let frame = [&1u32.to_ne_bytes(), id.as_bytes(), &offset.to_ne_bytes()].concat();
        let recording = record(|collector| {
            sample(collector, events::UserStack::LookedUp(&frame));
            map(collector, &id, "/bin/true");
            sample(collector, events::UserStack::LookedUp(&frame));
        });
        assert_eq!(recording.object_of(0).segments, elf.segments);
    }
}
