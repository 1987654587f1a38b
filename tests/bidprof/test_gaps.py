# SPDX-License-Identifier: GPL-2.0
"""How reports show `[gap]`, and what they advise."""

import json
import re
from pathlib import Path

import pytest
from naming import build, offsets
from otlp import Request
from support import bidprof, folded, output
from timed_recordings import (
    BAD_TABLES,
    BUSY,
    GUESSED,
    NO_REGISTERS,
    NO_RULE,
    UNREADABLE,
    WHOLE,
    TimedRecording,
)


def test_a_gap_is_a_frame_of_its_own_in_every_format():
    recording = TimedRecording()
    main, leaf, gap = recording.generated("main"), recording.generated("leaf"), recording.gap()
    recording.sample([main, gap, leaf], 3, end=GUESSED).sample([gap, leaf], 2, at=0.003, end=BUSY)
    path, expected = recording.save(), {"main;[gap];leaf": 3, "[gap];leaf": 2}
    for name in ("out.otlp", "out.json", "out.pb.gz", "out.svg"):
        bidprof("report", path, "-o", name)

    assert folded(path)[0] == {f"thread;{stack}": count for stack, count in expected.items()}
    request = Request(Path("out.otlp").read_bytes())
    assert request.stacks(request.profiles[0]) == expected
    timeline = json.loads(Path("out.json").read_text())
    names = [frame["name"] for frame in timeline["shared"]["frames"]]
    stacks = timeline["profiles"][0]["samples"]
    assert {";".join(names[it] for it in stack) for stack in stacks if stack} == set(expected)
    traces = output("go", "tool", "pprof", "-traces", "out.pb.gz")
    assert re.search(r"3ms\s+leaf\s+\[gap\]\s+main\n", traces)
    assert re.search(r"2ms\s+leaf\s+\[gap\]\n-", traces)
    assert "[gap]" in Path("out.svg").read_text()
    callers = bidprof("report", path, "--callers=leaf").stdout
    assert "[gap]" in callers and "main" not in callers


def warnings(recording, *options):
    return re.findall("warning: (.*user stacks.*)", folded(recording.save(), *options)[1])


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (GUESSED, "have a gap in code that has no unwinding tables .* most in inner.so$"),
        (NO_RULE, "have a gap in code that has no unwinding tables .* most in inner.so$"),
        (BUSY, "end because the process's mappings were locked"),
        (BAD_TABLES, "end at unwinding tables that are wrong .* most in inner.so$"),
        (UNREADABLE, "end where the stack was not in memory"),
        (NO_REGISTERS, "are missing because the kernel was saving or replacing"),
    ],
)
def test_the_advice_gives_the_kernels_cause(end, cause):
    recording = TimedRecording()
    outer, inner = (
        recording.frame(recording.binary(digit * 40, path=path), 1)
        for digit, path in (("1", "/outer.so"), ("2", "/inner.so"))
    )
    frames = [outer] * (end == GUESSED) + [recording.gap()] + [inner] * (end != NO_REGISTERS)
    recording.sample([outer], 3, end=WHOLE).sample(frames, end=end)
    [warning] = warnings(recording)
    assert re.match(f"25% of user stacks {cause}", warning)


def test_a_java_option_is_advised_only_for_compiled_java():
    recording = TimedRecording()
    jvm = recording.frame(recording.binary("ab" * 20, path="/lib/libjvm.so"), 1)
    cut = [recording.gap(), recording.generated("compiled")]
    recording.sample([jvm], 1, end=WHOLE, comm="java").sample(cut, 6, end=NO_RULE, comm="java")
    recording.sample(cut, 2, end=NO_RULE, comm="python3", pid=2)
    recording.sample([cut[0], recording.generated("Interpreter")], end=NO_RULE, comm="java")
    assert warnings(recording) == [
        "60% of user stacks have a gap in Java code; run java with -XX:+PreserveFramePointer",
        "30% of user stacks have a gap in generated code that could not be followed",
    ]


def test_names_do_not_overrule_the_kernel():
    binary, recording = build("prog"), TimedRecording()
    index = recording.mapped(binary)
    main, leaf = (recording.frame(index, it) for it in offsets(binary, "main", "f"))
    recording.sample([main, recording.gap(), leaf], 3, end=GUESSED).sample([leaf], 1, end=WHOLE)
    assert ", 25.0% of user stacks whole" in folded(recording.save(), "-s.")[1]
