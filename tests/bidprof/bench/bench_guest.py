# SPDX-License-Identifier: GPL-2.0
"""Runs a part of guest.sh in a guest that counts instructions, with all programs in memory."""

import dataclasses
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import bidprof, process, settings, vm

HERE = Path(__file__).parent


def install(program: str | Path, root: Path) -> None:
    """Copies a program, and the libraries that it needs, into `root`."""
    shutil.copy(program, root / "usr/bin" / Path(program).name)
    needs = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    for library in re.findall(r"(/\S+) \(0x", needs):
        copy = root / library.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)


def install_tools(root: Path, *names: str) -> None:
    process.need(*names)
    for name in names:
        install(str(shutil.which(name)), root)


def install_python(root: Path) -> None:
    """Debian's, with as much of its library as it needs to start."""
    install("/usr/bin/python3", root)
    library = Path("/usr/lib") / Path("/usr/bin/python3").resolve().name
    copy = root / library.relative_to("/")
    shutil.copytree(library / "encodings", copy / "encodings")
    for name in ("os.py", "linecache.py"):
        shutil.copy(library / name, copy)
    (copy / "lib-dynload").mkdir()


def install_debian_programs(root: Path) -> None:
    """What the workloads without frame pointers need."""
    install_tools(root, "xz", "ls")
    install_python(root)
    (root / "sample").write_bytes((root / "usr/bin/bash").read_bytes()[:250_000])


def compile_into(root: Path, source: Path, *flags: str) -> None:
    program = root.parent / source.stem
    subprocess.run(["gcc", "-g", source, "-o", program, *flags], check=True)
    install(program, root)


@contextmanager
def results_of(command: str, prepare: Callable[[settings.Settings, Path], None]) -> Iterator[Path]:
    """`prepare` adds to the guest's root, which is `root` beside the results."""
    chosen = settings.load()
    vm.build(chosen)
    with tempfile.TemporaryDirectory() as directory:
        share = Path(directory)
        root = share / "root"
        (root / "usr/bin").mkdir(parents=True)
        install_tools(root, "bash", "cp", "rm", "mkdir", "sleep")
        install(bidprof.program(chosen), root)
        compile_into(root, HERE / "timed.c")
        compile_into(root, HERE.parent / "programs/spin.c", "-fno-omit-frame-pointer")
        prepare(chosen, root)
        command = f"bash {HERE / 'guest.sh'} {command}"
        if vm.boot(dataclasses.replace(chosen, command=command, share=share, icount=True)):
            raise process.Failure("the benchmark failed in the guest")
        yield share / "results"


def milliseconds(path: Path) -> tuple[float, float]:
    """From a file that `timed` wrote: elapsed, and of CPU time."""
    elapsed, cpu, _ = path.read_text().split()
    return int(elapsed) / 1000, int(cpu) / 1000


def print_table(columns: str, rows: list[list[str]], labels: int = 1) -> None:
    """The first `labels` columns are text, and the others numbers."""
    names = columns.split(", ")
    print("\n|", " | ".join(names), "|")
    print("|" + "---|" * labels + "--:|" * (len(names) - labels))
    for cells in rows:
        print("|", " | ".join(cells), "|", flush=True)
