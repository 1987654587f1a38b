# SPDX-License-Identifier: GPL-2.0
"""`make test`: runs the suites, and counts their results."""

import argparse
import dataclasses
import io
import re
import subprocess
import sys
from collections.abc import Callable

from . import kernel, no_panic, patches, selftests, settings, vm
from .process import main, say
from .settings import REPO, Settings
from .tally import Tally, count_kselftests, count_summaries, count_tap


class _Echo(io.BytesIO):
    """Keeps what it passes on to standard output."""

    def write(self, data: bytes, /) -> int:  # type: ignore[override]
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return super().write(data)

    def text(self) -> str:
        return self.getvalue().decode(errors="replace")


def in_guest(chosen: Settings, command: str, *options: str) -> tuple[int, str]:
    output = _Echo()
    run = dataclasses.replace(
        chosen, command=command, kernel_options=(*chosen.kernel_options, *options)
    )
    return vm.boot(run, output), output.text()


def _kselftests(chosen: Settings) -> Tally:
    if "selftests" in chosen.parts:
        selftests.build(chosen)
    status, output = in_guest(chosen, '"$KSELFTEST"/run_kselftest.sh')
    return count_kselftests(output).given(status)


def _doctests(chosen: Settings) -> Tally:
    """The examples in the new files of rust/kernel. The kernel's own run too, uncounted."""
    files = [name for name in patches.new_files() if name.startswith("rust/kernel/")]
    names = [re.sub(r"\W", "_", name.removeprefix("rust/")) for name in files]
    pattern = f"(not )?ok [0-9]+ rust_doctest_({'|'.join(names)})_.*"
    command = f"dmesg | grep -E -o '{pattern}|ASSERTION FAILED.*|Expected .*'"
    options = ("kunit.enable=1", "kunit.filter_glob=rust_doctests_kernel")
    status, output = in_guest(chosen, command, *options)
    tally = count_tap(output.splitlines()).given(status)
    examples = sum((REPO / name).read_text().count("/// ```\n") // 2 for name in files)
    return tally + Tally(failed=max(0, examples - tally.passed - tally.failed))


def _no_panic(chosen: Settings) -> Tally:
    found = no_panic.suspects(chosen.kernel_dir / "kernel/user_stack/user_stack.o")
    print("".join(f"# calls {name}\n" for name in found), end="")
    return Tally.report(not found, 1, "the crate cannot reach a panic")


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


def _bidprof(chosen: Settings) -> Tally:
    tests = "tests/bidprof/arm64/test_record_arm64.py" if chosen.arch.foreign else "tests/bidprof"
    return _host("pytest", "-q", tests)(chosen)


SUITES: dict[str, Callable[[Settings], Tally]] = {
    "kselftests": _kselftests,
    "doctests": _doctests,
    "no-panic": _no_panic,
    "parser": _host("python3", "-m", "harness.parser", "test", "--lib"),
    "models": _host("pytest", "-q", "tests/models"),
    "harness": _host("pytest", "-q", "tests/harness"),
    "bidprof-unit": _host(
        "python3", "-m", "harness.bidprof", "cargo", "test", "--release", "--locked"
    ),
    "bidprof": _bidprof,
}
FOREIGN_SUITES = ["kselftests", "doctests", "no-panic", "bidprof"]


def _defaults(chosen: Settings) -> list[str]:
    # The other kernels have no doc tests, and change nothing in the suites that boot none.
    if chosen.kernel != "rust" or chosen.last_part:
        return ["kselftests"]
    return FOREIGN_SUITES if chosen.arch.foreign else list(SUITES)


def _run() -> int:
    parser = argparse.ArgumentParser(prog="harness.suites")
    parser.add_argument("--only", default="")
    chosen = settings.load()
    names = settings.only(parser.parse_args().only, SUITES) or _defaults(chosen)
    if "kernel" in chosen.parts:
        kernel.build(chosen)
    tallies = {}
    for name in names:
        say(f"Suite: {name}")
        tallies[name] = SUITES[name](chosen)
    print()
    for name, tally in tallies.items():
        print(f"{name:14}({tally})")
    return sum(tallies.values(), Tally()).finish()


if __name__ == "__main__":
    main(_run)
