// SPDX-License-Identifier: GPL-2.0

//! Loads and drives `bpf/recorder.bpf.c`.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use bidprof_format::{Source, SourceKind};
use foldhash::HashMap;
use libbpf_rs::{
    Link, MapCore, MapFlags, Object, PerfEventOpts, ProgramMut, ProgramType, num_possible_cpus,
};
use rustix::param::page_size;

use super::btf;
use super::libbpf::with_log;
use super::perf;
use super::probe_point::ProgramKind;
use super::probes::Probes;
use super::requirements;
use super::sample_rings::RingLayout;
use crate::clock::{SECOND, Time};
use crate::interpreter::{self, Registry};
use crate::procfs;
use crate::skeleton::{RecorderSkel, types};

const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
const MAX_WAITING_THREADS: u32 = 1 << 16;

/// Whose stacks are taken.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    All,
    /// What runs in this folder of the cgroup2 hierarchy, or below it.
    Cgroup(&'a File),
    /// The processes that are given to [`Recorder::follow`], and their descendants.
    Processes,
    /// bidprof's child, and its descendants.
    Command,
}

/// When stacks are taken.
pub enum Trigger {
    Sampling {
        frequency: u32,
    },
    Probes(Probes),
    Waits,
    /// Both sampling and waits, with those of preempted threads.
    Wall {
        frequency: u32,
    },
    /// Only at [`Recorder::thread_stacks`].
    Snapshot,
    /// Likewise, with interpreted frames. The recorder can also be attached for `Sampling`.
    InterpretedSnapshot,
}

/// The attached programs. Dropping this stops the samples.
#[derive(Default)]
pub struct Attachments {
    pub sources: Vec<Source>,
    pub links: Vec<Link>,
    /// What `samplers` count.
    clock: Option<Source>,
    /// The timer or cycle counter of each CPU.
    samplers: HashMap<u32, Link>,
    /// The objects of `--bpf`. Closing one empties its table of tail calls.
    pub objects: Vec<Object>,
}

impl Attachments {
    pub(super) fn add_source(&mut self, kind: SourceKind, frequency: u64, name: &str) {
        self.sources.push(Source {
            kind,
            frequency,
            name: name.into(),
        });
    }
}

/// The recorder's BPF programs and maps, loaded into the kernel.
pub struct Recorder {
    /// The programs that report forks, execs, exits and module loads.
    _watchers: Vec<Link>,
    pub follows_forks: bool,
    pub(super) skeleton: RecorderSkel<'static>,
    pub(super) ring_layout: RingLayout,
}

/// Reads a map whose values are times.
pub(super) fn lookup_time(map: &impl MapCore, key: &[u8]) -> Option<Time> {
    let value = map.lookup(key, MapFlags::ANY).ok()??;
    value.try_into().ok().map(Time::from_ne_bytes)
}

/// Sets a value in a map whose keys are 32-bit numbers.
pub(super) fn update(map: &impl MapCore, key: u32, value: &[u8]) -> libbpf_rs::Result<()> {
    map.update(&key.to_ne_bytes(), value, MapFlags::ANY)
}

fn attach_by_section(program: &ProgramMut<'_>) -> Result<Link> {
    with_log(|| match program.prog_type() {
        // `btf` has taken over these sections from libbpf.
        ProgramType::Tracing => program.attach_trace(),
        _ => program.attach(),
    })
}

