// SPDX-License-Identifier: GPL-2.0

//! `compare-readelf PATH...` compares the parser with readelf on every ELF file under the paths.

use parser_tests::readelf::{compare, READS_ALLOWED};
use std::path::{Path, PathBuf};
use std::{collections::BTreeMap, env, fs, io, process::ExitCode};

#[derive(Default)]
struct Tally {
    rules: BTreeMap<&'static str, u32>,
    failures: u32,
    /// The most reads, and by which file: for files without an ID, and with one.
    most_reads: [(u32, PathBuf); 2],
}

impl Tally {
    fn visit(&mut self, path: &Path) {
        if let Err(error) = self.try_visit(path) {
            println!("# {path:?}: {error}");
            self.failures += 1;
        }
    }

    fn try_visit(&mut self, path: &Path) -> io::Result<()> {
        let kind = fs::symlink_metadata(path)?.file_type();
        if kind.is_dir() {
            for entry in fs::read_dir(path)? {
                self.visit(&entry?.path());
            }
        } else if kind.is_file() {
            let Some(result) = compare(path)? else {
                return Ok(());
            };
            let most = &mut self.most_reads[usize::from(result.has_id)];
            if result.reads > most.0 {
                *most = (result.reads, path.into());
            }
            let rule = result.verdict.map_err(io::Error::other)?;
            *self.rules.entry(rule).or_default() += 1;
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    let mut tally = Tally::default();
    for path in env::args_os().skip(1) {
        tally.visit(path.as_ref());
    }
    for (rule, count) in &tally.rules {
        println!("# {count:6} {rule}");
    }
    for ((reads, path), what) in tally.most_reads.iter().zip(["no ID", "an ID"]) {
        println!("# most reads to find {what}: {reads} of {READS_ALLOWED}, {path:?}");
    }
    let files: u32 = tally.rules.values().sum();
    if files == 0 || tally.failures > 0 {
        println!(
            "not ok 1 {files} ELF files explained, {} not",
            tally.failures
        );
        return ExitCode::FAILURE;
    }
    println!("ok 1 the parser and readelf -n are reconciled on {files} ELF files");
    ExitCode::SUCCESS
}
