// SPDX-License-Identifier: GPL-2.0

//! One man page for all commands.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_mangen::Man;

use crate::cli::Cli;

pub fn write(out: &mut dyn Write) -> io::Result<()> {
    let mut bidprof = Cli::command().disable_help_subcommand(true);
    bidprof.build();
    let page = Man::new(bidprof.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_description_section(out)?;

    for command in bidprof.get_subcommands() {
        let page = Man::new(command.clone());
        let mut sections = Vec::new();
        page.render_synopsis_section(&mut sections)?;
        page.render_description_section(&mut sections)?;
        page.render_options_section(&mut sections)?;
        writeln!(out, ".SH BIDPROF {}", command.get_name().to_uppercase())?;
        for line in String::from_utf8_lossy(&sections).lines() {
            let line = if line.starts_with(".SH") { ".br" } else { line };
            writeln!(out, "{line}")?;
        }
    }
    out.write_all(include_bytes!("manual.roff"))
}
