# SPDX-License-Identifier: GPL-2.0
"""What takes minutes, node or a kernel's build tree. See scenarios/slow.sh."""

import gzip
import os
import re
import shutil

import guests
import pytest
from guests import samples
from harness import settings
from otlp import Request
from support import PROGRAMS, output

MODULES = ("oak", "elm")


@pytest.fixture(scope="module")
def guest(files, tmp_path_factory):
    chosen, folder = settings.load(), tmp_path_factory.mktemp("modules")
    rules = []
    for name in MODULES:
        shutil.copy(PROGRAMS / "module.c", folder / f"{name}.c")
        rules += [f"obj-m += {name}.o", f"CFLAGS_{name}.o := -DWORK={name}_work"]
    (folder / "Kbuild").write_text("\n".join(rules) + "\n")
    objects = [f"{name}.o" for name in MODULES]
    output("make", "-sC", chosen.build_dir(chosen.kernel), f"M={folder}", "LLVM=1", *objects)
    for name in MODULES:
        output("llvm-strip", "-g", folder / f"{name}.o", "-o", files / f"{name}.ko")
    return guests.boot(files, os.environ.get("SCENARIOS", "slow_"), icount=True)


def test_modules_that_take_each_others_place(guest):
    stacks = guest.stacks("modules")
    for name in MODULES:
        own = samples(stacks, rf"^{name};.*;{name}_work")
        assert own == samples(stacks, rf";{name}_work") > 0.8 * samples(stacks, f"^{name};") > 5


def test_no_frame_gives_the_kernels_base_away(guest):
    frames = guest.read("modules").frames
    in_modules = [it.offset for it in frames if it.path in ("[oak]", "[elm]")]
    assert in_modules and max(in_modules) < 4096
    assert max(it.offset for it in frames if it.path == "[kernel]") < 64 << 20


def test_node_through_its_generated_code_down_to_main(guest):
    stacks = guest.stacks("node")
    inner = samples(stacks, "innerLoop")
    assert inner > 50
    assert samples(stacks, r"__libc_start_main.*node::Start.*outerLoop.*innerLoop") > 0.9 * inner


@pytest.fixture(scope="module")
def real_time(files):
    return guests.boot(files, "real_time_", icount=False, cpus=2)


def test_a_stranger_that_reuses_process_ids_is_never_recorded(real_time):
    assert {it.comm for it in real_time.read("storm").samples} == {"odd"}


def test_every_hit_of_a_storm_is_recorded_or_counted_as_skipped(real_time):
    log = real_time.log("storm")
    forks = int(log.split(" forks")[0].split()[-1])
    skipped = sum(map(int, re.findall(r"the kernel skipped (\d+) hits", log)))
    assert 0 < forks - skipped <= len(real_time.read("storm").samples) <= forks


def test_recording_goes_on_while_the_server_is_away_and_all_of_it_arrives(real_time):
    assert "is back" in real_time.log("pushed")
    paths = (real_time.out / "requests").iterdir()
    requests = [Request(gzip.decompress(path.read_bytes())) for path in paths]
    counts = [samples(it.stacks(it.profiles[0]), ";main;write_") for it in requests]
    assert sum(counts) == 3 * 40 and len(counts) > 1
    assert {it.resources[0]["service.name"] for it in requests} == {"shop"}


def test_a_pusher_that_dies_is_restarted_and_not_taken_for_the_command(real_time):
    assert "SIGKILL), and is started again" in real_time.log("pushed")
    assert not samples(real_time.stacks("pushed"), "^(bidprof|curl);")


def test_no_step_of_a_scenario_failed(guest, real_time):
    assert guest.text("errors") == real_time.text("errors") == ""
