// SPDX-License-Identifier: GPL-2.0

//! Follows the events in order, and passes each sample on with its process as it was then.
//!
//! It opens no file of any process. A sample that needs what a worker has yet to find out, the
//! file behind a mapping or the name of generated code, is set aside until that is known.

use std::rc::{Rc, Weak};
use std::sync::Arc;

use foldhash::HashMap;

use super::kernel_frames;
use super::series::{Series, Taken};
use super::waits::Waits;
use crate::capture::events::{Event, Sample};
use crate::clock::{self, MILLISECOND, SECOND, Time};
use crate::objects::binaries::{Binaries, Search};
use crate::objects::kernel::KernelSymbols;
use crate::objects::mapped_file::Mapped;
use crate::objects::memory::{Memory, is_generated};
use crate::process::cgroups::Cgroups;
use crate::process::jit::Jit;
use crate::process::table::ProcessTable;
use crate::procfs::{self, Inode, Mapping};
use crate::warnings::Warnings;

/// After this long, or with this much set aside, a sample is written with what is known.
const MAX_ASIDE_TIME: Time = 5 * SECOND;
const MAX_ASIDE_BYTES: usize = 32 << 20;
/// What a mapping costs in a copy of a process's memory.
const MAPPING_BYTES: usize = 128;
/// Code that is replaced has no name for as long as lies between two readings of its map.
const JIT_INTERVAL: Time = 20 * MILLISECOND;
/// A map is read that often for this long after a sample in its code.
const JIT_ATTENTION: Time = SECOND;

struct Aside {
    taken: Taken<'static>,
    since: Time,
    bytes: usize,
}

/// The generated code of one process, which is read once more after the process has gone.
struct Watched {
    jit: Rc<Jit>,
    last_sample: Time,
    is_over: bool,
}

pub struct Collector {
    pub series: Series,
    pub processes: ProcessTable<Memory>,
    pub binaries: Binaries,
    pub kernel: KernelSymbols,
    pub waits: Waits,
    pub warnings: Warnings,
    pub lost_events: u64,

    /// Every process is kept track of, from its birth.
    tracks_all: bool,
    cgroups: Cgroups,
    jits: HashMap<*const Jit, Watched>,
    aside: Vec<Aside>,
    aside_bytes: usize,
    last_aside: Weak<Memory>,
}

fn is_ready(taken: &Taken<'_>) -> bool {
    (taken.sample.user().len() == 0 || taken.memory.is_resolved())
        && taken
            .jit
            .as_ref()
            .is_none_or(|jit| jit.read_until() >= taken.time)
}

impl Collector {
    pub fn new(
        series: Series,
        binaries: Binaries,
        kernel: KernelSymbols,
        warnings: Warnings,
        tracks_all: bool,
    ) -> Self {
        Self {
            series,
            processes: ProcessTable::default(),
            binaries,
            kernel,
            waits: Waits::default(),
            warnings,
            lost_events: 0,
            tracks_all,
            cgroups: Cgroups::default(),
            jits: HashMap::default(),
            aside: Vec::new(),
            aside_bytes: 0,
            last_aside: Weak::new(),
        }
    }

    /// Takes on processes that already run.
    pub fn scan(&mut self, pids: &[u32]) {
        let mut searches: HashMap<(Inode, Vec<u8>), Option<Arc<Search>>> = HashMap::default();
        for &pid in pids {
            let (tid, mappings) = procfs::mappings(pid).unwrap_or_default();
            let process = self.processes.scan(pid);
            let (parent, memory, time) = (
                process.parent,
                Rc::make_mut(&mut process.memory),
                clock::now(),
            );
            for mapping in mappings {
                let (addresses, offset) = (mapping.addresses.clone(), offset_of(&mapping));
                let key = mapping
                    .has_file()
                    .then(|| (mapping.inode, mapping.path.clone()));
                let search = || {
                    self.binaries.search(Mapped {
                        pid,
                        tid,
                        parent,
                        time,
                        mapping,
                    })
                };
                let search = match key {
                    Some(key) => searches.entry(key).or_insert_with(search).clone(),
                    None => search(),
                };
                memory.map(addresses, offset, search);
            }
        }
    }

