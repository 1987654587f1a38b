// SPDX-License-Identifier: GPL-2.0

//! Loads the recorder without having libbpf read the kernel's BTF.
//!
//! libbpf would check each of over 100,000 types, and then search them all again for each struct
//! that is relocated. That is half the time that a recording takes to start. It needs them for
//! three things, which get what they need from one quick pass instead: CO-RE relocations, calls of
//! kfuncs, and the targets of tracing programs.

mod kernel;
mod subset;

use std::ffi::{CStr, c_int, c_long};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use libbpf_rs::btf::types::Struct;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{AsRawLibbpf, Btf, OpenProgramMut};
use libbpf_sys as sys;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::path::Arg;

use super::libbpf::with_log;
use crate::procfs;
use crate::skeleton::types::kfunc;
use crate::skeleton::{OpenRecorderSkel, RecorderSkel, RecorderSkelBuilder};
use kernel::KernelBtf;

/// What the BPF programs call in place of each kfunc.
const KFUNCS: [(kfunc, &str); 3] = [
    (kfunc::KFUNC_UNWIND_USER_STACK, "bpf_unwind_user_stack"),
    (kfunc::KFUNC_UNWIND_TASK_STACK, "bpf_unwind_task_stack"),
    (kfunc::KFUNC_PEEK_TASK_MEMORY, "bpf_peek_task_memory"),
];

/// The section of each tracing program, and the type that it is attached to.
const TARGETS: [(&CStr, &str, sys::bpf_attach_type); 3] = [
    (c"iter.s/task", "bpf_iter_task", sys::BPF_TRACE_ITER),
    (
        c"tp_btf/sched_switch",
        "btf_trace_sched_switch",
        sys::BPF_TRACE_RAW_TP,
    ),
    (
        c"tp_btf/sched_process_fork",
        "btf_trace_sched_process_fork",
        sys::BPF_TRACE_RAW_TP,
    ),
];

pub struct OpenRecorder {
    pub skeleton: OpenRecorderSkel<'static>,
    btf: &'static KernelBtf,
    /// libbpf reads this when the recorder is loaded.
    _relocation_types: File,
}

/// Called by libbpf just before it loads a tracing program.
unsafe extern "C" fn set_target(
    _: *mut sys::bpf_program,
    options: *mut sys::bpf_prog_load_opts,
    type_id: c_long,
) -> c_int {
    // SAFETY: libbpf passes its options for this load, and does not use them meanwhile.
    let options = unsafe { &mut *options };
    (options.attach_prog_fd, options.attach_btf_id) = (0, type_id as u32);
    if options.expected_attach_type == sys::BPF_TRACE_ITER {
        options.prog_flags |= sys::BPF_F_SLEEPABLE;
    }
    0
}

/// Reads the BTF, and takes over the sections in `TARGETS` from libbpf.
fn set_up() -> Result<KernelBtf> {
    let names = KFUNCS
        .map(|it| it.1)
        .into_iter()
        .chain(TARGETS.map(|it| it.1));
    let btf = KernelBtf::read(&Vec::from_iter(names))?;
    for (section, target, attach_type) in TARGETS {
        let options = sys::libbpf_prog_handler_opts {
            sz: size_of::<sys::libbpf_prog_handler_opts>() as _,
            cookie: btf.id_of(target).unwrap_or(0).into(),
            prog_prepare_load_fn: Some(set_target),
            ..Default::default()
        };
        let (section, kind) = (section.as_ptr(), sys::BPF_PROG_TYPE_TRACING);
        // SAFETY: libbpf copies both arguments. This runs once, before any thread but the caller
        // opens a BPF object.
        unsafe { sys::libbpf_register_prog_handler(section, kind, attach_type, &options) };
    }
    Ok(btf)
}

