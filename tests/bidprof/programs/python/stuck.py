# SPDX-License-Identifier: GPL-2.0
"""Usage: stuck.py locked|paged|healthy FILE. The file system of FILE is about to stop. For 3.13."""

import ctypes
import os
import signal
import sys
import threading
import time

CO_QUALNAME = 128
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_uint64


def map_page(descriptor, flags):
    return libc.mmap(None, 4096, 1, flags, descriptor, 0)


def wait():
    print("ready", flush=True)
    signal.sigwait([signal.SIGUSR1])


def locked(page):
    """A fault on behalf of /proc/PID/mem keeps mmap_lock, and mmap() then waits for it."""
    memory = os.open("/proc/self/mem", os.O_RDONLY)
    wait()
    threading.Thread(target=os.pread, args=(memory, 1, page)).start()
    time.sleep(0.1)
    map_page(-1, 0x22)


def paged(page):
    ctypes.c_uint64.from_address(id(paged.__code__) + CO_QUALNAME).value = page
    wait()


def healthy(_):
    wait()


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
with open("/proc/self/comm", "w") as comm:
    comm.write(sys.argv[1])
globals()[sys.argv[1]](map_page(os.open(sys.argv[2], os.O_RDONLY), 2))
