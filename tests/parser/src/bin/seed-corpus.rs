// SPDX-License-Identifier: GPL-2.0

//! `seed-corpus DIRECTORY` writes valid files for the fuzzer to start from.

use parser_tests::generate::{random_id, Elf};
use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    let usage = || io::Error::other("usage: seed-corpus DIRECTORY");
    let directory = PathBuf::from(env::args_os().nth(1).ok_or_else(usage)?);
    fs::create_dir_all(&directory)?;
    for seed in 0..64 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let id = random_id(rng);
        let file = Elf::with_id(rng, &id).bytes();
        fs::write(directory.join(format!("seed-{seed}")), file)?;
    }
    Ok(())
}
