# SPDX-License-Identifier: GPL-2.0
"""Building some of the kernel's own selftests, as the series leaves them, by their makefiles."""

import re
import shutil
from pathlib import Path

from . import overlay, source
from .process import holds, locked, run, write_if_changed
from .settings import Settings

# Files of selftests/bpf/prog_tests. All of them would take hours to build.
BPF_TESTS = """
bpf_iter build_id find_vma get_stack_raw_tp get_stackid_cannot_attach perf_event_stackmap
stacktrace_build_id stacktrace_build_id_nmi stacktrace_map stacktrace_map_raw_tp
stacktrace_map_skip uretprobe_stack
""".split()

# Leaves out what only other tests need: test modules, linked and light skeletons, libarena.
NOT_NEEDED = """
LSKELS LSKELS_SIGNED LSKELS_EXTRA LINKED_SKELS LIBARENA_SKEL LIBARENA_ASAN_SKEL TRUNNER_BPFTOOL
TRUNNER_EXTRA_FILES
""".split()

# Debian's, because bpf_iter's programs name types that the test kernels are built without.
VMLINUX_H = "/usr/include/x86_64-linux-gnu/linux/bpf/vmlinux.h"

# The makefile finds tests by a leading "void", and misses this one, which is defined __weak.
UNLISTED = b"void test_uretprobe_stack(void);\n"


def _prune(bpf: Path) -> None:
    """Removes the other tests, and the programs that only they load."""
    kept = "".join((bpf / f"prog_tests/{name}.c").read_text() for name in BPF_TESTS)
    programs = set(re.findall(r"(\w+)\.(?:skel\.h|bpf\.o)", kept))
    for directory, names in (("prog_tests", set(BPF_TESTS)), ("progs", programs)):
        for path in bpf.glob(f"{directory}/*.c"):
            if path.stem not in names:
                path.unlink()


def build(settings: Settings) -> Path:
    """Returns a directory with bpf/test_progs, what it runs, and proc/proc-pid-vm."""
    tree = settings.pristine.with_name("upstream")
    selftests = tree / "tools/testing/selftests"
    source.fetch(settings)
    with locked(tree):
        if not holds(tree / "tests.stamp", str(BPF_TESTS)):
            shutil.rmtree(tree, ignore_errors=True)
            overlay.link_tree(settings, tree)
            _prune(selftests / "bpf")
            (tree / "tests.stamp").write_text(str(BPF_TESTS))
        write_if_changed(selftests / "bpf/prog_tests/unlisted.c", UNLISTED)
        for name, file in overlay.contents(settings.pristine).items():
            if name.startswith("tools/testing/selftests/bpf/"):
                write_if_changed(tree / name, *file)
        log, make = settings.log("upstream"), ["make", f"-j{settings.jobs}"]
        options = [
            f"BPFTOOL={shutil.which('bpftool')}",
            f"VMLINUX_H={VMLINUX_H}",
            f"VMLINUX_BTF={VMLINUX_H}",
            "SKIP_LLVM=1",
            *(f"{name}=" for name in NOT_NEEDED),
        ]
        bpf, proc = selftests / "bpf", selftests / "proc"
        targets = [f"{bpf}/{name}" for name in ("test_progs", "urandom_read", "uprobe_multi")]
        run("Building upstream's BPF selftests", [*make, *options, *targets], log, cwd=bpf)
        run("Building upstream's proc selftest", [*make, f"{proc}/proc-pid-vm"], log, cwd=proc)
    return selftests
