# SPDX-License-Identifier: GPL-2.0
"""Writes recordings from docs/bidprof-format.md alone, sharing no code with bidprof."""

import struct
import zlib
from collections import Counter
from pathlib import Path

INFO, SOURCE, STRING, OBJECT, SEGMENTS, IMAGE, FRAME, STACK, SAMPLES, PROGRESS, END = range(1, 12)
FILE, HASHED_FILE, KERNEL, ANONYMOUS = range(4)
HEADER = b"BIDPROF\0" + struct.pack("<I", 1)


def encode(*fields):
    out = bytearray()
    for field in fields:
        if isinstance(field, int):
            while field > 127:
                out.append(field & 127 | 128)
                field >>= 7
            out.append(field)
        else:
            data = field.encode() if isinstance(field, str) else field
            out += encode(len(data)) + data
    return bytes(out)


def block(tag, body):
    record = encode(tag, body)
    return struct.pack("<II", len(record), zlib.crc32(record)) + record


class Recording:
    def __init__(self, subject="test"):
        self.data = bytearray(HEADER)
        self.defined = Counter()
        self.add(INFO, 0, 4096, subject, "7.3")
        self.add(SOURCE, 0, 1000, "cpu-clock")
        self.thread = self.add(STRING, "thread")
        self.kernel = self.add(OBJECT, KERNEL, b"\xee" * 20, "[kernel]", 0)

    def add(self, tag, *fields):
        self.data += block(tag, encode(*fields))
        self.defined[tag] += 1
        return self.defined[tag] - 1

    def binary(self, build_id, segments=(), path="/gone/program", mapped_offset=-1, kind=FILE):
        index = self.add(OBJECT, kind, bytes.fromhex(build_id), path, mapped_offset + 1)
        if segments:
            self.add(SEGMENTS, index, *(number for segment in segments for number in segment))
        return index

    def frame(self, binary, offset, returns=False):
        return self.add(FRAME, binary, offset, 2 * returns, 0)

    def named(self, name):
        return self.add(FRAME, self.kernel, self.defined[FRAME], 0, self.add(STRING, name) + 1)

    def sample(self, frames, count=1):
        """`frames` has the outermost first."""
        self.add(SAMPLES, self.add(STACK, 0, self.thread, *reversed(frames)), count)

    def save(self, path="test.bid"):
        Path(path).write_bytes(self.data + block(END, b""))
        return path


def of_names(stacks, subject="test"):
    """From pairs of function names, the outermost first, and a count."""
    recording = Recording(subject)
    for names, count in stacks:
        recording.sample([recording.named(name) for name in names], count)
    return recording