/// A kfunc that the kernel lacks stays an unknown helper, which must be in dead code.
fn link_kfuncs(program: &OpenProgramMut<'_>, btf: &KernelBtf) -> Result<()> {
    let mut instructions = program.insns().to_vec();
    for instruction in &mut instructions {
        let is_call = u32::from(instruction.code) == sys::BPF_JMP | sys::BPF_CALL;
        let mut kfuncs = KFUNCS
            .iter()
            .filter(|(number, _)| number.0 == instruction.imm as u32);
        if let (true, Some(id)) = (is_call, kfuncs.find_map(|(_, name)| btf.id_of(name))) {
            instruction.set_src_reg(sys::BPF_PSEUDO_KFUNC_CALL as u8);
            instruction.imm = id as i32;
        }
    }
    let (raw, count) = (program.as_libbpf_object().as_ptr(), instructions.len() as _);
    // SAFETY: The program is not loaded yet, and libbpf copies `count` instructions.
    let error = unsafe { sys::bpf_program__set_insns(raw, instructions.as_mut_ptr(), count) };
    anyhow::ensure!(error == 0, "cannot link the recorder's kfuncs");
    Ok(())
}

/// The names of the recorder's structs and of their members.
fn declared_names(skeleton: &OpenRecorderSkel<'_>) -> Result<Vec<Vec<u8>>> {
    // SAFETY: The object is open, and outlives `btf`.
    let object = unsafe { skeleton.open_object().as_libbpf_object().as_ref() };
    let btf = Btf::from_bpf_object(object)?.context("the recorder has no BTF")?;
    let mut names = Vec::new();
    for it in btf.type_by_kind::<Struct<'_>>() {
        let own = it.iter().map(|member| member.name).chain([it.name()]);
        names.extend(own.flatten().map(|name| name.as_encoded_bytes().to_vec()));
    }
    Ok(names)
}

pub fn open_recorder() -> Result<OpenRecorder> {
    static BTF: OnceLock<Result<KernelBtf>> = OnceLock::new();
    let btf = BTF.get_or_init(set_up).as_ref();
    let btf = btf.map_err(|error| anyhow!("cannot read {}: {error:#}", kernel::PATH))?;

    let mut types = File::from(memfd_create("types", MemfdFlags::CLOEXEC)?);
    let path = procfs::path_of(types.as_fd()).into_c_str()?;
    let options = sys::bpf_object_open_opts {
        sz: size_of::<sys::bpf_object_open_opts>() as _,
        btf_custom_path: path.as_ptr(),
        ..Default::default()
    };
    let storage = Box::leak(Box::new_uninit());
    let mut skeleton = with_log(|| RecorderSkelBuilder::default().open_opts(options, storage))?;
    let subset = subset::encode(btf, &declared_names(&skeleton)?);
    types.write_all(&subset.with_context(|| format!("{} is damaged", kernel::PATH))?)?;
    for mut program in skeleton.open_object_mut().progs_mut() {
        // libbpf reads the kernel's BTF unless the target is a program. `set_target` undoes this.
        let section = program.section().as_encoded_bytes();
        if TARGETS.iter().any(|it| it.0.to_bytes() == section) {
            program.set_attach_target(c_int::MAX, None)?;
        }
    }
    Ok(OpenRecorder {
        skeleton,
        btf,
        _relocation_types: types,
    })
}

impl OpenRecorder {
    /// Whether the kernel has `bpf_unwind_user_stack()`.
    pub fn has_unwinder(&self) -> bool {
        self.btf.id_of(KFUNCS[0].1).is_some()
    }

    pub fn load(mut self) -> Result<RecorderSkel<'static>> {
        // This appends to each program the functions that it calls, which can call kfuncs too.
        let object = self.skeleton.open_object().as_libbpf_object().as_ptr();
        // SAFETY: The object is open, and has not been prepared before.
        with_log(|| match unsafe { sys::bpf_object__prepare(object) } {
            0 => Ok(()),
            error => Err(libbpf_rs::Error::from_raw_os_error(-error)),
        })?;
        let programs = self.skeleton.open_object_mut().progs_mut();
        for program in programs.filter(|it| it.autoload()) {
            link_kfuncs(&program, self.btf)?;
        }
        with_log(|| self.skeleton.load())
    }
}
