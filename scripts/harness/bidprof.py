# SPDX-License-Identifier: GPL-2.0
"""Building the profiler, and putting it on the guest's PATH."""

import os
import subprocess
import sys
from pathlib import Path

from . import roots
from .process import Failure, locked, main, need, run, write_if_changed
from .settings import REPO, Settings, load

SOURCE = REPO / "tools/bidprof"


def program(settings: Settings) -> Path:
    return settings.guest_dir / "bin/bidprof"


def cargo_environment(settings: Settings) -> dict[str, str]:
    """Every cargo command shares one directory, so that the dependencies build once."""
    return os.environ | {
        "CARGO_TARGET_DIR": str(settings.native.build_dir("bidprof")),
        "CARGO_BUILD_JOBS": str(settings.jobs),
    }


def _cross_options(settings: Settings) -> list[str]:
    return [f"--target={settings.arch.qemu}-linux-gnu", f"--sysroot={roots.for_guest(settings)}"]


def _cross_environment(settings: Settings, target: str) -> dict[str, str]:
    """The guest's root has the C libraries, and Rust's."""
    root, name = roots.for_guest(settings), target.replace("-", "_")
    clang = _cross_options(settings)
    links = [f"-Clink-arg={option}" for option in (*clang, "-fuse-ld=lld")]
    return {
        f"CC_{name}": "clang",
        f"AR_{name}": "llvm-ar",
        f"CFLAGS_{name}": " ".join(clang),
        f"CARGO_TARGET_{name.upper()}_LINKER": "clang",
        f"CARGO_TARGET_{name.upper()}_RUSTFLAGS": " ".join([f"--sysroot={root}/usr", *links]),
    }


def build(settings: Settings) -> None:
    output = settings.native.build_dir("bidprof")
    command, environment = ["cargo", "build", "--release", "--locked"], cargo_environment(settings)
    built = output / "release/bidprof"
    if settings.arch.foreign:
        target = f"{settings.arch.qemu}-unknown-linux-gnu"
        command.append(f"--target={target}")
        environment |= _cross_environment(settings, target)
        built = output / target / "release/bidprof"
    with locked(output):
        run("Building bidprof", command, settings.log("bidprof"), cwd=SOURCE, env=environment)
        write_if_changed(program(settings), built.read_bytes(), 0o755)


def build_demo(settings: Settings) -> None:
    """Gives the guest a real program with frame pointers, `demo-gofmt`, and its input."""
    need("go")
    gofmt = settings.guest_dir / "bin/demo-gofmt"
    with locked(settings.build_dir("gofmt")):
        command: list[str | Path] = ["go", "build", "-ldflags=-B=gobuildid", "-o", gofmt]
        run("Building gofmt", [*command, "cmd/gofmt"], settings.log("gofmt"))
        root = subprocess.check_output(["go", "env", "GOROOT"], text=True).strip()
        for name in ("server.go", "transport.go", "request.go"):
            source = Path(root, "src/net/http", name).read_bytes()
            write_if_changed(settings.guest_dir / "demo" / name, source)


def build_deadlock(settings: Settings) -> None:
    """Gives the guest `deadlock`, for examples/deadlock.sh."""
    compiler = ["gcc"]
    if settings.arch.foreign:
        compiler = ["clang", *_cross_options(settings), "-fuse-ld=lld"]
    options = ["-g", "-O1", "deadlock.c", "-o", str(settings.guest_dir / "bin/deadlock")]
    run("Building deadlock", compiler + options, settings.log("deadlock"), cwd=SOURCE / "examples")


def _run() -> int:
    chosen = load()
    match sys.argv[1:]:
        case ["cargo", *arguments]:
            need("cargo")
            return subprocess.call(["cargo", *arguments], cwd=SOURCE, env=cargo_environment(chosen))
        case ["export"]:
            build(chosen)
            write_if_changed(REPO / "out/bidprof", program(chosen).read_bytes(), 0o755)
        case _:
            raise Failure("usage: python3 -m harness.bidprof cargo ARG... | export")
    return 0


if __name__ == "__main__":
    main(_run)
