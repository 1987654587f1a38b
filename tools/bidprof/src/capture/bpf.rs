// SPDX-License-Identifier: GPL-2.0

//! Loads and drives `bpf/recorder.bpf.c`.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use bidprof_format::{Source, SourceKind};
use foldhash::HashMap;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags, PerfEventOpts, ProgramMut};

use super::libbpf::explained;
use super::perf;
use super::probe_point::ProgramKind;
use super::sample_rings::Layout;
use super::skeleton::{OpenRecorderSkel, RecorderSkel, RecorderSkelBuilder, types};
use crate::clock::{SECOND, Time};
use crate::procfs;

const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
const MAX_WAITING_THREADS: u32 = 1 << 16;

/// Whose stacks are taken.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    All,
    /// What runs in this folder of the cgroup2 hierarchy, or below it.
    Cgroup(&'a File),
    /// Those given to [`Recorder::follow`], and their descendants.
    Family,
    /// bidprof's child, and its descendants.
    Command,
}

/// When stacks are taken.
pub enum Trigger {
    Ticks { frequency: u32 },
    Probes(Vec<ProgramKind>),
    Waits,
}

/// Samples come for as long as this lives.
#[derive(Default)]
pub struct Attached {
    pub sources: Vec<Source>,
    pub links: Vec<Link>,
    /// By CPU.
    ticks: HashMap<u32, Link>,
}

pub struct Recorder {
    _watchers: Vec<Link>,
    pub follows_forks: bool,
    pub(super) skeleton: RecorderSkel<'static>,
    pub(super) rings: Layout,
}

fn configure(
    open: &mut OpenRecorderSkel<'_>,
    scope: Scope<'_>,
    rings: &Layout,
    frame_pointers_only: bool,
) -> Result<()> {
    // A kernel without PID namespaces has no such file.
    let namespace = fs::metadata("/proc/self/ns/pid").map(|namespace| namespace.ino());
    let namespace = namespace.ok().filter(|&ns| ns != INITIAL_PID_NAMESPACE);
    let maps = &mut open.maps;
    let constants = maps
        .rodata_data
        .as_mut()
        .context("the recorder has no settings")?;
    constants.settings = types::settings {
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
        frame_pointers_only: frame_pointers_only.into(),
    };
    maps.rings.set_max_entries(rings.count)?;
    maps.rings.set_value_size(rings.stride())?;
    maps.paces
        .set_max_entries(libbpf_rs::num_possible_cpus()? as u32)?;
    maps.doorbell
        .set_max_entries(rustix::param::page_size() as u32)?;
    maps.chosen_cgroup
        .set_autocreate(matches!(scope, Scope::Cgroup(_)))?;
    if matches!(scope, Scope::All | Scope::Cgroup(_)) {
        maps.followed.set_max_entries(1)?;
    }
    Ok(())
}

impl Recorder {
    pub fn load(scope: Scope<'_>, trigger: &Trigger, frame_pointers_only: bool) -> Result<Self> {
        let storage = Box::leak(Box::new_uninit());
        let mut open = explained(|| RecorderSkelBuilder::default().open(storage))?;
        let rings = Layout::new(
            perf::online_cpus(),
            match trigger {
                Trigger::Ticks { frequency } => Some(*frequency),
                Trigger::Probes(_) | Trigger::Waits => None,
            },
            procfs::sysctl("perf_event_max_stack").unwrap_or(0),
        );
        configure(&mut open, scope, &rings, frame_pointers_only)?;

        let follows = matches!(scope, Scope::Family | Scope::Command);
        let probes = |kind| matches!(trigger, Trigger::Probes(kinds) if kinds.contains(&kind));
        let programs = &mut open.progs;
        programs.on_exit.set_autoload(follows);
        programs.on_fork.set_autoload(follows);
        programs
            .on_exec
            .set_autoload(matches!(scope, Scope::Command));
        programs
            .on_module_load
            .set_autoload(Path::new("/proc/modules").exists());
        programs
            .on_tick
            .set_autoload(matches!(trigger, Trigger::Ticks { .. }));
        programs
            .on_idle_switch
            .set_autoload(programs.on_tick.autoload());
        programs.on_probe.set_autoload(probes(ProgramKind::Probe));
        programs
            .on_tracepoint
            .set_autoload(probes(ProgramKind::Tracepoint));
        programs
            .on_switch
            .set_autoload(matches!(trigger, Trigger::Waits));
        if matches!(trigger, Trigger::Waits) {
            open.maps.waiting.set_max_entries(MAX_WAITING_THREADS)?;
        }
        let skeleton = explained(|| open.load()).context(
            "cannot load the recorder, which needs Linux 5.15 or later with CONFIG_BPF_EVENTS=y",
        )?;

        if let Scope::Cgroup(folder) = scope {
            let (map, fd) = (
                &skeleton.maps.chosen_cgroup,
                folder.as_raw_fd().to_ne_bytes(),
            );
            explained(|| map.update(&[0; 4], &fd, MapFlags::ANY))
                .context("cannot choose the cgroup")?;
        }
        let programs = &skeleton.progs;
        let watchers = [
            &programs.on_exit,
            &programs.on_fork,
            &programs.on_exec,
            &programs.on_module_load,
        ];
        let watchers = watchers.into_iter().filter(|program| program.autoload());
        let watchers: Result<_> = watchers
            .map(|program| explained(|| program.attach()))
            .collect();
        Ok(Self {
            _watchers: watchers.context("cannot follow processes and modules")?,
            follows_forks: follows,
            skeleton,
            rings,
        })
    }

