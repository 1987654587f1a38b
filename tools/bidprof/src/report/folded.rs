// SPDX-License-Identifier: GPL-2.0

//! `thread;outer;inner COUNT`, as flame graph tools read it.

use std::io::{self, Write};

use super::paths::Paths;
use super::profile::Profile;

pub fn write(profile: &Profile<'_>, out: &mut impl Write) -> io::Result<()> {
    // The format has no way to escape its separator.
    let paths = Paths::new(profile, |name| name.replace(';', ":"));
    paths.for_each(|path, samples| {
        for (depth, &name) in path.iter().enumerate() {
            if depth > 0 {
                out.write_all(b";")?;
            }
            out.write_all(paths.names[name as usize].0.as_bytes())?;
        }
        writeln!(out, " {samples}")
    })
}
