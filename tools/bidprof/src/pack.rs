// SPDX-License-Identifier: GPL-2.0

//! `bidprof pack`: a recording that needs no other file to name its frames.

use std::io::{BufReader, Seek};

use anyhow::{Context, Result, ensure};

use crate::files::open_regular;
use crate::output::summary::Summary;
use crate::private::Output;
use crate::profile::{Filter, Keep, Merger};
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

    let filter = Filter::default();
    let mut merger = Merger::new(&filter, Keep::Stacks);
    let frames = merger.add(&name, BufReader::new(&file))?;
    merger.end()?;
    let profile = merger.finish(&locator)?;
    let names = profile.pack_names(&frames);
    file.rewind()?;
    write_to(output, |out| {
        bidprof_format::copy_with_names(file, &names, out)
    })
    .with_context(|| format!("cannot write {packed}"))?;
    Summary::new(&profile).print(&packed);
    Ok(())
}