    pub fn program(&self, kind: ProgramKind) -> &ProgramMut<'static> {
        match kind {
            ProgramKind::Probe => &self.skeleton.progs.on_probe,
            ProgramKind::Tracepoint => &self.skeleton.progs.on_tracepoint,
        }
    }

    /// Follows the process that had this ID at `time`. Returns whether there was room.
    pub fn follow(&self, pid: u32, time: Time) -> bool {
        let followed = &self.skeleton.maps.followed;
        followed
            .update(&pid.to_ne_bytes(), &time.to_ne_bytes(), MapFlags::ANY)
            .is_ok()
    }

    /// Forgets a process that had exited by `time`, but no later one with its ID.
    pub fn unfollow(&self, pid: u32, time: Time) {
        let (followed, key, mut since) = (&self.skeleton.maps.followed, pid.to_ne_bytes(), [0; 8]);
        if matches!(
            followed.lookup_into(&key, &mut since, MapFlags::ANY),
            Ok(true)
        ) && Time::from_ne_bytes(since) <= time
        {
            let _ = followed.delete(&key);
        }
    }

    /// Asks for an event when this thread next gets a CPU. Returns whether there was room.
    pub fn await_thread(&self, tid: u32) -> bool {
        self.skeleton
            .maps
            .waiting
            .update(&tid.to_ne_bytes(), &[1], MapFlags::ANY)
            .is_ok()
    }

    pub(super) fn globals(&self) -> &types::bss {
        self.skeleton
            .maps
            .bss_data
            .as_ref()
            .expect("libbpf maps the globals")
    }

    pub fn counters(&self) -> types::counters {
        // SAFETY: The pointer comes from a reference. The read is volatile as BPF writes there.
        unsafe { std::ptr::read_volatile(&self.globals().counters) }
    }

    /// How often the kernel left out a probe's program, for any process, as another was running.
    pub fn skipped_runs(&self) -> u64 {
        let programs = &self.skeleton.progs;
        let probes = [
            &programs.on_probe,
            &programs.on_tracepoint,
            &programs.on_switch,
        ];
        let loaded = probes.into_iter().filter(|program| program.autoload());
        loaded
            .map(|program| {
                let mut info = libbpf_sys::bpf_prog_info::default();
                let (fd, mut size) = (program.as_fd().as_raw_fd(), size_of_val(&info) as u32);
                // SAFETY: `info` has `size` bytes, and holds no pointer for the kernel to follow.
                unsafe { libbpf_sys::bpf_prog_get_info_by_fd(fd, &mut info, &mut size) };
                info.recursion_misses
            })
            .sum()
    }

    pub fn attach_waits(&self) -> Result<Attached> {
        let link = explained(|| self.skeleton.progs.on_switch.attach());
        Ok(Attached {
            links: vec![link.context("cannot attach to the scheduler")?],
            sources: vec![Source {
                kind: SourceKind::OffCpu,
                frequency: 0,
                name: b"off-cpu".into(),
            }],
            ..Attached::default()
        })
    }

    /// Samples whole CPUs, not single tasks: a task's own timer would start anew in each child,
    /// and never fire in one that lives for less than a period.
    pub fn attach_ticks(&self, cpus: &[u32], frequency: u32) -> Result<Attached> {
        let attach = |kind, name: &str| -> Result<Attached> {
            let mut attached = Attached::default();
            attached.sources.push(Source {
                kind,
                frequency: frequency.into(),
                name: name.into(),
            });
            if kind == SourceKind::Cycles {
                let pacer = &self.skeleton.progs.on_idle_switch;
                attached.links.push(explained(|| pacer.attach())?);
            }
            cpus.iter()
                .try_for_each(|&cpu| self.tick_on(cpu, &mut attached))?;
            Ok(attached)
        };
        attach(SourceKind::Cycles, "cycles")
            .or_else(|_| attach(SourceKind::CpuClock, "cpu-clock"))
            .context("cannot sample by cycles or by the CPU clock")
    }

    /// Also for a CPU that has come online since, which has lost any timer that it had.
    pub fn tick_on(&self, cpu: u32, attached: &mut Attached) -> Result<()> {
        use libbpf_sys::{PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_SW_CPU_CLOCK};
        use libbpf_sys::{PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE};

        let source = &attached.sources[0];
        let mut event = match source.kind {
            SourceKind::Cycles => perf::attributes(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
            SourceKind::CpuClock => perf::attributes(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK),
            SourceKind::Probe | SourceKind::OffCpu => return Ok(()),
        };
        event.set_disabled(1);
        event.set_freq(1);
        event.__bindgen_anon_1.sample_freq = source.frequency;
        attached.ticks.remove(&cpu);
        let event = match perf::open(&event, cpu) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => bail!("{error}; lower -F"),
            event => event?,
        };
        let mut options = PerfEventOpts::default();
        if source.kind == SourceKind::Cycles {
            options.cookie = SECOND / source.frequency;
            let (paces, zeros) = (&self.skeleton.maps.paces, [0; size_of::<types::pace>()]);
            explained(|| paces.update(&cpu.to_ne_bytes(), &zeros, MapFlags::ANY))?;
        }
        let program = &self.skeleton.progs.on_tick;
        let link = explained(|| program.attach_perf_event_with_opts(event.as_raw_fd(), options))?;
        attached.ticks.insert(cpu, link);
        // The link closes the event.
        let _ = event.into_raw_fd();
        Ok(())
    }
}
