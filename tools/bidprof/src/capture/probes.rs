// SPDX-License-Identifier: GPL-2.0

//! Binds programs to probe points: parse them all, load them all, then attach all or none.

use std::ffi::{CString, OsString};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bidprof_format::{Source, SourceKind};
use libbpf_rs::{
    AsRawLibbpf, Link, MapCore, MapFlags, Object, ObjectBuilder, OpenObject, OpenProgram,
    ProgramMut, ProgramType, TracepointCategory, TracepointOpts, UprobeOpts,
};

use super::bpf::{Attached, Recorder};
use super::libbpf::explained;
use super::probe_point::{ProbePoint, ProgramKind, Site};
use super::requirements::{need, need_admin};
use super::uprobe_target;
use crate::{files, text};

/// A sample has 16 bits for its source; each probe also costs two descriptors.
const MAX_PROBES: usize = 1024;
const CONTRACT: &str = "include bidprof.h (`bidprof header` prints it), \
    and declare the program with BIDPROF_PROBE";

struct Probe {
    point: ProbePoint,
    /// For reports.
    name: String,
    /// For errors.
    description: String,
    /// The object and the program in it, or `None` for `--probe`.
    program: Option<(usize, OsString)>,
}

/// `O` is `OpenObject` until the objects are in the kernel.
pub struct Probes<O = OpenObject> {
    objects: Vec<(String, O)>,
    probes: Vec<Probe>,
}

impl<O> Probes<O> {
    pub fn is_empty(&self) -> bool {
        self.probes.is_empty()
    }

    pub fn kinds(&self) -> Vec<ProgramKind> {
        self.probes.iter().map(|probe| probe.point.kind()).collect()
    }
}

/// BIDPROF_PROBE reaches the recorder by a tail call.
fn can_record(program: &OpenProgram<'_>) -> bool {
    const CALL: u8 = (libbpf_sys::BPF_JMP | libbpf_sys::BPF_CALL) as u8;
    const TAIL_CALL: i32 = libbpf_sys::BPF_FUNC_tail_call as i32;
    let mut instructions = program.insns().iter();
    instructions.any(|it| it.code == CALL && it.src_reg() == 0 && it.imm == TAIL_CALL)
}

fn open_object(path: &Path) -> Result<OpenObject> {
    let mut header = Vec::new();
    files::open_regular(path)?
        .take(20)
        .read_to_end(&mut header)?;
    ensure!(
        header.starts_with(b"\x7fELF") && header.ends_with(&object::elf::EM_BPF.to_ne_bytes()),
        "not a BPF object; compile it with `clang -O2 -g -target bpf -c`"
    );
    explained(|| ObjectBuilder::default().open_file(path))
}

impl Probes {
    pub fn parse(objects: &[PathBuf], points: &[String]) -> Result<Self> {
        let mut probes = Self {
            objects: Vec::new(),
            probes: Vec::new(),
        };
        for path in objects {
            probes.add_object(path).with_context(|| text::path(path))?;
        }
        for point in points {
            let description = format!("--probe {}", text::printable(point.as_bytes()));
            probes.add(point, description, None)?;
        }
        Ok(probes)
    }

    fn add(
        &mut self,
        text: &str,
        description: String,
        program: Option<(usize, OsString)>,
    ) -> Result<ProgramKind> {
        ensure!(
            self.probes.len() < MAX_PROBES,
            "more than {MAX_PROBES} probes"
        );
        let (name, point) = ProbePoint::parse(text).context(description.clone())?;
        let kind = point.kind();
        self.probes.push(Probe {
            point,
            name: name.to_owned(),
            description,
            program,
        });
        Ok(kind)
    }

    fn add_object(&mut self, path: &Path) -> Result<()> {
        let mut object = open_object(path)?;
        let mut silent = Vec::new();
        for mut program in object.progs_mut() {
            let name = text::printable(program.name().as_bytes());
            let section = program.section().to_string_lossy();
            let description = format!("program {name} ({})", text::printable(section.as_bytes()));
            let place = (self.objects.len(), program.name().to_owned());
            program.set_prog_type(match self.add(&section, description, Some(place))? {
                ProgramKind::Probe => ProgramType::Kprobe,
                ProgramKind::Tracepoint => ProgramType::Tracepoint,
            });
            silent.extend((!can_record(&program)).then_some(name));
        }
        ensure!(object.progs().count() > 0, "it holds no program");
        let table = ProgramKind::Probe.jump_table();
        if silent.len() == object.progs().count() || object.maps().all(|map| map.name() != table) {
            bail!("none of its programs can record a stack; {CONTRACT}");
        }
        for name in silent {
            text::say!("warning: program {name} runs but never records; if it should, {CONTRACT}");
        }
        self.objects.push((text::path(path), object));
        Ok(())
    }

