#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Usage: record.py RECORDER DIRECTORY COMMAND...

Runs a program under recorder.c, and keeps in DIRECTORY what replay.c needs: the start of each file
that a stack runs through, and `stacks`, which has these lines:

    mapping START SIZE OFFSET FILE ID       FILE and ID are "-" if no stack runs through it
    stack ADDRESS...
"""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

STACKS = 100
# Holds the headers and the notes, which are all that a lookup reads.
HEAD_SIZE = 64 << 10
USER_END = 1 << 47


@dataclass(frozen=True)
class Mapping:
    start: int
    end: int
    offset: int
    path: str


def record(recorder: str, raw: Path, command: list[str]) -> tuple[list[Mapping], list[list[int]]]:
    environment = {**os.environ, "LD_PRELOAD": recorder, "RECORDING": str(raw)}
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    mappings, stacks = [], []
    for line in raw.read_text().splitlines():
        kind, *fields = line.split()
        if kind == "stack":
            stacks.append([int(field, 16) for field in fields])
            continue
        start, end = (int(bound, 16) for bound in fields[0].split("-"))
        if end <= USER_END:
            mappings.append(Mapping(start, end, int(fields[2], 16), " ".join(fields[5:])))
    raw.unlink()
    return mappings, stacks


def build_id(path: str) -> str:
    notes = subprocess.check_output(["readelf", "-n", path], text=True)
    return notes.split("Build ID: ")[1].split()[0]


def main(recorder: str, directory: Path, command: list[str]) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    mappings, stacks = record(recorder, directory / "raw", command)
    files = [mapping for mapping in mappings if mapping.path.startswith("/")]
    place = {
        address: next((file for file in files if file.start <= address < file.end), None)
        for address in set().union(*stacks)
    }
    # The vDSO cannot be mapped again.
    stacks = [stack for stack in stacks if stack and all(map(place.get, stack))]
    stacks = stacks[:: max(1, len(stacks) // STACKS)][:STACKS]
    used = {place[address] for stack in stacks for address in stack}

    lines = []
    for mapping in mappings:
        file = "- -"
        if mapping in used:
            name = Path(mapping.path).name
            with open(mapping.path, "rb") as original:
                (directory / name).write_bytes(original.read(HEAD_SIZE))
            file = f"{name} {build_id(mapping.path)}"
        size = mapping.end - mapping.start
        lines.append(f"mapping {mapping.start:x} {size:x} {mapping.offset:x} {file}\n")
    lines += ("stack " + " ".join(f"{address:x}" for address in stack) + "\n" for stack in stacks)
    (directory / "stacks").write_text("".join(lines))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
