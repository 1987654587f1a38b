// SPDX-License-Identifier: GPL-2.0

//! Attaches the points of `--probe` and the programs of `--bpf`: all of them, or none.

use std::ffi::CString;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bidprof_format::SourceKind;
use libbpf_rs::{
    AsRawLibbpf, Link, MapCore, ObjectBuilder, OpenObject, OpenProgram, ProgramMut, ProgramType,
    TracepointCategory, TracepointOpts, UprobeOpts,
};

use super::bpf::{self, Attachments, Recorder};
use super::libbpf::with_log;
use super::probe_point::{FunctionSite, ProbePoint, ProgramKind};
use super::requirements::{need, need_admin};
use super::uprobe_target;
use crate::files;
use crate::text::{self, say};

/// A sample has 16 bits for its source; each probe also costs two descriptors.
const MAX_PROBES: usize = 1024;
const KPROBE_SOURCE: &str = "/sys/bus/event_source/devices/kprobe";
const UPROBE_SOURCE: &str = "/sys/bus/event_source/devices/uprobe";
const HOW_TO_RECORD: &str = "include bidprof.h (`bidprof header` prints it), \
    and declare the program with BIDPROF_PROBE";

struct Probe {
    point: ProbePoint,
    /// What reports call the probe.
    name: String,
    /// What error messages call it.
    description: String,
}

/// An object of `--bpf`, with a probe for each of its programs, in their order.
struct ProbeObject {
    path: String,
    object: OpenObject,
    probes: Vec<Probe>,
}

pub struct Probes {
    objects: Vec<ProbeObject>,
    /// From `--probe`. These run the recorder's own programs.
    points: Vec<Probe>,
}

/// Whether the program has a tail call, which is how BIDPROF_PROBE reaches the recorder.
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
    with_log(|| ObjectBuilder::default().open_file(path))
}

impl Probe {
    fn parse(text: &str, description: String) -> Result<Self> {
        let (name, point) = ProbePoint::parse(text).context(description.clone())?;
        Ok(Self {
            point,
            name: name.to_owned(),
            description,
        })
    }

    fn attach(&self, program: &ProgramMut<'_>, attached: &mut Attachments) -> Result<()> {
        let link = attach(program, &self.point, attached.sources.len() as u64);
        let link = link.with_context(|| format!("cannot attach {}", self.description))?;
        attached.links.push(link);
        attached.add_source(SourceKind::Probe, 0, &self.name);
        Ok(())
    }
}

impl ProbeObject {
    fn open(path: &Path) -> Result<Self> {
        let mut object = open_object(path)?;
        let (mut probes, mut silent) = (Vec::new(), Vec::new());
        for mut program in object.progs_mut() {
            let name = text::printable(program.name().as_bytes());
            let section = program.section().to_string_lossy();
            let description = format!("program {name} ({})", text::printable(section.as_bytes()));
            let probe = Probe::parse(&section, description)?;
            program.set_prog_type(match probe.point.kind() {
                ProgramKind::Probe => ProgramType::Kprobe,
                ProgramKind::Tracepoint => ProgramType::Tracepoint,
            });
            probes.push(probe);
            silent.extend((!can_record(&program)).then_some(name));
        }
        ensure!(!probes.is_empty(), "it holds no program");
        let table = ProgramKind::Probe.jump_table();
        if silent.len() == probes.len() || object.maps().all(|map| map.name() != table) {
            bail!("none of its programs can record a stack; {HOW_TO_RECORD}");
        }
        for name in silent {
            say!("warning: program {name} runs but never records; if it should, {HOW_TO_RECORD}");
        }
        Ok(Self {
            path: text::path(path),
            object,
            probes,
        })
    }
}