fn settings(
    scope: Scope<'_>,
    trigger: &Trigger,
    rings: RingLayout,
    unwinds: bool,
    interpreters: bool,
) -> Result<types::settings> {
    // A kernel without PID namespaces has no such file.
    let namespace = fs::metadata("/proc/self/ns/pid").map(|namespace| namespace.ino());
    let namespace = namespace.ok().filter(|&ns| ns != INITIAL_PID_NAMESPACE);
    Ok(types::settings {
        cgroup_id: match scope {
            Scope::Cgroup(folder) => folder.metadata()?.ino(),
            _ => 0,
        },
        secret: RandomState::new().hash_one(0),
        pid_namespace: namespace.unwrap_or(0) as u32,
        own_pid: std::process::id(),
        rings: rings.count,
        rings_per_cpu: rings.per_cpu,
        ring_bytes: rings.bytes,
        max_unwound_frames: rings.max_unwound_frames,
        max_sample_bytes: rings.max_sample_bytes,
        follow_all: matches!(scope, Scope::All).into(),
        has_cgroups: Path::new("/proc/self/cgroup").exists().into(),
        one_cgroup: matches!(scope, Scope::Cgroup(_)).into(),
        unwinds: unwinds.into(),
        interpreters: interpreters.into(),
        wall: matches!(trigger, Trigger::Wall { .. }).into(),
        ..Default::default()
    })
}

impl Trigger {
    pub fn frequency(&self) -> Option<u32> {
        match self {
            Self::Sampling { frequency } | Self::Wall { frequency } => Some(*frequency),
            Self::Probes(_) | Self::Waits | Self::Snapshot | Self::InterpretedSnapshot => None,
        }
    }
}

impl Recorder {
    pub fn load(scope: Scope<'_>, trigger: &Trigger, frame_pointers_only: bool) -> Result<Self> {
        let mut opened = btf::open_recorder()?;
        let unwinds = opened.has_unwinder() && !frame_pointers_only;
        let open = &mut opened.skeleton;
        let max_stack = procfs::sysctl("perf_event_max_stack").unwrap_or(0);
        let is_waits = matches!(trigger, Trigger::Waits | Trigger::Wall { .. });
        let is_snapshot = matches!(trigger, Trigger::Snapshot);
        let is_interpreted_snapshot = matches!(trigger, Trigger::InterpretedSnapshot);
        let is_recording = !is_snapshot && !is_interpreted_snapshot;
        let interpreters = unwinds && !is_snapshot;
        let sample_rate = match trigger {
            Trigger::Sampling { frequency } => Some(*frequency),
            Trigger::InterpretedSnapshot => Some(1),
            _ => None,
        };
        let ring_layout = RingLayout::new(perf::online_cpus(), sample_rate, max_stack);
        let lists_processes = matches!(scope, Scope::Processes | Scope::Command);
        let follows_forks = lists_processes && is_recording;
        let is_command = matches!(scope, Scope::Command);
        let is_cgroup = matches!(scope, Scope::Cgroup(_));
        let is_sampling = trigger.frequency().is_some() || is_interpreted_snapshot;
        let has = |kind| matches!(trigger, Trigger::Probes(probes) if probes.has(kind));
        let has_modules = Path::new("/proc/modules").exists();
        let may_find_waits = is_waits && !is_command && unwinds;
        let takes_threads =
            is_snapshot || may_find_waits && requirements::check_thread_stacks().is_ok();

        let maps = &mut open.maps;
        let constants = maps
            .rodata_data
            .as_mut()
            .context("the recorder has no settings")?;
        constants.settings = settings(scope, trigger, ring_layout, unwinds, interpreters)?;
        maps.rings.set_autocreate(!is_snapshot)?;
        maps.rings.set_max_entries(ring_layout.count)?;
        maps.rings.set_value_size(ring_layout.stride())?;
        maps.paces.set_max_entries(num_possible_cpus()? as u32)?;
        maps.wakeups.set_max_entries(page_size() as u32)?;
        maps.chosen_cgroup.set_autocreate(is_cgroup)?;
        interpreter::set_enabled(maps, interpreters)?;
        if !lists_processes {
            maps.followed.set_max_entries(1)?;
        }
        if !is_recording {
            // No program adds an entry, so none has to be allocated in advance.
            maps.followed.set_map_flags(libbpf_sys::BPF_F_NO_PREALLOC)?;
            maps.load_times.set_max_entries(1)?;
        }
        if is_waits {
            maps.waiting.set_max_entries(MAX_WAITING_THREADS)?;
        }

        let programs = &mut open.progs;
        for (program, is_needed) in [
            (&mut programs.on_exit, follows_forks),
            (&mut programs.on_fork, follows_forks),
            (&mut programs.on_exec, is_command),
            (&mut programs.on_module_load, has_modules && is_recording),
            (&mut programs.on_tick, is_sampling),
            (&mut programs.on_idle_switch, is_sampling),
            (&mut programs.on_probe, has(ProgramKind::Probe)),
            (&mut programs.on_tracepoint, has(ProgramKind::Tracepoint)),
            (&mut programs.on_switch, is_waits),
            (&mut programs.on_thread, takes_threads),
            (&mut programs.on_interpreted_thread, is_interpreted_snapshot),
        ] {
            program.set_autoload(is_needed);
        }
        let skeleton = opened.load().context(
            "cannot load the recorder, which needs Linux 5.15 or later with CONFIG_BPF_EVENTS=y",
        )?;

        if let Scope::Cgroup(folder) = scope {
            let fd = folder.as_raw_fd().to_ne_bytes();
            with_log(|| update(&skeleton.maps.chosen_cgroup, 0, &fd))
                .context("cannot choose the cgroup")?;
        }
        let progs = &skeleton.progs;
        let watchers: Result<_> = [
            &progs.on_exit,
            &progs.on_fork,
            &progs.on_exec,
            &progs.on_module_load,
        ]
        .into_iter()
        .filter(|program| program.autoload())
        .map(attach_by_section)
        .collect();
        Ok(Self {
            _watchers: watchers.context("cannot follow processes and modules")?,
            follows_forks,
            skeleton,
            ring_layout,
        })
    }

