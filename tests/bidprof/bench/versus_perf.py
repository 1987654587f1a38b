# SPDX-License-Identifier: GPL-2.0
"""bidprof beside `perf record -g`, both by frame pointers."""

import argparse
import dataclasses
import re
import shutil
from pathlib import Path
from statistics import median

import bench_guest
from harness import bidprof, process, settings

TOOLS = ("perf", "bidprof")
WORKLOADS = {
    "gofmt": "gofmt",
    "fast": "gofmt at 20,000 Hz",
    "short": "200 short processes",
    "deleted": "a deleted binary",
}
COLUMNS = "workload, tool, samples, named, overhead, slowdown, own time, file size"


def prepare(chosen: settings.Settings, root: Path) -> None:
    bidprof.build_demo(chosen)
    bench_guest.install_tools(root, "perf", "addr2line")
    bench_guest.install(chosen.guest_dir / "bin/demo-gofmt", root)
    shutil.copytree(chosen.guest_dir / "demo", root / "demo")


@dataclasses.dataclass
class Runs:
    """What one tool left of one workload. Round 0 had an empty store, and the others a full one."""

    prefix: Path
    rounds: range

    def file(self, *parts: str | int) -> Path:
        return Path(".".join(map(str, (self.prefix, *parts))))

    def milliseconds(self, *parts: str | int) -> tuple[float, float]:
        return bench_guest.milliseconds(self.file(*parts))

    def work(self, column: int) -> list[float]:
        return [self.milliseconds(number, "work")[column] for number in self.rounds]

    def named_leaves(self, number: int) -> tuple[int, int]:
        """The samples whose innermost frame has a function's name, and all samples."""
        if self.file(number, "leaves").exists():
            lines = self.file(number, "leaves").read_text().splitlines()
            return sum("[unknown]" not in line for line in lines), len(lines)
        named = total = 0
        for line in self.file(number, "folded").read_text().splitlines():
            path, count = line.rsplit(" ", 1)
            total += int(count)
            if ";" in path and not re.search(r"(0x[0-9a-f]+\]?|\[unknown\])$", path):
                named += int(count)
        return named, total


def spread(shares: list[float], digits: int) -> str:
    low, middle, high = (f"{100 * pick(shares):.{digits}f}" for pick in (min, median, max))
    return f"{middle}% ({low} to {high})"


def longer(runs: Runs, bare: Runs) -> list[str]:
    """By how much the work's elapsed time and CPU time exceed those of the median bare run."""
    return [
        spread([time / median(bare.work(column)) - 1 for time in runs.work(column)], 2)
        for column in (0, 1)
    ]


def row(runs: Runs, bare: Runs) -> list[str]:
    leaves = [runs.named_leaves(number) for number in runs.rounds]
    size = median(runs.file(number, "data").stat().st_size for number in runs.rounds)
    return [
        f"{median(total for _, total in leaves):,.0f}",
        spread([named / total for named, total in leaves], 1),
        f"{runs.milliseconds(0, 'all')[1] - bare.milliseconds(0, 'all')[1]:,.0f} ms",
        *longer(runs, bare),
        f"{size / 1024:,.1f} KiB",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="runs of each tool on each workload")
    parser.add_argument("--only", choices=WORKLOADS, action="append")
    options = parser.parse_args()
    rounds, workloads = range(1, max(options.rounds, 1) + 1), options.only or list(WORKLOADS)
    rows = []
    with bench_guest.results_of(
        f"versus_perf {rounds[-1]} {' '.join(workloads)}", prepare
    ) as results:
        for workload in workloads:
            bare = Runs(results / f"{workload}.bare", rounds)
            title = f"{WORKLOADS[workload]}, {median(bare.work(0)):.0f} ms"
            for tool in TOOLS:
                rows.append([title, tool, *row(Runs(results / f"{workload}.{tool}", rounds), bare)])
                title = ""
    bench_guest.print_table(COLUMNS, rows, labels=2)
    return 0


if __name__ == "__main__":
    process.main(main)
