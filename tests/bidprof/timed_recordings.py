# SPDX-License-Identifier: GPL-2.0
"""Writes recordings of format version 2 or 3, from docs/bidprof-format.md alone."""

import functools
import hashlib
import re
import struct
from collections import Counter
from pathlib import Path

from recordings import (
    ANONYMOUS,
    FRAME,
    INFO,
    KERNEL,
    OBJECT,
    PROGRESS,
    SAMPLES,
    SOURCE,
    STACK,
    STRING,
    Recording,
)
from support import build_id, output, segments

LABEL, TASK, IDENTITY, NAME, WARNING = range(12, 17)
CLOCK, CYCLES, PROBE, WAITS = range(4)
UNKNOWN, WHOLE, TOO_DEEP, TABLES_UNREAD, STOPPED = range(5)
GUESSED, BUSY, NO_RULE, BAD_TABLES, UNREADABLE, NO_REGISTERS = range(5, 11)
UNREAD, AMBIGUOUS, KNOWN = range(3)
GAP = 4
BOOT = 18
# date -ud 2026-01-31T08:30:00 +%s
START = 1_769_848_200


def fingerprint(path):
    """The SHA-1 of the file, that of its code, and its size."""
    content, code = Path(path).read_bytes(), hashlib.sha1()
    rows = re.findall(r"PROGBITS +(\w+) (\w+) (\w+) \w+ +\w*X", output("readelf", "-SW", path))
    for address, offset, size in sorted([int(number, 16) for number in row] for row in rows):
        code.update(struct.pack("<QQ", address, size) + content[offset : offset + size])
    return hashlib.sha1(content).digest(), code.digest(), len(content)


class TimedRecording(Recording):
    """Times are in seconds."""

    def __init__(self, kind=CLOCK, rate=1000, start=START, seconds=10, host="box", labels=()):
        self.data = bytearray(b"BIDPROF\0" + struct.pack("<I", 2))
        self.defined = Counter()
        self.once = functools.cache(self.add)
        self.named = functools.cache(self.named)
        self.clock = 0
        self.add(INFO, start * 10**9, 4096, "test", "7.3", host)
        name = ["cpu-clock", "cycles", "kprobe/vfs_open", "off-cpu"][kind]
        self.add(SOURCE, kind, rate if kind < PROBE else 0, name)
        self.add(PROGRESS, seconds * 10**9, 0, 0)
        for key, value in labels:
            self.add(LABEL, key, value)
        self.kernel = self.add(OBJECT, KERNEL, b"\xee" * 20, "[kernel]", 0)

    def mapped(self, path):
        """A file that the recorder has read."""
        index = self.binary(build_id(path), segments(path), f"/gone/{Path(path).name}")
        self.add(IDENTITY, index, KNOWN, *fingerprint(path))
        return index

    def generated(self, name):
        """A frame of generated code, which needs no file for its name."""
        jit, string = self.once(OBJECT, ANONYMOUS, "", "[jit]", 0), self.once(STRING, name or "")
        return self.once(FRAME, jit, 0x1000 + string, 0, string + 1 if name else 0)

    def use_version_3(self):
        struct.pack_into("<I", self.data, 8, 3)

    def booted(self, seconds_ago, boot=b"1"):
        self.use_version_3()
        self.add(BOOT, boot * 20, seconds_ago * 10**9)
        return self

    def gap(self):
        self.use_version_3()
        gap = self.once(OBJECT, GAP, "", "[gap]", 0)
        return self.once(FRAME, gap, 0, 0, self.once(STRING, "[gap]") + 1)

    def sample(self, frames, count=1, at=0, wait=None, end=UNKNOWN, **thread):
        """`frames` has the outermost first, as names or as frames. One sample each ms from `at`."""
        frames = [self.named(it) if isinstance(it, str) else it for it in frames]
        comm, pid = self.once(STRING, thread.get("comm", "thread")), thread.get("pid", 1)
        cgroup = self.once(STRING, thread.get("cgroup", "/"))
        task = self.once(TASK, pid, thread.get("tid", pid), cgroup + 1)
        stack = self.once(STACK, 0, comm, end, 0, *reversed(frames))
        waited = [] if wait is None else [round(wait * 1e6)]
        numbers = []
        for index in range(count):
            time = round(at * 1e6) + 1000 * index + sum(waited)
            step, self.clock = time - self.clock, time
            numbers += [2 * stack + 1, task, 2 * step if step >= 0 else -2 * step - 1, *waited]
        self.add(SAMPLES, *numbers)
        return self
