# SPDX-License-Identifier: GPL-2.0
"""The programs that scenarios/ records in a guest, and what it leaves for the tests."""

import dataclasses
import hashlib
import os
import re
import shutil
import struct
import tempfile
from collections import Counter
from pathlib import Path

from harness import settings, vm
from harness.bidprof import SOURCE
from reading import Read
from support import (
    BIDPROF,
    PROGRAMS,
    bidprof,
    build_id,
    compile_spin,
    compiler,
    file_offset,
    folded,
    output,
    split_debug,
)

LONG_ID = "-Wl,--build-id=0x"
PLAIN = "first third doomed doomed_early old new rewritten host boxed boxed_early cold"
# Each spins in hot_NAME. The kernel cannot report an ID of 32 bytes, so bidprof must read it.
BINARIES = {name: [] for name in PLAIN.split()} | {
    "static": ["-static"],
    "boxed_long_id": [LONG_ID + "b0" * 32],
    "layered": ["-static", LONG_ID + "1a" * 32],
    "twin": ["-static", LONG_ID + "2b" * 32],
    "stripped": ["-fuse-ld=lld"],
    "no_id": ["-Wl,--build-id=none"],
    "short_id": ["-Wl,--build-id=md5"],
    "compat": ["-m32"],
    "apple": [LONG_ID + "3c" * 20],
    "pear": [LONG_ID + "3c" * 20],
    "many_sections": [],
    "frameless": ["-fomit-frame-pointer"],
}
# Without these, a call may leave no frame.
OPTIMIZED = ["-O2", "-fno-optimize-sibling-calls", "-fomit-frame-pointer"]
OTHER_PROGRAMS = {
    "stacks": ["stacks.c"],
    "stacks_static": ["stacks.c", "-static"],
    "stacks_framed": ["stacks.c", "-fno-omit-frame-pointer"],
    "bursts": ["bursts.c"],
    "filters": ["filters.c"],
    "threads": ["threads.c"],
    "mortal_fuse": ["mortal_fuse.c"],
}
LIBRARIES = 150
OBJECTS = {
    "big_writes": [SOURCE / "examples/big_writes.bpf.c"],
    "probes": [PROGRAMS / "probes.bpf.c"],
    "absent_function": [PROGRAMS / "probes.bpf.c", '-DEXTRA_POINT="kprobe/zz_absent"'],
    "bad_syntax": [PROGRAMS / "probes.bpf.c", '-DEXTRA_POINT="x=vfs_read+zz"'],
    "unsafe": [PROGRAMS / "probes.bpf.c", "-DUNSAFE"],
    "plain": [PROGRAMS / "plain.bpf.c"],
}


class Guest:
    """What the guest left behind."""

    def __init__(self, share, out):
        self.share, self.out = share, out

    def log(self, name, status=0):
        log = (self.out / f"{name}.log").read_bytes().decode()
        assert int((self.out / f"{name}.status").read_text()) == status, log
        return log

    def report(self, name, *options, status=0):
        self.log(name, status)
        return folded(self.out / f"{name}.bid", "--store", self.out / "store", *options)

    def stacks(self, name, *options, status=0):
        stacks, summary = self.report(name, *options, status=status)
        assert "cut off" not in summary
        return stacks

    def read(self, name):
        self.log(name)
        return Read(self.out / f"{name}.bid")

    def text(self, name):
        return (self.out / name).read_text()

    def sha1_of(self, name):
        return hashlib.sha1((self.share / "bin" / name).read_bytes()).hexdigest()

    def id_of(self, name):
        return build_id(self.share / "bin" / name)


def samples(stacks, pattern):
    return sum(count for stack, count in stacks.items() if re.search(pattern, stack))


def spinners(stacks):
    """The programs that were seen spinning, with their whole stack."""
    pattern = r";(?:main|in_thread);outer;hot_(\w+)"
    return {found[1] for stack in stacks if (found := re.search(pattern, stack))}


def hits(stacks):
    """The samples by probe, and by the function that main called."""
    counts = Counter()
    for stack, count in stacks.items():
        caller = re.search(r";write_(small|big|failing)", stack)
        counts[stack.split(";")[1], caller and caller[1]] += count
    return counts


