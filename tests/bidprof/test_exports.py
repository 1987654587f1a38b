# SPDX-License-Identifier: GPL-2.0
"""The formats for other tools: OTLP, and speedscope's JSON."""

import json
import re
from pathlib import Path

import pytest
from naming import build, offsets
from otlp import Request
from recordings import of_names
from support import bidprof, build_id, output, segments
from timed_recordings import CLOCK, PROBE, START, WAITS, TimedRecording


def export(*arguments):
    bidprof("report", *arguments, "-o", "out.otlp")
    return Request(Path("out.otlp").read_bytes())


def test_otlp_has_names_build_ids_and_labels():
    binary = build("prog", "-g", "-fuse-ld=lld", "-Wl,--build-id")
    recording = TimedRecording(rate=100, labels=[("service.name", "shop"), ("zone", "größe")])
    frame = recording.frame(recording.mapped(binary), *offsets(binary, "marker"))
    for tid in (5, 6):
        recording.sample([frame, "vfs_read"], 2, comm="web", tid=tid, cgroup="/shop")
    request = export(recording.save(), "-s.")

    assert request.resources == [{"service.name": "shop", "zone": "größe", "host.name": "box"}]
    [profile] = request.profiles
    assert (profile.time_unix_nano, profile.duration_nano) == (START * 10**9, 10**10)
    assert profile.period == 10**7 and len(profile.profile_id) == 16
    assert request.stacks(profile) == {"outer;middle;innermost;vfs_read": 4}
    [sample] = profile.samples
    assert request.attributes(sample) == {"thread.name": "web", "process.linux.cgroup": "0::/shop"}

    # Pyroscope takes the address as the ELF file's, and Parca converts it through the mapping.
    location = request.locations(sample)[1]
    mapping = request.tables.mapping_table[location.mapping_index]
    assert location.address == int(re.search(r"(\w+) T marker", output("nm", binary))[1], 16)
    offset = location.address - mapping.memory_start + mapping.file_offset
    assert [offset] == offsets(binary, "marker") and offset != location.address
    assert request.attributes(mapping) == {"process.executable.build_id.gnu": build_id(binary)}

    tables = request.tables
    assert tables.string_table[0] == ""
    for name in ("mapping", "location", "function", "attribute", "stack", "link"):
        table = [it.SerializeToString() for it in getattr(tables, f"{name}_table")]
        assert table[0] == b"" and len(set(table)) == len(table)


@pytest.mark.parametrize(
    ("kind", "types", "value"),
    [
        (CLOCK, "samples:count:cpu:nanoseconds", 3),
        (WAITS, "off_cpu:nanoseconds::", 1_500_000_000),
        (PROBE, "events:count:probe:count", 3),
    ],
)
def test_otlp_has_the_types_that_pyroscope_tells_profiles_by(kind, types, value):
    recording = TimedRecording(kind).sample(["f"], 3, wait=0.5 if kind == WAITS else None)
    request = export(recording.save())
    [profile] = request.profiles
    assert f"{request.kind(profile.sample_type)}:{request.kind(profile.period_type)}" == types
    assert request.stacks(profile) == {"f": value}
    # Parca refuses a profile without it.
    assert profile.HasField("period_type")


def test_otlp_keeps_hosts_apart_and_takes_version_1():
    files = [TimedRecording(host=it).sample([it]).save(f"{it}.bid") for it in "ab"]
    request = export(*files, of_names([(["old"], 1)]).save())
    found = zip(request.resources, map(request.stacks, request.profiles), strict=True)
    assert {it.get("host.name"): list(stacks) for it, stacks in found} == {
        "a": ["a"],
        "b": ["b"],
        None: ["old"],
    }


def test_otlp_leaves_a_frame_without_a_name_to_the_server():
    binary, recording = build("prog"), TimedRecording()
    index = recording.binary(build_id(binary), segments(binary))
    request = export(recording.sample([recording.frame(index, *offsets(binary, "f"))]).save())
    [location] = request.locations(request.profiles[0].samples[0])
    assert not location.lines and location.address


def test_speedscope_has_each_threads_samples_in_order_with_the_gaps():
    name = 'say<"a\\b", 函数>'
    recording = TimedRecording().sample(["main", "late"], 5, at=2, pid=7)
    recording.sample(["main", name], 10, at=1, pid=7).sample(["work"], 1, pid=7, tid=8, comm="w")
    bidprof("report", recording.save(), "--from=0", "-o", "out.json")
    file = json.loads(Path("out.json").read_text())
    names = [frame["name"] for frame in file["shared"]["frames"]]
    timelines = {
        thread["name"]: [
            ([names[it] for it in stack], weight // 10**6)
            for stack, weight in zip(thread["samples"], thread["weights"], strict=True)
        ]
        for thread in file["profiles"]
    }
    assert timelines == {
        "thread (pid 7, tid 7)": [
            ([], 1000),
            (["main", name], 10),
            ([], 990),
            (["main", "late"], 5),
        ],
        "w (pid 7, tid 8)": [(["work"], 1)],
    }
