// SPDX-License-Identifier: GPL-2.0

//! `compare-gimli PATH...` compares the unwinder with gimli on every ELF file under the paths.

use parser_tests::unwind::compare::{Tally, FRAME_BUDGET};
use parser_tests::visit_elf_files;
use std::path::{Path, PathBuf};
use std::{env, io, process::ExitCode};

#[derive(Default)]
struct Run {
    tally: Tally,
    differences: usize,
    most_work_in: PathBuf,
}

impl Run {
    fn add(&mut self, path: &Path, bytes: &[u8]) {
        let most_work = self.tally.most_work;
        self.tally.compare(bytes);
        if self.tally.most_work > most_work {
            self.most_work_in = path.into();
        }
        self.differences += self.tally.differences.len();
        if let Some(first) = self.tally.differences.first() {
            let count = self.tally.differences.len();
            println!("# {path:?}: {count} differences, first at {first}");
        }
        self.tally.differences.clear();
    }
}

fn main() -> io::Result<ExitCode> {
    let mut run = Run::default();
    for path in env::args_os().skip(1) {
        visit_elf_files(path.as_ref(), &mut |path, bytes| run.add(path, bytes))?;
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
