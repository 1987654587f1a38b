# SPDX-License-Identifier: GPL-2.0
"""What a sample costs through bidprof's own rings, and through the BPF ring buffer."""

import subprocess
from pathlib import Path

import bench_guest
from harness import bidprof, process, settings

OBJECTS = {"rings": [], "ring_buffer": ["-DRING_BUFFER"]}
DEPTHS = ("2", "26", "114")
COLUMNS = "bytes in a sample, bidprof's rings, BPF ring buffer, more"


def prepare(_: settings.Settings, root: Path) -> None:
    headers = f"-I{bidprof.SOURCE / 'bpf'}"
    bench_guest.compile_into(root, bench_guest.HERE / "ring_cost.c", headers, "-lbpf")
    clang = "clang -O2 -g -Wall -target bpf -mcpu=v3 -I/usr/include/x86_64-linux-gnu -c".split()
    for name, flags in OBJECTS.items():
        source = bench_guest.HERE / "ring_cost.bpf.c"
        subprocess.run([*clang, headers, *flags, source, "-o", root / f"{name}.o"], check=True)


def row(results: Path, depth: str) -> list[str]:
    (size, ours), (_, theirs) = (
        map(int, (results / f"{name}.{depth}").read_text().split()) for name in OBJECTS
    )
    return [f"{size:,}", f"{ours:,}", f"{theirs:,}", f"{100 * (theirs / ours - 1):.0f}%"]


def main() -> int:
    with bench_guest.results_of(f"rings {' '.join(DEPTHS)}", prepare) as results:
        bench_guest.print_table(COLUMNS, [row(results, depth) for depth in DEPTHS], labels=0)
    return 0


if __name__ == "__main__":
    process.main(main)
