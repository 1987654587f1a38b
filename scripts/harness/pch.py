# SPDX-License-Identifier: GPL-2.0
"""Usage: pch.py clang ARG...

Compiles a kernel file with the common headers precompiled, since parsing them is most of a
build. A file that might configure those headers, or that fails with them, is compiled as usual.
So are the files in $PLAIN_FILES, where a missing #include must show.
"""

import fcntl
import os
import re
import sys
import zlib

# In the build directory. Its *.pch and *.uses must go when a header may have changed.
DIRECTORY = "pch"

HEADERS = """
module sched slab fs mm pagemap device interrupt seq_file uaccess sched/signal swap blkdev
security syscalls perf_event acpi
""".split()
NETWORK_HEADERS = ["filter", "netdevice", "tcp"]
NETWORK_DIRECTORIES = ("net/", "kernel/bpf/", "kernel/trace/")

# The headers' own messages lose their prefix; nothing else in them depends on these.
HARMLESS_MACROS = rb"pr_fmt|dev_fmt|CREATE_TRACE_POINTS"
PER_FILE_FLAGS = ("-Wp,-MMD,", "-DKBUILD_MOD", "-DKBUILD_BASENAME", "-D__KBUILD_MODNAME")
# Many sets of flags serve one or two files.
USES_THAT_PAY = 3


def may_configure_headers(source: bytes) -> bool:
    """Whether a macro is set ahead of the first #include, or of one from linux/."""
    end = max(source.rfind(b"\n#include <linux/"), source.find(b"\n#include"), 0)
    macro = rb"^#\s*(?:define|undef)\s+(?!\s|(?:%b)\b)" % HARMLESS_MACROS
    return bool(re.search(macro, source[:end], re.MULTILINE))


def _succeeds(command: list[str]) -> bool:
    """Runs `command`, and shows its messages only if it works."""
    messages = os.memfd_create("messages")
    redirect = [(os.POSIX_SPAWN_DUP2, messages, 2)]
    child = os.posix_spawnp(command[0], command, os.environ, file_actions=redirect)
    if os.waitpid(child, 0)[1]:
        return False
    sys.stderr.buffer.write(os.pread(messages, 1 << 20, 0))
    return True


def _including(headers: list[str]) -> str:
    includes = "".join(f"#include <linux/{name}.h>\n" for name in headers)
    return f'#define KBUILD_MODNAME "kernel"\n{includes}#undef KBUILD_MODNAME\n'


def _precompiled(flags: list[str], headers: list[str]) -> str | None:
    key = repr(([flag for flag in flags if not flag.startswith("-I")], headers))
    stem = f"{DIRECTORY}/{zlib.crc32(key.encode()):08x}"
    if not os.path.exists(f"{stem}.pch"):
        with open(f"{stem}.uses", "ab", buffering=0) as uses:
            fcntl.flock(uses, fcntl.LOCK_EX)
            uses.write(b".")
            if uses.tell() == USES_THAT_PAY:
                # Objects depend on it, so it keeps its timestamp.
                if not os.path.exists(f"{stem}.h"):
                    with open(f"{stem}.h", "w") as header:
                        header.write(_including(headers))
                _succeeds([*flags, "-xc-header", f"{stem}.h", "-o", f"{stem}.pch"])
    return f"{stem}.pch" if os.path.exists(f"{stem}.pch") else None


def _compiles_quickly(command: list[str]) -> bool:
    if command[-4:-2] != ["-c", "-o"] or "-D__KERNEL__" not in command:
        return False
    *flags, _, _, output, source = command
    if not source.endswith(".c") or source.endswith(tuple(os.environ["PLAIN_FILES"].split())):
        return False
    # The decompressor's `#pragma GCC visibility` would end with the precompiled header.
    if output.startswith("arch/x86/boot/"):
        return False
    with open(source, "rb") as text:
        if may_configure_headers(text.read()):
            return False
    headers = HEADERS + (NETWORK_HEADERS if output.startswith(NETWORK_DIRECTORIES) else [])
    pch = _precompiled([flag for flag in flags if not flag.startswith(PER_FILE_FLAGS)], headers)
    # The series does not touch this file, and looking for warnings takes time.
    return pch is not None and _succeeds([*command, "-include-pch", pch, "-w"])


if __name__ == "__main__" and not _compiles_quickly(sys.argv[1:]):
    os.execvp(sys.argv[1], sys.argv[1:])
