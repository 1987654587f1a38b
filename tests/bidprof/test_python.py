# SPDX-License-Identifier: GPL-2.0
"""Python's frames, against the interpreter's own view. See scenarios/python.sh."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from chains import GAP
from guests import samples
from otlp import Request
from reading import PYTHON, WHOLE, Read
from support import PROGRAMS, bidprof, output
from test_record_stacks import has_unwinder, needs_unwinder

SHAPES = {
    "callback": "<module>;main;sort;compare",
    "generator": "<module>;main;consume;produce",
    "coroutine": "<module>;main;serve;fetch",
    "method": "<module>;main;shop;Cart.__init__;Cart.total",
    "thread": "Thread._bootstrap;Thread._bootstrap_inner;Thread.run;in_thread",
    "child": "<module>;main;in_child",
    "sub": "<module>;main;in_subinterpreter;<module>",
}


@pytest.fixture
def version():
    return (3, 13)


def python_frames(sample):
    return [[it.name, it.path, it.offset] for it in sample.frames if it.kind == PYTHON]


def has_gap(sample):
    return any(it.name == GAP for it in sample.frames)


def marks(guest, name):
    """Each sample with the interpreter's view, which lacks the innermost function, `mark`."""
    truths = map(json.loads, guest.text(f"python_{name}.truth").splitlines())
    taken = [it for it in guest.read(f"python_{name}").samples if it.comm != "bash"]
    taken.sort(key=lambda it: it.time)
    return list(zip(taken, truths, strict=True))


def is_subsequence(part, whole):
    rest = iter(whole)
    return all(it in rest for it in part)


def line_of(script, text):
    lines = (PROGRAMS / "python" / script).read_text().splitlines()
    [number] = (number for number, line in enumerate(lines, 1) if text in line)
    return number


@needs_unwinder
def test_the_standard_library_has_the_interpreters_own_functions_and_lines(guest):
    counts = Counter()
    for sample, truth in marks(guest, "library"):
        frames = python_frames(sample)[1:]
        is_honest = has_gap(sample) and is_subsequence(frames, truth)
        counts["equal" if frames == truth else "gap" if is_honest else "false"] += 1
        counts["frames"] += len(truth)
    print(counts)
    assert counts["equal"] > 500 and counts["gap"] <= counts["equal"] / 100 and not counts["false"]


@needs_unwinder
def test_a_code_object_at_a_reused_address_has_its_own_name_file_and_line(guest):
    pairs = marks(guest, "reuse")
    assert len(pairs) == 401
    for sample, truth in pairs:
        assert python_frames(sample)[1:] == truth and sample.end == WHOLE


@needs_unwinder
def test_256_frames_are_kept_and_more_than_the_limit_leave_a_gap(guest):
    *within, (deep, truth) = marks(guest, "depth")
    for sample, expected in within:
        assert python_frames(sample)[1:] == expected and len(expected) == 255
    assert python_frames(deep)[1:] == truth[:516] and deep.end != WHOLE
    assert samples(guest.stacks("python_depth"), r"\[gap\](;depth.<locals>.recurse){516};mark") == 1


@needs_unwinder
@pytest.mark.parametrize("way", SHAPES)
@pytest.mark.parametrize("name", ["shapes", "boxed", "perf"])
def test_samples_at_any_instruction_have_the_right_callers(guest, version, name, way):
    if name == "perf" and version < (3, 12) or way == "sub" and version < (3, 13):
        pytest.skip("this version of Python lacks it")
    taken = [it for it in guest.read(f"python_{name}").samples if it.comm == way]
    stacks = Counter(";".join(it[0] for it in reversed(python_frames(each))) for each in taken)
    right = re.escape(SHAPES[way]) + ";spin(;add|;name_thread.*)?"
    assert samples(stacks, f"^{right}$") == len(taken) >= 30, stacks
    assert not any(it.path == "[jit]" for sample in taken for it in sample.frames[1:])
    assert sum(it.end == WHOLE for it in taken) >= 0.9 * len(taken)


@needs_unwinder
def test_samples_at_any_instruction_of_a_call_from_c_have_no_false_frame(guest):
    taken = [it for it in guest.read("python_shapes").samples if it.comm == "alternate"]
    stacks = Counter(";".join(it[0] for it in reversed(python_frames(each))) for each in taken)
    right = r"^<module>;main;alternate(;take_(\w+)(;\2)?|;name_thread.*)?$"
    assert samples(stacks, right) == len(taken) >= 100, stacks


@needs_unwinder
def test_other_libraries_stand_between_their_python_frames(guest):
    taken = [it for it in guest.read("python_shapes").samples if it.comm == "callback"]
    between = (
        r"compare( python\S+)+( _ctypes\S+)+( libffi\S+)+( libc\S+)+( libffi\S+)+( _ctypes\S+)+"
    )
    whole = [it for it in taken if it.end == WHOLE]
    assert len(whole) >= 0.9 * len(taken)
    for sample in whole:
        names = (it.name if it.kind == PYTHON else Path(it.path).name for it in sample.frames)
        assert re.search(between + r"( python\S+)+ sort main <module> python", " ".join(names))


