# SPDX-License-Identifier: GPL-2.0
"""Filters, merging, units and comparing, on recordings of version 2."""

import os
import re
import shutil
from pathlib import Path

import pytest
from recordings import ANONYMOUS, FRAME, OBJECT, STRING, of_names
from support import bidprof, folded, output
from timed_recordings import NAME, PROBE, START, WAITS, WARNING, TimedRecording


def system():
    recording = TimedRecording()
    web = {"pid": 10, "cgroup": "/system.slice/web.service"}
    recording.sample(["accept"], 1, at=1, comm="web", **web)
    recording.sample(["serve"], 2, at=2, comm="a-very-long-nam", tid=11, **web)
    recording.sample(["query"], 4, at=3, comm="db", pid=20, cgroup="/system.slice/web.service2")
    recording.sample(["edit"], 8, at=4, comm="vi", pid=30, cgroup="/user.slice")
    return recording.save()


def leaves(*arguments):
    return " ".join(sorted(stack.split(";")[-1] for stack in folded(*arguments)[0]))


def rows(*arguments):
    return [line.split() for line in bidprof("report", *arguments).stdout.splitlines()[1:]]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--pid 10", "accept serve"),
        ("--pid 20,30", "edit query"),
        ("--tid 11 --tid 30", "edit serve"),
        ("--comm db", "query"),
        ("--comm a-very-long-name-indeed", "serve"),
        ("--cgroup /system.slice", "accept query serve"),
        ("--cgroup /sys/fs/cgroup/system.slice/web.service/", "accept serve"),
        ("--cgroup user.slice", "edit"),
        ("--cgroup /", "accept edit query serve"),
        ("--from 2 --to 4", "query serve"),
        ("--from 2026-01-31T09:30:02.5+01:00", "edit query"),
        ("--to 2026-01-31T03:30:02", "accept"),
        ("--pid 10 --from 1.5", "serve"),
    ],
)
def test_filters(flags, expected, monkeypatch):
    monkeypatch.setenv("TZ", "EST5")
    assert leaves(system(), *flags.split()) == expected


def test_a_time_as_git_prints_it():
    assert leaves(system(), "--from", "2026-01-31 09:30:02 +0100") == "edit query serve"


def test_shares_are_of_the_slice():
    result = bidprof("report", system(), "--from=1", "--to=3")
    assert re.search(r"66.67% +66.67% +2 .* serve", result.stdout)
    assert "3 samples in 2.0 s" in result.stderr and "left out 12 samples" in result.stderr


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--pid 99", 1, "no sample matches --pid 99; the processes are 10, 20, 30"),
        ("--pid 10 --comm we", 1, "--comm we; the names are web, a-very-long-nam, db, vi"),
        ("--cgroup /system", 1, "--cgroup /system; the cgroups are /system.slice/web.service, "),
        ("--pid 10 --comm db", 1, "no sample matches them all"),
        ("--from 60", 1, "starts at 2026-01-31T08:30:00Z and lasts 10.0 s"),
        ("--from 3 --to 2", 1, "--to must be later than --from"),
        ("--from 1,5", 2, "expected seconds from the start"),
        ("--from 2026-02-30T09:30", 2, "expected seconds from the start"),
        ("--from 1969-01-31T09:30Z", 2, "expected seconds from the start"),
        ("--from 2026-01-31T09:30[Europe/Paris]", 2, "expected seconds from the start"),
        ("--from -1", 2, "expected seconds from the start"),
        ("--pid web", 2, "--pid"),
        ("--limit 3 -f svg", 1, "--limit shapes the top table, but the format is svg"),
        ("--diff test.bid -f pprof", 1, "--diff works with the formats top, folded, svg and"),
        ("--callers nobody", 1, "no sample has a function named nobody"),
        ("--callers er", 1, "2 functions match er"),
        ("--lines edit", 1, "edit has no source lines"),
    ],
)
def test_the_cause_is_named_and_nothing_is_written(flags, status, cause):
    assert cause in bidprof("report", system(), *flags.split(), "-o", "out", status=status).stderr
    assert not Path("out").exists()


