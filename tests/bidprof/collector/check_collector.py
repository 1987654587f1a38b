# SPDX-License-Identifier: GPL-2.0
"""`bidprof push` against the OpenTelemetry Collector's own receiver, on the loopback interface."""

import os
import shutil
import socket
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from harness import process, roots, settings
from naming import build, offsets
from otlp import Request
from support import bidprof, build_id
from timed_recordings import CLOCK, PROBE, WAITS, TimedRecording

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def receiver():
    chosen = settings.load()
    root = roots.unpack(chosen, "collector", roots.UNSTABLE, "amd64")
    program = chosen.build_dir("collector") / "receiver"
    # Debian's Go libraries form a GOPATH, so nothing is downloaded.
    environment = os.environ | {
        "GOROOT": str(root / "usr/lib/go"),
        "GOPATH": str(root / "usr/share/gocode"),
        "GO111MODULE": "off",
        "CGO_ENABLED": "0",
    }
    command = [root / "usr/bin/go", "build", "-o", program, HERE / "receiver.go"]
    process.run("Building the receiver", command, chosen.log("collector"), env=environment)
    return program


@pytest.fixture
def url(receiver, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    os.mkdir("day")
    os.mkdir("received")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([receiver, address, "received"], text=True, **pipes) as server:
        assert server.stdout.readline() == "listening\n"
        yield f"http://{address}"


def received():
    return [Request(path.read_bytes()) for path in sorted(Path("received").iterdir())]


def received_stacks():
    return sum((it.stacks(it.profiles[0]) for it in received()), Counter())


def test_names_build_ids_and_labels_arrive(url):
    binary = build("prog", "-g")
    recording = TimedRecording(labels=[("service.name", "größe")])
    frame = recording.frame(recording.mapped(binary), *offsets(binary, "marker"))
    recording.sample([frame, "vfs_read"], 4, comm="web", cgroup="/shop").save("day/a.bid")
    bidprof("push", "day", url, "-s.")
    [request] = received()
    [sample] = request.profiles[0].samples
    assert received_stacks() == {"outer;middle;innermost;vfs_read": 4}
    assert request.resources == [{"service.name": "größe", "host.name": "box"}]
    assert request.attributes(sample) == {"thread.name": "web", "process.linux.cgroup": "0::/shop"}
    mapping = request.tables.mapping_table[request.locations(sample)[1].mapping_index]
    assert request.attributes(mapping) == {"process.executable.build_id.gnu": build_id(binary)}


@pytest.mark.parametrize(("kind", "value"), [(CLOCK, 3), (WAITS, 1_500_000_000), (PROBE, 3)])
def test_each_kind_of_recording_arrives(url, kind, value):
    TimedRecording(kind).sample(["f"], 3, wait=0.5 if kind == WAITS else None).save("day/a.bid")
    bidprof("push", "day", url)
    assert received_stacks() == {"f": value}


def test_a_recording_that_the_recorder_wrote_arrives_whole(url):
    old = HERE.parent / "version1"
    shutil.copy(old / "sampled.bid", "day")
    bidprof("push", "day", url, "--store", old / "store")
    lines = (old / "sampled.folded").read_text().splitlines()
    expected = {it.split(";", 1)[1].rsplit(" ", 1)[0]: int(it.split()[-1]) for it in lines}
    assert received_stacks() == expected


def test_a_large_recording_arrives_in_parts(url):
    recording, names = TimedRecording(), [f"function_{it}" for it in range(40_000)]
    for name in names:
        recording.sample([name])
    recording.save("day/a.bid")
    bidprof("push", "day", url)
    assert len(received()) >= 3 and received_stacks() == Counter(names)


def test_nothing_is_lost_to_a_wrong_path_or_to_an_error(url):
    for name in "ab":
        TimedRecording().sample([name]).save(f"day/{name}.bid")
    assert "HTTP 404" in bidprof("push", "day", f"{url}/v1/profiles", status=1).stderr
    Path("busy").touch()
    Path("broken").touch()
    errors = bidprof("push", "day", url, status=1).stderr
    assert "HTTP 503 the queue is full" in errors and "HTTP 500" in errors
    assert received_stacks() == {"b": 1}
    bidprof("push", "day", url)
    assert received_stacks() == {"a": 1, "b": 1}