    pub fn handle(&mut self, time: Time, event: Event<'_>) {
        match event {
            Event::Sample(sample) => {
                let taken = self.take(time, sample);
                self.pass_on(taken);
            }
            Event::Blocked(sample) => {
                let taken = self.take(time, sample);
                self.waits.begin(taken);
            }
            Event::Resumed { tid } => {
                if let Some(taken) = self.waits.end(tid, time) {
                    self.pass_on(taken);
                }
            }
            Event::Map { pid, tid, mapping } => self.map(time, pid, tid, mapping),
            Event::Fork { parent, pid, tid } => {
                if !self.processes.fork(time, parent, pid, tid) && self.tracks_all && pid != 0 {
                    self.scan(&[pid]);
                }
            }
            Event::Exec { pid } => self.processes.exec(pid),
            Event::Exit { pid, tid } => {
                self.waits.forget(tid);
                self.processes.exit(time, pid, tid);
            }
            Event::KernelSymbol {
                address,
                size,
                name,
            } => self.kernel.add(time, address, size, name),
            // Any mapping may now be stale. Each process is read anew at its next sample.
            Event::Lost(count) => {
                self.lost_events += count;
                self.processes.clear();
            }
        }
    }

    fn map(&mut self, time: Time, pid: u32, tid: u32, mapping: Mapping) {
        let Some(process) = self.processes.mapping(pid) else {
            return;
        };
        let (addresses, offset, parent) = (
            mapping.addresses.clone(),
            offset_of(&mapping),
            process.parent,
        );
        let search = self.binaries.search(Mapped {
            pid,
            tid,
            parent,
            time,
            mapping,
        });
        // Now, since the process may be gone by its first sample.
        if is_generated(&search) && process.jit.is_none() {
            let jit = process.jit.insert(Rc::new(Jit::new(pid, tid)));
            jit.attach(&self.binaries.searchers);
        }
        Rc::make_mut(&mut process.memory).map(addresses, offset, search);
    }

