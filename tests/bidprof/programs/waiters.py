# SPDX-License-Identifier: GPL-2.0
"""Threads that wait in different ways, below different depths of the interpreter's C calls."""

import os
import queue
import select
import socket
import threading
import time

pipe, pair = os.pipe(), socket.socketpair()
WAITS = [
    lambda: time.sleep(9999),
    lambda: os.read(pipe[0], 1),
    lambda: pair[0].recv(1),
    lambda: select.select([pipe[0]], [], []),
    queue.SimpleQueue().get,
    threading.Event().wait,
]


def descend(depth, wait):
    return sorted([depth - 1], key=lambda it: descend(it, wait)) if depth else wait()


for depth in range(8):
    for wait in WAITS:
        threading.Thread(target=descend, args=(depth, wait)).start()
print("ready", flush=True)
