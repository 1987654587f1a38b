# SPDX-License-Identifier: GPL-2.0
"""`make lint`: the linters, on everything that this repository adds."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import kernel, overlay, patches, series, settings
from .process import Failure, locked, main, run, say
from .settings import REPO, Settings

RUST_WARNING = r"^warning.*\n(?:.+\n)+"


def _passes(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=REPO, check=False).returncode == 0


def _shellcheck(_: Settings) -> bool:
    listing = ["git", "-c", f"safe.directory={REPO}", "ls-files", "-co", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=REPO, text=True).splitlines()
    files = (REPO / name for name in names if (REPO / name).is_file())
    scripts = [path for path in files if re.match(rb"#!.*sh\n", path.read_bytes()[:40])]
    return _passes("shellcheck", "--external-sources", *scripts)


def _python(_: Settings) -> bool:
    sources: list[str | Path] = [
        "scripts/harness",
        *REPO.glob("tools/bidprof/*/*.py"),
        *(name for name in patches.new_files() if name.endswith(".py")),
    ]
    return all(
        [
            _passes("ruff", "check", "--quiet"),
            _passes("ruff", "format", "--check", "--quiet"),
            _passes("mypy", "--cache-dir=/dev/null", "--no-error-summary", *sources),
        ]
    )


def _rustfmt(chosen: Settings) -> bool:
    overlay.update(chosen)
    files = [name for name in patches.new_files() if name.endswith(".rs")]
    return _passes("rustfmt", "--check", f"--config-path={chosen.pristine}/.rustfmt.toml", *files)


def _kbuild(chosen: Settings, name: str, *arguments: str, stale: Iterable[str] = ()) -> str:
    """In a small kernel of its own, since CLIPPY=1 would rebuild the Rust of any other."""
    output = chosen.build_dir("lint")
    with locked(output):
        overlay.update(chosen)
        output.mkdir(exist_ok=True)
        kernel.configure(chosen, chosen.patched, output, kernel.fragments(["lint", "build_id"]))
        # Warnings are printed only when a file is made.
        subprocess.run(["rm", "-rf", "--", *stale], cwd=output, check=True)
        make = [*kernel.kbuild(chosen, chosen.patched, output), "CLIPPY=1", *arguments]
        return run(f"Running the kernel's {name}", make, chosen.log(name))


def _has_none(pattern: str, log: str) -> bool:
    warnings = re.findall(pattern, log, re.MULTILINE)
    print("\n".join(warnings), end="")
    return not warnings


def _kernel_clippy(chosen: Settings) -> bool:
    targets = ["kernel/user_stack/user_stack.o", "rust/doctests_kernel_generated.o"]
    log = _kbuild(chosen, "clippy", *targets, stale=["rust/kernel.o", *targets])
    return _has_none(RUST_WARNING, log)


def _rustfmtcheck(chosen: Settings) -> bool:
    return _has_none(r"^Diff in .*\n", _kbuild(chosen, "rustfmtcheck", "rustfmtcheck"))


def _rustdoc(chosen: Settings) -> bool:
    return _has_none(RUST_WARNING, _kbuild(chosen, "rustdoc", "rustdoc"))


def _htmldocs(chosen: Settings) -> bool:
    """The kernel's own pages have warnings when a part is built alone, so only ours count."""
    # Sphinx belongs to the system's Python, not to virtme-ng's.
    options = ["SPHINXDIRS=bpf admin-guide/sysctl", f"PATH={os.defpath}"]
    log = _kbuild(chosen, "htmldocs", "htmldocs", *options, stale=["Documentation/output"])
    return _has_none(r"^(?=.*(?:WARNING|ERROR|CRITICAL)).*build_id.*\n", log)


def _checkpatch(chosen: Settings) -> bool:
    def check(mail: Path) -> bool:
        script = chosen.patched / "scripts/checkpatch.pl"
        options = ["--strict", "--no-signoff", "--quiet", f"--root={chosen.patched}"]
        # The source has no history. tests/harness checks that MAINTAINERS covers each new file.
        options.append("--ignore=UNKNOWN_COMMIT_ID,FILE_PATH_CHANGES")
        if "selftests" in mail.name or "lib-buildid" in mail.name:
            # They use ELF's types, which are named that way.
            options.append("--ignore=CAMELCASE")
        command: list[str | Path] = [script, *options, "--terse", "--no-summary", mail.name]
        return subprocess.run(command, cwd=mail.parent, check=False).returncode == 0

    overlay.update(chosen)
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(chosen.jobs) as pool:
        mails = series.write(chosen.pristine, Path(directory, "series"))
        return all(list(pool.map(check, reversed(mails))))


def _parser(_: Settings) -> bool:
    cargo = ["python3", "-m", "harness.parser"]
    sources = [
        path
        for path in REPO.glob("tests/parser/**/*.rs")
        if "target" not in path.relative_to(REPO).parts
    ]
    return all(
        [
            _passes("rustfmt", "--check", "--edition=2021", *sources),
            _passes(*cargo, "clippy", "-q", "--all-targets", "--", "-Dwarnings"),
        ]
    )


def _bidprof(_: Settings) -> bool:
    cargo = ["python3", "-m", "harness.bidprof", "cargo"]
    clippy = ["clippy", "-q", "--release", "--locked", "--all-targets", "--", "-Dwarnings"]
    return all([_passes(*cargo, "fmt", "--all", "--check"), _passes(*cargo, *clippy)])


LINTERS: dict[str, Callable[[Settings], bool]] = {
    "shellcheck": _shellcheck,
    "python": _python,
    "rustfmt": _rustfmt,
    "checkpatch": _checkpatch,
    "clippy": _kernel_clippy,
    "parser": _parser,
    "bidprof": _bidprof,
}
# Run only when named.
SLOW_LINTERS = {"rustfmtcheck": _rustfmtcheck, "rustdoc": _rustdoc, "htmldocs": _htmldocs}


def _run() -> int:
    parser = argparse.ArgumentParser(prog="harness.lint")
    parser.add_argument("--only", default="")
    linters = LINTERS | SLOW_LINTERS
    names = settings.only(parser.parse_args().only, linters) or list(LINTERS)
    chosen = settings.load()
    failed = []
    for name in names:
        say(f"Lint: {name}")
        if not linters[name](chosen):
            failed.append(name)
        sys.stdout.flush()
    if failed:
        raise Failure(f"these linters found something: {', '.join(failed)}")
    return 0


if __name__ == "__main__":
    main(_run)
