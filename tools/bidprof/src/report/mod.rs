// SPDX-License-Identifier: GPL-2.0

//! `bidprof report`.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use bidprof_format::Recording;

use crate::cli::{self, Format};
use crate::objects::store::Store;
use crate::output::{flame_graph, folded, pprof, summary, top};
use crate::profile::Profile;
use crate::symbolize::Locator;
use crate::text;

const BUFFER_SIZE: usize = 64 << 10;

pub fn run(options: &cli::Report) -> Result<()> {
    ensure!(
        options.format != Format::Pprof || options.output.is_some() || !io::stdout().is_terminal(),
        "the pprof format is binary; give -o FILE"
    );
    let store = Store::locate(options.store.as_deref()).map(|store| store.root);
    let mut locator = Locator::new(store, &options.symbols)?;
    let name = text::path(&options.file);
    let recording = read(options).with_context(|| format!("cannot read {name}"))?;
    let profile = Profile::new(&recording, &mut locator);

    let written = match &options.output {
        Some(path) => File::create(path)
            .and_then(|file| write(&profile, options.format, file))
            .with_context(|| format!("cannot write {}", text::path(path))),
        None => {
            write(&profile, options.format, io::stdout().lock()).context("cannot write the report")
        }
    };
    summary::print(&name, &profile);
    written
}

fn read(options: &cli::Report) -> Result<Recording> {
    let file = File::open(&options.file)?;
    let input = file.metadata()?;
    let output = options
        .output
        .as_ref()
        .and_then(|path| fs::metadata(path).ok());
    ensure!(
        output.is_none_or(|output| (output.dev(), output.ino()) != (input.dev(), input.ino())),
        "-o names the recording itself, which the report would overwrite"
    );
    Ok(bidprof_format::read(BufReader::with_capacity(
        BUFFER_SIZE,
        file,
    ))?)
}

fn write(profile: &Profile<'_>, format: Format, output: impl Write) -> io::Result<()> {
    let output = &mut BufWriter::with_capacity(BUFFER_SIZE, output);
    match format {
        Format::Top => top::write(profile, output),
        Format::Folded => folded::write(profile, output),
        Format::Svg => flame_graph::write(profile, output),
        Format::Pprof => pprof::write(profile, output),
    }?;
    output.flush()
}
