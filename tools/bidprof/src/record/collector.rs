// SPDX-License-Identifier: GPL-2.0

//! Handles the events in their order, and writes each sample once all that it needs is known.

use std::sync::Arc;

use bidprof_format::{WAITING, WAITING_FOR_CPU};

use super::pending::{PendingQueue, PendingSample};
use super::recording_files::{Losses, RecordingFiles};
use super::run_times::RunTimes;
use super::tracker::ProcessTracker;
use super::waits::{self, Waits};
use crate::capture::events::Event;
use crate::capture::sample::Sample;
use crate::capture::threads::ThreadStack;
use crate::clock::{MILLISECOND, Time};
use crate::interpreter::LoadedInterpreter;
use crate::objects::binaries::Binaries;
use crate::objects::kernel::KernelSymbols;
use crate::process::jit;
use crate::process::table::ProcessChanges;
use crate::procfs::ProcessMaps;
use crate::text;

/// How often to poll while samples are queued, or exited processes are still to be removed.
const BUSY_POLL_INTERVAL: Time = 15 * MILLISECOND;
/// With `--wall`, the index of the source of waits.
const WALL_WAITS: u16 = 1;

pub struct Collector {
    processes: ProcessTracker,
    /// Any process can be sampled, so each new one is tracked, even if its parent is not.
    tracks_all: bool,
    binaries: Arc<Binaries>,
    kernel: KernelSymbols,
    waits: Waits,
    /// Set for `--wall`.
    run_times: Option<RunTimes>,
    queue: PendingQueue,
    lost_events: u64,
}

impl Collector {
    /// `running` has the processes that run already, and may be sampled.
    pub fn new(
        binaries: Arc<Binaries>,
        kernel: KernelSymbols,
        running: &[u32],
        tracks_all: bool,
    ) -> Self {
        let mut processes = ProcessTracker::new(binaries.clone());
        processes.add_running(running);
        Self {
            processes,
            tracks_all,
            binaries,
            kernel,
            waits: Waits::default(),
            run_times: None,
            queue: PendingQueue::default(),
            lost_events: 0,
        }
    }

    pub fn add_command(&mut self, pid: u32) {
        self.processes.table.add_empty(pid);
    }

    pub fn add_processes(&mut self, processes: Vec<ProcessMaps>) {
        self.processes.add_processes(processes);
    }

    /// Those of these processes that are known by now to run an interpreter.
    pub fn interpreted_processes(
        &mut self,
        pids: impl IntoIterator<Item = u32>,
    ) -> Vec<(u32, LoadedInterpreter)> {
        let with_interpreter = |pid| Some((pid, self.processes.interpreter_of(pid)?));
        pids.into_iter().filter_map(with_interpreter).collect()
    }

    /// Counts waits from `start` on. With `wall_period`, samples are weighed in time too.
    pub fn start_waits(&mut self, start: Time, wall_period: Option<Time>) {
        self.waits.start = start;
        self.run_times = wall_period.map(RunTimes::new);
    }

    /// If the thread was waiting when its stack was taken, counts that wait from the start on.
    pub fn add_if_waiting(&mut self, thread: ThreadStack) {
        let is_preempted = thread.status.state == b'R';
        if !thread.is_on_cpu && (!is_preempted || self.run_times.is_some()) {
            let pending = self.snapshot(self.waits.start, thread.sample);
            self.begin_wait(pending, is_preempted, true);
        }
    }

    /// As `add_if_waiting`, for a thread with no stack. Returns whether it is blocked.
    pub fn add_if_blocked(&mut self, pid: u32, tid: u32) -> bool {
        let pending = waits::sample_if_blocked(pid, tid);
        pending.map(|it| self.begin_wait(it, false, true)).is_some()
    }

    fn begin_wait(&mut self, mut pending: PendingSample, is_preempted: bool, was_found: bool) {
        if self.run_times.is_some() {
            pending.sample.source = WALL_WAITS;
            pending.wait_label = Some(if is_preempted {
                WAITING_FOR_CPU
            } else {
                WAITING
            });
        }
        self.waits.begin(pending, was_found);
    }

