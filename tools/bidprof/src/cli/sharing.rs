// SPDX-License-Identifier: GPL-2.0

//! The flags of the commands that take recordings elsewhere.

use std::path::PathBuf;

use clap::{Args, ValueHint};

use super::Symbols;
use crate::endpoint::Endpoint;

#[derive(Args)]
pub struct Pack {
    /// A recording from `bidprof record`
    pub file: PathBuf,

    /// Write the recording, with its names, to OUT
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,

    #[command(flatten)]
    pub symbols: Symbols,
}

#[derive(Args)]
pub struct Push {
    /// A folder of recordings, such as `record --rotate` fills
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub folder: PathBuf,

    /// An OTLP/HTTP server. With no path, /v1development/profiles is added
    #[arg(value_hint = ValueHint::Url)]
    pub url: Endpoint,

    /// Go on with new recordings, until standard input is closed
    #[arg(long)]
    pub follow: bool,

    /// Print only warnings and errors
    #[arg(short, long)]
    pub quiet: bool,

    #[command(flatten)]
    pub symbols: Symbols,
}
