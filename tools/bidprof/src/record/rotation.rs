// SPDX-License-Identifier: GPL-2.0

//! The folder of `--rotate`. A file is `TIME.bid.part` until it is whole, and then `TIME.bid`.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use rustix::fs::Access;

use super::sink::Destination;
use crate::private::{Folder, give_to_invoker};
use crate::{calendar, clock, sudo, text};

/// What a file is called, with a 0 for each digit. The time is its start, in UTC.
const PATTERN: &str = "00000000T000000.000Z.bid";
const UNFINISHED: &str = ".part";

#[derive(Clone)]
pub struct Rotation {
    folder: Arc<Folder>,
    /// The bytes of all whole files.
    limit: Option<u64>,
}

fn name_for(time: SystemTime) -> String {
    let since_1970 = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    let seconds = calendar::format_iso(clock::span(since_1970)).replace(['-', ':', 'Z'], "");
    format!("{seconds}.{:03}Z.bid", since_1970.subsec_millis())
}

fn is_own_name(name: &str) -> bool {
    name.bytes()
        .map(|it| if it.is_ascii_digit() { b'0' } else { it })
        .eq(PATTERN.bytes())
}

impl Rotation {
    pub fn open(path: &Path, limit: Option<u64>) -> Result<Self> {
        let open = || {
            let folder = Folder::open(path)?;
            rustix::fs::accessat(
                &folder.0,
                ".",
                Access::WRITE_OK,
                rustix::fs::AtFlags::EACCESS,
            )?;
            Ok(folder)
        };
        let (folder, _) = sudo::invoker_first(open)
            .with_context(|| format!("cannot write to the folder {}", text::path(path)))?;

        // What a killed recorder left is readable as far as it goes.
        for (name, _) in folder.list() {
            if let Some(whole) = name
                .strip_suffix(UNFINISHED)
                .filter(|it| is_own_name(it) && folder.is_abandoned(&name))
            {
                let _ = folder.rename(&name, whole);
            }
        }
        Ok(Self {
            folder: folder.into(),
            limit,
        })
    }

    pub fn file(&self, start: SystemTime) -> impl Destination {
        RotatedFile {
            rotation: self.clone(),
            name: name_for(start),
        }
    }

    /// Removes the oldest files, but never the newest, and nothing that has another kind of name.
    fn prune(&self, limit: u64) {
        let mut files = self.folder.list();
        files.retain(|(name, metadata)| is_own_name(name) && metadata.is_file());
        files.sort_by(|a, b| b.0.cmp(&a.0));
        let mut total = 0u64;
        for (age, (name, metadata)) in files.iter().enumerate() {
            total = total.saturating_add(metadata.len());
            if total > limit && age > 0 {
                let _ = self.folder.remove(name);
            }
        }
    }
}

struct RotatedFile {
    rotation: Rotation,
    name: String,
}

impl Destination for RotatedFile {
    fn open(&mut self) -> io::Result<File> {
        self.rotation
            .folder
            .create(&(self.name.clone() + UNFINISHED))
            .inspect(give_to_invoker)
    }

    fn close(&mut self) -> io::Result<()> {
        self.rotation
            .folder
            .rename(&(self.name.clone() + UNFINISHED), &self.name)?;
        if let Some(limit) = self.rotation.limit {
            self.rotation.prune(limit);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_the_oldest_of_its_own_files_are_pruned() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("mine.bid"), [0; 999]).unwrap();
        fs::write(
            folder.path().join("20010909T014641.500Z.bid.part"),
            [0; 100],
        )
        .unwrap();
        let rotation = Rotation::open(folder.path(), Some(350)).unwrap();
        for second in 0..3 {
            let mut file =
                rotation.file(SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000 + second));
            file.open().unwrap().write_all(&[0; 100]).unwrap();
            file.close().unwrap();
        }
        let mut names: Vec<_> = rotation
            .folder
            .list()
            .into_iter()
            .map(|(name, _)| name)
            .collect();
        names.sort();
        let times = ["41.000", "41.500", "42.000"].map(|it| format!("20010909T0146{it}Z.bid"));
        assert_eq!(names, [&times[..], &["mine.bid".into()]].concat());
    }
}
