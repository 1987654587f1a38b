# SPDX-License-Identifier: GPL-2.0
"""The views of `--format top`, the comparison with a base, and the share of whole stacks."""

import re
from pathlib import Path

import pytest
from naming import LAYERS, build, offsets
from recordings import of_names
from support import bidprof, folded
from timed_recordings import (
    PROBE,
    STOPPED,
    TABLES_UNREAD,
    TOO_DEEP,
    UNKNOWN,
    WAITS,
    WHOLE,
    TimedRecording,
)


def rows(*arguments):
    return [line.split() for line in bidprof("report", *arguments).stdout.splitlines()[1:]]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("x.svg", b"<?xml"),
        ("X.SVG", b"<?xml"),
        ("x.html", b"<!DOCTYPE html>"),
        ("x.folded", b"thread;f 1"),
        ("x.pb.gz", b"\x1f\x8b"),
        ("x.speedscope.json", b'{"$schema'),
        ("x.txt", b"   self"),
    ],
)
def test_the_format_follows_the_name_unless_it_is_given(name, start):
    recording = TimedRecording().sample(["f"]).save()
    bidprof("report", recording, "-o", name)
    assert Path(name).read_bytes().startswith(start)
    bidprof("report", recording, "-o", name, "--format=folded")
    assert Path(name).read_text() == "thread;f 1\n"


def test_no_name_silently_gets_a_table_that_it_does_not_ask_for():
    recording = TimedRecording().sample(["f"]).save()
    assert "no format fits" in bidprof("report", recording, "-o", "x.PNG", status=1).stderr
    assert not Path("x.PNG").exists()
    assert "x.flame gets a table" in bidprof("report", recording, "-o", "x.flame").stderr
    assert "gets a table" not in bidprof("report", recording, "-o", "x.txt").stderr


def test_the_row_limit():
    recording = of_names([([f"f{count}"], count) for count in range(1, 61)]).save()
    assert len(rows(recording)) == 60
    result = bidprof("report", recording, "-n2")
    assert re.findall(r"f\d+", result.stdout) == ["f60", "f59"] and "58 rows" in result.stderr


def test_by_binary_process_and_cgroup():
    recording = TimedRecording()
    library = recording.binary("ab" * 20, path="/lib/liblzma.so")
    for offset, (tid, comm) in enumerate([(7, "xz")] + [(9, "worker")] * 8):
        recording.sample([recording.frame(library, offset)], comm=comm, pid=7, tid=tid, cgroup="/a")
    recording.sample([recording.frame(library, 99), "copy"], comm="xz", pid=8, cgroup="/a")
    assert rows(recording.save(), "--by=binary") == [
        ["90.00%", "100.00%", "9", "liblzma.so"],
        ["10.00%", "10.00%", "1", "[kernel]"],
    ]
    assert [it[2:] for it in rows("test.bid", "--by=process")] == [
        ["9", "7", "xz"],
        ["1", "8", "xz"],
    ]
    assert [it[2:] for it in rows("test.bid", "--by=thread")] == [
        ["8", "7", "9", "worker"],
        ["1", "7", "7", "xz"],
        ["1", "8", "8", "xz"],
    ]
    assert [it[2:] for it in rows("test.bid", "--by=cgroup")] == [["10", "/a"]]


def test_callers():
    stacks = [
        (["main", "parse", "ns::alloc(int)", "fault"], 6),
        (["main", "ns::alloc(int)", "ns::alloc(int)", "ns::alloc(int)"], 3),
        (["ns::alloc(int)"], 1),
        (["main", "ns::allocate()"], 10),
    ]
    found = rows(of_names(stacks).save(), "--callers=ns::alloc")
    assert {" ".join(it[4:]): it[:3] for it in found} == {
        "parse": ["60.00%", "30.00%", "6"],
        "main": ["30.00%", "15.00%", "3"],
        "ns::alloc(int)": ["30.00%", "15.00%", "3"],
        "[the stack ends]": ["10.00%", "5.00%", "1"],
    }


