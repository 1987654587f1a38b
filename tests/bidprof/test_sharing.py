# SPDX-License-Identifier: GPL-2.0
"""`bidprof pack` and `bidprof push`."""

import email.utils
import os
import random
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from naming import INLINED, build, function_range, names, offsets, record_places, sample_each
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceResponse,
)
from receiver import HANG_UP, Receiver
from recordings import block, encode
from support import BIDPROF, bidprof, output
from timed_recordings import TimedRecording

PACKED_NAMES = 17


@pytest.mark.parametrize("version", [1, 2])
def test_a_packed_recording_needs_no_other_file(version):
    binary = build("symbols/prog", "-g")
    places = offsets(binary, "marker", "f")
    if version == 1:
        record_places(binary, places)
    else:
        recording = TimedRecording()
        sample_each(recording, recording.mapped(binary), places)
    views = [["--by=line"], ["-ffolded"], *([["--pid=1", "--by=process"]] * (version - 1))]
    before = [bidprof("report", "test.bid", "-ssymbols", *view).stdout for view in views]
    bidprof("pack", "test.bid", "-ssymbols", "-o", "packed.bid")
    shutil.rmtree("symbols")
    bidprof("pack", "packed.bid", "-o", "again.bid")
    for file in ("packed.bid", "again.bid"):
        assert [bidprof("report", file, *view).stdout for view in views] == before
        assert names(file)[0] == [INLINED, ["f"]]
    assert names("test.bid")[0] == [None, None]


def test_what_a_pack_lacks_is_said_and_can_be_added_later():
    binary = build("debug/prog", "-g")
    output("objcopy", "-S", binary, build("symbols/prog"))
    places = [*offsets(binary, "marker"), function_range(binary, "outer").start]
    packing = bidprof("pack", record_places(binary, places), "-ssymbols", "-o", "packed.bid")
    assert "stripped; need its debug file" in packing.stderr
    report = bidprof("report", "packed.bid")
    assert report.stdout.count("prog") == 1 and "stripped; need its debug file" in report.stderr
    assert names("packed.bid", "-sdebug")[0] == [INLINED, ["outer"]]


def test_pack_does_not_overwrite_its_input():
    recording = TimedRecording().sample(["f"]).save()
    assert "recording itself" in bidprof("pack", recording, "-o", recording, status=1).stderr


def test_bad_names_in_a_pack_cost_a_warning_and_stay_text():
    def report(content):
        recording = TimedRecording()
        recording.data += block(PACKED_NAMES, encode(content))
        recording.sample([recording.frame(recording.binary("ab" * 20), 1)])
        return bidprof("report", recording.save(), "-ffolded")

    sound = encode(2, "a\x1b\n", "", 1, 0, 0, 1, 0, 1, 7)
    assert report(sound).stdout == "thread;a\\u{1b}\\n 1\n"
    assert "packed into test.bid are damaged" in report(sound[:-1]).stderr
    rng = random.Random(1)
    for _ in range(50):
        damaged = bytearray(sound)
        damaged[rng.randrange(len(sound))] = rng.choice([0, 1, 2, 9, 127, 255])
        assert report(bytes(damaged)).stdout.endswith(" 1\n")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    os.mkdir("day")
    with Receiver() as receiver:
        yield receiver


def finish(name):
    """As the recorder does, once a file is whole."""
    TimedRecording().sample([name]).save(f"day/{name}.bid.part")
    os.rename(f"day/{name}.bid.part", f"day/{name}.bid")


