// SPDX-License-Identifier: GPL-2.0

//! Compiles the BPF half of the recorder.

use std::env;
use std::process::{Command, exit};

const SOURCE: &str = "bpf/recorder.bpf.c";

fn main() {
    println!("cargo:rerun-if-changed={SOURCE}");
    println!("cargo:rerun-if-env-changed=CLANG");
    let setting = |name| env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"));
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let target = match setting("CARGO_CFG_TARGET_ENDIAN").as_str() {
        "big" => "bpfeb",
        _ => "bpfel",
    };
    // Debian keeps <asm/types.h> where only the native target looks.
    let multiarch = format!("/usr/include/{}-linux-gnu", env::consts::ARCH);

    let status = Command::new(&clang)
        .args(["-O2", "-g", "-Wall", "-mcpu=v3", "-target", target])
        .args(["-fdebug-compilation-dir=.", "-idirafter", &multiarch])
        .arg(format!("-DTARGET_{}", setting("CARGO_CFG_TARGET_ARCH")))
        .args(["-isystem", &setting("DEP_BPF_INCLUDE"), "-c", SOURCE, "-o"])
        .arg(format!("{}/recorder.bpf.o", setting("OUT_DIR")))
        .status();
    match status {
        Ok(status) if status.success() => return,
        Ok(_) => eprintln!("{clang} cannot compile {SOURCE}. It needs clang 14 or later."),
        Err(error) => eprintln!("cannot run {clang}: {error}. Install clang, or set CLANG."),
    }
    exit(1);
}
