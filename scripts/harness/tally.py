# SPDX-License-Identifier: GPL-2.0
"""Counting the results in what test programs print."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.passed + other.passed, self.failed + other.failed, self.skipped + other.skipped
        )

    def __str__(self) -> str:
        skipped = f", {self.skipped} skipped" if self.skipped else ""
        return f"{self.passed} passed, {self.failed} failed{skipped}"

    def given(self, status: int) -> "Tally":
        """A suite that ended badly, or ran nothing, has failed even if no test says so."""
        return self + Tally(failed=1) if not self.failed and (status or not self.passed) else self

    @staticmethod
    def report(passed: bool, number: int, what: str) -> "Tally":
        """Prints one result as TAP, and counts it."""
        print(f"{'ok' if passed else 'not ok'} {number} {what}", flush=True)
        return Tally(passed=1) if passed else Tally(failed=1)

    def finish(self) -> int:
        """Prints the closing line. Returns the exit status."""
        print(self)
        return 1 if self.failed else 0


def count_tap(lines: list[str]) -> Tally:
    failed = sum(line.startswith("not ok ") for line in lines)
    fine = [line for line in lines if line.startswith("ok ")]
    skipped = sum("# SKIP" in line for line in fine)
    return Tally(len(fine) - skipped, failed, skipped)


def count_kselftests(output: str) -> Tally:
    """Counts the cases, which the runner prefixes, and the programs that failed without one."""
    total = Tally()
    for part in re.split(r"^(?=# selftests: )", output, flags=re.MULTILINE):
        lines = part.splitlines()
        cases = count_tap([line.removeprefix("# ") for line in lines if line.startswith("# ")])
        total += cases + Tally(failed=0 if cases.failed else count_tap(lines).failed)
    return total


def count_summaries(output: str) -> Tally:
    """Adds up the closing lines of pytest and cargo."""
    summaries = re.findall(r"^(?:test result: .*|\d+ \w+.* in [\d.]+s.*)$", output, re.MULTILINE)

    def total(word: str) -> int:
        return sum(int(n) for line in summaries for n in re.findall(rf"(\d+) (?:{word})", line))

    return Tally(total("passed"), total("failed|error"), total("skipped|ignored"))
