# SPDX-License-Identifier: GPL-2.0
"""`bidprof pack`."""

import random
import shutil

import pytest
from naming import INLINED, build, function_range, names, offsets, record_places, sample_each
from recordings import block, encode
from support import bidprof, output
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
    assert report.stdout.count("prog+0x") == 1
    assert "stripped; need its debug file" in report.stderr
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
