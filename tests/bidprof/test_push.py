# SPDX-License-Identifier: GPL-2.0
"""`bidprof push`, against a server whose answers each test chooses."""

import email.utils
import os
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
from naming import build, offsets
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceResponse,
)
from receiver import HANG_UP, OK, Receiver
from support import BIDPROF, bidprof
from timed_recordings import TimedRecording

HTML = {"Content-Type": "text/html; charset=utf-8"}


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


def listed(name):
    path = Path("day", name)
    return path.read_text().split() if path.exists() else []


def partial_success(**fields):
    body = ExportProfilesServiceResponse(partial_success=fields).SerializeToString()
    return 200, {"Content-Type": "application/x-protobuf"}, body


def save_many(stacks, name_length=1, threads=1):
    """Returns how many samples each function has."""
    recording, names = TimedRecording(), [str(it).ljust(name_length, "x") for it in range(stacks)]
    for name in names:
        for thread in range(threads):
            recording.sample([name], comm=f"t{thread}")
    recording.save("day/many.bid")
    return Counter(dict.fromkeys(names, threads))


def total(requests):
    sums = Counter()
    for request in requests:
        sums.update(request.stacks(request.profiles[0]))
    return sums


def follow(server):
    command = [BIDPROF, "push", "day", server.url, "--follow"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_each_finished_recording_is_sent_once(server, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", 'X-Scope-OrgID=shop, Authorization=A%20"b\\')
    binary, recording = build("symbols/prog"), TimedRecording(labels=[("zone", "north")])
    recording.sample([recording.frame(recording.mapped(binary), *offsets(binary, "f"))])
    recording.save("day/a.bid")
    finish("b")
    TimedRecording().save("day/idle.bid")
    Path("day/empty.bid").touch()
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
        ((401, {}, b"token expired"), "HTTP 401 token expired"),
        ((403, {}, b""), "HTTP 403"),
        ((404, {}, b"404 page not found\n"), "HTTP 404 404 page not found"),
        ((308, {"Location": "/elsewhere"}, b""), "HTTP 308"),
        ((200, HTML, b"<html>Sign in</html>"), "not OTLP's"),
        ((200, {}, b"healthy"), "not OTLP's"),
        ((400, HTML, b"<html>plain HTTP request was sent to HTTPS port"), "HTTPS port"),
        ((400, {}, b"Client sent an HTTP request to an HTTPS server.\n"), "HTTPS server"),
    ],
)
def test_a_wrong_address_or_token_stops_the_push_and_marks_nothing(server, answer, cause):
    finish("a")
    finish("b")
    server.start(answer)
    errors = bidprof("push", "day", server.url, status=1).stderr
    assert cause in errors and "0 refused, 2 waiting" in errors and server.stacks() == ["a"]
    bidprof("push", "day", server.url)
    assert server.stacks() == ["a", "a", "b"]


def test_a_wrong_token_stops_a_pusher_that_follows(server):
    finish("a")
    server.start((401, {}, b""))
    with follow(server) as pusher:
        assert "HTTP 401" in pusher.stderr.readline()
        finish("b")
        assert "2 waiting" in pusher.communicate(timeout=120)[1]
    assert server.stacks() == ["a"] and pusher.returncode == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((500, {}, b"no \x1bluck\n"), r"HTTP 500 no \u{1b}luck"),
        ((503, {}, bytes(5 << 20)), "the answer passes 4 MiB"),
    ],
    ids=["500", "huge"],
)
def test_a_failure_of_the_server_leaves_the_file_to_the_next_run(server, answer, cause):
    finish("a")
    finish("b")
    server.start(answer)
    with follow(server) as pusher:
        server.wait_for(2)
        errors = pusher.communicate(timeout=120)[1]
    assert cause in errors and "0 refused, 1 waiting" in errors and server.stacks() == ["a", "b"]
    bidprof("push", "day", server.url)
    assert server.stacks() == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((400, {}, b"\x08\x03\x12\x08bad data"), "HTTP 400 bad data"),
        ((413, {}, b""), "HTTP 413"),
        (partial_success(rejected_profiles=1, error_message="too old"), "says: too old"),
    ],
)
def test_a_refused_file_is_kept_apart_and_holds_up_nothing(server, answer, cause):
    finish("a")
    finish("b")
    server.start(answer)
    errors = bidprof("push", "day", server.url, status=1).stderr
    assert cause in errors and "1 refused, 0 waiting" in errors
    assert (listed(".refused"), listed(".pushed")) == (["a.bid"], ["b.bid"])
    assert "lists 1 refused recording" in bidprof("push", "day", server.url).stderr
    assert server.stacks() == ["a", "b"]
    os.remove("day/.refused")
    bidprof("push", "day", server.url)
    assert server.stacks() == ["a", "b", "a"]


