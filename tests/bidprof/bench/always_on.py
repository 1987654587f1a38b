# SPDX-License-Identifier: GPL-2.0
"""What `bidprof record -a -F 99 --rotate` costs a busy CPU, and whether its memory is flat."""

import re

import bench_guest
from harness import process
from versus_dwarf import install_workloads

SECONDS = 15
WORKLOADS = {"busy": "python3 and xz", "mixed": "those, and 60 runs of ls"}


def main() -> int:
    shares, sizes = [], []
    with bench_guest.results_of(
        f"always_on {SECONDS}", lambda _, root: install_workloads(root)
    ) as results:
        for name, title in WORKLOADS.items():
            (bare, bare_own), (recorded, own) = (
                bench_guest.milliseconds(results / f"{name}.{how}") for how in ("bare", "recorded")
            )
            parts = (recorded - bare, own - bare_own)
            shares.append(
                [f"{title}, {bare:.0f} ms", *(f"{100 * it / recorded:.2f}%" for it in parts)]
            )
        for seconds in (SECONDS, 10 * SECONDS):
            status = dict(
                re.findall(r"(\w+):\s+(\d+) kB", (results / f"status.{seconds}").read_text())
            )
            sizes.append(
                [f"{seconds} s", *(f"{int(status[it]) / 1000:.1f} MB" for it in ("VmRSS", "VmHWM"))]
            )
    bench_guest.print_table("workload, share of the CPU, of that in the work's own time", shares)
    bench_guest.print_table("after, resident, peak", sizes)
    return 0


if __name__ == "__main__":
    process.main(main)