    /// Adds a sample of a snapshot.
    pub fn add_thread_stack(
        &mut self,
        time: Time,
        thread: ThreadStack,
        files: &mut RecordingFiles,
    ) {
        let mut pending = self.snapshot(time, thread.sample);
        pending.status = Some(thread.status);
        self.queue.write_or_push(pending, |it| files.write(it));
    }

    pub fn handle(&mut self, time: Time, event: Event, files: &mut RecordingFiles) {
        match event {
            Event::Sample(_) if time < self.waits.start => {}
            Event::Sample(sample) => {
                let ran = self
                    .run_times
                    .as_mut()
                    .map(|it| it.add_sample(sample.tid, time));
                let mut pending = self.snapshot(time, sample);
                pending.ran = ran;
                self.queue.write_or_push(pending, |it| files.write(it));
            }
            Event::Blocked(sample) => {
                let pending = self.snapshot(time, sample);
                self.begin_wait(pending, false, false);
            }
            Event::Preempted(sample) => {
                let pending = self.snapshot(time, sample);
                self.begin_wait(pending, true, false);
            }
            Event::Resumed { tid } => {
                if let Some(wait) = self.waits.end(tid, time) {
                    if let (Some(run_times), Some(length)) = (&mut self.run_times, wait.wait) {
                        run_times.add_wait(tid, length);
                    }
                    self.queue.write_or_push(wait, |it| files.write(it));
                }
            }
            Event::Map(event) => self.processes.add_mapping(time, event),
            Event::Fork { parent, pid, tid } => {
                let is_tracked = self.processes.fork(time, parent, pid, tid);
                if !is_tracked && self.tracks_all && pid != 0 {
                    self.processes.add_running(&[pid]);
                }
            }
            Event::Exec { pid } => {
                if self.tracks_all {
                    self.add_stale(pid);
                }
                self.processes.exec(pid);
            }
            Event::Exit { pid, tid } => {
                self.waits.discard(tid);
                self.run_times.iter_mut().for_each(|it| it.remove(tid));
                self.processes.exit(time, pid, tid);
            }
            Event::BpfLoad(function) => self.kernel.add_bpf_function(function, time),
            Event::Lost(count) => {
                self.lost_events += count;
                self.forget_processes();
            }
        }
    }

    /// Kernel addresses are named now, since other code may have them when the sample is written.
    fn snapshot(&mut self, time: Time, sample: Sample) -> PendingSample {
        let mut pending = self.processes.snapshot(time, sample);
        let addresses = pending.sample.kernel_addresses.iter().enumerate();
        // All but the first are return addresses, which lie just past their call.
        let instructions = addresses.map(|(depth, it)| it.wrapping_sub((depth > 0).into()));
        let symbols = instructions.map(|it| self.kernel.lookup(it, time));
        pending.kernel_symbols.extend(symbols);
        pending
    }

    /// For when events were missed, so that any mapping may be out of date. Each process is read
    /// from /proc again at its next sample or fork. The perf maps that were in use get their last
    /// read.
    pub fn forget_processes(&mut self) {
        self.processes.table.mark_all_stale();
    }

    /// Notes that `pid` is recorded, in case its fork was missed.
    pub fn add_stale(&mut self, pid: u32) {
        self.processes.table.add_stale(pid);
    }

    /// For when a kernel module has been loaded.
    pub fn forget_modules(&mut self) {
        self.kernel.forget_modules();
    }

    pub fn take_process_changes(&mut self) -> ProcessChanges {
        self.processes.table.take_changes()
    }

    /// Writes the part of each ongoing wait that lies before `time`, where a file ends.
    pub fn split_waits(&mut self, time: Time, files: &mut RecordingFiles) {
        self.run_times.iter_mut().for_each(RunTimes::clear);
        for part in self.waits.split(time) {
            self.queue.write_or_push(part, |it| files.write(it));
        }
    }

