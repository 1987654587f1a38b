// SPDX-License-Identifier: GPL-2.0

//! `bidprof report`: chooses the format, reads the recordings and writes the result.

pub mod inputs;

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::cli::{self, Format};
use crate::output::rows::GroupBy;
use crate::output::summary::Summary;
use crate::output::top::{Relation, Sort};
use crate::output::{TextTable, diff, flame_graph, folded, otlp, pprof, speedscope, threads, top};
use crate::private::Output;
use crate::profile::{Granularity, Merger, Profile, Side, Unit};
use crate::text::{self, say};
use inputs::Inputs;

const BUFFER_SIZE: usize = 64 << 10;
const ROWS_ON_A_TERMINAL: usize = 40;

/// Extensions of formats that bidprof cannot write. A table of text would be a surprise there.
const FOREIGN_EXTENSIONS: [&str; 16] = [
    "bid", "csv", "gif", "gz", "jpeg", "jpg", "pb", "pdf", "png", "svgz", "tsv", "webp", "xhtml",
    "xlsx", "xml", "zip",
];
const TEXT_EXTENSIONS: [&str; 5] = ["log", "out", "text", "top", "txt"];

fn format_by_name(path: &Path) -> Result<Format> {
    if let Some(format) = Format::of_name(path) {
        return Ok(format);
    }
    let Some(extension) = path.extension() else {
        return Ok(Format::Top);
    };
    let (extension, name) = (extension.to_string_lossy().to_lowercase(), text::path(path));
    ensure!(
        !FOREIGN_EXTENSIONS.contains(&&extension[..]),
        "no format fits the name {name}; end it in .txt, .svg, .html, .folded, .pb.gz, .json or \
         .otlp, or give --format"
    );
    if !TEXT_EXTENSIONS.contains(&&extension[..]) {
        say!("{name} gets a table of text; --format chooses another format");
    }
    Ok(Format::Top)
}

fn choose_format(options: &cli::Report) -> Result<Format> {
    let format = match (options.format, &options.output) {
        (Some(format), _) => format,
        (None, Some(path)) => format_by_name(path)?,
        (None, None) => Format::Top,
    };
    let (name, table) = (format!("{format:?}").to_lowercase(), &options.table);
    let table_flags = [
        ("--limit", table.limit.is_some()),
        ("--by", table.by.is_some()),
        ("--sort", table.sort.is_some()),
        ("--callers", table.callers.is_some()),
        ("--callees", table.callees.is_some()),
        ("--lines", table.lines.is_some()),
    ];
    for (flag, is_given) in table_flags {
        ensure!(
            !is_given || format == Format::Top,
            "{flag} shapes the top table, but the format is {name}"
        );
    }
    let can_compare = matches!(
        format,
        Format::Top | Format::Folded | Format::Svg | Format::Html
    );
    ensure!(
        options.diff.is_none() || can_compare,
        "--diff works with the formats top, folded, svg and html, not with {name}"
    );
    Ok(format)
}

fn load(
    options: &cli::Report,
    format: Format,
    main: &Inputs,
    base: Option<&Inputs>,
) -> Result<Profile> {
    let locator = inputs::locator(&options.symbols)?;
    let granularity = match (format, options.table.by) {
        (Format::Speedscope, _) => Granularity::Timeline,
        (Format::Stacks, _) | (_, Some(GroupBy::Thread)) => Granularity::Threads,
        (_, Some(GroupBy::Process | GroupBy::Cgroup)) => Granularity::Processes,
        (Format::Pprof | Format::Otlp, _) => Granularity::Origins,
        _ => Granularity::Stacks,
    };
    let filter = &options.filter;
    let mut merger = Merger::new(filter, granularity);
    // A server does its own folding, by the frames' types.
    merger.fold_interpreters(!options.all_frames && format != Format::Otlp);
    main.merge(&mut merger, Side::Main, filter)?;
    if let Some(base) = base {
        base.merge(&mut merger, Side::Base, filter)
            .context("--diff")?;
    }
    let profile = merger.finish(&locator)?;
    if let Some(base) = base {
        let totals = profile.total_weights();
        for (name, total) in [(main.name(), totals.main), (base.name(), totals.base)] {
            ensure!(total > 0, "--diff: {name} has no samples to compare");
        }
    }
    ensure!(
        format != Format::Speedscope || !profile.timeline.is_empty(),
        "{} has no samples for a timeline; to see where a program waits, record with --off-cpu",
        main.name()
    );
    ensure!(
        format != Format::Stacks || profile.unit == Unit::Threads && profile.info.recordings == 1,
        "the format stacks takes one recording from `bidprof stacks`"
    );
    Ok(profile)
}

fn table(profile: &Profile, options: &cli::Table) -> Result<TextTable> {
    let by = options.by.unwrap_or_default();
    let sort = options.sort.unwrap_or_else(|| Sort::default_for(profile));
    match (&options.callers, &options.callees, &options.lines) {
        (Some(function), _, _) => top::related(profile, function, Relation::Callers),
        (_, Some(function), _) => top::related(profile, function, Relation::Callees),
        (_, _, Some(function)) => top::lines(profile, function, sort),
        _ if profile.has_base => Ok(diff::table(profile, by, sort)),
        _ => Ok(top::table(profile, by, sort)),
    }
}

pub fn write_to(
    mut output: Output,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    output.commit()?;
    let mut out = BufWriter::with_capacity(BUFFER_SIZE, output.file()?);
    fill(&mut out)?;
    out.flush()
}

pub fn run(options: &cli::Report) -> Result<()> {
    let main = Inputs::find(&options.files)?;
    let base = options.diff.clone().map(|it| Inputs::find(&[it]));
    let base = base.transpose()?;
    let path = options.output.as_deref().unwrap_or(Path::new("-"));
    ensure!(
        !main.contains(path) && !base.as_ref().is_some_and(|it| it.contains(path)),
        "-o names the recording itself, which the report would overwrite"
    );
    let format = choose_format(options)?;
    let unwritable = || match &options.output {
        Some(path) => format!("cannot write {}", text::path(path)),
        None => "cannot write the report".to_owned(),
    };
    let output = Output::open(path)?;
    let is_terminal = output.file()?.is_terminal();
    ensure!(
        !(is_terminal && matches!(format, Format::Pprof | Format::Otlp)),
        "this format is binary; give -o FILE"
    );

    let profile = load(options, format, &main, base.as_ref())?;
    let summary = Summary::new(&profile);
    let limit = match options.table.limit {
        None if is_terminal => ROWS_ON_A_TERMINAL,
        None | Some(0) => usize::MAX,
        Some(rows) => rows,
    };
    // The table is made before the output is replaced, since that can fail.
    let mut text_table = TextTable::default();
    if format == Format::Top {
        text_table = table(&profile, &options.table)?;
    }
    let left_out = text_table.truncate(limit);
    let written = write_to(output, |out| match format {
        Format::Top => text_table.write(out),
        Format::Folded => folded::write(&profile, out),
        Format::Svg => flame_graph::write_svg(&profile, &summary, out),
        Format::Html => flame_graph::write_html(&profile, &summary, out),
        Format::Pprof => pprof::write(&profile, out),
        Format::Speedscope => speedscope::write(&profile, out),
        Format::Stacks => threads::write(&profile, out),
        Format::Otlp => out.write_all(&otlp::encode(&profile)),
    });
    if left_out > 0 {
        let rows = text::count(left_out as u64, "row");
        say!("{rows} left out; --limit 0 prints all");
    }
    summary.print(&main.name());
    written.with_context(unwritable)
}
