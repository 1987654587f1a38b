# SPDX-License-Identifier: GPL-2.0
"""bidprof beside `perf record -g` and `perf report`, in one guest that counts instructions."""

import dataclasses
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import bidprof, process, settings, vm

HERE = Path(__file__).parent
TOOLS = ("perf", "bidprof")
WORKLOADS = {
    "gofmt": "gofmt",
    "fast": "gofmt at 20,000 Hz",
    "short": "200 short processes",
    "deleted": "a deleted binary",
}
COLUMNS = ("samples", "named", "overhead", "slowdown", "file size", "report time")


def install(program: str | Path, root: Path) -> None:
    """Copies a program, and the libraries that it needs, into `root`."""
    shutil.copy(program, root / "usr/bin")
    needs = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    for library in re.findall(r"(/\S+) \(0x", needs):
        copy = root / library.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)


def make_root(chosen: settings.Settings, root: Path) -> None:
    (root / "usr/bin").mkdir(parents=True)
    for name in ("perf", "addr2line", "bash", "cp", "rm", "mkdir"):
        process.need(name)
        install(str(shutil.which(name)), root)
    install(bidprof.program(chosen), root)
    install(chosen.guest_dir / "bin/demo-gofmt", root)
    shutil.copytree(chosen.guest_dir / "demo", root / "demo")
    for source in (HERE / "timed.c", HERE.parent / "programs/spin.c"):
        program = root / "usr/bin" / source.stem
        subprocess.run(["gcc", "-g", "-fno-omit-frame-pointer", source, "-o", program], check=True)


def named_leaves(results: Path, workload: str, tool: str) -> tuple[int, int]:
    """The samples whose innermost frame has a function's name, and all samples."""
    if tool == "perf":
        lines = (results / f"{workload}.perf.leaves").read_text().splitlines()
        return sum("[unknown]" not in line for line in lines), len(lines)
    named = total = 0
    for line in (results / f"{workload}.bidprof.folded").read_text().splitlines():
        path, count = line.rsplit(" ", 1)
        total += int(count)
        if ";" in path and not re.search(r"(0x[0-9a-f]+|\[unknown\])$", path):
            named += int(count)
    return named, total


def row(results: Path, workload: str, tool: str) -> list[str]:
    def milliseconds(who: str, step: str) -> tuple[float, float]:
        elapsed, cpu, _ = (results / f"{workload}.{who}.{step}").read_text().split()
        return int(elapsed) / 1000, int(cpu) / 1000

    named, total = named_leaves(results, workload, tool)
    overhead = milliseconds(tool, "first")[1] - milliseconds("bare", "first")[1]
    slowdown = milliseconds(tool, "second-work")[0] / milliseconds("bare", "second-work")[0] - 1
    return [
        str(total),
        f"{named / total:.1%}",
        f"{overhead:.0f} ms",
        f"{slowdown:.2%}",
        f"{(results / f'{workload}.{tool}.data').stat().st_size / 1024:.1f} KiB",
        f"{milliseconds(tool, 'report')[1]:.0f} ms",
    ]


def main() -> int:
    chosen = settings.load()
    vm.build(chosen)
    bidprof.build_demo(chosen)
    with tempfile.TemporaryDirectory() as directory:
        share = Path(directory)
        make_root(chosen, share / "root")
        command = f"bash {HERE / 'guest.sh'}"
        status = vm.boot(dataclasses.replace(chosen, command=command, share=share, icount=True))
        if status:
            return status
        print("| workload | tool |", " | ".join(COLUMNS), "|")
        print("|---|---|" + "--:|" * len(COLUMNS))
        for workload, title in WORKLOADS.items():
            for tool in TOOLS:
                cells = [title, tool, *row(share / "results", workload, tool)]
                print("|", " | ".join(cells), "|")
    return 0


if __name__ == "__main__":
    process.main(main)
