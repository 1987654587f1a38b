# SPDX-License-Identifier: GPL-2.0
"""bidprof beside `perf record --call-graph dwarf`, on Debian's programs: no frame pointers."""

import argparse
import functools
import re
import subprocess
import sys
from pathlib import Path

import bench_guest
from harness import process, settings

sys.path.append(str(Path(__file__).parents[1]))
from chains import GAP
from reading import Read

WORKLOADS = {
    "python": "python3",
    "xz": "xz",
    "short_lived": "ls, over and over",
    "recursion": "python3, deep recursion",
}
COLUMNS = "workload, tool, samples, whole, cut short, to record, to report, both, file size"
# Each workload runs this often in one recording. Once is too short to outweigh the tools' start.
TIMES = (1, 10)
# The code at an entry point makes its call within this many bytes.
ENTRY_BYTES = 96
USER = ("/", GAP)

# Its user frames, innermost first, as paths and file offsets.
Stack = list[tuple[str, int]]


def prepare(_: settings.Settings, root: Path) -> None:
    bench_guest.install_tools(root, "perf")
    bench_guest.install_debian_programs(root)


@functools.cache
def entry_offset(path: Path) -> int | None:
    text = subprocess.run(["readelf", "-lW", path], capture_output=True, text=True).stdout
    entry = re.search(r"Entry point (\w+)", text)
    code = re.search(r"LOAD +(\w+) (\w+) \w+ \w+ \w+ R.E", text)
    return int(entry[1], 16) - int(code[2], 16) + int(code[1], 16) if entry and code else None


def is_whole(stack: Stack, root: Path) -> bool:
    """By one rule for both tools: it ends at the entry point of a program or of the loader."""
    if not stack or (GAP, 0) in stack:
        return False
    path, offset = stack[-1]
    entry = entry_offset(root / path.lstrip("/"))
    return entry is not None and 0 <= offset - entry < ENTRY_BYTES


def perf_stacks(data: Path, root: Path) -> list[Stack]:
    """Outside the guest, where a second unwinding takes no minutes."""
    script = "perf script --force --no-inline -F comm,ip,dso,dsoff".split()
    text = subprocess.check_output([*script, f"--symfs={root}", "-i", data], text=True)
    frames = (re.findall(r"\((/.*)\+0x(\w+)\)", it) for it in text.strip().split("\n\n"))
    return [[(path.removeprefix(str(root)), int(at, 16)) for path, at in it] for it in frames]


def bidprof_stacks(data: Path) -> list[Stack]:
    frames = (sample.frames for sample in Read(data).samples)
    return [[(it.path, it.offset) for it in each if it.path.startswith(USER)] for each in frames]


def row(results: Path, workload: str, tool: str) -> list[str]:
    root, data = results.parent / "root", results / f"{workload}.{tool}"
    stacks = perf_stacks(data, root) if tool == "perf" else bidprof_stacks(data)
    whole = sum(is_whole(stack, root) for stack in stacks)
    bare, record, report = (
        bench_guest.milliseconds(results / f"{workload}.{name}")[1]
        for name in ("bare", f"{tool}.record", f"{tool}.report")
    )
    return [
        "perf" if tool == "perf" else f"bidprof, store {tool}",
        f"{len(stacks):,}",
        f"{whole:,}",
        f"{sum(map(bool, stacks)) - whole:,}",
        *(f"{time:,.0f} ms" for time in (record - bare, report, record - bare + report)),
        f"{data.stat().st_size / 1024:,.1f} KiB",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORKLOADS, action="append")
    parser.add_argument("--times", type=int, action="append")
    options, rows = parser.parse_args(), []
    workloads = {
        f"{name}-{times}": WORKLOADS[name]
        for times in options.times or TIMES
        for name in options.only or WORKLOADS
    }
    with bench_guest.results_of(f"versus_dwarf {' '.join(workloads)}", prepare) as results:
        for workload, title in workloads.items():
            title += f", {bench_guest.milliseconds(results / f'{workload}.bare')[0] / 1000:.1f} s"
            for tool in ("perf", "empty", "filled"):
                rows.append([title, *row(results, workload, tool)])
                title = ""
    bench_guest.print_table(COLUMNS, rows, labels=2)
    return 0


if __name__ == "__main__":
    process.main(main)