    fn take<'a>(&mut self, time: Time, sample: Sample<'a>) -> Taken<'a> {
        let head = sample.head;
        let process = match self.processes.get(head.pid) {
            Some(process) => process,
            None => {
                self.scan(&[head.pid]);
                self.processes
                    .get(head.pid)
                    .expect("a scan takes on any process")
            }
        };
        let memory = process.memory.for_stack(sample.user());
        let in_generated = |address| {
            memory
                .space
                .find(address)
                .is_some_and(|(it, _)| is_generated(it))
        };
        let jit =
            (memory.has_generated_code && sample.user().addresses().any(in_generated)).then(|| {
                let jit = process
                    .jit
                    .get_or_insert_with(|| Rc::new(Jit::new(head.pid, head.tid)));
                let new = || Watched {
                    jit: jit.clone(),
                    last_sample: time,
                    is_over: false,
                };
                self.jits
                    .entry(Rc::as_ptr(jit))
                    .or_insert_with(new)
                    .last_sample = time;
                jit.clone()
            });
        let cgroup = self.cgroups.path(head.cgroup, head.tid);
        Taken {
            sample,
            time,
            wait: None,
            memory,
            jit,
            cgroup,
            channel: None,
            kernel_places: Vec::new(),
        }
    }

    fn write(&mut self, taken: &Taken<'_>) {
        if let Some(jit) = &taken.jit {
            jit.update();
        }
        self.series
            .write(taken, &mut self.kernel, &self.binaries, &self.warnings);
    }

    fn pass_on(&mut self, taken: Taken<'_>) {
        if is_ready(&taken) || self.aside_bytes > MAX_ASIDE_BYTES {
            return self.write(&taken);
        }
        self.set_aside(taken);
    }

    fn set_aside(&mut self, mut taken: Taken<'_>) {
        taken.kernel_places = kernel_frames::places(&taken, &mut self.kernel);
        let mut bytes =
            size_of::<Aside>() + taken.sample.frames.len() + size_of_val(&taken.kernel_places[..]);
        if self.last_aside.as_ptr() != Rc::as_ptr(&taken.memory) {
            self.last_aside = Rc::downgrade(&taken.memory);
            bytes += taken.memory.space.len() * MAPPING_BYTES;
        }
        self.aside_bytes += bytes;
        self.aside.push(Aside {
            taken: taken.into_owned(),
            since: clock::now(),
            bytes,
        });
    }

    /// Ends the current file's part of each wait.
    pub fn split_waits(&mut self, time: Time) {
        for taken in self.waits.split(time) {
            self.pass_on(taken);
        }
    }

    /// Writes the samples that have what they need, and sets the workers going. All events up
    /// to `now` must have been handled. Returns when to call it again, if soon.
    pub fn settle(&mut self, now: Time) -> Option<Time> {
        self.write_aside(|aside| is_ready(&aside.taken) || aside.since + MAX_ASIDE_TIME < now);
        self.processes.sweep(now);
        let has_jits = self.read_jits(now);
        self.binaries.work(now);
        let is_busy = !self.aside.is_empty() || self.processes.has_lingering();
        (is_busy || has_jits).then_some(
            now + if has_jits {
                JIT_INTERVAL
            } else {
                15 * MILLISECOND
            },
        )
    }

    fn write_aside(&mut self, is_due: impl Fn(&Aside) -> bool) {
        for aside in std::mem::take(&mut self.aside) {
            if is_due(&aside) {
                self.aside_bytes -= aside.bytes;
                self.write(&aside.taken);
            } else {
                self.aside.push(aside);
            }
        }
    }

    /// Returns whether some map is being read often.
    fn read_jits(&mut self, now: Time) -> bool {
        let (pool, mut is_attentive) = (&self.binaries.searchers, false);
        self.jits.retain(
            |_,
             Watched {
                 jit,
                 last_sample,
                 is_over,
             }| {
                jit.update();
                if *is_over {
                    return !jit.has_ended();
                }
                let has_attention = jit.has_map() && *last_sample + JIT_ATTENTION > now;
                is_attentive |= has_attention;
                let process = self
                    .processes
                    .get(jit.pid)
                    .and_then(|process| process.jit.as_ref());
                let has_gone = process.is_none_or(|current| !Rc::ptr_eq(current, jit));
                if has_gone
                    || jit.read_until() < *last_sample
                    || has_attention && jit.read_until() + JIT_INTERVAL / 2 < now
                {
                    *is_over = jit.read(pool, &self.warnings, has_gone) && has_gone;
                }
                true
            },
        );
        is_attentive
    }

    /// The time of the oldest sample that has been set aside.
    pub fn oldest_unwritten(&self) -> Time {
        self.aside
            .iter()
            .map(|it| it.taken.time)
            .min()
            .unwrap_or(Time::MAX)
    }

    /// After the command has ended, which may write its map as it exits. Maps are then read for
    /// the last time.
    pub fn let_go(&mut self) {
        self.processes.clear();
    }

    /// Whether nothing more is needed of any running process.
    pub fn is_settled(&self) -> bool {
        self.aside.is_empty() && self.binaries.searchers.backlog() == 0
    }

    /// Whether all files and maps have been read, after `let_go`.
    pub fn is_done(&self) -> bool {
        self.is_settled() && self.jits.is_empty() && self.binaries.is_idle()
    }

    pub fn write_all(&mut self) {
        self.write_aside(|_| true);
    }
}