def test_version_1_is_sliced_only_by_name():
    old = of_names([(["f"], 3)]).save("old.bid")
    assert folded(old, system(), "--comm=thread")[0] == {"thread;f": 3}
    for flag in ("--pid=1", "--from=0", "--cgroup=/", "--format=speedscope"):
        assert "old.bid has format version 1" in bidprof("report", old, flag, status=1).stderr


@pytest.mark.parametrize("length", [0, 5, 12, 23])
def test_a_file_that_a_full_disk_left_empty_is_left_out(length):
    os.mkdir("day")
    shutil.copy(TimedRecording().sample(["f"]).save("day/b.bid"), "day/a.bid")
    os.truncate("day/a.bid", length)
    for inputs in (["day"], ["day/a.bid", "day/b.bid"]):
        stacks, summary = folded(*inputs, "--to=1")
        assert stacks == {"thread;f": 1} and "day/a.bid is empty" in summary


def test_a_folder_is_one_long_recording():
    os.mkdir("day")
    for number, name in enumerate(["c", "b", "a"]):
        recording = TimedRecording(start=START + 10 * number)
        recording.sample(["main", name], at=5).sample(["main"], 2).save(f"day/{name}.bid")
    TimedRecording().sample(["unfinished"]).save("day/d.bid.part")
    stacks, summary = folded("day", "day/a.bid")
    assert stacks == {"thread;main": 6, **{f"thread;main;{it}": 1 for it in "abc"}}
    assert "3 recordings: 9 samples in 30.0 s" in summary
    assert leaves("day", "--from=14", "--to=16") == "b"
    os.mkdir("empty")
    assert "no finished recording" in bidprof("report", "empty", status=1).stderr


def test_a_copy_counts_once():
    shutil.copy(TimedRecording().sample(["f"], 3).save("a.bid"), "b.bid")
    TimedRecording(start=START + 10).sample(["g"], 3).save("c.bid")
    stacks, summary = folded(".")
    assert stacks == {"thread;f": 3, "thread;g": 3} and "b.bid is a copy of ./a.bid" in summary


def test_a_copy_that_was_made_while_recording_or_packed_counts_once():
    recording = TimedRecording(seconds=1).booted(50).sample(["f"], 3, at=2)
    recording.save("a.bid")
    recording.sample(["g"], 2, at=3).save("b.bid")
    bidprof("pack", "b.bid", "-o", "c.bid")
    for inputs in (["."], ["c.bid", "b.bid", "a.bid"]):
        assert folded(*inputs)[0] == {"thread;f": 3, "thread;g": 2}


def test_what_two_recorders_both_saw_counts_once():
    TimedRecording().booted(50).sample(["early"], at=1).sample(["both"], 4, at=7).save("a.bid")
    second = TimedRecording(start=START + 5).booted(55).sample(["both"], 4, at=2.1)
    second.sample(["other_process"], at=2, pid=2).sample(["late"], at=6).save("b.bid")
    stacks, summary = folded(".")
    assert list(stacks.values()) == [4, 1, 1, 1] and stacks == folded("b.bid", "a.bid")[0]
    assert "b.bid overlaps ./a.bid" in summary and "filters" not in summary
    assert {row[0] for row in rows("b.bid", "--diff=b.bid")} == {"+0.00%"}


def test_only_the_part_of_a_wait_that_no_other_recording_has_counts():
    TimedRecording(WAITS, seconds=2).booted(53).sample(["f"], wait=2).save("a.bid")
    TimedRecording(WAITS).booted(50).sample(["f"], at=1, wait=7).save("b.bid")
    assert folded(".")[0] == folded("b.bid", "a.bid")[0] == {"thread;f": 7_000_000}


