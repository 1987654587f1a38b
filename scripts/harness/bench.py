# SPDX-License-Identifier: GPL-2.0
"""`make bench`: runs the guest's `bench` on two kernels, and prints the tables as reST."""

import argparse
import dataclasses
import enum
import io
import sys

from . import bench_tables, process, settings, vm
from .bench_tables import Comparison, Figures, Report
from .process import Failure
from .settings import REPO, Settings

# Random addresses would change the shape of the VMA tree, and so the counts.
STEADY = ("nokaslr", "norandmaps")
# Writable, and gone after the boot.
ON_9P = "/run/job"


class Guest(enum.Enum):
    COUNTING = enum.auto()  # One emulated CPU whose clock counts instructions.
    REAL_TIME = enum.auto()  # Two CPUs.


@dataclasses.dataclass(frozen=True)
class Part:
    # The name for ONLY=, and the guest program's.
    section: str
    argument: str
    guest: Guest
    report: Report
    # Whether it is repeated on the real clock, where that means something.
    timed: bool = False


# In the order that they run: 100,000 files would disturb whatever came after them.
PARTS = (
    Part("share", "share", Guest.REAL_TIME, bench_tables.share),
    Part("overhead", "overhead", Guest.COUNTING, bench_tables.overhead, timed=True),
    Part("shapes", "shapes", Guest.COUNTING, bench_tables.shapes, timed=True),
    Part("cost", "cost", Guest.COUNTING, bench_tables.cost, timed=True),
    Part("writer", "writer", Guest.REAL_TIME, bench_tables.writer),
    Part("writer", "writer-sampled", Guest.COUNTING, bench_tables.writer_sampled),
    Part("worst", "worst", Guest.COUNTING, bench_tables.worst, timed=True),
    Part("unwind", "unwind", Guest.COUNTING, bench_tables.unwind),
    Part("sizes", "sizes", Guest.COUNTING, bench_tables.sizes),
    Part("scale", "scale", Guest.COUNTING, bench_tables.scale, timed=True),
)


def select(only: str) -> list[Part]:
    known = list(dict.fromkeys(part.section for part in PARTS))
    wanted = settings.only(only, known) or known
    return [part for part in PARTS if part.section in wanted]


def parse(output: str) -> dict[str, Figures]:
    """The guest's figures, by its section names."""
    figures: dict[str, Figures] = {}
    for line in output.splitlines():
        match line.split("\t"):
            case [section, row, column, value]:
                figures.setdefault(section, {}).setdefault(row, {})[column] = float(value)
            case _:
                print(line, file=sys.stderr)
    return figures


def _measure(chosen: Settings, guest: Guest, parts: list[Part]) -> dict[str, Figures]:
    arguments = " ".join(part.argument for part in parts)
    boot = dataclasses.replace(
        chosen,
        command=f'BENCH_REMOTE={ON_9P} "$KSELFTEST/build_id/bench/bench" {arguments}',
        icount=guest is Guest.COUNTING,
        cpus=2,
        kernel_options=(*STEADY, *chosen.kernel_options),
    )
    output = io.BytesIO()
    status = vm.boot(boot, output)
    figures = parse(output.getvalue().decode(errors="replace"))
    if status or figures.keys() != {part.argument for part in parts}:
        raise Failure(f"`bench {arguments}` failed on the {chosen.kernel} kernel")
    return figures


def _run() -> int:
    parser = argparse.ArgumentParser(prog="harness.bench")
    parser.add_argument("--only", default="")
    parser.add_argument("--against", choices=[*settings.KERNELS, "none"], default="stock")
    parser.add_argument("--times", action="store_true", help="report times even without KVM")
    options = parser.parse_args()
    parts = select(options.only)
    chosen = settings.load()
    chosen = dataclasses.replace(chosen, parts=tuple(set(chosen.parts) - {"bidprof"}))
    kernels = [chosen]
    if options.against != "none":
        kernels.append(dataclasses.replace(chosen, kernel=options.against))
    for kernel in kernels:
        vm.build(kernel)

    plan = [(part, part.guest) for part in parts]
    if options.times or (chosen.kvm and not chosen.icount):
        plan += [(part, Guest.REAL_TIME) for part in parts if part.timed]
    results = {}
    for guest in Guest:
        if batch := [part for part, where in plan if where is guest]:
            results[guest] = [_measure(kernel, guest, batch) for kernel in kernels]

    real_time = "under KVM" if chosen.kvm else "under emulation"
    units = {
        Guest.COUNTING: "guest instructions under emulation, not cycles",
        Guest.REAL_TIME: f"nanoseconds {real_time}",
    }
    blocks = []
    for part, guest in plan:
        new, *old = (figures[part.argument] for figures in results[guest])
        names = (options.against if old else "stock", chosen.kernel)
        blocks += part.report(Comparison(*names, old[0] if old else {}, new, units[guest]))
    text = "\n\n".join(blocks) + "\n"
    print(text, end="")
    process.write_if_changed(REPO / "out/bench.rst", text.encode())
    return 0


if __name__ == "__main__":
    process.main(_run)
