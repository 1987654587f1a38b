// SPDX-License-Identifier: GPL-2.0

//! `bidprof id`.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use bidprof_format::BuildId;

use crate::objects::elf::{self, Elf};
use crate::objects::mapped_file::Finder;
use crate::procfs::{self, Mapping};
use crate::{cli, text};

const NO_ID: &str = "it has no build ID; link it with -Wl,--build-id";

pub fn run(options: &cli::Id) -> Result<ExitCode> {
    let mut subjects = Vec::new();
    if options.kernel {
        subjects.push(("[kernel]".to_owned(), elf::kernel_id()));
    }
    if let Some(pid) = options.pid {
        let mut finder = Finder::default();
        for mapping in mapped_files(pid)? {
            let id = of_mapping(&mut finder, pid, &mapping);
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
    Elf::read(&elf::open(path)?)?.id.context(NO_ID)
}

fn mapped_files(pid: u32) -> Result<Vec<Mapping>> {
    let mut mappings = match procfs::mappings(pid) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => bail!("there is no process {pid}"),
        Err(error) => bail!("cannot read the mappings of process {pid}: {error}; try as root"),
        Ok(mappings) if mappings.is_empty() => bail!("process {pid} has no user memory"),
        Ok(mappings) => mappings,
    };
    mappings.retain(|mapping| mapping.has_file() || mapping.path == procfs::VDSO);
    mappings.dedup_by(|a, b| a.backing == b.backing);
    Ok(mappings)
}

fn of_mapping(finder: &mut Finder, pid: u32, mapping: &Mapping) -> Result<BuildId> {
    if mapping.has_file() {
        let found = finder.find(pid, pid, mapping);
        let found = found.context("not an ELF file, or only root can reach it")?;
        return found.elf.id.clone().context(NO_ID);
    }
    // One's own vDSO takes no privilege to read, and a 64-bit process has the same.
    let image = match mapping.read(pid) {
        Err(_) if mapping.is_native() => procfs::own_vdso()?,
        image => image?,
    };
    Elf::parse(&*image)?.id.context(NO_ID)
}
