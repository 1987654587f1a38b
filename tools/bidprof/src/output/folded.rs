// SPDX-License-Identifier: GPL-2.0

//! `thread;outer;inner COUNT`, as flame graph tools read it. A time is in microseconds. With a base
//! there are two counts, the base's first.

use std::io::{self, Write};

use super::paths::{NameIndex, Paths};
use crate::profile::Profile;

pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    // The format has no way to escape its separator.
    let paths = Paths::new(profile, |name| name.replace(';', ":"));
    let divisor = if profile.unit.is_time() { 1000 } else { 1 };
    let count = |weight: u64| (weight + divisor / 2) / divisor;
    let mut line = Vec::new();
    // Each name in `line`, and where it ends. A path shares most names with the path before it.
    let mut spelled: Vec<(NameIndex, usize)> = Vec::new();
    paths.for_each(|path, weights| {
        let pairs = spelled.iter().zip(path);
        let shared = pairs.take_while(|((a, _), b)| a == *b).count();
        spelled.truncate(shared);
        line.truncate(spelled.last().map_or(0, |&(_, end)| end));
        for &name in &path[shared..] {
            if !spelled.is_empty() {
                line.push(b';');
            }
            line.extend_from_slice(paths.names[name].text.as_bytes());
            spelled.push((name, line.len()));
        }
        out.write_all(&line)?;
        if profile.has_base {
            write!(out, " {}", count(weights.base))?;
        }
        writeln!(out, " {}", count(weights.main))
    })
}
