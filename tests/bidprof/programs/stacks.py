# SPDX-License-Identifier: GPL-2.0
"""For `python3 -X perf`. See measured.h."""

import time


def name_thread(name):
    with open("/proc/thread-self/comm", "w") as comm:
        comm.write(name)


def inner():
    end = time.process_time() + 0.2
    name_thread("measured")
    while time.process_time() < end:
        sum([number * number for number in range(2000)])
    name_thread("done")


def outer():
    inner()


outer()
