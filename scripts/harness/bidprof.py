# SPDX-License-Identifier: GPL-2.0
"""Building the profiler, and putting it on the guest's PATH."""

import os
import subprocess
import sys
from pathlib import Path

from .process import Failure, locked, main, need, run, write_if_changed
from .settings import REPO, Settings, load

SOURCE = REPO / "tools/bidprof"


def program(settings: Settings) -> Path:
    return settings.guest_dir / "bin/bidprof"


def cargo_environment(settings: Settings) -> dict[str, str]:
    """Every cargo command shares one directory, so that the dependencies build once."""
    return os.environ | {
        "CARGO_TARGET_DIR": str(settings.build_dir("bidprof")),
        "CARGO_BUILD_JOBS": str(settings.jobs),
    }


def build(settings: Settings) -> None:
    output = settings.build_dir("bidprof")
    with locked(output):
        run(
            "Building bidprof",
            ["cargo", "build", "--release", "--locked"],
            settings.log("bidprof"),
            cwd=SOURCE,
            env=cargo_environment(settings),
        )
        write_if_changed(program(settings), (output / "release/bidprof").read_bytes(), 0o755)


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
