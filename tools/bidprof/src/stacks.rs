// SPDX-License-Identifier: GPL-2.0

//! `bidprof stacks`: records the stack of each thread once, and prints or keeps that recording.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::cli::{self, StacksFormat};
use crate::objects::store::Store;
use crate::output::summary::Summary;
use crate::output::{folded, threads};
use crate::private::Output;
use crate::profile::{Granularity, Merger};
use crate::record::snapshot;
use crate::report::write_to;
use crate::symbolize::Locator;
use crate::text::{self, say};

fn open_output(path: &Path, is_printed: bool) -> Result<Output> {
    ensure!(
        !is_printed || path != Path::new("-"),
        "-o - and --format cannot both have standard output"
    );
    let output = Output::open(path)?;
    ensure!(
        !output.file()?.is_terminal(),
        "a recording is binary; send it to a file or a pipe, not to the terminal"
    );
    Ok(output)
}

fn print(recording: File, options: &cli::Stacks, locator: &Locator) -> Result<()> {
    let mut merger = Merger::unfiltered(Granularity::Threads);
    merger.fold_interpreters(!options.all_frames);
    let (profile, _) = merger.read_one("the stacks", BufReader::new(recording), locator)?;
    let format = options.format.unwrap_or_default();
    let written = write_to(Output::open(Path::new("-"))?, |out| match format {
        StacksFormat::Text => threads::write(&profile, out),
        StacksFormat::Folded => folded::write(&profile, out),
    });
    Summary::new(&profile).print(&profile.info.subject);
    Ok(written?)
}

/// What `print` would have said of a recording that is only kept.
fn summarize(recording: File, path: &Path) -> Result<()> {
    let recording = bidprof_format::read(BufReader::new(recording))?;
    for warning in &recording.warnings {
        say!("warning: {}", text::printable(warning));
    }
    let threads = text::count(recording.samples, "thread");
    say!("{}: {threads}", text::path(path));
    Ok(())
}

pub fn run(options: &cli::Stacks) -> Result<()> {
    let chosen = options.symbols.store.as_deref();
    // The store of the user who ran sudo gets only the files that this user can read. So it is
    // used only for a recording that the user keeps.
    let store = match options.output {
        Some(_) => Store::locate(chosen),
        None => Store::locate_in_own_home(chosen),
    };
    let store =
        store.context("there is no place for the store, as HOME is not set; give --store")?;
    let mut locator = Locator::new(Some(store.root.clone()), &options.symbols.folders)?;
    locator.avoids_recorded_paths = true;
    let Some(path) = &options.output else {
        let recording = snapshot::take(options, &store)?;
        return print(recording, options, &locator);
    };

    let output = open_output(path, options.format.is_some())?;
    let mut recording = snapshot::take(options, &store)?;
    write_to(output, |out| io::copy(&mut recording, out).map(drop))
        .with_context(|| format!("cannot write {}", text::path(path)))?;
    recording.rewind()?;
    match options.format {
        Some(_) => print(recording, options, &locator),
        None => summarize(recording, path),
    }
}
