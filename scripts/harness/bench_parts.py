# SPDX-License-Identifier: GPL-2.0
"""`make bench-parts`: what each part of the series costs a kernel that never profiles.

It boots the small kernel of `make test-patches` after each part, with tests/parts/init.c alone.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

from . import kernel, matrix, patches, settings, source
from .bench_tables import table
from .process import Failure, locked, main, run
from .settings import REPO, Settings

BOOT_TIMEOUT = 300


def _measure(chosen: Settings, case: matrix.Case) -> dict[str, int]:
    tree, output = matrix.build(chosen, case)
    kernel.make(chosen, "Making its image", tree, output, "bzImage")
    with tempfile.TemporaryDirectory() as directory:
        script = 'cc -O2 -static "$0" -o init; echo init | cpio -oH newc >root'
        log = chosen.log("bench-parts")
        run("Booting it", ["sh", "-ec", script, REPO / "tests/parts/init.c"], log, Path(directory))
        qemu = ["qemu-system-x86_64", "-nographic", "-no-reboot", "-accel", "tcg"]
        qemu += ["-icount", "shift=0,sleep=off", "-initrd", str(Path(directory, "root"))]
        qemu += ["-kernel", str(output / "arch/x86/boot/bzImage")]
        qemu += ["-append", "panic=-1 norandmaps"]
        console = subprocess.run(
            qemu, stdin=subprocess.DEVNULL, capture_output=True, timeout=BOOT_TIMEOUT, check=False
        ).stdout.decode(errors="replace")
    costs = {name: int(cost) for name, cost in re.findall(r"cost\t(.*)\t(\d+)", console)}
    if not costs or "init: " in console:
        raise Failure(f"the benchmark failed after {case.name}:\n{console[-2000:]}")
    sizes = run("Measuring it", ["llvm-size", "-A", output / "vmlinux"], log)
    return costs | {"bytes of .text": int(re.findall(r"^\.text +(\d+)", sizes, re.MULTILINE)[0])}


def _run() -> int:
    parser = argparse.ArgumentParser(prog="harness.bench_parts")
    parser.add_argument("--only", default="")
    chosen = settings.load()
    known = [str(part) for part in range(len(patches.parts()) + 1)]
    names = settings.only(parser.parse_args().only, known) or known
    source.fetch(chosen)
    whole = patches.load()
    with locked(chosen.build_dir("small")):
        counts = [len(patches.load(last_part=int(name))) for name in names]
        columns = [_measure(chosen, matrix.after_patch(whole, count)) for count in counts]
    rows = ([row, *(f"{column[row]:,}" for column in columns)] for row in columns[0])
    print(table("Guest instructions, after each part (0 is stock):", ["", *names], rows))
    return 0


if __name__ == "__main__":
    main(_run)
