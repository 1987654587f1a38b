# SPDX-License-Identifier: GPL-2.0
"""Recording on arm64, whose guest has a PMU and NMIs. For `make test ARCH=arm64`."""

import os
import re
import shutil
from pathlib import Path

import guests
import pytest
import test_record
import test_record_stacks
from guests import samples
from harness import bidprof as builder
from harness import roots, settings, vm
from otlp import Request
from support import bidprof, output

# Samples of very deep stacks come last, since they make the kernel lower its limit on the rate.
SCENARIOS = (
    "scenario_stacks_ scenario_family scenario_deleted scenario_unwound arm64_ scenario_depth"
)
SHARED = {
    test_record: "threads_and_children summary all_processes deleted without_frame_pointers",
    test_record_stacks: "_of_c_ _of_go_ busybox gap walk depth one_share bpf descriptors",
}
for module, words in SHARED.items():
    pattern = f"test.*({'|'.join(words.split())})"
    globals().update({name: it for name, it in vars(module).items() if re.match(pattern, name)})


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    chosen, files = settings.load(), tmp_path_factory.mktemp("files")
    vm.build(chosen)
    guests.compile_programs(
        files / "bin", ["first", "third", "doomed", "doomed_early", "frameless"]
    )
    root = roots.for_guest(chosen)
    shutil.copy(builder.program(chosen), files / "bin")
    shutil.copy(root / "usr/bin/busybox", files / "bin")
    (files / "lib").mkdir()
    shutil.copy(root / f"usr/lib/{chosen.arch.qemu}-linux-gnu/libc.so.6", files / "lib")
    output("tar", "-cf", "files.tar", "bin", "lib", cwd=files)
    return guests.boot(files, os.environ.get("SCENARIOS", SCENARIOS), icount=True)


def test_no_step_of_a_scenario_failed(guest):
    assert guest.text("errors") == ""


def milliseconds_used(guest):
    times = re.findall(r"^(steady|bursty) (\d+)$", guest.log("bursts"), re.MULTILINE)
    assert len(times) == 2
    return {name: int(time) / 1000 for name, time in times}


def test_a_steady_and_a_bursty_thread_get_their_shares_by_cycles(guest):
    stacks, summary = guest.report("bursts")
    assert "by cycles at 999 Hz" in summary
    for name, used in milliseconds_used(guest).items():
        assert samples(stacks, f"^{name};") == pytest.approx(used, rel=0.025)


def test_exported_cpu_time_is_the_time_that_was_used(guest):
    bidprof("report", guest.out / "bursts.bid", "--format=otlp", "-o", "request")
    request = Request(Path("request").read_bytes())
    exported = sum(request.stacks(it).total() for it in request.profiles)
    assert exported == pytest.approx(sum(milliseconds_used(guest).values()), rel=0.025)