def test_a_warning_of_the_server_is_passed_on(server):
    finish("a")
    server.start(partial_success(error_message="deprecated"))
    assert "the server says: deprecated" in bidprof("push", "day", server.url).stderr
    assert listed(".pushed") == ["a.bid"]


def test_a_file_that_is_deleted_while_it_waits_shows_in_the_status(server):
    finish("a")
    finish("b")
    server.start(lambda _: os.remove("day/b.bid") or OK)
    assert "b.bid was deleted before" in bidprof("push", "day", server.url, status=1).stderr


def test_two_pushers_send_each_file_once(server):
    names = [f"{number:02}" for number in range(12)]
    for name in names:
        finish(name)
    server.start(default=lambda _: time.sleep(0.02) or OK)
    pushers = [subprocess.Popen([BIDPROF, "push", "day", server.url]) for _ in range(2)]
    assert [it.wait(timeout=120) for it in pushers] == [0, 0]
    assert server.stacks() == names and len(listed(".pushed")) == len(names)


def test_what_cannot_be_noted_is_not_sent_twice_in_one_run(server):
    finish("a")
    os.mkdir("day/.pushed.new")
    server.start()
    with follow(server) as pusher:
        assert "cannot note" in pusher.stderr.readline()
        os.rmdir("day/.pushed.new")
        pusher.communicate(timeout=120)
    assert server.stacks() == ["a"] and listed(".pushed") == ["a.bid"]


@pytest.mark.parametrize(
    "shape", [{"stacks": 8100, "threads": 2}, {"stacks": 700, "name_length": 4000}], ids=str
)
def test_requests_fit_pyroscopes_limits(server, shape):
    expected = save_many(**shape)
    server.start()
    bidprof("push", "day", server.url)
    assert total(server.requests) == expected
    profiles = [it.profiles[0] for it in server.requests]
    assert max(len(it.samples) for it in profiles) <= 16_000
    assert max(it.message.ByteSize() for it in server.requests) <= 1 << 20
    # It takes profiles of one millisecond for copies.
    assert len({it.time_unix_nano // 10**6 for it in profiles}) == len(profiles)
    assert len({it.profile_id for it in profiles}) == len(profiles)


def test_a_stack_that_many_threads_share_counts_for_each_as_in_pprof(server):
    recording, frames = TimedRecording(), [f"f{it}" for it in range(500)]
    for thread in range(2500):
        recording.sample(frames, comm=f"t{thread}")
    recording.save("day/a.bid")
    server.start()
    bidprof("push", "day", server.url)
    counts = [len(it.profiles[0].samples) for it in server.requests]
    assert sum(counts) == 2500 and max(counts) * len(frames) <= 1 << 20


def test_a_request_that_is_too_large_is_halved_and_no_part_is_sent_twice(server):
    def limited(request):
        return OK if len(request.profiles[0].samples) <= 3 else (413, {}, b"")

    expected = save_many(12)
    server.start(limited, limited, limited, (401, {}, b""), default=limited)
    assert "1 waiting" in bidprof("push", "day", server.url, status=1).stderr
    assert total(server.accepted()).total() == 3
    assert listed(".partly-pushed") == ["3", "1", "many.bid"]
    bidprof("push", "day", server.url)
    assert total(server.accepted()) == expected and not listed(".partly-pushed")


@pytest.mark.parametrize(
    ("specific", "expected"),
    [("", "general"), (" ", "general"), (" Key = a%2Cb=c% ,\r\n", "a,b=c%"), ("Key=", "")],
)
def test_which_headers_are_sent(server, monkeypatch, specific, expected):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Key=general")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROFILES_HEADERS", specific)
    finish("a")
    server.start()
    bidprof("push", "day", server.url)
    assert server.requests[0].headers.get_all("Key") == [expected]


def test_bad_input_is_named(server, monkeypatch):
    server.start()
    assert "expected an http://" in bidprof("push", "day", "collector:4318", status=2).stderr
    assert "not a folder" in bidprof("push", "typo", server.url, status=1).stderr
    Path("day/a.bid").write_text("junk")
    finish("b")
    assert "not a bidprof recording" in bidprof("push", "day", server.url, status=1).stderr
    assert server.stacks() == ["b"]
    for headers in ("a=secret%0D%0AInjected: 1", "Key: secret", '"a=secret"', "a=secret\udcff"):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", headers)
        errors = bidprof("push", "day", server.url, status=1).stderr
        assert "error: OTEL_EXPORTER_OTLP_HEADERS" in errors and "secret" not in errors
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_HEADERS")
    monkeypatch.setenv("PATH", "/absent")
    assert "needs the program curl" in bidprof("push", "day", server.url, status=1).stderr
