// SPDX-License-Identifier: GPL-2.0

//! `compare-code [-v] PATH...` compares the analysis of code with the FDEs of every ELF file under
//! the paths. `-v` lists the results that are not right.

use parser_tests::unwind::accuracy::Accuracy;
use parser_tests::visit_elf_files;
use std::{env, io, process::ExitCode};

/// In percent of the results of each kind. The stack refutes nearly all that are wrong.
const RIGHT_MIN: f64 = 90.0;
const WRONG_MAX: f64 = 5.0;

fn main() -> io::Result<ExitCode> {
    let mut accuracy = Accuracy::default();
    for argument in env::args_os().skip(1) {
        if argument == "-v" {
            accuracy.is_verbose = true;
            continue;
        }
        visit_elf_files(argument.as_ref(), &mut |path, bytes| {
            if let Err(error) = accuracy.add(bytes) {
                println!("# {path:?}: gimli: {error}");
            }
        })?;
    }
    let (mut results, mut is_good) = (0, true);
    for (arch, scores) in [("x86-64", accuracy.x86_64), ("arm64", accuracy.arm64)] {
        for (kind, score) in [
            ("return addresses", scores.return_addresses),
            ("other instructions", scores.instructions),
        ] {
            let total = score.total();
            if total == 0 {
                continue;
            }
            let [right, unknown, wrong] = [score.right, score.unknown, score.wrong]
                .map(|count| 100.0 * count as f64 / total as f64);
            println!(
                "# {arch}, {total} {kind}: {right:.2}% right, {unknown:.2}% unknown, \
                 {wrong:.2}% wrong, mean work {}",
                score.work / total
            );
            results += total;
            is_good &= right >= RIGHT_MIN && wrong <= WRONG_MAX;
        }
    }
    let claim = format!("at least {RIGHT_MIN}% are right and at most {WRONG_MAX}% wrong");
    if results == 0 || !is_good {
        println!("not ok 1 {claim}");
        return Ok(ExitCode::FAILURE);
    }
    println!("ok 1 {claim}");
    Ok(ExitCode::SUCCESS)
}
