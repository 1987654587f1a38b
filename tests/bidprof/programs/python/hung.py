# SPDX-License-Identifier: GPL-2.0
"""Prints `sys._current_frames()` of its blocked threads. With `busy`, another thread spins."""

import json
import os
import sys
import threading
import time

lock = threading.Lock()


def checkout():
    lock.acquire()


def orders():
    yield os.read(os.pipe()[0], 1)


def dispatch():
    for _ in orders():
        pass


def step(number):
    return number + 1


def count():
    number = 0
    while True:
        number = step(number)


def view(frame):
    code = frame.f_code
    callers = view(frame.f_back) if frame.f_back else []
    return [(code.co_qualname, code.co_filename, frame.f_lineno), *callers]


def is_blocked(thread):
    frame = sys._current_frames()[thread.ident]
    return frame.f_code.co_name in ("checkout", "orders")


def main():
    lock.acquire()
    threads = [threading.Thread(target=it) for it in [checkout] * 40 + [dispatch]]
    for thread in threads:
        thread.start()
        while not is_blocked(thread):
            time.sleep(0.001)
    time.sleep(0.05)
    frames = sys._current_frames()
    print(json.dumps({it.native_id: view(frames[it.ident]) for it in threads}), flush=True)
    if sys.argv[1:] == ["busy"]:
        count()
    while True:
        time.sleep(0.02)


main()
