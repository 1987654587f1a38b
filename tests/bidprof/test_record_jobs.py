# SPDX-License-Identifier: GPL-2.0
"""Waits, generated code and rotation. See scenarios/jobs.sh."""

import re
from itertools import pairwise

import pytest
from guests import samples
from reading import WHOLE, Read
from support import bidprof, folded
from test_record_stacks import has_unwinder


def rotated(guest, name):
    guest.log(name)
    return sorted((guest.out / f"{name}.bid").iterdir())


def files_written(log):
    return int(re.search(r"in (\d+) files", log)[1])


def test_a_wait_weighs_as_much_as_it_lasts(guest):
    waits = [it for it in guest.read("waits").samples if "nanosleep" in str(it.frames)]
    long, *short = sorted((it.weight for it in waits), reverse=True)
    assert long == pytest.approx(2e6, rel=0.01) and len(short) == 200
    # The kernel adds 50 microseconds of slack to each.
    assert 100_000 < sum(short) < 130_000
    assert {it.frames[0].name for it in waits} == {"__schedule"}


def test_a_wait_that_outlasts_the_recording_is_shared_among_its_files(guest):
    recordings = [Read(path) for path in rotated(guest, "unfinished_wait")]
    assert [it.duration for it in recordings] == pytest.approx([2e9, 2e9, 2e9, 1e9], rel=0.02)
    parts = [
        (wait, recording.duration / 1000)
        for recording in recordings
        for wait in recording.samples
        if "nanosleep" in str(wait.frames)
    ]
    # sleep starts from the root, so the host decides in which file its wait begins.
    assert len(parts) >= 3
    for wait, end_of_file in parts:
        assert wait.time + wait.weight == pytest.approx(end_of_file, abs=1000)
    assert [wait.weight for wait, _ in parts[-2:]] == pytest.approx([2e6, 1e6], rel=0.02)


def test_a_thread_that_never_ran(guest):
    [wait] = guest.read("never_ran").samples
    assert (wait.comm, wait.time, wait.weight) == ("sleep", 0, pytest.approx(1e6, rel=0.05))
    assert "nanosleep" in wait.frames[0].name
    if has_unwinder:
        [stack] = guest.stacks("never_ran")
        assert wait.end == WHOLE and re.search(";__libc_start_main;.*;clock_nanosleep;", stack)
    else:
        assert "before the recording" in wait.frames[1].name
    assert ("began with 1 thread blocked" in guest.log("never_ran")) != has_unwinder
    assert "--off-cpu" in guest.log("idle")


@pytest.mark.parametrize("name", ["waits", "faults"])
def test_waits_and_faults_are_judged_by_user_code(guest, name):
    guest.log(name)
    report = bidprof("report", guest.out / f"{name}.bid", "--store", guest.out / "store")
    rows = [line.split() for line in report.stdout.splitlines()[1:]]
    assert sum(float(row[0][:-1]) for row in rows if row[3] != "[kernel]") > 90
    assert rows[0][3] != "[kernel]"


def test_generated_code_at_one_address_keeps_each_name(guest):
    stacks = guest.stacks("jit", "--symbols", guest.share / "bin")
    for caller, name, expected in [
        ("first", "red", 200),
        ("second", "green", 200),
        ("first", "blue", 200),
        ("first", "tardy", 20),
    ]:
        named = samples(stacks, f";{name}(;|$)")
        assert named == samples(stacks, f";main;{caller}_code;repeat;{name}(;|$)")
        assert named == pytest.approx(expected, rel=0.25)


def test_a_buffered_map_never_gives_new_code_the_old_name(guest):
    stacks = guest.stacks("late_maps")
    assert samples(stacks, ";buffered_jit;second_code;repeat;0x") > 50
    assert samples(stacks, ";second_code;repeat;stale") == 0
    assert samples(stacks, ";buffered_jit;repeat;lasting") > 50


def test_a_map_that_is_rewritten_in_place_is_read_again(guest):
    stacks = guest.stacks("late_maps")
    assert samples(stacks, ";dumped_jit;repeat;early") > 50
    assert samples(stacks, ";dumped_jit;first_code;repeat;later") > 50


def test_a_map_that_is_written_when_the_time_is_up(guest):
    stacks = guest.stacks("map_at_exit")
    assert samples(stacks, ";repeat;farewell") > 50 and samples(stacks, ";repeat;0x1000") == 0


def test_a_map_that_cannot_be_trusted_is_refused(guest):
    causes = re.findall(r"cannot use /tmp/perf-\d+.map of process \d+: (.*)", guest.log("bad_maps"))
    assert causes == [
        "not a regular file",
        "not a regular file",
        "it passes the limit of 256 MiB",
        "it belongs to user 1001, and the process does not",
    ]
    assert "secret" not in {frame.name for frame in guest.read("bad_maps").frames}


def test_what_two_recorders_took_counts_once(guest):
    inner = guest.out / "inner.bid"
    assert samples(folded(inner, "--store", guest.out / "store")[0], ";main;write_") == 40
    stacks, summary = guest.report("outer", inner)
    assert samples(stacks, ";main;write_") == 2 * 40 and "inner.bid overlaps" in summary


def test_rotation_loses_no_sample_and_each_file_stands_alone(guest):
    paths = rotated(guest, "rotated")
    stacks = [folded(path, "--store", guest.out / "store")[0] for path in paths]
    counts = [samples(it, ";main;write_(small|big|failing);") for it in stacks]
    assert sum(counts) == 12 * 40 and len(paths) > 4 and max(counts) < 200
    for earlier, later in pairwise(map(Read, paths)):
        assert later.start == pytest.approx(earlier.start + earlier.duration, abs=1e6)


def test_files_and_store_are_pruned(guest):
    sizes = [path.stat().st_size for path in rotated(guest, "pruned")]
    assert sum(sizes) <= 8 << 10 and 1 < len(sizes) < files_written(guest.log("pruned"))
    kept = list(guest.out.glob("small_store/.build-id/??/*.*"))
    assert 50 << 10 < sum(path.stat().st_size for path in kept) <= 100 << 10
    assert guest.sha1_of("pear") in str(kept) and guest.sha1_of("first") not in str(kept)


def test_a_restart_on_a_full_disk_makes_room_and_counts_what_was_not_pushed(guest):
    assert "No space left" in guest.log("disk_filled", status=1)
    log = guest.log("full_disk", status=1)
    stacks, summary = guest.report("full_disk", status=1)
    assert "the disk is full" in log and "cut off" not in log + summary
    assert samples(stacks, ";main;write_") == 40
    left = list((guest.out / "full_disk.bid").glob("*.bid*"))
    removed = int(guest.text("files_before_restart")) + files_written(log) - len(left)
    assert f"error: {removed} recordings removed unsent" in log
    assert log.count("before it was pushed") == removed


def test_a_second_recorder_on_a_folder_is_refused(guest):
    assert "another bidprof is recording" in guest.log("first_recorder")
