# SPDX-License-Identifier: GPL-2.0
"""Running build steps, and telling the user how they went."""

import errno
import fcntl
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

Command = Sequence[str | Path]

PROGRESS_SECONDS = 30
GIB = 1 << 30


class Failure(Exception):
    """A problem that the user can mend. The message names the cause."""


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def main(action: Callable[[], int]) -> None:
    """Exits with `action`'s status, printing a failure as one message."""
    try:
        sys.exit(action())
    except Failure as failure:
        sys.exit(f"error: {failure}")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            sys.exit(f"error: the disk is full: {error}")
        raise
    except KeyboardInterrupt:
        sys.exit("Interrupted. Run the same command again to resume.")


def need(*programs: str) -> None:
    missing = [program for program in programs if not shutil.which(program)]
    if missing:
        raise Failure(
            f"not installed: {', '.join(missing)}. See configs/packages/base.txt, "
            "or leave out TOOLCHAIN=host."
        )


def need_space(directory: Path, gib: int) -> None:
    free = shutil.disk_usage(directory).free
    if free < gib * GIB:
        raise Failure(
            f"the disk is too full: the cache has {free / GIB:.1f} GiB free and this step "
            f"needs {gib}. Free some, or set CACHE=dir."
        )


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other runs away from `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(path.name + ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another run to finish with {path.name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Progress:
    """Says how far a step is, from a function that returns the share that is done."""

    # A kernel build starts with its tools and Rust's crates, which are no guide to its pace.
    SETTLED = 0.1

    def __init__(self, share: Callable[[], float]) -> None:
        self._share = share
        self._most = 0.0
        self._first: tuple[float, float] | None = None

    def at(self, seconds: float) -> str:
        # A build removes its temporary files, which must not look like a step back.
        share = self._most = max(self._most, min(self._share(), 0.99))
        if self._first is None and share >= self.SETTLED:
            self._first = seconds, share
        if self._first is None or share <= self._first[1]:
            return f"{share:3.0%}"
        pace = (seconds - self._first[0]) / (share - self._first[1])
        return f"{share:3.0%}, about {max(1, round((1 - share) * pace / 60))} min left"


def run(
    what: str,
    command: Command,
    log: Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> str:
    """Runs a step with its output in `log`, showing its progress. Returns the output."""
    need(str(command[0]))
    say(what)
    log.parent.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    with (
        log.open("w") as sink,
        subprocess.Popen(
            command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink
        ) as process,
    ):
        while True:
            try:
                process.wait(PROGRESS_SECONDS)
                break
            except subprocess.TimeoutExpired:
                lines = log.read_text(errors="replace").splitlines() or [""]
                seconds = time.monotonic() - start
                state = progress.at(seconds) if progress else lines[-1].strip()[:80]
                print(f"    {seconds:4.0f} s  {state}", file=sys.stderr, flush=True)
    output = log.read_text(errors="replace")
    if process.returncode == 0:
        return output
    print("\n".join(output.splitlines()[-120:]), file=sys.stderr)
    # A full disk may not have had room for the message either.
    if "No space left on device" in output or shutil.disk_usage(log.parent).free < 1 << 20:
        raise Failure(f"{what}: the disk is full. Free some space and run again to resume.")
    raise Failure(f"{what} failed. The whole output is in {log}")


def write_if_changed(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Keeps the timestamp of an unchanged file, and never writes through a hard link."""
    if path.is_file() and path.read_bytes() == content and path.stat().st_mode & 0o777 == mode:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.new")
    temporary.write_bytes(content)
    temporary.chmod(mode)
    temporary.replace(path)


def holds(stamp: Path, value: str) -> bool:
    return stamp.is_file() and stamp.read_text() == value
