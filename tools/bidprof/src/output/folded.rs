// SPDX-License-Identifier: GPL-2.0

//! `thread;outer;inner COUNT`, as flame graph tools read it.

use std::io::{self, Write};

use super::paths::Paths;
use crate::profile::Profile;

pub fn write(profile: &Profile<'_>, out: &mut impl Write) -> io::Result<()> {
    // The format has no way to escape its separator.
    let paths = Paths::new(profile, |name| name.replace(';', ":"));
    let mut line = Vec::new();
    // Each name in `line`, and where it ends. Neighbours share most of their names.
    let mut spelled: Vec<(u32, usize)> = Vec::new();
    paths.for_each(|path, samples| {
        let pairs = spelled.iter().zip(path);
        let shared = pairs.take_while(|((a, _), b)| a == *b).count();
        spelled.truncate(shared);
        line.truncate(spelled.last().map_or(0, |&(_, end)| end));
        for &name in &path[shared..] {
            if !spelled.is_empty() {
                line.push(b';');
            }
            line.extend_from_slice(paths.names[name as usize].0.as_bytes());
            spelled.push((name, line.len()));
        }
        out.write_all(&line)?;
        writeln!(out, " {samples}")
    })
}