def claim_many_sections(path):
    """30 million, which are there once the file has been made 2 GiB long."""
    data = bytearray(path.read_bytes())
    data += bytes(-len(data) % 4096)
    struct.pack_into("<Q", data, 0x28, len(data))
    struct.pack_into("<HH", data, 0x3C, 0, 1)
    path.write_bytes(data + struct.pack("<32xQ24x", 30_000_000))


def claim_python_3_99(path):
    shutil.copy("/usr/bin/python3", path)
    address = int(re.search(r"(\w+) R Py_Version", output("nm", "-D", path))[1], 16)
    with open(path, "r+b") as file:
        file.seek(file_offset(path, address) + 2)
        file.write(bytes([99]))


def make_odd(programs, libraries):
    compile_odd = ["gcc", "-fno-omit-frame-pointer", PROGRAMS / "odd.c", "-o"]
    output(*compile_odd, programs / "odd")
    library = libraries / "survivor.so"
    output(*compile_odd, library, "-shared", "-DLIBRARY", LONG_ID + "4d" * 20)
    for number in range(LIBRARIES):
        copy = library.read_bytes().replace(b"\x4d" * 20, b"\x5e" * 19 + bytes([number]))
        (libraries / f"many/{number}.so").write_bytes(copy)


def compile_programs(programs, spinners):
    """For any architecture. `spinners` are names in BINARIES."""
    compile_spin(programs / "spin")
    for name in spinners:
        compile_spin(programs / name, f"-DHOT=hot_{name}", *BINARIES[name])
    for name, (source, *flags) in OTHER_PROGRAMS.items():
        output(*compiler(), *OPTIMIZED, PROGRAMS / source, *flags, "-o", programs / name)
    go = os.environ | {"CGO_ENABLED": "0", "GOARCH": settings.load().arch.debian}
    output("go", "build", "-o", programs / "stacks_go", PROGRAMS / "stacks.go", env=go)


def copy_tools(share, names):
    """With their libraries, so that they run from memory."""
    for tool in map(shutil.which, names):
        shutil.copy(tool, share / "bin")
        for library in re.findall(r"=> (/\S+)", output("ldd", tool)):
            shutil.copy(library, share / "lib")


def make_files(share):
    programs = share / "bin"
    compile_programs(programs, BINARIES)
    identity = build_id(programs / "stripped")
    debug = share / f"debug/.build-id/{identity[:2]}/{identity[2:]}.debug"
    split_debug(programs / "stripped", debug)

    claim_many_sections(programs / "many_sections")
    claim_python_3_99(programs / "python3.99")
    output("gcc", PROGRAMS / "python/embed.c", "-o", programs / "embed")
    (share / "lib/many").mkdir(parents=True)
    make_odd(programs, share / "lib")

    (share / "bidprof.h").write_text(bidprof("header").stdout)
    clang = "clang -O2 -g -Wall -Werror -target bpf -D__TARGET_ARCH_x86 -c".split()
    includes = [f"-I{share}", "-I/usr/include/x86_64-linux-gnu"]
    for name, arguments in OBJECTS.items():
        output(*clang, *includes, *arguments, "-o", programs / f"{name}.o")

    tools = "bash cp grep mktemp sleep unshare mount dd taskset setpriv mv rm cat ln python3"
    copy_tools(share, [BIDPROF, *tools.split()])
    shutil.copy(shutil.which("busybox"), programs)
    output("tar", "-cf", "files.tar", "bin", "lib", cwd=share)
    return share


def boot(share, scenario, environment="", **options):
    command = f"{environment} bash {PROGRAMS.parent / 'scenarios/run.sh'} {scenario}"
    chosen = dataclasses.replace(settings.load(), command=command, share=share, **options)
    vm.build(chosen)
    assert vm.boot(chosen) == 0
    out = Path(tempfile.mkdtemp(prefix="out-", dir=share))
    output(
        "tar",
        "-xf",
        share / "out.tar",
        "--warning=no-timestamp",
        "--no-same-owner",
        "--strip-components=1",
        cwd=out,
    )
    return Guest(share, out)
