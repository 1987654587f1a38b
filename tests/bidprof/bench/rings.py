# SPDX-License-Identifier: GPL-2.0
"""What it costs to pass a sample through bidprof's rings, and through the BPF ring buffer."""

import subprocess
from pathlib import Path

import bench_guest
from harness import bidprof, process, settings


def prepare(_: settings.Settings, root: Path) -> None:
    include = f"-I{bidprof.SOURCE / 'bpf'}"
    clang = "clang -O2 -g -mcpu=v3 -target bpf -I/usr/include/x86_64-linux-gnu -c".split()
    source = bench_guest.HERE / "ring_costs.bpf.c"
    subprocess.run([*clang, include, source, "-o", root / "ring_costs.o"], check=True)
    bench_guest.compile_into(root, bench_guest.HERE / "ring_costs.c", "-O2", include, "-lbpf")


def main() -> int:
    with bench_guest.results_of("rings", prepare) as results:
        rows = [line.split() for line in (results / "rings").read_text().splitlines()]
    bench_guest.print_table("bytes, bidprof's rings, BPF ring buffer", rows, labels=0)
    return 0


if __name__ == "__main__":
    process.main(main)
