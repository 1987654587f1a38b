// SPDX-License-Identifier: GPL-2.0

//! Compiles the BPF half of the recorder, and generates its skeleton.

use std::env;
use std::process::exit;

use libbpf_cargo::SkeletonBuilder;

fn main() {
    println!("cargo:rerun-if-changed=bpf");
    println!("cargo:rerun-if-env-changed=CLANG");
    let setting = |name| env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"));
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    // Debian keeps <asm/types.h> where only the native target looks.
    let multiarch = format!("/usr/include/{}-linux-gnu", env::consts::ARCH);

    let built = SkeletonBuilder::new()
        .source("bpf/recorder.bpf.c")
        .clang(&clang)
        .clang_args([
            "-Wall",
            "-mcpu=v3",
            "-fdebug-compilation-dir=.",
            "-idirafter",
            &multiarch,
        ])
        .build_and_generate(format!("{}/recorder.skel.rs", setting("OUT_DIR")));
    if let Err(error) = built {
        eprintln!("{error:#}\nbidprof needs clang 14 or later. Install it, or set CLANG.");
        exit(1);
    }
}
