# SPDX-License-Identifier: GPL-2.0
"""Java's perf maps, which are written all at once. See scenarios/jcmd.sh."""

import guests
import pytest
from guests import samples
from support import PROGRAMS, output


@pytest.fixture(scope="module")
def guest(files):
    output("javac", "-d", files, PROGRAMS / "Phases.java")
    return guests.boot(files, "jcmd_", icount=False, cpus=2)


def in_method(stacks, name):
    return samples(stacks, rf";long Phases\.{name}\(int\)$")


def test_each_jcmd_names_the_methods_compiled_by_then(guest):
    stacks = guest.stacks("jcmd")
    named = [in_method(stacks, name) for name in ("first", "second")]
    assert min(named) > 10 and samples(stacks, r";0x\w+$") < 0.1 * sum(named)


def test_a_map_that_is_written_as_the_recorder_ends_java(guest):
    assert in_method(guest.stacks("at_exit"), "first") > 10


def test_no_step_of_a_scenario_failed(guest):
    assert guest.text("errors") == ""
