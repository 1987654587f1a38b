// SPDX-License-Identifier: GPL-2.0

//! The flags of `bidprof report`.

use std::path::PathBuf;

use clap::{Args, ValueEnum, ValueHint};

#[derive(Args)]
pub struct Report {
    /// A recording from `bidprof record`
    pub file: PathBuf,

    /// What to write
    #[arg(short, long, value_enum, default_value_t = Format::Top)]
    pub format: Format,

    /// Write to OUT, not to standard output
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,

    /// Also look in DIR: a folder of binaries and debug files, or a .build-id tree
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub symbols: Vec<PathBuf>,

    /// The store that `record` filled [default: $BIDPROF_STORE, else ~/.cache/bidprof]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub store: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// A table of functions, the busiest first
    Top,
    /// One line for each stack, with its count
    Folded,
    /// A flame graph that zooms and searches
    Svg,
    /// For `go tool pprof`
    Pprof,
}