@pytest.mark.parametrize(("uptime", "boot"), [(60, b"1"), (50, b"2")])
def test_a_clock_that_was_set_back_or_a_host_of_the_same_name_is_no_overlap(uptime, boot):
    TimedRecording().booted(50).sample(["f"]).save("a.bid")
    TimedRecording().booted(uptime, boot).sample(["f"]).save("b.bid")
    stacks, summary = folded(".")
    assert stacks == {"thread;f": 2} and "overlap" not in summary


def test_an_overlap_in_version_2_is_warned_of():
    for name, start, host in [("a", 0, "box"), ("b", 5, "box"), ("c", 5, "other")]:
        TimedRecording(start=START + start, host=host).sample(["f"]).save(f"{name}.bid")
    assert re.findall(r"(\w).bid seems to overlap ./(\w)", folded(".")[1]) == [("b", "a")]


def test_samples_at_different_rates_are_weighed_by_their_time():
    TimedRecording(rate=100).sample(["slow"], 3).save("slow.bid")
    TimedRecording(rate=1000).sample(["fast"], 10).save("fast.bid")
    assert [row[::2] for row in rows("fast.bid", "slow.bid")] == [
        ["75.00%", "0.030000", "slow"],
        ["25.00%", "0.010000", "fast"],
    ]


@pytest.mark.parametrize("joint", [[], ["--diff"]])
@pytest.mark.parametrize(("kind", "unit"), [(WAITS, "time spent waiting"), (PROBE, "hits of")])
def test_units_that_differ_are_refused(kind, unit, joint):
    TimedRecording(kind).sample(["f"], wait=1 if kind == WAITS else None).save("other.bid")
    error = bidprof("report", system(), *joint, "other.bid", status=1).stderr
    assert f"test.bid holds CPU samples, but other.bid holds {unit}" in error


def waits():
    recording = TimedRecording(WAITS).sample(["long", "schedule"], at=1, wait=2)
    return recording.sample(["short", "schedule"], 200, at=4, wait=0.0005).save()


def test_waits_are_weighed_by_their_length():
    stacks, summary = folded(waits())
    assert stacks == {"thread;long;schedule": 2_000_000, "thread;short;schedule": 100_000}
    assert "201 samples in 10.0 s, of 2.100 s spent waiting" in summary
    assert rows(waits())[1] == ["0.00%", "95.24%", "2.000000", "[kernel]", "long"]
    bidprof("report", waits(), "-o", "out.pb.gz")
    assert re.search(
        r"2s\s+schedule\s+long\n", output("go", "tool", "pprof", "-traces", "out.pb.gz")
    )


def test_only_the_part_of_a_wait_in_the_slice_counts():
    assert folded(waits(), "--from=1.5", "--to=1.75")[0] == {"thread;long;schedule": 250_000}


def test_an_empty_recording_suggests_off_cpu():
    assert "--off-cpu" in bidprof("report", TimedRecording().save()).stderr
    assert "--off-cpu" not in bidprof("report", TimedRecording(PROBE).save()).stderr


def test_generated_code_keeps_its_names_through_a_merge():
    for file, name in [("a.bid", "JS:*first app.js:1"), ("b.bid", "JS:*second app.js:9")]:
        recording = TimedRecording()
        frame = recording.add(FRAME, recording.add(OBJECT, ANONYMOUS, "", "[jit]", 0), 0x1000, 0, 0)
        recording.sample([frame]).add(NAME, frame, recording.add(STRING, name) + 1)
        recording.save(file)
    assert leaves("a.bid", "b.bid") == "JS:*first app.js:1 JS:*second app.js:9"


def test_the_recorders_warnings_are_repeated_once():
    for file in ("a.bid", "b.bid"):
        recording = TimedRecording().sample(["f"])
        recording.add(WARNING, "CPU 3 went \x1baway")
        recording.save(file)
    assert folded("a.bid", "b.bid")[1].count(r"while recording: CPU 3 went \u{1b}away") == 1
