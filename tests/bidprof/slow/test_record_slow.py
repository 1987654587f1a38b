# SPDX-License-Identifier: GPL-2.0
"""What takes minutes, node or a kernel's build tree. See scenarios/slow.sh."""

import os
import re
import shutil

import guests
import pytest
from guests import samples
from harness import settings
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
def storm(files):
    return guests.boot(files, "storm_", icount=False, cpus=2)


def test_a_stranger_that_reuses_process_ids_is_never_recorded(storm):
    assert {it.comm for it in storm.read("storm").samples} == {"odd"}


def test_every_hit_of_a_storm_is_recorded_or_counted_as_skipped(storm):
    log = storm.log("storm")
    forks = int(log.split(" forks")[0].split()[-1])
    skipped = sum(map(int, re.findall(r"the kernel skipped (\d+) hits", log)))
    assert 0 < forks - skipped <= len(storm.read("storm").samples) <= forks
