# SPDX-License-Identifier: GPL-2.0
"""bidprof beside `perf record -g` and `perf report`, in one guest that counts instructions."""

import argparse
import dataclasses
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from harness import bidprof, process, settings, vm

HERE = Path(__file__).parent
TOOLS = ("perf", "bidprof")
WORKLOADS = {
    "gofmt": "gofmt",
    "fast": "gofmt at 20,000 Hz",
    "short": "200 short processes",
    "deleted": "a deleted binary",
}
COLUMNS = ("samples", "named", "overhead", "slowdown", "own time", "file size", "report time")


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
    for name in ("perf", "addr2line", "bash", "cp", "rm", "mkdir", "sleep"):
        process.need(name)
        install(str(shutil.which(name)), root)
    install(bidprof.program(chosen), root)
    install(chosen.guest_dir / "bin/demo-gofmt", root)
    shutil.copytree(chosen.guest_dir / "demo", root / "demo")
    for source in (HERE / "timed.c", HERE.parent / "programs/spin.c"):
        program = root / "usr/bin" / source.stem
        subprocess.run(["gcc", "-g", "-fno-omit-frame-pointer", source, "-o", program], check=True)


@dataclasses.dataclass
class Runs:
    """What one tool left of one workload. Round 0 had an empty store, and the others a full one."""

    prefix: Path
    rounds: range

    def file(self, *parts: str | int) -> Path:
        return Path(".".join(map(str, (self.prefix, *parts))))

    def milliseconds(self, *parts: str | int) -> tuple[float, float]:
        """Elapsed, and of CPU time."""
        elapsed, cpu, _ = self.file(*parts).read_text().split()
        return int(elapsed) / 1000, int(cpu) / 1000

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
            if ";" in path and not re.search(r"(0x[0-9a-f]+|\[unknown\])$", path):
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
        f"{runs.milliseconds('report')[1]:,.0f} ms",
    ]


def print_table(results: Path, rounds: range) -> None:
    print("| workload | tool |", " | ".join(COLUMNS), "|")
    print("|---|---|" + "--:|" * len(COLUMNS))
    for workload, title in WORKLOADS.items():
        bare = Runs(results / f"{workload}.bare", rounds)
        rows = [[f"{title}, {median(bare.work(0)):.0f} ms", "none", "", "", ""]]
        rows[0] += [*longer(bare, bare), "", ""]
        for tool in TOOLS:
            rows.append(["", tool, *row(Runs(results / f"{workload}.{tool}", rounds), bare)])
        for cells in rows:
            print("|", " | ".join(cells), "|")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="runs of each tool on each workload")
    rounds = max(parser.parse_args().rounds, 1)
    chosen = settings.load()
    vm.build(chosen)
    bidprof.build_demo(chosen)
    with tempfile.TemporaryDirectory() as directory:
        share = Path(directory)
        make_root(chosen, share / "root")
        command = f"bash {HERE / 'guest.sh'} {rounds}"
        status = vm.boot(dataclasses.replace(chosen, command=command, share=share, icount=True))
        if status:
            return status
        print_table(share / "results", range(1, rounds + 1))
    return 0


if __name__ == "__main__":
    process.main(main)
