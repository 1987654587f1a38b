# SPDX-License-Identifier: GPL-2.0
"""Which processes are recorded, and which files they ran. See scenarios/processes.sh."""

import re

import pytest
from guests import hits, samples, spinners
from harness import settings


def test_a_thread_of_a_container_whose_main_thread_has_exited(guest):
    pid, tid = map(int, guest.text("survivor_ids").split())
    stacks = guest.stacks("survivor")
    assert samples(stacks, ";survive;repeat;work") > 0.8 * stacks.total() > 0
    assert {(it.pid, it.tid) for it in guest.read("survivor").samples} == {(pid, tid)}
    assert f"{tid} is a thread, so its whole process {pid}" in guest.log("survivor")
    assert "4d" * 20 in guest.log("id_survivor")


@pytest.mark.parametrize("name", ["setuid", "behind"])
def test_a_setuid_exec_and_a_time_namespace_lose_nothing(guest, name):
    assert samples(guest.stacks(name), r";main;write_(small|big|failing);") == 40
    assert hits(guest.stacks(name)).total() == 40


def test_two_processes_with_their_ids_times_and_labels(guest):
    recording = guest.read("two_processes")
    first, third, _ = map(int, guest.text("three_pids").split())
    assert {(it.comm, it.pid) for it in recording.samples} == {("first", first), ("third", third)}
    times = [it.time for it in recording.samples]
    assert min(times) < 100_000 and 400_000 < max(times) < 550_000
    assert recording.labels == {"service": "web", "a b": "c=d"} and recording.host


@pytest.mark.parametrize(
    ("name", "program", "path"),
    [("cgroup", "first", "/box/inner"), ("cgroup_folder", "third", "/other")],
)
def test_one_cgroup(guest, name, program, path):
    assert spinners(guest.stacks(name)) == {program}
    assert {it.cgroup for it in guest.read(name).samples} == {path}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent_cgroup", "there is no cgroup /nothing"),
        ("capable_uprobe", "a uprobe needs root or CAP_SYS_ADMIN"),
        ("ifunc", "memcpy is an ifunc"),
    ],
)
def test_refusal_names_the_cause(guest, name, message):
    assert message in guest.log(name, 1)


def test_a_paranoid_kernel_is_named_as_the_cause(guest):
    if "perf_paranoid_any" not in (settings.load().pristine / "kernel/events/core.c").read_text():
        pytest.skip("only a kernel with Debian's patch knows level 3")
    assert re.search("paranoid at 3, .* CAP_SYS_ADMIN", guest.log("paranoid", 1))


def test_each_file_with_one_id_is_fingerprinted_and_stored(guest):
    apple, pear = guest.sha1_of("apple"), guest.sha1_of("pear")
    digests = guest.read("one_id").digests.values()
    found = [digest for path, digest in digests if re.search("/(apple|pear|app)$", path)]
    assert sorted(found) == sorted([apple, pear, apple, pear])
    assert {it.suffix for it in guest.out.glob("store/.build-id/3c/3c3c3c*")} == {
        "",
        f".{apple}",
        f".{pear}",
    }


def test_each_file_with_one_id_keeps_its_names(guest):
    stacks = guest.stacks("one_id")
    for thread, names in (("apple", {"apple"}), ("pear", {"pear"}), ("app", {"apple", "pear"})):
        assert spinners(it for it in stacks if it.startswith(f"{thread};")) == names
    assert spinners(guest.stacks("one_id_again")) == {"pear"}


@pytest.mark.parametrize("name", ["new_cpu", "returned_cpu", "missed_fork"])
def test_a_cpu_that_comes_online_is_sampled(two_cpus, name):
    assert spinners(two_cpus.stacks(name)) == {"first"}
    assert "a CPU came online" in two_cpus.log(name)
    assert "a CPU came online" not in two_cpus.log("two_cpus")
