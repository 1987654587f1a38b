# SPDX-License-Identifier: GPL-2.0
"""The stacks of threads that do not run, and wall time. See scenarios/threads.sh."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from guests import samples
from otlp import Request
from support import bidprof, folded, output
from test_record_stacks import has_unwinder, needs_unwinder

WAIT = r";\[waiting( for a CPU)?\]"


def entries(guest, name):
    guest.log(name)
    return guest.text(f"{name}.txt").split("\n\n")


def printed_stacks(guest, name):
    guest.log(name)
    lines = (line.rsplit(" ", 1) for line in guest.text(f"{name}.txt").splitlines())
    return {stack: int(count) for stack, count in lines}


def report(guest, name, *options, status=0):
    guest.log(name)
    store = ["--store", guest.out / "store"]
    return bidprof("report", guest.out / f"{name}.bid", *store, *options, status=status)


def in_order(*names):
    return re.compile(".*".join(rf"\b{name}\b" for name in names), re.DOTALL)


@needs_unwinder
def test_equal_stacks_share_an_entry_and_d_state_comes_first(guest):
    pid = int(guest.text("mixed_pid"))
    blocked, main, workers = entries(guest, "mixed")
    assert re.match(r"1 thread in uninterruptible sleep \(D\) for .*: parent\n", blocked)
    assert in_order("kernel_clone", "vfork", "await_child").search(blocked)
    assert re.match(rf"1 thread sleeping \(S\) .*: threads\n  pid {pid}\n", main)
    assert in_order("pause", "main", "_start").search(main)
    heading, ids, *_ = workers.split("\n")
    assert re.fullmatch(r"51 threads sleeping \(S\) for .*: \\u\{1b\}\[2J\\nevil, worker", heading)
    first, last = map(int, re.fullmatch(rf"  pid {pid}; tid (\d+)-(\d+)", ids).groups())
    assert last - first == 50
    assert re.search(r"\[kernel\] .*sys_pause\n.*threads +await_work\n", workers, re.DOTALL)
    assert "53 threads, 100.0% of user stacks whole" in guest.log("mixed")


@needs_unwinder
def test_the_length_of_a_wait_is_shown(guest):
    for entry in entries(guest, "mixed"):
        waited = float(re.search(r" for ([\d.]+) s", entry)[1])
        assert 2 <= waited <= int(guest.text("mixed_seconds")) + 1


def test_no_thread_is_woken(guest):
    assert guest.text("switches_before") == guest.text("switches_after") != ""


@needs_unwinder
def test_a_kept_recording_gives_the_same_text_and_every_format(guest):
    assert report(guest, "mixed", "-f", "stacks").stdout == guest.text("mixed.txt")
    assert samples(guest.stacks("mixed"), "^worker;.*;await_work;") == 50
    assert re.search(r"\b50  worker", report(guest, "mixed", "--by", "comm").stdout)
    for name in ("out.svg", "out.pb.gz", "out.json", "out.otlp"):
        report(guest, "mixed", "-o", name)
    request = Request(Path("out.otlp").read_bytes())
    assert request.kind(request.profiles[0].sample_type) == "threads:count"
    assert request.stacks(request.profiles[0]).total() == 53


@needs_unwinder
def test_a_deleted_binary_in_a_container(guest):
    stacks = printed_stacks(guest, "boxed")
    assert samples(stacks, ";await_work;pause;") == 3 and samples(stacks, ";main;pause;") == 1
    assert sum(stacks.values()) == 4


@needs_unwinder
@pytest.mark.parametrize(
    ("heading", "reason"),
    [
        (r"sleeping \(S\).*: kthreadd", "a kernel thread"),
        (r"exited \(Z\)", "the thread has exited"),
        (r"stopped \(T\).*: compat", "a 32-bit program"),
    ],
)
def test_a_thread_without_a_user_stack_shows_the_reason(guest, heading, reason):
    entry = next(it for it in entries(guest, "everything") if re.match(f".*{heading}", it))
    assert entry.rstrip().endswith(f"(no user stack: {reason})")
    assert ("[gap]" in entry) == ("32-bit" in reason)


@needs_unwinder
def test_stuck_processes_cost_only_their_own_names(guest):
    stacks = printed_stacks(guest, "stuck")
    assert int(guest.text("stuck_seconds")) < 12
    assert guest.log("stuck").count("its file system did not answer in time") == 10
    assert samples(stacks, r"^worker;.*;await_work;pause;") == 2
    assert samples(stacks, r"^worker;.*;[0-9a-f]{40}\+0x\w+;pause;") == 10
    assert samples(stacks, r"^holder;.*;hold_lock;.*;mem_rw;") == 1
    assert samples(stacks, r"^threads;.*;main;lock_mappings;.*;vm_mmap_pgoff") == 1


def test_what_is_missing_is_named(guest):
    expected = "needs root or CAP_SYS_ADMIN" if has_unwinder else "lacks bpf_unwind_task_stack()"
    assert expected in guest.log("stacks_capable", status=1)


def test_without_the_privilege_a_blocked_thread_keeps_its_marker(guest):
    assert "whose stack could not be taken" in guest.log("waits_capable")
    waits = [it for it in guest.read("waits_capable").samples if it.comm == "worker"]
    assert len(waits) == 50 and all("before the recording" in it.frames[-1].name for it in waits)


def test_running_and_waiting_add_up_for_each_thread(guest):
    seconds = guest.read("wall").duration / 1e9
    heading, *rows = map(str.split, report(guest, "wall", "--by", "thread").stdout.splitlines())
    assert heading == ["self", "total", "seconds", "running", "waiting", "pid", "tid", "comm"]
    assert sorted(row[-1] for row in rows) == ["alternating", "busy", "busy", "threads", "worker"]
    running = Counter()
    for row in rows:
        assert float(row[3]) + float(row[4]) == pytest.approx(seconds, rel=0.05), row
        running[row[-1]] += float(row[3])
    # They share one CPU, with each other and with bidprof.
    assert 0.6 * seconds < running.total() < 1.02 * seconds
    assert running["worker"] == 0 < running["alternating"] < running["busy"]


@needs_unwinder
def test_each_kind_of_wait_has_its_frame(guest):
    stacks = guest.stacks("wall")
    assert samples(stacks, r"^worker;.*;await_work;pause;.*\[waiting\];") == samples(
        stacks, "^worker"
    )
    assert samples(stacks, r"^busy;.*;compute;\[waiting for a CPU\]") > 100_000
    assert samples(stacks, r"^busy;.*;compute$") > 100_000
    assert samples(stacks, r"^busy;.*\[waiting\]") == 0
    assert samples(stacks, r"^alternating;.*;usleep;.*\[waiting\];.*nanosleep") > 50_000


def test_every_format_tells_running_from_waiting(guest):
    stacks, summary = guest.report("wall")
    waiting = samples(stacks, WAIT)
    expected = pytest.approx({"waiting": waiting, "running": stacks.total() - waiting}, rel=0.001)
    assert re.search(r"of [\d.]+ ms running and [\d.]+ m?s waiting", summary)
    for name in ("out.svg", "out.pb.gz", "out.json", "out.otlp"):
        report(guest, "wall", "-o", name)

    request, by_state = Request(Path("out.otlp").read_bytes()), Counter()
    [profile] = request.profiles
    assert request.kind(profile.sample_type) == "wall:nanoseconds"
    for sample in profile.samples:
        by_state[request.attributes(sample)["bidprof.state"]] += sample.values[0] / 1000
    assert by_state == expected

    tags = output("go", "tool", "pprof", "-tags", "-unit=us", "out.pb.gz")
    by_state = re.findall(r"([\d.]+)us \(.*\): (running|waiting)$", tags, re.MULTILINE)
    assert {state: float(time) for time, state in by_state} == expected

    assert re.search(r"<title>\[waiting\] .*hsl\(265,", Path("out.svg").read_text())
    timelines = json.loads(Path("out.json").read_text())["profiles"]
    lengths = [it["endValue"] for it in timelines]
    assert lengths == pytest.approx([guest.read("wall").duration] * 5, rel=0.05)


def test_wall_time_is_packed_sliced_and_compared_like_any_other(guest):
    stacks, path = guest.stacks("wall"), guest.out / "wall.bid"
    bidprof("pack", path, "--store", guest.out / "store", "-o", "packed.bid")
    assert folded("packed.bid")[0] == stacks
    part = folded("packed.bid", "--from", "0.05", "--to", "0.15")[0]
    assert part.total() == pytest.approx(5 * 100_000, rel=0.05)
    assert "+0.00%" in report(guest, "wall", "--diff", "packed.bid").stdout
    error = report(guest, "wall", guest.out / "waits_capable.bid", status=1).stderr
    assert "running or waiting (--wall), but" in error
    assert (
        "one recording from `bidprof stacks`" in report(guest, "wall", "-fstacks", status=1).stderr
    )
