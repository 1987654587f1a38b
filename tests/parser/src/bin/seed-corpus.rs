// SPDX-License-Identifier: GPL-2.0

//! `seed-corpus DIRECTORY` writes valid files for each fuzz target to start from.

use parser_tests::generate::{random_id, Elf};
use parser_tests::unwind::generate::random_file;
use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    let usage = || io::Error::other("usage: seed-corpus DIRECTORY");
    let directory = PathBuf::from(env::args_os().nth(1).ok_or_else(usage)?);
    for seed in 0..64 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let id = random_id(rng);
        let with_id = Elf::with_id(rng, &id).bytes();
        for (target, file) in [("elf", with_id), ("unwind", random_file(rng))] {
            fs::create_dir_all(directory.join(target))?;
            fs::write(directory.join(format!("{target}/seed-{seed}")), file)?;
        }
    }
    Ok(())
}
