// SPDX-License-Identifier: GPL-2.0

//! CPython 3.11 to 3.14. `bpf/python/` is the BPF half.

mod build;
mod code;
mod codes;

use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags, MapHandle};

pub use crate::skeleton::types::python_process as Process;
use crate::skeleton::{OpenRecorderMaps, RecorderMaps};
pub use build::{Build, recognize};
pub use codes::Codes;

pub fn set_enabled(maps: &mut OpenRecorderMaps<'_>, is_enabled: bool) -> Result<()> {
    maps.python_processes.set_autocreate(is_enabled)?;
    maps.python_codes.set_autocreate(is_enabled)?;
    Ok(maps.known_codes.set_autocreate(is_enabled)?)
}

pub fn is_loaded(maps: &RecorderMaps<'_>) -> bool {
    maps.python_processes.autocreate()
}

/// The BPF map from a process's ID to its interpreter.
pub struct Processes(MapHandle);

impl Processes {
    pub fn open(maps: &RecorderMaps<'_>) -> Result<Self> {
        Ok(Self(MapHandle::try_from(&maps.python_processes)?))
    }

    /// A full map evicts the process that was sampled longest ago.
    pub fn add(&self, pid: u32, process: Process) {
        // SAFETY: The struct has only integers, and no padding.
        let value: [u8; size_of::<Process>()] = unsafe { std::mem::transmute(process) };
        let _ = self.0.update(&pid.to_ne_bytes(), &value, MapFlags::ANY);
    }

    pub fn remove(&self, pid: u32) {
        let _ = self.0.delete(&pid.to_ne_bytes());
    }
}
