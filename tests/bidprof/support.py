# SPDX-License-Identifier: GPL-2.0
"""Running bidprof, and asking binutils what it should have found."""

import re
import subprocess
from collections import Counter
from pathlib import Path

from harness import bidprof as builder
from harness import roots, settings

PROGRAMS = Path(__file__).parent / "programs"
BIDPROF = builder.program(settings.load().native)


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def bidprof(*arguments, status=0):
    result = subprocess.run([BIDPROF, *arguments], capture_output=True, text=True, timeout=600)
    assert result.returncode == status, result.stderr
    return result


def folded(*arguments):
    """The samples by stack, and the summary."""
    result = bidprof("report", "--format=folded", *arguments)
    stacks = Counter()
    for line in result.stdout.split("\n")[:-1]:
        path, count = line.rsplit(" ", 1)
        assert path not in stacks
        stacks[path] = int(count)
    return stacks, result.stderr


def compiler():
    """For the guest."""
    chosen = settings.load()
    if not chosen.arch.foreign:
        return ["gcc"]
    target = [f"--target={chosen.arch.qemu}-linux-gnu", f"--sysroot={roots.for_guest(chosen)}"]
    return ["clang", *target, "-fuse-ld=lld"]


def compile_spin(path, *flags):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    output(*compiler(), "-g", "-fno-omit-frame-pointer", PROGRAMS / "spin.c", "-o", path, *flags)
    return Path(path)


def split_debug(binary, debug):
    Path(debug).parent.mkdir(parents=True, exist_ok=True)
    output("objcopy", "--only-keep-debug", "--compress-debug-sections", binary, debug)
    output("strip", binary)


def build_id(path):
    return re.search(r"Build ID: (\w+)", output("readelf", "-n", path))[1]


def segments(path):
    """The offset, address and size of each executable segment."""
    pattern = r"LOAD +(\w+) (\w+) \w+ \w+ (\w+) R.E"
    found = re.findall(pattern, output("readelf", "-lW", path))
    return [tuple(int(number, 16) for number in segment) for segment in found]


def file_offset(path, address):
    [(offset, start, _)] = segments(path)
    return address - start + offset


def symbol_offset(path, pattern):
    address = re.search(rf"^(\w+) [tTW] {pattern}$", output("nm", path), re.M)[1]
    return file_offset(path, int(address, 16))
