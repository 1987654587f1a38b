# SPDX-License-Identifier: GPL-2.0
"""Building the profiler, and putting it on the guest's PATH."""

import os

from .process import locked, run, write_if_changed
from .settings import REPO, Settings


def build(settings: Settings) -> None:
    output = settings.build_dir("bidprof")
    with locked(output):
        run(
            "Building bidprof",
            ["cargo", "build", "--release", "--locked", f"--jobs={settings.jobs}"],
            settings.log("bidprof"),
            cwd=REPO / "tools/bidprof",
            env=os.environ | {"CARGO_TARGET_DIR": str(output)},
        )
        program = (output / "release/bidprof").read_bytes()
        write_if_changed(settings.guest_dir / "bin/bidprof", program, 0o755)