fn offset_of(mapping: &Mapping) -> u64 {
    if mapping.has_file() {
        mapping.offset
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::Seek;
    use std::path::Path;
    use std::thread::yield_now;

    use bidprof_format::{BuildId, Identity, Info, Recording, Source, SourceKind, StackEnd};

    use super::*;
    use crate::capture::events::Head;
    use crate::capture::user_stack::tests::{EXACT_IP, GUESS, TABLES, unwound};
    use crate::capture::user_stack::{FileOffset, FrameLayout};
    use crate::objects::elf::Elf;
    use crate::objects::mapped_file::tests::mapped;
    use crate::record::series::Place;

    /// No process has it, so files are found by their path.
    const PID: u32 = u32::MAX;

    fn record(events: impl FnOnce(&mut Collector)) -> Recording {
        let (mut file, warnings) = (tempfile::tempfile().unwrap(), Warnings::default());
        let mut series = Series::new(Place::File(file.try_clone().unwrap()), Info::default());
        series.sources.push(Source {
            kind: SourceKind::CpuClock,
            frequency: 1,
            name: Vec::new(),
        });
        series.begin_file(0, [0, 0]).unwrap();
        let (binaries, kernel) = (
            Binaries::new(None, None, &warnings),
            KernelSymbols::new(Box::new(|_| None), None),
        );
        let collector = &mut Collector::new(series, binaries, kernel, warnings, false);
        collector.processes.expect(PID);
        events(collector);
        while !collector.is_done() {
            collector.settle(1);
            yield_now();
        }
        collector.series.end_file(1, [0, 0]);
        collector.series.close_all().unwrap();
        while !collector.series.is_closed().unwrap() {
            yield_now();
        }
        file.rewind().unwrap();
        bidprof_format::read(file).unwrap()
    }

    fn map(collector: &mut Collector, mapping: Mapping) {
        collector.handle(
            clock::now(),
            Event::Map {
                pid: PID,
                tid: PID,
                mapping,
            },
        );
    }

    fn sample(collector: &mut Collector, head: Head, frames: &[u8]) {
        let (head, frames) = (Head { pid: PID, ..head }, frames.into());
        collector.handle(0, Event::Sample(Sample { head, frames }));
    }

    #[test]
    fn a_raw_frame_follows_what_is_mapped_at_its_address() {
        let ids = [b"old", b"new"].map(|id| BuildId::new(id));
        let recording = record(|collector| {
            for id in ids.clone() {
                let gone = Mapping {
                    id,
                    path: b"/gone".into(),
                    ..mapped(Path::new("/")).mapping
                };
                map(collector, gone);
                sample(collector, Head::default(), &0x1234u64.to_ne_bytes());
            }
        });
        assert_eq!(
            [0, 1].map(|frame| recording.object_of(frame).id.clone()),
            ids
        );
        assert_eq!(recording.object_of(0).identity, Identity::Unread);
    }

    /// The identity of a frame in each file in turn, all of which have one ID.
    fn identities(layout: FrameLayout, last_bytes: [u8; 2], addresses: [u64; 2]) -> Vec<Identity> {
        let (folder, program) = (tempfile::tempdir().unwrap(), fs::read("/bin/true").unwrap());
        let elf = Elf::read(&File::open("/bin/true").unwrap()).unwrap();
        let file = FileOffset {
            id: elf.id.unwrap().as_bytes().try_into().unwrap(),
            offset: elf.segments[0].offset,
        };
        let recording = record(|collector| {
            for (index, (last, start)) in last_bytes.into_iter().zip(addresses).enumerate() {
                let path = folder.path().join(index.to_string());
                fs::write(&path, [&program[..], &[last]].concat()).unwrap();
                map(
                    collector,
                    Mapping {
                        addresses: start..start + 0x1000,
                        ..mapped(&path).mapping
                    },
                );
                let frame = match layout {
                    FrameLayout::Unwound => unwound(start, Some(file), 0, EXACT_IP),
                    _ => [
                        &1u32.to_ne_bytes()[..],
                        &file.id,
                        &file.offset.to_ne_bytes(),
                    ]
                    .concat(),
                };
                sample(
                    collector,
                    Head {
                        layout,
                        ..Head::default()
                    },
                    &frame,
                );
            }
        });
        (0..2)
            .map(|frame| recording.object_of(frame).identity)
            .collect()
    }

    #[test]
    fn files_with_one_id_are_told_apart_where_they_can_be() {
        use FrameLayout::{BuildId, Unwound};
        use Identity::{Ambiguous, Known};
        let differ = |identities: Vec<_>| matches!(identities[..], [Known(a), Known(b)] if a.file != b.file && a.code == b.code);
        assert!(differ(identities(BuildId, [1, 2], [0, 0])));
        assert!(differ(identities(Unwound, [1, 2], [0, 0x1000])));
        assert!(matches!(
            identities(BuildId, [1, 2], [0, 0x1000])[..],
            [Known(_), Ambiguous]
        ));
        assert!(
            matches!(identities(BuildId, [1, 1], [0, 0x1000])[..], [Known(a), Known(b)] if a == b)
        );
    }

    #[test]
    fn samples_among_thousands_of_new_mappings_all_wait_for_their_files() {
        let (path, count) = (Path::new("/bin/true"), 4000);
        let elf = Elf::read(&File::open(path).unwrap()).unwrap();
        let file = FileOffset {
            id: elf.id.as_ref().unwrap().as_bytes().try_into().unwrap(),
            offset: elf.segments[0].offset,
        };
        let head = Head {
            layout: FrameLayout::Unwound,
            ..Head::default()
        };
        // No worker starts before the last event.
        let recording = record(|collector| {
            for start in (1..=count).map(|it| it << 16) {
                let mapping = Mapping {
                    addresses: start..start + 0x1000,
                    id: elf.id.clone(),
                    ..mapped(path).mapping
                };
                map(collector, mapping);
                sample(collector, head, &unwound(start, Some(file), 0, EXACT_IP));
            }
            assert_eq!(collector.aside.len() as u64, count);
            assert!(
                collector
                    .aside
                    .iter()
                    .all(|it| it.taken.memory.space.len() == 1)
            );
        });
        assert_eq!(recording.frames.len(), 1);
        assert!(matches!(
            recording.object_of(0).identity,
            Identity::Known(_)
        ));
    }

    /// Each stack's frames, innermost first. `r` marks a return address.
    fn spelled(recording: &Recording) -> Vec<String> {
        let spell = |&frame: &u32| {
            let frame = &recording.frames[frame as usize];
            match frame.symbol {
                Some(name) => String::from_utf8_lossy(&recording.strings[name as usize]).into(),
                None if frame.return_address => format!("r{:x}", frame.offset),
                None => format!("{:x}", frame.offset),
            }
        };
        let frames = |stack| Vec::from_iter(recording.frames_of(stack).iter().map(spell));
        recording
            .stacks
            .iter()
            .map(|it| frames(it).join(" "))
            .collect()
    }

    fn map_true(collector: &mut Collector) {
        let mapping = mapped(Path::new("/bin/true")).mapping;
        map(
            collector,
            Mapping {
                addresses: 0x1000..0x2000,
                offset: 0,
                ..mapping
            },
        );
    }

    #[test]
    fn a_gap_stands_before_each_guess_and_after_a_cut() {
        let first = unwound(0x1001, None, 0, EXACT_IP);
        let [called, guessed, interrupted, junk] = [
            unwound(0x2000, None, TABLES, 0),
            unwound(0x1003, None, GUESS, 0),
            unwound(0x1004, None, TABLES, EXACT_IP),
            unwound(0x9999, None, GUESS, 0),
        ];
        let recording = record(|collector| {
            map_true(collector);
            for (end, frames) in [
                (StackEnd::Whole, &[&first[..], &interrupted, &called][..]),
                (StackEnd::Guessed, &[&first, &guessed, &called]),
                (StackEnd::Busy, &[&first, &guessed]),
                (StackEnd::NoRule, &[&first, &junk]),
                (StackEnd::NoRegisters, &[]),
            ] {
                let head = Head {
                    end,
                    reaches_start: matches!(end, StackEnd::Whole | StackEnd::Guessed),
                    layout: FrameLayout::Unwound,
                    ..Head::default()
                };
                sample(collector, head, &frames.concat());
            }
        });
        let mut stacks = spelled(&recording);
        stacks.sort();
        assert_eq!(
            stacks,
            [
                "1 4 r1000",
                "1 [gap]",
                "1 [gap] r3 [gap]",
                "1 [gap] r3 r1000",
                "[gap]"
            ]
        );
    }

    #[test]
    fn a_sample_that_is_set_aside_keeps_the_name_of_its_bpf_program() {
        let recording = record(|collector| {
            for (time, name) in [(1, "first"), (2, "second")] {
                let (address, size, name) = (0x5000, 16, name.as_bytes());
                collector.handle(
                    time,
                    Event::KernelSymbol {
                        address,
                        size,
                        name,
                    },
                );
                let head = Head {
                    pid: PID,
                    kernel_bytes: 8,
                    ..Head::default()
                };
                let frames = address.to_ne_bytes().to_vec().into();
                let taken = collector.take(time, Sample { head, frames });
                collector.set_aside(taken);
            }
        });
        assert_eq!(spelled(&recording), ["first", "second"]);
    }
}