    /// Starts taking stacks. `cpus` are those that are online.
    pub fn attach(&self, trigger: Trigger, cpus: &[u32]) -> Result<Attachments> {
        let sample = |frequency| {
            let sample_by = |kind, name| self.attach_sampling(kind, name, frequency, cpus);
            sample_by(SourceKind::Cycles, "cycles")
                .or_else(|_| sample_by(SourceKind::CpuClock, "cpu-clock"))
                .context("cannot sample by cycles or by the CPU clock")
        };
        let add_waits = |mut attached: Attachments, kind| {
            let link = attach_by_section(&self.skeleton.progs.on_switch);
            attached
                .links
                .push(link.context("cannot attach to the scheduler")?);
            attached.add_source(kind, 0, "off-cpu");
            Ok(attached)
        };
        match trigger {
            Trigger::Sampling { frequency } => sample(frequency),
            Trigger::Probes(probes) => probes.attach(self),
            Trigger::Waits => add_waits(Attachments::default(), SourceKind::OffCpu),
            Trigger::Wall { frequency } => {
                let mut attached = sample(frequency)?;
                attached.sources[0].kind = SourceKind::Running;
                add_waits(attached, SourceKind::Waiting)
            }
            Trigger::Snapshot | Trigger::InterpretedSnapshot => Ok(Attachments::default()),
        }
    }

    /// `None` if stacks get no interpreted frames.
    pub fn open_registry(&self) -> Result<Option<Registry>> {
        Registry::open(&self.skeleton.maps)
    }

