# SPDX-License-Identifier: GPL-2.0
"""`make test`: runs the suites, and counts their results."""

import argparse
import dataclasses
import io
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

from . import kernel, no_panic, patches, selftests, settings, vm
from .process import main, say
from .settings import REPO, Settings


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


class _Echo(io.BytesIO):
    """Keeps what it passes on to standard output."""

    def write(self, data: bytes, /) -> int:  # type: ignore[override]
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return super().write(data)

    def text(self) -> str:
        return self.getvalue().decode(errors="replace")


def _guest(chosen: Settings, command: str, *options: str) -> tuple[int, str]:
    output = _Echo()
    run = dataclasses.replace(
        chosen, command=command, kernel_options=(*chosen.kernel_options, *options)
    )
    return vm.boot(run, output), output.text()


def _kselftests(chosen: Settings) -> Tally:
    if "selftests" in chosen.parts:
        selftests.build(chosen)
    status, output = _guest(chosen, '"$KSELFTEST"/run_kselftest.sh')
    return count_kselftests(output).given(status)


def _doctests(chosen: Settings) -> Tally:
    """The examples in the new files of rust/kernel. The kernel's own run too, uncounted."""
    files = [name for name in patches.new_files() if name.startswith("rust/kernel/")]
    names = [re.sub(r"\W", "_", name.removeprefix("rust/")) for name in files]
    pattern = f"(not )?ok [0-9]+ rust_doctest_({'|'.join(names)})_.*"
    command = f"dmesg | grep -E -o '{pattern}|ASSERTION FAILED.*|Expected .*'"
    options = ("kunit.enable=1", "kunit.filter_glob=rust_doctests_kernel")
    status, output = _guest(chosen, command, *options)
    tally = count_tap(output.splitlines()).given(status)
    examples = sum((REPO / name).read_text().count("/// ```\n") // 2 for name in files)
    return tally + Tally(failed=max(0, examples - tally.passed - tally.failed))


def _no_panic(chosen: Settings) -> Tally:
    found = no_panic.suspects(chosen.build_dir(chosen.kernel) / "kernel/build_id/build_id.o")
    print("".join(f"# calls {name}\n" for name in found), end="")
    print(f"{'not ok' if found else 'ok'} 1 the crate cannot reach a panic", flush=True)
    return Tally(failed=1) if found else Tally(passed=1)


def _host(*command: str) -> Callable[[Settings], Tally]:
    def suite(_: Settings) -> Tally:
        output = _Echo()
        with subprocess.Popen(
            command, cwd=REPO, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            for line in process.stdout or ():
                output.write(line)
        tally = count_summaries(output.text()) + count_tap(output.text().splitlines())
        return tally.given(process.returncode)

    return suite


def _parser(*arguments: str) -> Callable[[Settings], Tally]:
    def suite(chosen: Settings) -> Tally:
        cargo = ["env", f"CARGO_TARGET_DIR={chosen.cache}/build/parser", "cargo", arguments[0]]
        manifest = ["--locked", "--manifest-path=tests/parser/Cargo.toml"]
        return _host(*cargo, *manifest, *arguments[1:])(chosen)

    return suite


SUITES: dict[str, Callable[[Settings], Tally]] = {
    "kselftests": _kselftests,
    "doctests": _doctests,
    "no-panic": _no_panic,
    "parser": _parser("test", "--lib"),
    "models": _host("pytest", "-q", "tests/models"),
    "harness": _host("pytest", "-q", "tests/harness"),
    "bidprof-unit": _host(
        "python3", "-m", "harness.bidprof", "cargo", "test", "--release", "--locked"
    ),
    "bidprof": _host("pytest", "-q", "tests/bidprof"),
}


def _run() -> int:
    parser = argparse.ArgumentParser(prog="harness.suites")
    parser.add_argument("--only", default="")
    chosen = settings.load()
    # The other kernels have no doc tests, and change nothing in the suites that boot none.
    default = list(SUITES) if chosen.kernel == "rust" else ["kselftests"]
    names = settings.only(parser.parse_args().only, SUITES) or default
    if "kernel" in chosen.parts:
        kernel.build(chosen)
    tallies = {}
    for name in names:
        say(f"Suite: {name}")
        tallies[name] = SUITES[name](chosen)
    print()
    for name, tally in tallies.items():
        print(f"{name:14}({tally})")
    total = sum(tallies.values(), Tally())
    print(total)
    return 1 if total.failed else 0


if __name__ == "__main__":
    main(_run)