@needs_unwinder
def test_the_interpreter_is_folded_unless_all_frames_are_asked_for(guest):
    folded, every = guest.stacks("python_shapes"), guest.stacks("python_shapes", "--all-frames")
    count = samples(folded, "^generator;")
    assert samples(folded, r"^generator;.*;<module>;main;consume;produce;spin\b") == count > 0
    assert samples(folded, "^generator;_start;") >= 0.9 * count
    evaluator = "_PyEval_EvalFrameDefault"
    assert not samples(folded, f"^generator;.*{evaluator}")
    in_order = f"{evaluator};.*<module>;main;consume;.*{evaluator};.*produce;spin"
    assert samples(every, f"^generator;.*{in_order}") >= 0.9 * count
    assert samples(folded, "^callback;.*;sort;.*;qsort.*;compare;spin") > 0


@needs_unwinder
def test_every_format_has_the_names_of_a_deleted_script(guest):
    def report(*options):
        recording = guest.out / "python_shapes.bid"
        return bidprof("report", recording, "--store", guest.out / "store", *options).stdout

    hottest = report("--lines", "spin").splitlines()[1]
    assert hottest.endswith(f"/shapes.py:{line_of('shapes.py', 'add(total, number)')}")
    assert re.search(r"shapes.py +Cart.total$", report(), re.MULTILINE)
    assert "<title>&lt;module&gt; " in report("-f", "svg")
    frames = json.loads(report("-f", "speedscope"))["shared"]["frames"]
    assert any(it["name"] == "Cart.total" and it["file"].endswith("/shapes.py") for it in frames)
    report("-o", "profile.pb.gz")
    line = line_of("shapes.py", "spin(self.name)")
    assert f"shapes.py:{line}" in output("go", "tool", "pprof", "-raw", "profile.pb.gz")

    report("-o", "request.otlp")
    request = Request(Path("request.otlp").read_bytes())
    kinds = {}
    for location in request.tables.location_table[1:]:
        for it in location.lines:
            name = request.strings[request.tables.function_table[it.function_index].name_strindex]
            kinds[name, it.line] = request.attributes(location)["profile.frame.type"]
    assert kinds["Cart.total", line] == "cpython"
    assert kinds["_PyEval_EvalFrameDefault", 0] == "native"


@needs_unwinder
@pytest.mark.parametrize("name", ["waits", "wall", "stacks"])
def test_blocked_threads_have_the_interpreters_own_view(guest, name):
    truth = json.loads(guest.text("python_hung.truth"))
    taken = guest.read(f"python_{name}").samples
    assert {str(it.tid): python_frames(it) for it in taken if it.tid != it.pid} == truth
    sleeps = [it for it in taken if it.tid == it.pid]
    assert len(sleeps) >= (1 if name == "stacks" else 5)
    assert all([it[0] for it in python_frames(each)] == ["main", "<module>"] for each in sleeps)
    assert all(it.end == WHOLE for it in taken)


@needs_unwinder
def test_stacks_groups_python_threads_and_shows_their_lines(guest):
    line = line_of("hung.py", "def checkout") + 1
    entry = rf"40 threads sleeping.*\n(.+\n)+ +hung.py +checkout at \S+/hung.py:{line}\n +threading"
    assert re.search(entry, guest.text("python_stacks.txt"))


@needs_unwinder
@pytest.mark.parametrize("name", ["python_busy", "python_busy_limited"])
def test_stacks_has_the_frames_of_a_running_thread(two_cpus, name):
    [main] = (it for it in two_cpus.read(name).samples if it.tid == it.pid)
    names = ";".join(it[0] for it in reversed(python_frames(main)))
    assert re.fullmatch("<module>;main;count(;step)?", names) and main.end == WHOLE


@needs_unwinder
def test_a_stuck_process_has_its_python_frames(guest):
    guest.log("python_stuck")
    for expected in (
        "healthy;.*;<module>;healthy;wait;",
        "locked;.*;<module>;locked;map_page;.*;vm_mmap_pgoff",
        r"paged;.*;<module>;\[gap\];wait;",
    ):
        assert re.search(f"^{expected}", guest.text("python_stuck.txt"), re.MULTILINE)


@needs_unwinder
def test_a_forged_interpreter_costs_only_its_own_names(guest):
    taken = Read(guest.out / "python_forged.bid").samples
    names = {it.comm: [frame[0] for frame in python_frames(it)] for it in taken}
    assert names.pop("intact") == ["inner", "middle", "main", "<module>"]
    assert names.pop("unreadable") == ["inner", "main", "<module>"]
    assert names.pop("huge") == ["inner", "huge".ljust(1024, "\0"), "main", "<module>"]
    for name in ("first", "second"):
        assert names.pop(name) == ["inner", name, "main", "<module>"]
    assert set(names.pop("frames")) <= {"middle"}
    assert names == {"runtime": [], "interpreters": [], "threads": []}
    assert {it.comm for it in taken if not has_gap(it)} == {"intact", "huge", "first", "second"}
    assert "% of user stacks lack Python frames" in guest.report("python_forged")[1]


@pytest.mark.parametrize(
    "name, cause",
    [
        (
            "walked" if has_unwinder else "shapes",
            "need a kernel with CONFIG_UNWIND_USER_EH_FRAME=y",
        ),
        ("future", "need CPython 3.11 to 3.14, and this is 3.99"),
    ],
)
def test_python_that_cannot_be_read_keeps_its_native_frames_and_says_why(guest, name, cause):
    stacks, summary = guest.report(f"python_{name}")
    message = f"has only native frames: Python frames {cause}"
    assert message in guest.log(f"python_{name}") and message in summary
    assert samples(stacks, "_PyEval_EvalFrameDefault") > 0 and not samples(stacks, "<module>")
