// SPDX-License-Identifier: GPL-2.0

//! `bidprof id`.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use bidprof_format::BuildId;

use crate::files::open_regular;
use crate::objects::elf::{self, Elf};
use crate::objects::mapped_file::ProcessMapping;
use crate::procfs::{self, Mapping};
use crate::{cli, clock, text};

const NO_ID: &str = "it has no build ID; link it with -Wl,--build-id";

pub fn run(options: &cli::Id) -> Result<ExitCode> {
    let mut subjects = Vec::new();
    if options.kernel {
        subjects.push(("[kernel]".to_owned(), elf::kernel_id()));
    }
    if let Some(pid) = options.pid {
        let (tid, mappings) = mapped_files(pid)?;
        for mapping in mappings {
            let id = of_mapping(pid, tid, &mapping);
            subjects.push((text::printable(&mapping.path), id));
        }
    }
    for path in &options.files {
        subjects.push((text::path(path), of_file(path)));
    }

    let mut status = ExitCode::SUCCESS;
    for (name, id) in subjects {
        match id {
            Ok(id) => writeln!(io::stdout(), "{id}  {name}")?,
            Err(error) => {
                text::say!("error: {name}: {error:#}");
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}

fn of_file(path: &Path) -> Result<BuildId> {
    Elf::read(&open_regular(path)?)?.id.context(NO_ID)
}

fn mapped_files(pid: u32) -> Result<(u32, Vec<Mapping>)> {
    let (tid, mut mappings) = match procfs::mappings(pid) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => bail!("there is no process {pid}"),
        Err(error) => bail!("cannot read the mappings of process {pid}: {error}; try as root"),
        Ok((_, mappings)) if mappings.is_empty() => bail!("process {pid} has no user memory"),
        Ok(found) => found,
    };
    mappings.retain(|mapping| mapping.has_file() || mapping.path == procfs::VDSO);
    mappings.dedup_by(|a, b| a.inode == b.inode);
    Ok((tid, mappings))
}

fn of_mapping(pid: u32, tid: u32, mapping: &Mapping) -> Result<BuildId> {
    if mapping.has_file() {
        let mapped = ProcessMapping {
            is_locked: false,
            pid,
            tid,
            parent: pid,
            time: clock::now(),
            mapping: mapping.clone(),
        };
        let (file, _) = mapped.open().context("only root can reach it")?;
        return Elf::read(&file)?.id.context(NO_ID);
    }
    // Reading another process's memory takes privilege, but all 64-bit processes have one vDSO.
    let image = match mapping.read(tid) {
        Err(_) if mapping.is_64_bit() => procfs::own_vdso()?,
        image => image?,
    };
    Elf::parse(&*image)?.id.context(NO_ID)
}