impl Probes {
    pub fn parse(objects: &[PathBuf], points: &[String]) -> Result<Self> {
        let open = |path: &PathBuf| ProbeObject::open(path).with_context(|| text::path(path));
        let parse = |point: &String| {
            Probe::parse(
                point,
                format!("--probe {}", text::printable(point.as_bytes())),
            )
        };
        let probes = Self {
            objects: objects.iter().map(open).collect::<Result<_>>()?,
            points: points.iter().map(parse).collect::<Result<_>>()?,
        };
        ensure!(
            probes.all().count() <= MAX_PROBES,
            "more than {MAX_PROBES} probes"
        );
        Ok(probes)
    }

    fn all(&self) -> impl Iterator<Item = &Probe> {
        self.objects
            .iter()
            .flat_map(|it| &it.probes)
            .chain(&self.points)
    }

    pub(super) fn has(&self, kind: ProgramKind) -> bool {
        self.all().any(|probe| probe.point.kind() == kind)
    }

    /// Loads every object before it attaches any, so that nothing runs if the verifier refuses one.
    pub(super) fn attach(self, recorder: &Recorder) -> Result<Attachments> {
        let mut loaded = Vec::new();
        for ProbeObject {
            path,
            object,
            probes,
        } in self.objects
        {
            let object = with_log(|| object.load()).context(format!("cannot load {path}"))?;
            loaded.push((object, probes));
        }
        let mut attached = Attachments::default();
        for (object, probes) in loaded {
            for (program, probe) in object.progs_mut().zip(probes) {
                let kind = probe.point.kind();
                let table = object.maps().find(|map| map.name() == kind.jump_table());
                let table = table.context(HOW_TO_RECORD)?;
                let recorder_fd = recorder.program(kind).as_fd().as_raw_fd();
                with_log(|| bpf::update(&table, 0, &recorder_fd.to_ne_bytes())).with_context(
                    || format!("cannot join {} to the recorder", probe.description),
                )?;
                probe.attach(&program, &mut attached)?;
            }
            attached.objects.push(object);
        }
        for probe in self.points {
            probe.attach(recorder.program(probe.point.kind()), &mut attached)?;
        }
        Ok(attached)
    }
}

/// The recorder reads `cookie` to tell which probe fired.
fn attach(program: &ProgramMut<'_>, point: &ProbePoint, cookie: u64) -> Result<Link> {
    match point {
        ProbePoint::Kernel(site) => attach_kprobe(program, site, cookie),
        ProbePoint::User { file, site } => {
            need(UPROBE_SOURCE, "CONFIG_UPROBE_EVENTS=y")?;
            need_admin("a uprobe")?;
            let file = uprobe_target::find(file, &site.function)?;
            let options = UprobeOpts {
                cookie,
                retprobe: site.on_return,
                func_name: Some(site.function.clone()),
                ..Default::default()
            };
            let link =
                with_log(|| program.attach_uprobe_with_opts(-1, &file, site.offset, options));
            link.map_err(|error| {
                let message = error.to_string();
                if message.contains("failed to find symbol") || message.contains("is 0 in symtab") {
                    return anyhow!("the file has no such function; `nm` lists them");
                }
                error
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
            with_log(|| program.attach_tracepoint_with_opts(category, name, options))
        }
    }
}

/// Calls libbpf directly, since libbpf-rs has no way to give an offset.
fn attach_kprobe(program: &ProgramMut<'_>, site: &FunctionSite, cookie: u64) -> Result<Link> {
    need(KPROBE_SOURCE, "CONFIG_KPROBE_EVENTS=y")?;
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
                "the kernel has no such function, or it is not that long",
            Some(libc::ENOENT) => "the kernel has no such function; /proc/kallsyms lists them",
            Some(libc::EILSEQ) => "the offset is not at the start of an instruction",
            Some(libc::EADDRNOTAVAIL) => "the kernel has several functions of that name",
            Some(libc::EINVAL) => "the kernel does not allow a probe there",
            _ => return Err(error.into()),
        });
    };
    // SAFETY: libbpf has just made the link, and nothing else owns it.
    Ok(unsafe { Link::from_ptr(link) })
}
