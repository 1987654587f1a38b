# SPDX-License-Identifier: GPL-2.0
"""What `bidprof record -a -F 99 --rotate` costs a busy CPU, and whether its memory grows."""

import argparse
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import mean

import bench_guest
from harness import process

sys.path.append(str(Path(__file__).parents[1]))
from reading import WHOLE, Read

BARE_ROUNDS = 2
WORKLOADS = {
    "python": "python3",
    "xz": "xz",
    "recursion": "python3, deep recursion",
    "short_lived": "60 runs of ls",
}
CPU_COLUMNS = "workload, alone, CPU for bidprof"
MEMORY_COLUMNS = "after, peak resident, BPF maps, perf rings"


def seconds(results: Path, kind: str, workloads: Iterable[str] = WORKLOADS) -> list[float]:
    """Elapsed, for each round. The guest has one CPU, so the recorder's work prolongs it."""
    lines = ((results / f"{kind}.{name}").read_text().splitlines() for name in workloads)
    return [sum(int(it.split()[0]) for it in each) / 1e6 for each in zip(*lines, strict=True)]


def memory(path: Path) -> list[str]:
    """The mapped parts of the maps and the rings are in the resident size too."""
    text = path.read_text()
    resident = sum(map(int, re.findall(r"VmHWM:\s+(\d+)", text))) * 1024
    maps = {id_: int(size) for size, id_ in re.findall(r"memlock:\s+(\d+)\nmap_id:\s+(\d+)", text)}
    rings = re.findall(r"^(\w+)-(\w+) .*\[perf_event\]$", text, re.MULTILINE)
    in_rings = sum(int(end, 16) - int(start, 16) for start, end in rings)
    return [f"{size / 1e6:.1f} MB" for size in (resident, sum(maps.values()), in_rings)]


def cpu_seconds(stat: Path) -> float:
    user, system = stat.read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def cpu_row(results: Path, title: str, *workloads: str) -> list[str]:
    bare, recorded = (mean(seconds(results, kind, workloads)) for kind in ("bare", "recorded"))
    return [title, f"{1000 * bare:,.0f} ms", f"{100 * (recorded / bare - 1):.2f}%"]


def memory_row(results: Path, rounds: int) -> list[str]:
    elapsed = sum(seconds(results, "recorded")[:rounds])
    return [f"{elapsed:.0f} s", *memory(results / f"memory.{rounds}")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="and then up to ten times as many")
    parser.add_argument("--rotate", type=int, default=5, help="seconds in a file")
    options = parser.parse_args()
    rounds = max(options.rounds, 1)
    command = f"always_on {BARE_ROUNDS} {10 * rounds} {options.rotate} {' '.join(WORKLOADS)}"
    with bench_guest.results_of(
        command, lambda _, root: bench_guest.install_debian_programs(root)
    ) as results:
        rows = [cpu_row(results, title, name) for name, title in WORKLOADS.items()]
        bench_guest.print_table(CPU_COLUMNS, [*rows, cpu_row(results, "all", *WORKLOADS)])
        rows = [memory_row(results, it) for it in (rounds, 10 * rounds)]
        bench_guest.print_table(MEMORY_COLUMNS, rows)
        files = [Read(path) for path in (results / "profiles").iterdir()]
        ends = [sample.end for file in files for sample in file.samples if sample.end]
        bare = seconds(results, "bare")
        own = cpu_seconds(results / f"stat.{10 * rounds}") - cpu_seconds(results / "stat.0")
        print(
            f"\n{len(files)} files hold {len(ends):,} user stacks, "
            f"{100 * ends.count(WHOLE) / len(ends):.1f}% of them whole. "
            f"bidprof's process took {100 * own / sum(seconds(results, 'recorded')):.2f}%. "
            f"The rounds without bidprof differ by {100 * (max(bare) / min(bare) - 1):.2f}%."
        )
    return 0


if __name__ == "__main__":
    process.main(main)
