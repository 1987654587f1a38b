// SPDX-License-Identifier: GPL-2.0

//! The flags of `bidprof report`, and of the commands that also name frames.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum, ValueHint};

use crate::output::rows::GroupBy;
use crate::output::top::Sort;
use crate::profile::Filter;

#[derive(Args)]
pub struct Report {
    /// Recordings from `bidprof record`, or folders of them. They are merged
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// What to write [default: by the name of OUT, else top]
    #[arg(short, long, value_enum)]
    pub format: Option<Format>,

    /// Write to OUT, not to standard output
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,

    /// Show what changed since BASE, a recording or a folder (top, folded, svg and html)
    #[arg(long, value_name = "BASE")]
    pub diff: Option<PathBuf>,

    /// Also show an interpreter's own native frames, beside the Python functions that it runs
    #[arg(long)]
    pub all_frames: bool,
    #[command(flatten)]
    pub symbols: Symbols,

    #[command(flatten)]
    pub filter: Filter,

    #[command(flatten)]
    pub table: Table,
}

#[derive(Args)]
pub struct Symbols {
    /// Also look in DIR: a folder of binaries and debug files, or a .build-id tree
    #[arg(short = 's', long = "symbols", value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub folders: Vec<PathBuf>,

    /// The store of binaries [default: $BIDPROF_STORE, else ~/.cache/bidprof]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub store: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "The top table")]
pub struct Table {
    /// Print at most N rows, or all for 0 [default: 40 on a terminal, else all]
    #[arg(short = 'n', long, value_name = "N", allow_negative_numbers = true)]
    pub limit: Option<usize>,

    /// What a row stands for [default: function]
    #[arg(long, value_enum, value_name = "WHAT")]
    pub by: Option<GroupBy>,

    /// The column to sort by [default: self]
    #[arg(long, value_enum, value_name = "COLUMN", conflicts_with_all = ["callers", "callees"])]
    pub sort: Option<Sort>,

    /// List the callers of this function
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["by", "diff", "lines"])]
    pub callers: Option<String>,

    /// List what this function calls
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["by", "diff", "lines", "callers"])]
    pub callees: Option<String>,

    /// List the source lines of this function
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["by", "diff"])]
    pub lines: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// A table of functions, the busiest first
    Top,
    /// One line for each stack, with its count (*.folded)
    Folded,
    /// A flame graph that zooms and searches (*.svg)
    Svg,
    /// That flame graph as a web page (*.html)
    Html,
    /// For `go tool pprof` (*.pb.gz, *.pprof)
    Pprof,
    /// A timeline for each thread, for speedscope (*.json)
    Speedscope,
    /// An OpenTelemetry request with profiles (*.otlp)
    Otlp,
    /// The text of `bidprof stacks`, for a recording that it has kept
    Stacks,
}

impl Format {
    pub fn of_name(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let endings = [
            (".svg", Self::Svg),
            (".html", Self::Html),
            (".htm", Self::Html),
            (".folded", Self::Folded),
            (".collapsed", Self::Folded),
            (".pb.gz", Self::Pprof),
            (".pprof", Self::Pprof),
            (".pprof.gz", Self::Pprof),
            (".json", Self::Speedscope),
            (".speedscope", Self::Speedscope),
            (".otlp", Self::Otlp),
            (".otlp.pb", Self::Otlp),
        ];
        endings
            .into_iter()
            .find_map(|(ending, format)| name.ends_with(ending).then_some(format))
    }
}
