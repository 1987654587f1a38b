# SPDX-License-Identifier: GPL-2.0
"""Stacks that are hard to unwind are whole, or show a gap. See scenarios/stacks.sh."""

import re

import pytest
from chains import judge
from guests import samples
from harness import settings
from reading import WHOLE

has_unwinder = settings.load().kernel not in ("stock", "nocache")
needs_unwinder = pytest.mark.skipif(not has_unwinder, reason="the kernel has no unwinder")
START = ["_start", ..., "main", "choose"]
CHAINS = {
    "static": [*START, "by_sort", ..., "compare", "spin"],
    "memfd": [*START, "by_memfd", "0x[0-9a-f]+", "spin"],
    "fiber": ["in_fiber", "spin"],
    "signal": [*START, "by_signal", "store", ..., "on_fault", "spin"],
}


def assert_whole(guest, name, chain, **options):
    stacks, summary = guest.report(f"stacks_{name}")
    shares = judge(stacks, chain, **options)
    assert shares.whole >= 95 and shares.false == 0, (shares, stacks, summary)


@needs_unwinder
@pytest.mark.parametrize("name", CHAINS)
def test_hard_stacks_of_c_are_whole(guest, name):
    assert_whole(guest, name, CHAINS[name])


@needs_unwinder
def test_stacks_of_go_are_whole(guest):
    chain = [r"runtime\.goexit.*", r"runtime\.main", r"main\.main", r"main\.outer"]
    assert_whole(guest, "go", [*chain, r"main\.middle", r"main\.leaf"], among=r";main\.leaf")


@needs_unwinder
def test_stacks_of_busybox_are_whole(guest):
    ends = [it.end for it in guest.read("stacks_busybox").samples if it.end]
    assert ends.count(WHOLE) >= 0.95 * len(ends) > 20


@needs_unwinder
@pytest.mark.parametrize("name", ["stacks_opaque", "stacks_guessed"])
def test_code_that_cannot_be_followed_leaves_a_gap(guest, name):
    stacks, summary = guest.report(name)
    shares = judge(stacks, [*START, "by_opaque", "opaque", "spin"])
    assert shares.gap == 100, stacks
    assert samples(stacks, r";\[gap\];opaque;spin") >= 0.95 * shares.samples
    assert re.search(r"\d\d% of user stacks have a gap in code .* most in stacks", summary)
    assert "-fasynchronous" not in summary


@needs_unwinder
def test_the_callers_beyond_a_gap_are_kept(guest):
    stacks = guest.stacks("stacks_guessed")
    beyond = samples(stacks, r"^measured;_start;.*;main;choose;\[gap\];opaque;spin")
    assert beyond >= 0.95 * samples(stacks, "^measured;") > 0


def test_a_walk_by_frame_pointers_claims_no_whole_stack(guest):
    stacks, summary = guest.report("stacks_walked")
    assert samples(stacks, ";choose;opaque;spin") > 0 and "[gap]" not in "".join(stacks)
    assert "whole" not in guest.log("stacks_walked")
    assert re.search(r"about \d+% of user stacks whole at best", summary)


@needs_unwinder
def test_the_kernels_limit_on_depth_is_followed(guest):
    stacks = guest.stacks("stacks_deep")
    deep = samples(stacks, r"^measured;_start;.*;choose(;descend){8000};spin")
    assert deep >= 0.9 * samples(stacks, "^measured;") > 10
    stacks, summary = guest.report("stacks_too_deep")
    assert samples(stacks, r"^measured;\[gap\](;descend){126};spin") > 10
    assert "limit of 127 user frames" in summary and "kernel.perf_event_max_stack" in summary


@needs_unwinder
@pytest.mark.parametrize("name", ["static", "guessed", "opaque", "go", "too_deep", "waits"])
def test_record_and_report_give_one_share_of_whole_stacks(guest, name):
    recorded = re.search(r"([\d.]+)% whole stacks", guest.log(f"stacks_{name}"))[1]
    assert f", {recorded}% of user stacks whole" in guest.report(f"stacks_{name}")[1]


@pytest.mark.parametrize("name", ["earlier", "first", "second"])
def test_a_bpf_program_that_is_soon_unloaded_has_its_name(guest, name):
    assert samples(guest.stacks("stacks_bpf"), rf";bpf_prog_\w+_{name}\b") >= 10


def test_the_recorder_raises_its_limit_on_descriptors_but_not_the_commands(guest):
    assert "12" in guest.log("descriptors").splitlines()
    assert samples(guest.stacks("descriptors"), ";main;outer;hot") > 0
