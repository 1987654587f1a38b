# SPDX-License-Identifier: GPL-2.0
"""Damages its own interpreter in several ways, and calls getppid() under each. For 3.13."""

import ctypes
import os
import threading
from contextlib import contextmanager

UNMAPPED = 0x1000


def word(address):
    return ctypes.c_uint64.from_address(address)


def stated(offset):
    """From `_Py_DebugOffsets`."""
    return word(runtime + offset).value


runtime = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
head = runtime + stated(40)
NEXT_INTERPRETER, THREADS = stated(64), stated(72)
NEXT_THREAD, INTERP, FRAME, TID = map(stated, (168, 176, 184, 200))
PREVIOUS, CODE, INSTRUCTION = map(stated, (232, 240, 248))
QUALNAME, LINETABLE, BYTECODE = map(stated, (296, 304, 344))
memory = ctypes.create_string_buffer(1 << 20)
interpreter, thread, frame, text = (ctypes.addressof(memory) + (it << 14) for it in range(4))


@contextmanager
def forged(name, words):
    before = {address: word(address).value for address in words}
    with open("/proc/thread-self/comm", "w") as comm:
        comm.write(name)
    for address, value in words.items():
        word(address).value = value
    yield
    for address, value in before.items():
        word(address).value = value


def string(content, length):
    """The words of a compact ASCII string at `text`."""
    words = [length, hash(content) % 2**64, 0x64, int.from_bytes(content.encode(), "little")]
    return {text + 16 + 8 * index: value for index, value in enumerate(words)}


def inner():
    os.getppid()


def middle():
    inner()


def main():
    code = id(middle.__code__)
    own_thread = {
        interpreter + THREADS: thread,
        thread + INTERP: interpreter,
        thread + TID: threading.get_native_id(),
        thread + FRAME: frame,
    }
    for name, words in {
        "unreadable": {code + QUALNAME: UNMAPPED},
        "huge": string("huge", 1 << 62) | {code + QUALNAME: text, code + LINETABLE: text},
        # A new interpreter can repeat both the addresses and the co_version of an earlier one.
        "first": string("first", 5) | {code + QUALNAME: text},
        "second": string("second", 6) | {code + QUALNAME: text},
        "runtime": {head: UNMAPPED},
        "interpreters": {interpreter + NEXT_INTERPRETER: interpreter, head: interpreter},
        "threads": {interpreter + THREADS: thread, thread + NEXT_THREAD: thread, head: interpreter},
        "frames": own_thread
        | {frame + PREVIOUS: frame, frame + CODE: code, frame + INSTRUCTION: code + BYTECODE}
        | {head: interpreter},
        "intact": {},
    }.items():
        with forged(name, words):
            middle()


main()
