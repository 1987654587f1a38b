# SPDX-License-Identifier: GPL-2.0
"""Reads version 3 recordings from docs/bidprof-format.md alone, sharing no code with bidprof."""

import struct
import zlib
from collections import namedtuple
from pathlib import Path

Sample = namedtuple("Sample", "comm pid tid cgroup time weight end frames")
Frame = namedtuple("Frame", "kind path offset name")
WHOLE = 1
KERNEL, PYTHON = 2, 5


class Fields:
    def __init__(self, data):
        self.data, self.at = data, 0

    def __bool__(self):
        return self.at < len(self.data)

    def number(self):
        value = shift = 0
        while True:
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 127) << shift
            shift += 7
            if byte < 128:
                return value

    def bytes(self):
        length = self.number()
        self.at += length
        return self.data[self.at - length : self.at]

    def text(self):
        return self.bytes().decode(errors="replace")


def records(data):
    assert data[:12] == b"BIDPROF\0" + struct.pack("<I", 3)
    at = 12
    while at < len(data):
        length, checksum = struct.unpack_from("<II", data, at)
        block = Fields(data[at + 8 : at + 8 + length])
        assert zlib.crc32(block.data) == checksum
        at += 8 + length
        while block:
            yield block.number(), Fields(block.bytes())


class Read:
    """A whole recording. Times and waits are in microseconds, and frames innermost first."""

    def __init__(self, path):
        self.labels, self.warnings, self.digests = {}, [], {}
        self.strings, self.objects, self.frames, self.stacks, self.tasks = [], [], [], [], []
        self.taken, self.task, self.time = [], None, 0
        for tag, fields in records(Path(path).read_bytes()):
            self.add(tag, fields)
        assert tag == 11
        self.samples = [
            Sample(comm, *task, time, weight, end, [self.frames[frame] for frame in frames])
            for (comm, end, frames), task, time, weight in self.taken
        ]

    def string(self, number):
        return self.strings[number - 1] if number else None

    def add(self, tag, fields):
        number, text = fields.number, fields.text
        match tag:
            case 1:
                self.start, _, _, _, self.host = number(), number(), text(), text(), text()
            case 2:
                self.are_waits = number() in (3, 5, 6)
            case 3:
                self.strings.append(text())
            case 4:
                kind, _, path = number(), text(), text()
                self.objects.append((kind, path))
            case 7:
                place, offset, _, name = self.objects[number()], number(), number(), number()
                self.frames.append(Frame(*place, offset, self.string(name)))
            case 8:
                _, comm, end, shared = number(), self.strings[number()], number(), number()
                frames = []
                while fields:
                    frames.append(number())
                frames += self.stacks[-1][2][-shared:] if shared else []
                self.stacks.append((comm, end, frames))
            case 9:
                while fields:
                    self.add_sample(number)
            case 10:
                self.duration, self.lost = number(), number()
            case 12:
                self.labels.update([(text(), text())])
            case 13:
                self.tasks.append((number(), number(), self.string(number())))
            case 14:
                index = number()
                if number() == 2:
                    self.digests[index] = (self.objects[index][1], fields.bytes().hex())
            case 15:
                frame = number()
                self.frames[frame] = self.frames[frame]._replace(name=self.string(number()))
            case 16:
                self.warnings.append(text())

    def add_sample(self, number):
        stack, has_task = divmod(number(), 2)
        if has_task:
            self.task = self.tasks[number()]
        step = number()
        self.time += -(step + 1) // 2 if step % 2 else step // 2
        wait = number() if self.are_waits else None
        self.taken.append((self.stacks[stack], self.task, self.time - (wait or 0), wait))