def test_callees():
    stacks = [
        (["main", "parse", "lex", "read"], 6),
        (["main", "parse", "parse", "parse", "lex"], 3),
        (["main", "parse"], 1),
        (["main", "lex"], 10),
    ]
    assert [it[:3] + it[4:] for it in rows(of_names(stacks).save(), "--callees=parse")] == [
        ["90.00%", "45.00%", "9", "lex"],
        ["30.00%", "15.00%", "3", "parse"],
        ["10.00%", "5.00%", "1", "[self]"],
    ]


def test_sorting_by_total_finds_a_function_whose_work_is_in_its_callees():
    rest = [(["other"], 20)]
    of_names([(["fixed", f"leaf{it}"], 2) for it in range(40)] + rest).save("old.bid")
    of_names([(["fixed", "leaf0"], 1), (["more"], 4), *rest]).save("new.bid")
    assert rows("old.bid")[-1][-1] == "fixed"
    assert rows("old.bid", "--sort=total")[0] == ["0.00%", "80.00%", "80", "[kernel]", "fixed"]
    table = bidprof("report", "new.bid", "--diff=old.bid", "--sort=total").stdout.splitlines()
    assert table[0].split()[:4] == ["total", "base", "new", "self"]
    assert table[1].split() == "-76.00% 80.00% 4.00% +0.00% 80 1 [kernel] fixed".split()


def test_unnamed_code_shows_its_binary_and_matches_only_its_own_build():
    for name, identity in [("old.bid", "ab"), ("new.bid", "cd")]:
        recording = TimedRecording()
        binary = recording.binary(identity * 20, path="/bin/app")
        recording.sample([recording.frame(binary, it) for it in (16, 32)]).save(name)
    assert [it[-1] for it in rows("new.bid")] == ["app+0x20", "app+0x10"]
    assert rows("new.bid", "--by=line")[0][-2] == "app+0x20"
    for spelling in ("app+0x20", "cd" * 20 + "+0x20"):
        assert rows("new.bid", "--callers", spelling)[0][-1] == "app+0x10"
    changes = {(it[0], it[-1]) for it in rows("new.bid", "--diff=old.bid")[:2]}
    assert changes == {("+100.00%", "app+0x20"), ("-100.00%", "app+0x20")}


def test_hits_of_a_probe_go_by_the_innermost_user_frame():
    recording = TimedRecording(PROBE)
    main, fill, gap = recording.generated("main"), recording.generated("fill"), recording.gap()
    absent = recording.frame(recording.binary("ab" * 20, path="/bin/app"), 16)
    recording.sample([main, gap, fill, "page_fault"], 5).sample([main, absent, "page_fault"], 3)
    recording.sample([gap, "page_fault"], 2)
    assert [(it[0], it[-1]) for it in rows(recording.save())] == [
        ("50.00%", "fill"),
        ("30.00%", "app+0x10"),
        ("20.00%", "page_fault"),
        ("0.00%", "main"),
        ("0.00%", "[gap]"),
    ]
    assert " 62.5% of samples named" in folded("test.bid")[1]


def test_waits_go_by_their_time_and_their_innermost_user_frame():
    recording = TimedRecording(WAITS)
    main, poll = recording.generated("main"), recording.generated("poll")
    absent = recording.frame(recording.binary("ab" * 20, path="/bin/app"), 16)
    recording.sample([main, poll, "schedule"], wait=3, end=WHOLE)
    recording.sample([main, absent, "schedule"], 100, wait=0.01, end=WHOLE)
    recording.sample(["[blocked since before the recording]", "futex_wait"], wait=6, tid=2)
    assert [(it[0], it[2], it[-1]) for it in rows(recording.save())[:3]] == [
        ("60.00%", "6.000000", "futex_wait"),
        ("30.00%", "3.000000", "poll"),
        ("10.00%", "1.000000", "app+0x10"),
    ]
    summary = folded("test.bid")[1]
    assert " 30.0% of samples named (by time), 40.0% of user stacks whole" in summary


