# SPDX-License-Identifier: GPL-2.0
"""The formats of `bidprof report`, and what it makes of bad recordings."""

import os
import random
import re
import struct
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import recordings
from recordings import Recording, of_names
from support import BIDPROF, bidprof, build_id, compile_spin, folded, output, symbol_offset

STACKS = [(["a", "b", "a"], 5), (["a", "b"], 3), (["a", "c"], 1), (["a", "b"], 1)]


def test_top_counts_recursion_once():
    lines = bidprof("report", of_names(STACKS).save()).stdout.splitlines()
    assert [line.split() for line in lines] == [
        ["self", "total", "samples", "binary", "function"],
        ["50.00%", "100.00%", "5", "[kernel]", "a"],
        ["40.00%", "90.00%", "4", "[kernel]", "b"],
        ["10.00%", "10.00%", "1", "[kernel]", "c"],
    ]


def test_folded_merges_and_sorts():
    bidprof("report", of_names(STACKS).save(), "--format", "folded", "-o", "out")
    assert Path("out").read_text() == "thread;a;b 4\nthread;a;b;a 5\nthread;a;c 1\n"


def test_long_stacks_that_differ_anywhere_are_merged_and_sorted():
    rng, recording, expected = random.Random(1), Recording(), Counter()
    # Two frames for each name, so that distinct stacks have equal paths.
    frames = {name: [recording.named(name), recording.named(name)] for name in "abc"}
    for count in range(1, 2000):
        names = ["b"] * rng.randrange(70) + rng.choices("abc", k=rng.randrange(3))
        recording.sample([rng.choice(frames[name]) for name in names], count)
        expected[";".join(["thread", *names])] += count
    assert list(folded(recording.save())[0].items()) == sorted(expected.items())


def test_names_cannot_break_lines_or_steer_a_terminal():
    recording = of_names([(["[u8; 4]", "two\nlines", b"\x1b[2J\xff"], 1)]).save()
    assert folded(recording)[0] == {r"thread;[u8: 4];two\nlines;\u{1b}[2J\xff": 1}
    assert "\x1b" not in bidprof("report", recording).stdout


def test_go_reads_the_pprof_output():
    binary = compile_spin("symbols/spin")
    recording = Recording()
    known, unknown = recording.binary(build_id(binary)), recording.binary("ab" * 20, path="/x.so")
    frames = [recording.frame(known, symbol_offset(binary, name)) for name in ("main", "hot")]
    recording.sample([*frames, recording.named("vfs_read")], 7)
    recording.sample([frames[0], recording.frame(unknown, 0x10)], 2)
    bidprof("report", recording.save(), "--symbols=symbols", "--format=pprof", "-o", "out.pb.gz")

    raw = output("go", "tool", "pprof", "-raw", "out.pb.gz")
    assert re.search(rf"Mappings\n\d+: \S+ /gone/program {build_id(binary)} ", raw)
    assert f"/x.so {'ab' * 20}" in raw and f"[kernel] {'ee' * 20}" in raw
    assert re.search(r" hot \S+/spin\.c:\d+", raw)
    traces = output("go", "tool", "pprof", "-traces", "out.pb.gz")
    assert re.search(r"7ms\s+vfs_read\s+hot\s+main\n", traces)
    assert re.search(rf"2ms\s+{'ab' * 20}\+0x10\s+main\n", traces)


@pytest.mark.parametrize("format", ["top", "folded", "svg", "pprof"])
def test_a_recording_without_samples(format):
    summary = bidprof("report", Recording().save(), "-f", format, "-o", "out").stderr
    assert "0 samples" in summary and "warning" not in summary


def test_a_cut_off_recording_reports_what_it_holds():
    recording = of_names([(["kept"], 2)])
    whole = len(recording.data)
    recording.sample([recording.named("lost")])
    for length in (whole, whole + 3, len(recording.data) - 1):
        Path("cut.bid").write_bytes(recording.data[:length])
        stacks, summary = folded("cut.bid")
        assert stacks == {"thread;kept": 2}
        assert "cut off" in summary


def test_a_damaged_recording_reports_what_comes_before():
    recording = of_names([(["kept"], 2)])
    whole = len(recording.data)
    recording.sample([recording.named("lost")])
    recording.data[whole + 12] ^= 1
    stacks, summary = folded(recording.save())
    assert stacks == {"thread;kept": 2}
    assert f"damaged at byte {whole}" in summary


def test_unknown_records_and_fields_are_skipped():
    recording = of_names([(["kept"], 2)])
    recording.add(99, "from the future")
    recording.add(recordings.PROGRESS, 2 * 10**9, 4, 0, "from the future")
    stacks, summary = folded(recording.save())
    assert stacks == {"thread;kept": 2}
    assert "in 2.0 s" in summary and "4 lost" in summary and "warning" not in summary


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"BIDPR", "cut off within its header"),
        (b"\x7fELF" + bytes(99), "not a bidprof recording"),
        (b"PERFILE2" + bytes(99), "use `perf report`"),
        (b"BIDPROF\0" + struct.pack("<I", 4), "format version 4"),
    ],
)
def test_a_foreign_file_gets_a_clear_error_and_overwrites_nothing(content, cause):
    Path("in").write_bytes(content)
    Path("out").write_text("precious")
    assert cause in bidprof("report", "in", "-o", "out", status=1).stderr
    assert Path("out").read_text() == "precious"


def test_the_report_cannot_overwrite_the_recording():
    os.link(of_names(STACKS).save(), "alias")
    assert "recording itself" in bidprof("report", "test.bid", "-o", "alias", status=1).stderr
    assert folded("test.bid")[0].total() == 10


def test_a_full_disk_is_an_error_but_a_closed_pipe_is_not():
    recording = of_names(STACKS).save()
    assert "No space left" in bidprof("report", recording, "-o", "/dev/full", status=1).stderr
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run([BIDPROF, "report", recording], stdout=writer, check=True)
    os.close(writer)


def test_id_agrees_with_readelf():
    variants = (["-m32"], ["-fuse-ld=lld", "-Wl,--build-id"], ["-Wl,--build-id=0x" + "5a" * 32])
    files = [compile_spin(f"spin{number}", *flags) for number, flags in enumerate(variants)]
    assert bidprof("id", *files).stdout == "".join(f"{build_id(it)}  {it}\n" for it in files)


def test_id_names_each_failure_and_goes_on():
    good, bare = compile_spin("good"), compile_spin("bare", "-Wl,--build-id=none")
    Path("text").write_text("#!/bin/sh\n" * 9)
    os.mkfifo("fifo")
    result = bidprof("id", bare, "text", "fifo", "absent", good, status=1)
    assert result.stdout == f"{build_id(good)}  good\n"
    for cause in ("bare: it has no build ID", "text: not an ELF", "fifo: not a regular", "absent:"):
        assert cause in result.stderr
    assert "there is no process" in bidprof("id", "--pid=2000000000", status=1).stderr
