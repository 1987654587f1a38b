// SPDX-License-Identifier: GPL-2.0

//! Finds the recordings that a command line names, and reads them.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bidprof_format::{Ending, ReadError, Reader};
use foldhash::{HashMap, HashSet};

use crate::cli::Symbols;
use crate::files::open_regular;
use crate::objects::fingerprint::file_digest;
use crate::objects::store::Store;
use crate::profile::{Filter, Merger, Side};
use crate::symbolize::Locator;
use crate::text;

const BUFFER_SIZE: usize = 64 << 10;

pub fn locator(options: &Symbols) -> Result<Locator> {
    let store = Store::locate(options.store.as_deref()).map(|store| store.root);
    Locator::new(store, &options.folders)
}

/// The finished recordings in a folder, in the order of their names.
pub fn recordings_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|it| it == "bid") && path.is_file());
    paths.sort();
    Ok(paths)
}

pub fn inode(path: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(path).map(|it| (it.dev(), it.ino()))
}

/// Whether the file was cut off before its first block ended, as a full disk leaves one.
pub fn is_empty_recording(path: &Path) -> bool {
    // A full disk cuts a file off at a block boundary, so a longer file has some content.
    const DISK_BLOCK: u64 = 4096;
    let Ok(file) = open_regular(path) else {
        return false;
    };
    if !file.metadata().is_ok_and(|it| it.len() <= DISK_BLOCK) {
        return false;
    }
    match bidprof_format::read(BufReader::new(file)) {
        Ok(recording) => recording.ending == Ending::CutOff && recording.sources.is_empty(),
        Err(error) => matches!(error, ReadError::NoHeader),
    }
}

struct Input {
    path: PathBuf,
    /// A file in a folder may be deleted by a recorder at any moment, and must be a regular file.
    is_from_folder: bool,
}

/// The recordings of one side of a comparison.
#[derive(Default)]
pub struct Inputs {
    inputs: Vec<Input>,
    inodes: HashSet<(u64, u64)>,
}

impl Inputs {
    /// A file that is named twice, or copied, counts once.
    pub fn find(paths: &[PathBuf]) -> Result<Self> {
        let mut found = Self::default();
        for path in paths {
            let name = text::path(path);
            let unreadable = || format!("cannot read {name}");
            let is_from_folder = fs::metadata(path).with_context(unreadable)?.is_dir();
            let files = if is_from_folder {
                recordings_in(path).with_context(unreadable)?
            } else {
                vec![path.clone()]
            };
            ensure!(
                !files.is_empty(),
                "the folder {name} has no finished recording (*.bid)"
            );
            for path in files {
                if inode(&path).is_ok_and(|it| found.inodes.insert(it)) {
                    found.inputs.push(Input {
                        path,
                        is_from_folder,
                    });
                }
            }
        }
        found.skip_empty();
        found.skip_copies();
        Ok(found)
    }

    /// If all files are empty, they are kept, so that reading them gives the error.
    fn skip_empty(&mut self) {
        if self.inputs.iter().all(|it| is_empty_recording(&it.path)) {
            return;
        }
        self.inputs.retain(|input| {
            let (name, is_empty) = (text::path(&input.path), is_empty_recording(&input.path));
            if is_empty {
                text::say!("warning: {name} is empty, and left out");
            }
            !is_empty
        });
    }

    /// Only files of equal size are hashed.
    fn skip_copies(&mut self) {
        let size = |input: &Input| fs::metadata(&input.path).map(|it| it.len()).ok();
        let mut with_size: HashMap<_, usize> = HashMap::default();
        for input in &self.inputs {
            *with_size.entry(size(input)).or_default() += 1;
        }
        let mut originals = HashMap::default();
        self.inputs.retain(|input| {
            if with_size.get(&size(input)).is_none_or(|&files| files == 1) {
                return true;
            }
            let Ok(digest) = open_regular(&input.path).and_then(|it| file_digest(&it)) else {
                return true;
            };
            let name = text::path(&input.path);
            if let Some(original) = originals.get(&digest) {
                text::say!("warning: {name} is a copy of {original}, and left out");
                return false;
            }
            originals.insert(digest, name);
            true
        });
    }

    pub fn contains(&self, path: &Path) -> bool {
        inode(path).is_ok_and(|it| self.inodes.contains(&it))
    }

    /// What messages call these recordings.
    pub fn name(&self) -> String {
        match &self.inputs[..] {
            [only] => text::path(&only.path),
            all => text::count(all.len() as u64, "recording"),
        }
    }

    /// The start of the earliest recording. `None` if there is only one: it may be a pipe, which
    /// cannot be read twice.
    fn start(&self) -> Option<u64> {
        if self.inputs.len() == 1 {
            return None;
        }
        let start = |input: &Input| {
            let mut reader = Reader::new(BufReader::new(open_regular(&input.path).ok()?)).ok()?;
            reader.next_sample().ok()?;
            Some(reader.recording().info.start_time).filter(|&start| start > 0)
        };
        self.inputs.iter().filter_map(start).min()
    }

    pub fn merge(&self, merger: &mut Merger<'_>, side: Side, filter: &Filter) -> Result<()> {
        merger.begin_side(side, filter.needs_times().then(|| self.start()).flatten());
        for input in &self.inputs {
            let name = text::path(&input.path);
            match input.open() {
                Err(error) if input.is_from_folder && error.kind() == io::ErrorKind::NotFound => {
                    text::say!("warning: {name} was deleted before it could be read");
                }
                file => {
                    let file = file.with_context(|| format!("cannot read {name}"))?;
                    merger.add(&name, BufReader::with_capacity(BUFFER_SIZE, file))?;
                }
            }
        }
        merger.end_side()
    }
}

impl Input {
    fn open(&self) -> io::Result<File> {
        if self.is_from_folder {
            return open_regular(&self.path);
        }
        File::open(&self.path)
    }
}
