// SPDX-License-Identifier: GPL-2.0

//! Which recordings of a folder need no more sending. They stay, for `bidprof report`.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::files::open_regular;
use crate::private::Output;
use crate::report::inputs::recordings_in;
use crate::text;

const NAME: &str = ".pushed";
const MAX_SIZE: u64 = 64 << 20;

pub struct Ledger {
    folder: PathBuf,
    done: BTreeSet<String>,
}

fn entry(recording: &Path) -> String {
    text::path(Path::new(recording.file_name().unwrap_or_default()))
}

impl Ledger {
    pub fn open(folder: &Path) -> Result<Self> {
        let (path, mut lines) = (folder.join(NAME), String::new());
        match open_regular(&path).and_then(|it| it.take(MAX_SIZE).read_to_string(&mut lines)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            read => drop(read.with_context(|| format!("cannot read {}", text::path(&path)))?),
        }
        Ok(Self {
            folder: folder.to_owned(),
            done: lines.lines().map(str::to_owned).collect(),
        })
    }

    /// The recordings that are still to be sent, the oldest first. Forgets those that were pruned.
    pub fn waiting(&mut self) -> Result<Vec<PathBuf>> {
        let unreadable = || format!("cannot read the folder {}", text::path(&self.folder));
        let all = recordings_in(&self.folder).with_context(unreadable)?;
        let (done, waiting): (Vec<_>, _) = all
            .into_iter()
            .partition(|it| self.done.contains(&entry(it)));
        self.done = done.iter().map(|it| entry(it)).collect();
        Ok(waiting)
    }

    /// Even if this fails, the recording is not sent again until the next start.
    pub fn mark(&mut self, recording: &Path) -> Result<()> {
        self.done.insert(entry(recording));
        let path = self.folder.join(NAME);
        let mut output = Output::open(&path)?;
        let lines: String = self.done.iter().flat_map(|it| [it, "\n"]).collect();
        let written = output
            .commit()
            .and_then(|()| output.file()?.write_all(lines.as_bytes()));
        written.with_context(|| format!("cannot write {}", text::path(&path)))
    }
}
