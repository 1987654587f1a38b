# SPDX-License-Identifier: GPL-2.0
"""The stacks of sleeping threads: /proc and `bidprof stacks` beside eu-stack."""

from pathlib import Path

import bench_guest
from harness import process, settings

# The rounds for each number of threads. The guest's idle time comes in steps of 10 ms.
ROUNDS = {500: 10, 10_000: 2}
# Each way, and the text that its output or its log has for N threads: how often, and what.
WAYS = {
    "eu_unnamed": ("`eu-stack -q`", "no", lambda n: (n, "TID ")),
    "proc": ("`cat /proc/PID/task/*/user_stack`", "no", lambda n: (n, "end: whole")),
    "head": ("`head -q -n 999` of the same files", "no", lambda n: (n, "end: whole")),
    "kept": ("`bidprof stacks -o FILE.bid`", "no", lambda n: (1, f" {n} threads")),
    "eu_named": ("`eu-stack`", "yes", lambda n: (n - 1, " await_work")),
    "first": ("`bidprof stacks`, store empty", "yes", lambda n: (1, f"{n - 1} threads sleeping")),
    "named": ("`bidprof stacks`", "yes", lambda n: (1, " await_work")),
}


def prepare(_: settings.Settings, root: Path) -> None:
    bench_guest.install_tools(root, "eu-stack", "cat", "head")
    bench_guest.compile_into(root, bench_guest.HERE.parent / "programs/threads.c", "-O2")


def row(results: Path, threads: int, way: str) -> list[str]:
    title, has_names, expected = WAYS[way]
    uptimes, out, log, timed = (
        (results / f"{threads}.{way}{suffix}").read_text()
        for suffix in ("", ".out", ".log", ".timed")
    )
    rounds, start, idle_at_start, end, idle_at_end = map(float, uptimes.split())
    times, text = expected(threads)
    if (out + log).count(text) != times * rounds:
        raise process.Failure(f"{title} did not give the stacks of {threads} threads:\n{log}")
    busy = (end - start - (idle_at_end - idle_at_start)) / rounds
    peak = max(int(line.split()[2]) for line in timed.splitlines())
    return [f"{threads:,}", title, has_names, f"{1000 * busy:,.0f} ms", f"{peak / 1024:.1f} MB"]


def main() -> int:
    runs = " ".join(f"{threads}-{rounds}" for threads, rounds in ROUNDS.items())
    with bench_guest.results_of(f"thread_stacks {runs}", prepare) as results:
        rows = [
            row(results, threads, way)
            for threads in ROUNDS
            for way in WAYS
            if (results / f"{threads}.{way}").exists()
        ]
    bench_guest.print_table("threads, command, names, CPU time, peak memory", rows, labels=3)
    return 0


if __name__ == "__main__":
    process.main(main)
