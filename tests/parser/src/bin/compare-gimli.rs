// SPDX-License-Identifier: GPL-2.0

//! `compare-gimli PATH...` compares the unwinder with gimli on every ELF file under the paths.

use parser_tests::unwind::compare::{Tally, FRAME_BUDGET};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{env, fs, process::ExitCode};

#[derive(Default)]
struct Run {
    tally: Tally,
    differences: usize,
    most_work_in: PathBuf,
}

impl Run {
    fn visit(&mut self, path: &Path) -> io::Result<()> {
        let kind = fs::symlink_metadata(path)?.file_type();
        if kind.is_dir() {
            return fs::read_dir(path)?.try_for_each(|entry| self.visit(&entry?.path()));
        }
        let mut magic = [0; 4];
        if !kind.is_file() || fs::File::open(path)?.read(&mut magic)? < 4 || magic != *b"\x7fELF" {
            return Ok(());
        }
        let most_work = self.tally.most_work;
        self.tally.compare(&fs::read(path)?);
        if self.tally.most_work > most_work {
            self.most_work_in = path.into();
        }
        self.differences += self.tally.differences.len();
        for (what, list) in [
            ("differences", &mut self.tally.differences),
            ("look-aheads against the FDE", &mut self.tally.doubts),
        ] {
            if let Some(first) = list.first() {
                println!("# {path:?}: {} {what}, first at {first}", list.len());
            }
            list.clear();
        }
        Ok(())
    }
}

fn main() -> io::Result<ExitCode> {
    let mut run = Run::default();
    for path in env::args_os().skip(1) {
        run.visit(path.as_ref())?;
    }
    for (what, count) in &run.tally.counts {
        println!("# {count:9} {what}");
    }
    let (work, path) = (run.tally.most_work, run.most_work_in);
    println!("# most work for a lookup: {work} of {FRAME_BUDGET}, {path:?}");
    let rows = run.tally.counts.get("rows").copied().unwrap_or(0);
    if rows == 0 || run.differences > 0 {
        println!("not ok 1 {} differences in {rows} rows", run.differences);
        return Ok(ExitCode::FAILURE);
    }
    println!("ok 1 the unwinder and gimli agree on {rows} rows");
    Ok(ExitCode::SUCCESS)
}
