# SPDX-License-Identifier: GPL-2.0
"""Several files have one build ID, and no frame gets another file's name."""

import itertools
import os
import shutil

import pytest
from naming import INLINED, build, in_tree, names, offsets, place, record_places, sample_each
from support import PROGRAMS, bidprof, build_id, folded, output, segments, split_debug
from timed_recordings import AMBIGUOUS, IDENTITY, UNREAD, TimedRecording, fingerprint

ONE_ID = "-Wl,--build-id=0x" + "5a" * 20
# Other code of the same size, and the same code under another name.
OTHER, RENAMED = ["-DVALUE=2", "-DLOCAL=local_two"], ["-DLOCAL=local_two"]


def store(binary):
    place(binary, f"{in_tree('store', binary)}.{fingerprint(binary)[0].hex()}")


def record(binary, places):
    recording = TimedRecording()
    return sample_each(recording, recording.mapped(binary), places)


@pytest.mark.parametrize("flags", [OTHER, RENAMED])
def test_each_program_gets_its_own_names(flags):
    one, two = build("one", ONE_ID), build("two", ONE_ID, *flags)
    [offset] = offsets(one, "local_one")
    assert offsets(two, "local_two") == [offset]
    recording = TimedRecording()
    for binary in (one, two):
        store(binary)
        recording.sample([recording.frame(recording.mapped(binary), offset)], comm=binary.name)
    assert folded(recording.save())[0] == {"one;local_one": 1, "two;local_two": 1}


@pytest.mark.parametrize("flags", [OTHER, RENAMED, [*OTHER, "-g"]])
def test_another_program_is_no_substitute(flags):
    one = build("one", ONE_ID)
    store(build("two", ONE_ID, *flags))
    found, summary = names(record(one, offsets(one, "local_one")))
    assert found == [None]
    assert "only another program has this ID" in summary and "not the program that ran" in summary


def test_a_digest_in_a_name_proves_nothing_outside_the_store():
    one, two = build("one", ONE_ID), build("two", ONE_ID, *RENAMED)
    place(two, f"{in_tree('symbols', one)}.{fingerprint(one)[0].hex()}")
    found, summary = names(record(one, offsets(one, "local_one")), "-ssymbols")
    assert found == [None] and "not the program that ran" in summary


def test_a_stored_copy_of_another_size_is_hashed():
    one, two = build("one", ONE_ID), build("two", ONE_ID, *OTHER, "-g")
    place(two, f"{in_tree('store', one)}.{fingerprint(one)[0].hex()}")
    found, summary = names(record(one, offsets(one, "local_one")))
    assert found == [None] and "not the program that ran" in summary


def test_a_copy_with_the_same_code_adds_what_the_mapped_file_lacks():
    full = build("symbols/full", "-g", ONE_ID)
    places = offsets(full, "marker", "local_one")
    build("symbols/another", "-g", ONE_ID, *OTHER)
    for level in ("--strip-debug", "--strip-all"):
        output("objcopy", level, full, "mapped")
        store("mapped")
        assert names(record("mapped", places), "-ssymbols")[0] == [INLINED, ["local_one"]]


def test_dwarf_does_not_overrule_the_mapped_files_symbols():
    one = build("one", ONE_ID)
    store(one)
    build("symbols/two", "-g", ONE_ID, *RENAMED)
    assert names(record(one, offsets(one, "local_one")), "-ssymbols")[0] == [["local_one"]]


def test_a_copy_that_is_laid_out_anew_keeps_its_names():
    original = build("symbols/prog", "-no-pie")
    moved = place(original, "moved")
    output("patchelf", "--set-interpreter", "/x" * 4000, moved)
    assert segments(moved) != segments(original) and build_id(moved) == build_id(original)
    for write in (record, record_places):
        assert names(write(moved, offsets(moved, "local_one")), "-ssymbols")[0] == [["local_one"]]


@pytest.mark.parametrize("write", [record, record_places])
def test_where_the_files_that_may_be_right_differ_there_is_no_name(write):
    one = build("symbols/one", ONE_ID)
    build("symbols/two", ONE_ID, *RENAMED)
    output("objcopy", "-S", one, "mapped")
    found, summary = names(write("mapped", offsets(one, "local_one", "f")), "-ssymbols")
    assert found == [None, ["f"]]
    assert "which one ran cannot be told" in summary


def test_version_1_tells_programs_apart_by_their_segments():
    one, two = build("one", ONE_ID), build("two", ONE_ID, "-DDROPPED", *RENAMED)
    recording = record_places(one, offsets(one, "local_one"))
    place(two, in_tree("store", two))
    assert names(recording)[0] == [None]
    store(one)
    assert names(recording)[0] == [["local_one"]]


def test_version_1_does_not_trust_the_store_with_bazels_id_for_go(monkeypatch):
    monkeypatch.setenv("CGO_ENABLED", "0")
    os.mkdir("symbols")
    output("go", "build", "-ldflags=-buildid=redacted", "-o", "symbols", PROGRAMS / "grind.go")
    binary = "symbols/grind"
    recording = record_places(binary, offsets(binary, "main.grind"))
    place(binary, in_tree("store", binary))
    found, summary = names(recording)
    assert found == [None] and "may be another program" in summary
    assert names(recording, "-ssymbols")[0] == [["main.grind"]]


def test_the_debug_link_picks_among_debug_files():
    one, two = build("one", ONE_ID), build("two", ONE_ID, *RENAMED)
    places = offsets(one, "local_one")
    split_debug(one, "one.debug")
    split_debug(two, "symbols/two.debug")
    output("objcopy", "--add-gnu-debuglink=one.debug", one)
    store(one)
    found, summary = names(record(one, places), "-ssymbols")
    assert found == [None] and "not the CRC in the debug link" in summary
    shutil.copy("one.debug", "symbols")
    assert names(record(one, places), "-ssymbols")[0] == [["local_one"]]


def test_a_debug_file_that_suits_another_program_too_is_not_used():
    one, two = build("one", ONE_ID), build("two", ONE_ID, *OTHER)
    places = offsets(one, "local_one")
    output("strip", one)
    split_debug(two, "symbols/two.debug")
    store(one)
    store(two)
    found, summary = names(record(one, places), "-ssymbols")
    assert found == [None] and "may belong to another program" in summary


@pytest.mark.parametrize(
    ("identity", "cause"), [(UNREAD, "may be another"), (AMBIGUOUS, "cannot be told")]
)
def test_what_the_recorder_could_not_tell_stays_unnamed(identity, cause):
    binary, recording = build("prog"), TimedRecording()
    store(binary)
    index = recording.binary(build_id(binary), segments(binary))
    recording.add(IDENTITY, index, identity)
    found, summary = names(sample_each(recording, index, offsets(binary, "f")))
    assert found == [None] and cause in summary


def test_recordings_are_merged_by_build_id_not_by_path():
    full, other = build("full", ONE_ID), build("other", ONE_ID, *OTHER)
    output("objcopy", "--strip-debug", "-R.comment", full, "copy")
    for number, binary in zip(itertools.count(), ["full", "copy", "other"]):
        store(binary)
        recording = TimedRecording()
        frame = recording.frame(recording.mapped(binary), *offsets(other, "f"))
        recording.sample([frame], 10**number).save(f"{number}.bid")
    rows = bidprof("report", "0.bid", "1.bid", "2.bid").stdout.splitlines()[1:]
    assert [row.split()[2:] for row in rows] == [["100", "other", "f"], ["11", "full", "f"]]