    pub fn program(&self, kind: ProgramKind) -> &ProgramMut<'static> {
        match kind {
            ProgramKind::Probe => &self.skeleton.progs.on_probe,
            ProgramKind::Tracepoint => &self.skeleton.progs.on_tracepoint,
        }
    }

    /// Records the process that had this ID at `time`. Returns false if the map is full.
    pub fn follow(&self, pid: u32, time: Time) -> bool {
        update(&self.skeleton.maps.followed, pid, &time.to_ne_bytes()).is_ok()
    }

    /// The processes that are recorded by their IDs.
    pub fn followed(&self) -> impl Iterator<Item = u32> {
        let followed = &self.skeleton.maps.followed;
        // The walk starts again whenever its last key is deleted, so it needs a bound.
        let keys = followed.keys().take(followed.max_entries() as usize);
        keys.filter_map(|key| Some(u32::from_ne_bytes(key.try_into().ok()?)))
    }

    /// Stops recording a process that had exited by `time`, but not a later one with its ID.
    pub fn unfollow(&self, pid: u32, time: Time) {
        let (followed, key) = (&self.skeleton.maps.followed, pid.to_ne_bytes());
        if lookup_time(followed, &key).is_some_and(|since| since <= time) {
            let _ = followed.delete(&key);
        }
    }

    /// Asks for `Event::Resumed` when this thread next gets a CPU. Returns false if the map is
    /// full.
    pub fn report_next_run(&self, tid: u32) -> bool {
        update(&self.skeleton.maps.waiting, tid, &[1]).is_ok()
    }

    pub(super) fn globals(&self) -> &types::bss {
        let globals = self.skeleton.maps.bss_data.as_ref();
        globals.expect("libbpf maps the globals")
    }

    pub fn counters(&self) -> types::counters {
        // SAFETY: The pointer comes from a reference. The read is volatile as BPF writes there.
        unsafe { std::ptr::read_volatile(&self.globals().counters) }
    }

    /// How often the kernel skipped a probe's program because it was already running on that CPU.
    /// This includes hits of processes that are not recorded.
    pub fn skipped_runs(&self) -> u64 {
        let progs = &self.skeleton.progs;
        let mut skipped = 0;
        for program in [&progs.on_probe, &progs.on_tracepoint, &progs.on_switch] {
            if program.autoload() {
                let mut info = libbpf_sys::bpf_prog_info::default();
                let (fd, mut size) = (program.as_fd().as_raw_fd(), size_of_val(&info) as u32);
                // SAFETY: `info` has `size` bytes, and holds no pointer for the kernel to follow.
                unsafe { libbpf_sys::bpf_prog_get_info_by_fd(fd, &mut info, &mut size) };
                skipped += info.recursion_misses;
            }
        }
        skipped
    }

    /// Samples whole CPUs, not single tasks: a task's own timer would start anew in each child,
    /// and never fire in one that lives for less than a period.
    fn attach_sampling(
        &self,
        kind: SourceKind,
        name: &str,
        frequency: u32,
        cpus: &[u32],
    ) -> Result<Attachments> {
        let mut attached = Attachments::default();
        attached.add_source(kind, frequency.into(), name);
        attached.clock = attached.sources.first().cloned();
        if kind == SourceKind::Cycles {
            let idle_watcher = &self.skeleton.progs.on_idle_switch;
            attached.links.push(attach_by_section(idle_watcher)?);
        }
        for &cpu in cpus {
            self.start_sampling_on(cpu, &mut attached)?;
        }
        Ok(attached)
    }

    /// Starts the timer or cycle counter of one CPU. A CPU that has been offline needs a new one.
    pub fn start_sampling_on(&self, cpu: u32, attached: &mut Attachments) -> Result<()> {
        use libbpf_sys::{PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_SW_CPU_CLOCK};
        use libbpf_sys::{PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE};

        let Some(source) = &attached.clock else {
            return Ok(());
        };
        let mut event = match source.kind {
            SourceKind::Cycles => perf::attributes(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
            _ => perf::attributes(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK),
        };
        event.set_disabled(1);
        event.set_freq(1);
        event.__bindgen_anon_1.sample_freq = source.frequency;
        attached.samplers.remove(&cpu);
        let event = match perf::open(&event, cpu) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => bail!("{error}; lower -F"),
            event => event?,
        };
        let mut options = PerfEventOpts::default();
        if source.kind == SourceKind::Cycles {
            options.cookie = SECOND / source.frequency;
            let (paces, zeros) = (&self.skeleton.maps.paces, [0; size_of::<types::pace>()]);
            with_log(|| update(paces, cpu, &zeros))?;
        }
        let program = &self.skeleton.progs.on_tick;
        let link = with_log(|| program.attach_perf_event_with_opts(event.as_raw_fd(), options))?;
        attached.samplers.insert(cpu, link);
        // The link closes the event.
        let _ = event.into_raw_fd();
        Ok(())
    }
}
