# SPDX-License-Identifier: GPL-2.0
"""Builds small programs, and asks bidprof for the names at places in them."""

import hashlib
import re
import shutil
from pathlib import Path

from recordings import HASHED_FILE, Recording
from support import PROGRAMS, build_id, file_offset, folded, output, segments, symbol_offset

LAYERS = PROGRAMS / "layers.c"
# What the label `marker` in layers.c lies in.
INLINED = ["outer", "middle", "innermost"]


def build(path, *flags, compiler="gcc", source=LAYERS):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    output(compiler, "-O2", source, "-o", path, *flags)
    return Path(path)


def place(source, destination):
    Path(destination).parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, destination))


def in_tree(root, binary):
    identity = build_id(binary)
    return f"{root}/.build-id/{identity[:2]}/{identity[2:]}"


def offsets(binary, *symbols):
    return [symbol_offset(binary, symbol) for symbol in symbols]


def function_range(binary, name):
    found = re.search(rf"^(\w+) (\w+) [tT] {re.escape(name)}$", output("nm", "-S", binary), re.M)
    start = file_offset(binary, int(found[1], 16))
    return range(start, start + int(found[2], 16))


def sample_each(recording, index, places):
    for number, offset in enumerate(places):
        recording.sample([recording.named(f"{number:05}"), recording.frame(index, offset)])
    return recording.save()


def record_places(binary, places):
    """A recording of version 1, with one stack for each offset."""
    recording, path = Recording(), f"/gone/{Path(binary).name}"
    if "Build ID" in output("readelf", "-n", binary):
        index = recording.binary(build_id(binary), segments(binary), path)
    else:
        digest = hashlib.sha1(Path(binary).read_bytes()).hexdigest()
        index = recording.binary(digest, segments(binary), path, kind=HASHED_FILE)
    return sample_each(recording, index, places)


def names(recording, *options):
    """For each place its functions, the outermost first, or None; and the summary."""
    stacks, summary = folded(recording, *options)
    found = [stack.split(";")[2:] for stack in stacks]
    return [None if re.fullmatch(r"\w+\+0x\w+", it[0]) else it for it in found], summary


def names_in(binary, places):
    return names(record_places(binary, places), "--symbols", Path(binary).parent)
