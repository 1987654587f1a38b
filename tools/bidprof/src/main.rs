// SPDX-License-Identifier: GPL-2.0

//! A profiler that records by build ID and symbolizes later, anywhere.

mod capture;
mod cli;
mod clock;
mod endpoint;
mod files;
mod id;
mod interpreter;
mod limited_reader;
mod manual;
mod objects;
mod output;
mod pack;
mod pool;
mod private;
mod process;
mod procfs;
mod profile;
mod push;
mod push_log;
mod record;
mod report;
mod skeleton;
mod stacks;
mod sudo;
mod symbolize;
mod text;
mod warnings;
mod whole_share;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};

use cli::{Cli, Command};

fn run(command: Command) -> Result<ExitCode> {
    let mut printed = Vec::new();
    match command {
        Command::Record(options) => {
            // Report a bad set-up before anything is recorded.
            if let Some(endpoint) = &options.push {
                push::check_setup(endpoint).context("--push")?;
            }
            return record::run(&options);
        }
        Command::Id(options) => return id::run(&options),
        Command::Stacks(options) => stacks::run(&options)?,
        Command::Report(options) => report::run(&options)?,
        Command::Pack(options) => pack::run(&options)?,
        Command::Push(options) => return push::run(&options),
        Command::Header => printed.extend(include_bytes!("../include/bidprof.h")),
        Command::Man => manual::write(&mut printed)?,
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "bidprof", &mut printed);
        }
    }
    io::stdout().write_all(&printed)?;
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let may_be_piped = !matches!(command, Command::Record(_));
    run(command).unwrap_or_else(|error| {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if may_be_piped && kind == Some(io::ErrorKind::BrokenPipe) {
            // The reader, `head` for one, has all that it wants.
            return ExitCode::SUCCESS;
        }
        text::say!("error: {error:#}");
        ExitCode::FAILURE
    })
}