    /// Writes the queued samples that are ready, and wakes the workers. All events up to `now` must
    /// have been handled. Returns the time by which to call this again, or `Time::MAX`.
    pub fn poll(&mut self, now: Time, files: &mut RecordingFiles) -> Time {
        self.queue.write_due(now, |it| files.write(it));
        self.processes.table.remove_exited(now);
        let has_active_jit = self.processes.poll_jits(now);
        self.binaries.wake_workers(now);
        if has_active_jit {
            now + jit::POLL_INTERVAL
        } else if !self.queue.is_empty() || self.processes.table.has_exited_processes() {
            now + BUSY_POLL_INTERVAL
        } else {
            Time::MAX
        }
    }

    /// Writes all queued samples with what is known.
    pub fn write_queued(&mut self, files: &mut RecordingFiles) {
        self.queue.write_due(Time::MAX, |it| files.write(it));
    }

    /// As `write_queued`, and warns of the files that are still unread.
    pub fn finish(&mut self, files: &mut RecordingFiles) {
        self.write_queued(files);
        for path in self.binaries.unfinished() {
            let name = text::printable(&path);
            let warning = format!("cannot read {name}: it took too long");
            self.binaries.warnings.add(warning);
        }
    }

    pub fn losses(&self) -> Losses {
        Losses {
            samples: self.waits.lost,
            events: self.lost_events,
        }
    }

    /// The time of the oldest queued sample, or `Time::MAX`.
    pub fn oldest_unwritten(&self) -> Time {
        let times = self.queue.samples().map(|it| it.time);
        times.min().unwrap_or(Time::MAX)
    }

    /// Whether a file has yet to be opened through a recorded process, or a sample waits for one.
    pub fn needs_processes(&self) -> bool {
        !self.queue.is_empty() || self.binaries.lookup_pool.backlog() > 0
    }

    /// Whether some perf map has yet to be read for the last time.
    pub fn has_jits(&self) -> bool {
        self.processes.has_jits()
    }