    pub fn load(self, recorder: &Recorder) -> Result<Probes<Object>> {
        let mut objects = Vec::new();
        for (name, object) in self.objects {
            let object = explained(|| object.load()).context(format!("cannot load {name}"))?;
            objects.push((name, object));
        }
        for probe in &self.probes {
            let Some((object, _)) = probe.program else {
                continue;
            };
            let kind = probe.point.kind();
            let recorder = recorder.program(kind).as_fd().as_raw_fd();
            let mut maps = objects[object].1.maps();
            let table = maps.find(|map| map.name() == kind.jump_table());
            let table = table.context(CONTRACT)?;
            explained(|| table.update(&[0; 4], &recorder.to_ne_bytes(), MapFlags::ANY))
                .with_context(|| format!("cannot join {} to the recorder", probe.description))?;
        }
        Ok(Probes {
            objects,
            probes: self.probes,
        })
    }
}

impl Probes<Object> {
    /// On an error the links made so far are dropped, which detaches them.
    pub fn attach(&self, recorder: &Recorder) -> Result<Attached> {
        let mut attached = Attached::default();
        for (source, probe) in self.probes.iter().enumerate() {
            let program = match &probe.program {
                None => None,
                Some((object, name)) => {
                    let mut programs = self.objects[*object].1.progs_mut();
                    let program = programs.find(|program| program.name() == name);
                    Some(program.expect("loading keeps every program"))
                }
            };
            let program = program
                .as_ref()
                .unwrap_or(recorder.program(probe.point.kind()));
            let link = attach(program, &probe.point, source as u64);
            let link = link.with_context(|| format!("cannot attach {}", probe.description))?;
            attached.links.push(link);
            attached.sources.push(Source {
                kind: SourceKind::Probe,
                frequency: 0,
                name: probe.name.clone().into_bytes(),
            });
        }
        Ok(attached)
    }
}

/// The recorder reads `cookie` to tell which probe fired.
fn attach(program: &ProgramMut<'_>, point: &ProbePoint, cookie: u64) -> Result<Link> {
    match point {
        ProbePoint::Kernel(site) => attach_kprobe(program, site, cookie),
        ProbePoint::User { file, site } => {
            need(
                "/sys/bus/event_source/devices/uprobe",
                "CONFIG_UPROBE_EVENTS=y",
            )?;
            need_admin("a uprobe")?;
            let file = uprobe_target::find(file, &site.function)?;
            let options = UprobeOpts {
                cookie,
                retprobe: site.on_return,
                func_name: Some(site.function.clone()),
                ..Default::default()
            };
            let link =
                explained(|| program.attach_uprobe_with_opts(-1, &file, site.offset, options));
            link.map_err(|error| {
                let message = error.to_string();
                match ["failed to find symbol", "is 0 in symtab"].map(|it| message.contains(it)) {
                    [false, false] => error,
                    _ => anyhow!("the file has no such function; `nm` lists them"),
                }
            })
        }
        ProbePoint::Tracepoint { category, name } => {
            let places = [
                "/sys/kernel/tracing/events",
                "/sys/kernel/debug/tracing/events",
            ];
            let events = places.into_iter().map(Path::new).find(|path| path.exists());
            let events = events.context(
                "tracefs is out of reach; as root, run `mount -t tracefs tracefs /sys/kernel/tracing`",
            )?;
            ensure!(
                events.join(category).join(name).exists(),
                "the kernel has no such tracepoint; {} lists them",
                events.display()
            );
            let category = TracepointCategory::Custom(category.clone());
            let options = TracepointOpts {
                cookie,
                ..Default::default()
            };
            explained(|| program.attach_tracepoint_with_opts(category, name, options))
        }
    }
}

/// libbpf-rs has no way to give an offset.
fn attach_kprobe(program: &ProgramMut<'_>, site: &Site, cookie: u64) -> Result<Link> {
    need(
        "/sys/bus/event_source/devices/kprobe",
        "CONFIG_KPROBE_EVENTS=y",
    )?;
    let function = CString::new(site.function.as_str())?;
    let options = libbpf_sys::bpf_kprobe_opts {
        sz: size_of::<libbpf_sys::bpf_kprobe_opts>() as _,
        bpf_cookie: cookie,
        offset: site.offset as _,
        retprobe: site.on_return,
        ..Default::default()
    };
    let program = program.as_libbpf_object().as_ptr();
    // SAFETY: The program is loaded, and the name and the options outlive the call.
    let link = unsafe {
        libbpf_sys::bpf_program__attach_kprobe_opts(program, function.as_ptr(), &options)
    };
    let Some(link) = NonNull::new(link) else {
        let error = io::Error::last_os_error();
        bail!(match error.raw_os_error() {
            Some(libc::ENOENT) if site.offset > 0 =>
                "the kernel has no such function, or it is not that long".into(),
            Some(libc::ENOENT) =>
                "the kernel has no such function; /proc/kallsyms lists them".into(),
            Some(libc::EILSEQ) => "the offset is not at the start of an instruction".into(),
            Some(libc::EADDRNOTAVAIL) => "the kernel has several functions of that name".into(),
            Some(libc::EINVAL) => "the kernel does not allow a probe there".into(),
            _ => error.to_string(),
        });
    };
    // SAFETY: libbpf has just made the link, and nothing else owns it.
    Ok(unsafe { Link::from_ptr(link) })
}