def follow(server):
    command = [BIDPROF, "push", "day", server.url, "--follow"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_each_finished_recording_is_sent_once(server, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", 'X-Scope-OrgID=shop, Authorization=A%20"b\\')
    binary, recording = build("symbols/prog"), TimedRecording(labels=[("zone", "north")])
    recording.sample([recording.frame(recording.mapped(binary), *offsets(binary, "f"))])
    recording.save("day/a.bid")
    finish("b")
    TimedRecording().save("day/empty.bid")
    TimedRecording().sample(["unfinished"]).save("day/c.bid.part")
    server.start()
    bidprof("push", "day", server.url, "-ssymbols")
    finish("d")
    bidprof("push", "day", f"{server.url}/own/path")

    assert server.stacks() == ["f", "b", "d"] and Path("day/a.bid").exists()
    first, _, last = server.requests
    assert (first.path, last.path) == ("/v1development/profiles", "/own/path")
    assert first.resources[0]["zone"] == "north"
    expected = {
        "Content-Type": "application/x-protobuf",
        "Content-Encoding": "gzip",
        "X-Scope-OrgID": "shop",
        "Authorization": 'A "b\\',
    }
    assert {key: first.headers[key] for key in expected} == expected


def test_recordings_wait_while_the_server_is_away(server):
    finish("a")
    with follow(server) as pusher:
        assert "recordings wait on disk" in pusher.stderr.readline()
        finish("b")
        server.start()
        server.wait_for(2)
        finish("c")
        errors = pusher.communicate(timeout=120)[1]
    assert server.stacks() == ["a", "b", "c"] and pusher.returncode == 0 and "is back" in errors


def test_what_waits_at_the_end_is_sent_by_the_next_run(server):
    finish("a")
    with follow(server) as pusher:
        assert "0 refused, 1 waiting" in pusher.communicate(timeout=120)[1]
    assert pusher.returncode == 1
    server.start()
    bidprof("push", "day", server.url)
    assert server.stacks() == ["a"]


def test_the_recorder_waits_for_what_is_left_to_be_sent(server):
    finish("a")
    server.start()
    # It stops at the missing object, before it asks anything of the kernel.
    options = ["-a", "--bpf=absent.o", "--rotate=1", "--push", server.url]
    errors = bidprof("record", "-o", "day", *options, status=1).stderr
    assert server.stacks() == ["a"] and "1 recording pushed" in errors and "absent.o" in errors
    assert "pushed" not in bidprof("record", "-o", "never-made", *options, status=1).stderr


@pytest.mark.parametrize("answer", [(429, {}, b""), (502, {}, b""), (504, {}, b""), HANG_UP])
def test_the_same_request_is_tried_again(server, answer):
    finish("a")
    server.start(answer)
    bidprof("push", "day", server.url)
    first, second = server.requests
    assert first.message == second.message and second.time - first.time >= 0.5


def test_retry_after_is_kept_to(server):
    finish("a")
    later = email.utils.formatdate(time.time() + 600, usegmt=True)
    server.start((503, {"Retry-After": "2"}, b""), (503, {"Retry-After": later}, b""))
    assert "1 waiting" in bidprof("push", "day", server.url, status=1).stderr
    first, second = server.requests
    assert second.time - first.time >= 2


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((400, {}, b"\x08\x03\x12\x08bad data"), "HTTP 400 bad data"),
        ((500, {}, b"no \x1bluck\n"), r"HTTP 500 no \u{1b}luck"),
        ((308, {"Location": "/elsewhere"}, b""), "HTTP 308"),
        ((503, {}, bytes(5 << 20)), "the answer passes 4 MiB"),
    ],
    ids=["400", "500", "308", "huge"],
)
def test_a_refusal_is_final_and_holds_up_nothing(server, answer, cause):
    finish("a")
    finish("b")
    server.start(answer)
    assert cause in bidprof("push", "day", server.url, status=1).stderr
    bidprof("push", "day", server.url)
    assert server.stacks() == ["a", "b"] and Path("day/a.bid").exists()


def test_a_partial_success_is_said_and_not_tried_again(server):
    finish("a")
    partial = {"rejected_profiles": 1, "error_message": "too old"}
    server.start(
        (200, {}, ExportProfilesServiceResponse(partial_success=partial).SerializeToString())
    )
    assert "the server says: too old" in bidprof("push", "day", server.url).stderr
    assert server.stacks() == ["a"]


def test_bad_input_is_named(server, monkeypatch):
    server.start()
    assert "expected an http://" in bidprof("push", "day", "collector:4318", status=2).stderr
    assert "not a folder" in bidprof("push", "typo", server.url, status=1).stderr
    Path("day/a.bid").write_text("junk")
    finish("b")
    assert "not a bidprof recording" in bidprof("push", "day", server.url, status=1).stderr
    assert server.stacks() == ["b"]
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "a=b%0D%0AInjected: 1")
    assert "must be like KEY=VALUE" in bidprof("push", "day", server.url, status=1).stderr
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_HEADERS")
    monkeypatch.setenv("PATH", "/absent")
    assert "needs the program curl" in bidprof("push", "day", server.url, status=1).stderr
