# SPDX-License-Identifier: GPL-2.0
"""Spins in each way to get from one Python function to another. A thread is named after its way."""

import ctypes
import os
import sys
import threading
import time

libc = ctypes.CDLL(None)


def name_thread(name):
    with open("/proc/thread-self/comm", "w") as comm:
        comm.write(name)


def add(first, second):
    return first + second


def spin(name):
    end, total = time.thread_time() + 0.04, 0
    name_thread(name)
    while time.thread_time() < end:
        for number in range(2000):
            total = add(total, number)
    name_thread("between")


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
def compare(*_):
    spin("callback")
    return 0


def sort():
    libc.qsort((ctypes.c_int * 2)(), 2, 4, compare)


def produce():
    yield spin("generator")


def consume():
    list(produce())


async def fetch():
    spin("coroutine")


async def serve():
    await fetch()


class Cart:
    def __init__(self, name):
        self.name = name
        if name:
            self.total()

    def total(self):
        spin(self.name)


def shop():
    # The last call is specialized, and from 3.13 on it then has a hidden frame.
    for name in [""] * 100 + ["method"]:
        Cart(name)


def left():
    while True:
        yield


def right():
    while True:
        yield


def take_left(generator):
    next(generator)


def take_right(generator):
    next(generator)


def alternate():
    """Many samples come while C enters a function, where the one before has left its traces."""
    generators = left(), right()
    name_thread("alternate")
    for _ in range(100_000):
        take_left(generators[0])
        take_right(generators[1])
    name_thread("between")


def in_thread():
    spin("thread")


def in_child():
    if os.fork() == 0:
        spin("child")
        os._exit(0)
    os.wait()


def in_subinterpreter():
    import _interpreters

    with open(__file__) as file:
        source = file.read()
    spinning = source[source.index("def name_thread") : source.index("@ctypes")]
    _interpreters.exec(_interpreters.create(), f"import time\n{spinning}spin('sub')")


def main():
    sort()
    consume()
    next(serve().__await__(), None)
    shop()
    alternate()
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    in_child()
    if sys.version_info >= (3, 13):
        in_subinterpreter()


main()
