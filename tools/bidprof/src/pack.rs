// SPDX-License-Identifier: GPL-2.0

//! `bidprof pack`: copies a recording and adds its frames' names, so that it needs no other file.

use std::io::{BufReader, Seek};

use anyhow::{Context, Result, ensure};

use crate::files::open_regular;
use crate::output::summary::Summary;
use crate::private::Output;
use crate::profile::{Granularity, Merger};
use crate::report::{inputs, write_to};
use crate::{cli, text};

pub fn run(options: &cli::Pack) -> Result<()> {
    let (name, packed) = (text::path(&options.file), text::path(&options.output));
    let mut file = open_regular(&options.file).with_context(|| format!("cannot read {name}"))?;
    ensure!(
        inputs::inode(&options.output).ok() != Some(inputs::inode(&options.file)?),
        "-o names the recording itself; give another name"
    );
    let locator = inputs::locator(&options.symbols)?;
    let output = Output::open(&options.output)?;

    let merger = Merger::unfiltered(Granularity::Stacks);
    let (profile, frames) = merger.read_one(&name, BufReader::new(&file), &locator)?;
    let names = profile.pack_names(&frames);
    file.rewind()?;
    let copy = |out: &mut _| bidprof_format::copy_with_names(file, &names, out);
    write_to(output, copy).with_context(|| format!("cannot write {packed}"))?;
    Summary::new(&profile).print(&packed);
    Ok(())
}
