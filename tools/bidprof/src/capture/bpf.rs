// SPDX-License-Identifier: GPL-2.0

//! Loads and drives `bpf/recorder.bpf.c`.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use bidprof_format::{Source, SourceKind};
use libbpf_rs::{Link, Map, MapCore, MapFlags, Object, ObjectBuilder, OpenObject, ProgramMut};

use super::libbpf::explained;
use super::perf;
use super::probe_point::ProgramKind;
use super::sample_rings::{Layout, online_cpus};
use crate::procfs;

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/recorder.bpf.o"));
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

/// Samples come for as long as this lives.
#[derive(Default)]
pub struct Attached {
    pub sources: Vec<Source>,
    pub links: Vec<Link>,
}

/// Whose samples are taken.
#[derive(Clone, Copy)]
pub enum Scope {
    All,
    /// Those given to [`Recorder::follow_family`], and their descendants.
    Family,
    /// bidprof's child, and its descendants.
    Command,
}

pub struct Counters {
    pub lost_samples: u64,
    pub unfollowed: u64,
}

pub struct Recorder {
    _followers: Vec<Link>,
    object: Object,
}

fn configure(object: &mut OpenObject, scope: Scope, rings: &Layout) -> Result<()> {
    // A kernel without PID namespaces has no such file.
    let namespace = fs::metadata("/proc/self/ns/pid").map(|namespace| namespace.ino());
    let namespace = namespace.ok().filter(|&ns| ns != INITIAL_PID_NAMESPACE);
    let settings = [
        namespace.unwrap_or(0) as u32,
        std::process::id(),
        matches!(scope, Scope::All).into(),
        rings.count,
        rings.per_cpu,
        rings.bytes,
    ];
    for mut map in object.maps_mut() {
        match map.name().as_encoded_bytes() {
            b"rings" => {
                map.set_max_entries(rings.count)?;
                map.set_value_size(rings.stride())?;
            }
            b"doorbell" => map.set_max_entries(rustix::param::page_size() as u32)?,
            name if name.ends_with(b".rodata") => {
                map.set_initial_value(settings.map(u32::to_ne_bytes).as_flattened())?;
            }
            _ => {}
        }
    }
    Ok(())
}

impl Recorder {
    pub fn load(scope: Scope, probes: &[ProgramKind]) -> Result<Self> {
        let followers: &[&str] = match scope {
            Scope::All => &[],
            Scope::Family => &["on_exit", "on_fork"],
            Scope::Command => &["on_exit", "on_fork", "on_exec"],
        };
        let mut wanted = followers.to_vec();
        wanted.extend(probes.iter().map(|kind| kind.recorder()));
        wanted.extend(probes.is_empty().then_some("on_tick"));

        let mut object = explained(|| ObjectBuilder::default().open_memory(OBJECT))?;
        let rings = Layout::new(online_cpus(), !probes.is_empty());
        configure(&mut object, scope, &rings)?;
        for mut program in object.progs_mut() {
            let is_wanted = wanted.iter().any(|&name| program.name() == name);
            program.set_autoload(is_wanted);
        }
        let object = explained(|| object.load()).context(
            "cannot load the recorder, which needs Linux 5.15 or later with CONFIG_BPF_EVENTS=y",
        )?;
        let mut recorder = Self {
            _followers: Vec::new(),
            object,
        };
        for name in followers {
            let link = explained(|| recorder.program(name).attach());
            recorder
                ._followers
                .push(link.context("cannot follow processes")?);
        }
        Ok(recorder)
    }

    pub fn program(&self, name: &str) -> ProgramMut<'_> {
        let mut programs = self.object.progs_mut();
        let program = programs.find(|program| program.name() == name);
        program.expect("the recorder has the programs that bidprof names")
    }

    pub fn map(&self, suffix: &str) -> Map<'_> {
        let mut maps = self.object.maps();
        let map = maps.find(|map| map.name().as_encoded_bytes().ends_with(suffix.as_bytes()));
        map.expect("the recorder has the maps that bidprof names")
    }

    /// Follows a running process and its descendants, and returns them.
    pub fn follow_family(&self, pid: u32) -> Result<Vec<u32>> {
        let followed = self.map("followed");
        let follow = |pid: u32| {
            let result = followed.update(&pid.to_ne_bytes(), &[1], MapFlags::ANY);
            result.context("too many processes to follow; use -a")
        };
        // First, so that no child is born unseen while the others are listed.
        follow(pid)?;
        let family = procfs::family(pid);
        family.iter().copied().try_for_each(follow)?;
        Ok(family)
    }

    pub fn counters(&self) -> Counters {
        let bytes = self.map(".bss").lookup(&[0; 4], MapFlags::ANY);
        let bytes = bytes.ok().flatten().unwrap_or_default();
        let counter = |at: usize| {
            let counter = bytes.get(at..).and_then(<[u8]>::first_chunk);
            counter.copied().map_or(0, u64::from_ne_bytes)
        };
        Counters {
            lost_samples: counter(0),
            unfollowed: counter(8),
        }
    }

    /// Samples whole CPUs, not single tasks: a task's own timer would start anew in each child,
    /// and never fire in one that lives for less than a period.
    pub fn attach_ticks(&self, cpus: &[u32], frequency: u32) -> Result<Attached> {
        use libbpf_sys::{PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_SW_CPU_CLOCK};
        use libbpf_sys::{PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE};

        let open = |kind, config| -> io::Result<Vec<OwnedFd>> {
            let mut event = perf::attributes(kind, config);
            event.set_disabled(1);
            event.set_freq(1);
            event.__bindgen_anon_1.sample_freq = frequency.into();
            cpus.iter().map(|&cpu| perf::open(&event, cpu)).collect()
        };
        let (kind, name, events) = match open(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES) {
            Ok(events) => (SourceKind::Cycles, "cycles", events),
            Err(_) => {
                let events = open(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
                let events = events.context("cannot sample by cycles or by the CPU clock")?;
                (SourceKind::CpuClock, "cpu-clock", events)
            }
        };

        let mut attached = Attached::default();
        attached.sources.push(Source {
            kind,
            frequency: frequency.into(),
            name: name.into(),
        });
        let program = self.program("on_tick");
        for event in events {
            let link = explained(|| program.attach_perf_event(event.as_raw_fd()));
            attached.links.push(link.context("cannot start sampling")?);
            // The link closes the event.
            let _ = event.into_raw_fd();
        }
        Ok(attached)
    }
}