def test_unnamed_java_code_is_told_about_jcmd():
    recording = TimedRecording().sample(["f"])
    jvm = recording.frame(recording.binary("ab" * 20, path="/jdk/lib/server/libjvm.so"), 16)
    assert "jcmd" not in folded(recording.sample([jvm]).save())[1]
    recording.sample([jvm, recording.generated(None)])
    assert "jcmd PID Compiler.perfmap" in folded(recording.save())[1]


def test_lines():
    binary, recording = build("prog", "-g"), TimedRecording()
    index = recording.mapped(binary)
    for offset, count in zip(offsets(binary, "marker", "cold_marker", "f"), [3, 1, 4], strict=True):
        recording.sample([recording.frame(index, offset)], count)
    source = [line.strip() for line in LAYERS.read_text().splitlines()]

    def at(statement):
        return f"{LAYERS}:{source.index(statement) + 1}"

    assert rows(recording.save(), "-s.", "--lines=outer") == [
        ["0.00%", "37.50%", "0", "outer", at("middle();")],
        ["0.00%", "12.50%", "0", "outer", at("give_up();")],
    ]
    assert rows("test.bid", "-s.", "--by=line")[1][2:] == ["3", "innermost", at("MARK(marker);")]


def test_diff_matches_two_builds_by_name_and_compares_shares():
    for name, flags, counts in [("old", ["-O0"], [10, 20, 10]), ("new", [], [70, 30, 0])]:
        binary, recording = build(name, *flags), TimedRecording()
        index = recording.mapped(binary)
        for offset, count in zip(offsets(binary, "f", "Pi", "outer"), counts, strict=True):
            recording.sample([recording.frame(index, offset)], count, comm=name)
        recording.save(f"{name}.bid")
    assert rows("new.bid", "--diff=old.bid", "-s.") == [
        ["+45.00%", "25.00%", "70.00%", "+45.00%", "10", "70", "new", "f"],
        ["-25.00%", "25.00%", "0.00%", "-25.00%", "10", "0", "new", "outer"],
        ["-20.00%", "50.00%", "30.00%", "-20.00%", "20", "30", "new", "Pi"],
    ]
    pairs = bidprof("report", "new.bid", "--diff=old.bid", "-s.", "-ffolded").stdout
    assert pairs == "Pi 20 30\nf 10 70\nouter 10 0\n"
    empty = TimedRecording().save()
    assert "no samples to compare" in bidprof("report", "new.bid", "--diff", empty, status=1).stderr


@pytest.mark.parametrize(
    ("end", "share", "advice"),
    [
        (STOPPED, "75.0%", "25% of user stacks end in code that has neither .* most in lib.so"),
        (TABLES_UNREAD, "75.0%", "25% of user stacks end where .* not in memory yet"),
        (TOO_DEEP, "75.0%", "10 samples reached the limit of 200 user frames"),
        (WHOLE, "100.0%", None),
    ],
)
def test_the_share_of_whole_stacks_and_the_advice(end, share, advice):
    recording = TimedRecording().sample(["idle"], 60)
    frame = recording.frame(recording.binary("ab" * 20, path="/lib.so"), 1)
    recording.sample([frame], 30, end=WHOLE).sample([frame] * 200, 10, end=end)
    summary = folded(recording.save())[1]
    assert f", {share} of user stacks whole" in summary
    warnings = re.findall("warning: (.*)", summary)
    assert len(warnings) == bool(advice) and all(re.match(advice, it) for it in warnings)


def test_without_the_unwinder_the_share_is_judged_by_names():
    binary, recording = build("prog"), TimedRecording()
    index = recording.mapped(binary)
    main, leaf = (recording.frame(index, it) for it in offsets(binary, "main", "f"))
    recording.sample([main, leaf], 1, end=UNKNOWN).sample([leaf], 3, end=UNKNOWN)
    summary = folded(recording.save(), "-s.")[1]
    assert "about 25% of user stacks whole" in summary
    assert re.search("75% .* most in prog; .* kernel with CONFIG_UNWIND_USER_EH_FRAME", summary)