    /// Whether all samples are written, and all files and perf maps are read.
    pub fn is_done(&self) -> bool {
        self.queue.is_empty() && !self.has_jits() && self.binaries.is_idle()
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
    use crate::capture::events::MapEvent;
    use crate::capture::kernel_symbols::BpfFunction;
    use crate::capture::sample::tests::{EXACT_IP, GUESS, TABLES, unwound, walked};
    use crate::capture::sample::{FileOffset, UserFrame};
    use crate::clock;
    use crate::objects::elf::Elf;
    use crate::objects::mapped_file::tests::mapped;
    use crate::procfs::Mapping;
    use crate::record::recording_files::RecordingOutput;
    use crate::warnings::Warnings;

    /// No process has this ID, so files are found by their path.
    const PID: u32 = u32::MAX;

    /// No worker starts until all events have been handled.
    struct Harness {
        collector: Collector,
        files: RecordingFiles,
    }

    fn record(events: impl FnOnce(&mut Harness)) -> Recording {
        let (mut file, warnings) = (tempfile::tempfile().unwrap(), Warnings::default());
        let binaries = Binaries::new(None, None, &warnings);
        let source = Source {
            kind: SourceKind::CpuClock,
            frequency: 1,
            name: Vec::new(),
        };
        let output = RecordingOutput::File(file.try_clone().unwrap());
        let mut files = RecordingFiles::new(output, Info::default(), vec![source], &binaries);
        files.begin_file(0).unwrap();
        let kernel = KernelSymbols::new(Box::new(|_| None), None);
        let mut collector = Collector::new(binaries, kernel, &[], false);
        collector.add_command(PID);
        let mut harness = Harness { collector, files };
        events(&mut harness);

        let Harness { collector, files } = &mut harness;
        while !collector.is_done() {
            collector.poll(1, files);
            yield_now();
        }
        files.close_all().unwrap();
        files.wait_for_disk(|| false).unwrap();
        file.rewind().unwrap();
        bidprof_format::read(file).unwrap()
    }

    impl Harness {
        fn handle(&mut self, time: Time, event: Event) {
            self.collector.handle(time, event, &mut self.files);
        }

        fn map(&mut self, mapping: Mapping) {
            let (pid, tid) = (PID, PID);
            self.handle(clock::now(), Event::Map(MapEvent { pid, tid, mapping }));
        }

        /// Maps the start of `/bin/true` at 0x1000.
        fn map_true(&mut self) {
            self.map(mapped(Path::new("/bin/true")).mapping);
        }

        fn sample(&mut self, frame: UserFrame) {
            self.handle(0, Event::Sample(sample(&[frame])));
        }
    }

    fn sample(frames: &[UserFrame]) -> Sample {
        Sample {
            pid: PID,
            user_frames: frames.into(),
            ..Sample::default()
        }
    }

    /// The start of the code of `/bin/true`.
    fn code_of_true() -> FileOffset {
        let elf = Elf::read(&File::open("/bin/true").unwrap()).unwrap();
        FileOffset {
            id: elf.id.unwrap().as_bytes().try_into().unwrap(),
            offset: elf.segments[0].offset,
        }
    }

    #[test]
    fn a_raw_frame_follows_what_is_mapped_at_its_address() {
        let ids = [b"old", b"new"].map(|id| BuildId::new(id));
        let recording = record(|it| {
            for id in ids.clone() {
                it.map(Mapping {
                    id,
                    path: b"/gone".into(),
                    ..mapped(Path::new("/")).mapping
                });
                it.sample(walked(None, 0x1234));
            }
        });
        assert_eq!(
            [0, 1].map(|frame| recording.object_of(frame).id.clone()),
            ids
        );
        assert_eq!(recording.object_of(0).identity, Identity::Unread);
    }

    #[test]
    fn a_program_that_starts_after_lost_events_is_known_though_it_has_gone() {
        for pid in [PID, PID - 1] {
            let recording = record(|it| {
                let (parent, tid) = (PID, pid);
                it.handle(0, Event::Lost(1));
                if pid != parent {
                    it.handle(0, Event::Fork { parent, pid, tid });
                }
                it.handle(0, Event::Exec { pid });
                let mapping = mapped(Path::new("/bin/true")).mapping;
                it.handle(clock::now(), Event::Map(MapEvent { pid, tid, mapping }));
                let sample = sample(&[walked(None, 0x1001)]);
                it.handle(0, Event::Sample(Sample { pid, ..sample }));
            });
            let identity = recording.object_of(0).identity;
            assert!(matches!(identity, Identity::Known(_)), "process {pid}");
        }
    }

    /// Maps two files with one ID, samples each in turn, and returns the two frames' identities.
    fn identities(has_address: bool, last_bytes: [u8; 2], addresses: [u64; 2]) -> Vec<Identity> {
        let (folder, program) = (tempfile::tempdir().unwrap(), fs::read("/bin/true").unwrap());
        let file = code_of_true();
        let recording = record(|it| {
            for (index, (last, start)) in last_bytes.into_iter().zip(addresses).enumerate() {
                let path = folder.path().join(index.to_string());
                fs::write(&path, [&program[..], &[last]].concat()).unwrap();
                it.map(Mapping {
                    addresses: start..start + 0x1000,
                    ..mapped(&path).mapping
                });
                it.sample(if has_address {
                    unwound(start, Some(file), 0, EXACT_IP)
                } else {
                    walked(Some(file.id), file.offset)
                });
            }
        });
        (0..2)
            .map(|frame| recording.object_of(frame).identity)
            .collect()
    }

    #[test]
    fn files_with_one_id_are_told_apart_where_they_can_be() {
        use Identity::{Ambiguous, Known};
        let differ = |identities: Vec<_>| matches!(identities[..], [Known(a), Known(b)] if a.file != b.file && a.code == b.code);
        assert!(differ(identities(false, [1, 2], [0, 0])));
        assert!(differ(identities(true, [1, 2], [0, 0x1000])));
        assert!(matches!(
            identities(false, [1, 2], [0, 0x1000])[..],
            [Known(_), Ambiguous]
        ));
        assert!(
            matches!(identities(false, [1, 1], [0, 0x1000])[..], [Known(a), Known(b)] if a == b)
        );
    }

    #[test]
    fn samples_among_thousands_of_new_mappings_all_wait_for_their_files() {
        let (file, count) = (code_of_true(), 4000);
        let recording = record(|it| {
            for start in (1..=count).map(|it| it << 16) {
                it.map(Mapping {
                    addresses: start..start + 0x1000,
                    id: BuildId::new(&file.id),
                    ..mapped(Path::new("/bin/true")).mapping
                });
                it.sample(unwound(start, Some(file), 0, EXACT_IP));
            }
            let queue = &it.collector.queue;
            assert_eq!(queue.samples().count() as u64, count);
            assert!(queue.samples().all(|it| it.memory.space.len() == 1));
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

    #[test]
    fn a_gap_stands_before_each_guess_and_after_a_cut() {
        let first = unwound(0x1001, None, 0, EXACT_IP);
        let [called, guessed, interrupted, junk] = [
            unwound(0x2000, None, TABLES, 0),
            unwound(0x1003, None, GUESS, 0),
            unwound(0x1004, None, TABLES, EXACT_IP),
            unwound(0x9999, None, GUESS, 0),
        ];
        let recording = record(|it| {
            it.map_true();
            for (end, frames) in [
                (StackEnd::Whole, &[first, interrupted, called][..]),
                (StackEnd::Guessed, &[first, guessed, called]),
                (StackEnd::Busy, &[first, guessed]),
                (StackEnd::NoRule, &[first, junk]),
                (StackEnd::NoRegisters, &[]),
            ] {
                let mut sample = sample(frames);
                sample.stack_end = end;
                sample.reaches_start = matches!(end, StackEnd::Whole | StackEnd::Guessed);
                it.handle(0, Event::Sample(sample));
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

    fn load_bpf(address: u64, name: &str) -> Event {
        Event::BpfLoad(BpfFunction::new(address, 16, name.into()))
    }

    #[test]
    fn a_queued_sample_keeps_the_name_of_its_bpf_program() {
        let recording = record(|it| {
            it.map_true();
            for (time, name) in [(1, "first"), (2, "second")] {
                it.handle(time, load_bpf(0x5000, name));
                let mut sample = sample(&[walked(None, 0x1001)]);
                sample.kernel_addresses.push(0x5000);
                it.handle(time, Event::Sample(sample));
            }
            assert_eq!(it.collector.queue.samples().count(), 2);
        });
        assert_eq!(spelled(&recording), ["first 1", "second 1"]);
    }

    #[test]
    fn only_a_wait_loses_the_tracing_frames_at_its_top() {
        let recording = record(|it| {
            it.handle(0, load_bpf(0x5000, "bpf_trace_run"));
            it.handle(0, load_bpf(0x6000, "schedule"));
            let mut sample = sample(&[]);
            sample.kernel_addresses = vec![0x5000, 0x6010, 0x5001];
            it.handle(1, Event::Sample(sample.clone()));
            it.handle(2, Event::Blocked(sample));
            it.handle(3, Event::Resumed { tid: 0 });
        });
        let expected = [
            "bpf_trace_run schedule bpf_trace_run",
            "schedule bpf_trace_run",
        ];
        assert_eq!(spelled(&recording), expected);
    }

    #[test]
    fn generated_code_is_named_by_the_map_that_its_process_leaves() {
        let pid = std::process::id();
        let path = format!("/tmp/perf-{pid}.map");
        fs::write(&path, "7000 10 jitted\n").unwrap();
        let recording = record(|it| {
            it.collector.add_command(pid);
            let mut mapping = mapped(Path::new("/")).mapping;
            (mapping.addresses, mapping.inode.number) = (0x7000..0x8000, 0);
            it.handle(
                0,
                Event::Map(MapEvent {
                    pid,
                    tid: pid,
                    mapping,
                }),
            );
            let sample = Sample {
                pid,
                ..sample(&[walked(None, 0x7001)])
            };
            it.handle(1, Event::Sample(sample));
            it.collector.forget_processes();
        });
        fs::remove_file(path).unwrap();
        assert_eq!(spelled(&recording), ["jitted"]);
    }
}
