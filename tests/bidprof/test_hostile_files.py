# SPDX-License-Identifier: GPL-2.0
"""Files that anybody can make cost `bidprof report` a warning, and no more."""

import os
import random
import re
import stat
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from naming import build, in_tree, names, names_in, offsets, place, record_places
from recordings import STACK, block, encode, of_names
from support import BIDPROF, bidprof, output
from timed_recordings import TimedRecording

GIB = 1 << 30


def section_header(binary, name):
    """Where it is in the file."""
    listing = output("readelf", "-SW", binary)
    index = int(re.search(rf"\[ *(\d+)\] {re.escape(name)} ", listing)[1])
    return struct.unpack_from("<Q", binary.read_bytes(), 0x28)[0] + 64 * index


def replace_section(binary, name, content, size=None, flags=0):
    data, header = bytearray(binary.read_bytes()), section_header(binary, name)
    data += bytes(-len(data) % 8)
    struct.pack_into("<QQQQ", data, header + 8, flags, 0, len(data), size or len(content))
    binary.write_bytes(data + content)
    os.truncate(binary, len(data) + (size or len(content)))


def names_in_200_mb(recording):
    with open("errors", "w") as errors, open("out", "w") as out:
        command = [BIDPROF, "report", recording, "-ffolded", "-ssymbols"]
        child = subprocess.Popen(command, stdout=out, stderr=errors)
    _, status, usage = os.wait4(child.pid, 0)
    child.wait()
    assert status == 0
    # A child starts out with its parent's peak.
    own = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    assert usage.ru_maxrss <= max(200_000, own + 1000)
    return Path("out").read_text().split(";")[-1].split()[0], Path("errors").read_text()


@pytest.fixture
def program():
    binary = build("symbols/prog", "-g")
    return binary, record_places(binary, offsets(binary, "marker"))


@pytest.mark.parametrize("kind", ["fifo", "device", "folder"])
def test_a_debug_link_to_a_special_file(kind):
    binary = build("symbols/prog")
    Path("prog.debug").write_text("debug")
    output("objcopy", "--add-gnu-debuglink=prog.debug", binary)
    for path in (Path("symbols/prog.debug"), Path(in_tree("store", binary) + ".debug")):
        path.parent.mkdir(parents=True, exist_ok=True)
        match kind:
            case "fifo":
                os.mkfifo(path)
            case "device":
                path.symlink_to("/dev/zero")
            case "folder":
                path.mkdir()
    found, summary = names_in(binary, offsets(binary, "f"))
    assert found == [["f"]]
    assert ("prog.debug: not a regular file" in summary) == (kind != "folder")


def test_split_dwarf_that_is_a_fifo():
    binary = build("symbols/prog", "-g", "-gsplit-dwarf")
    [unit] = Path("symbols").glob("*.dwo")
    unit.unlink()
    for path in (unit, "symbols/prog.dwp"):
        os.mkfifo(path)
    found, summary = names_in(binary, offsets(binary, "marker"))
    assert found == [["outer"]] and ".dwo: not a regular file" in summary


def test_a_sparse_section_table(program):
    binary, recording = program
    data = bytearray(binary.read_bytes())
    data += bytes(-len(data) % 4096)
    struct.pack_into("<Q", data, 0x28, len(data))
    struct.pack_into("<HH", data, 0x3C, 0, 1)
    binary.write_bytes(data + struct.pack("<IIQQQQIIQQ", 0, 0, 0, 0, 0, 30_000_000, 0, 0, 0, 0))
    os.truncate(binary, 2 * GIB)
    assert "prog: its sections: it has 30000000 sections" in names_in_200_mb(recording)[1]


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        (".symtab", r"\w+\+0x\w+"),
        (".debug_info", "outer"),
        (".debug_line", "outer"),
        (".eh_frame", "innermost"),
    ],
)
def test_a_sparse_section(program, section, expected):
    binary, recording = program
    replace_section(binary, section, b"", size=3 * GIB)
    name, summary = names_in_200_mb(recording)
    assert "over the limit" in summary
    assert re.fullmatch(expected, name)


@pytest.mark.parametrize("claimed", [GIB, 1000])
def test_a_compression_bomb_in_dwarf(program, claimed):
    binary, recording = program
    packer = zlib.compressobj()
    chunks = [packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2)]
    bomb = struct.pack("<IIQQ", 1, 0, claimed, 1) + chunks[0] + chunks[1] * 1023
    replace_section(binary, ".debug_info", bomb, flags=0x800)
    name, summary = names_in_200_mb(recording)
    assert name == "outer" and "prog: its DWARF" in summary


@pytest.mark.parametrize(("error", "expected"), [(0, "innermost"), (-1, "outer"), (1, "outer")])
def test_zstd_of_several_frames_must_have_the_size_that_it_claims(program, error, expected):
    def frame(content):
        """With one block, which is not compressed."""
        return b"\x28\xb5\x2f\xfd\0\x38" + (8 * len(content) + 1).to_bytes(3, "little") + content

    binary, recording = program
    output("objcopy", "--dump-section", ".debug_info=info", binary, "copy")
    info = Path("info").read_bytes()
    header = struct.pack("<IIQQ", 2, 0, len(info) + error, 1)
    content = header + frame(info[:100]) + frame(info[100:])
    replace_section(binary, ".debug_info", content, flags=0x800)
    name, summary = names_in_200_mb(recording)
    assert name == expected and ("compressed section is damaged" in summary) == bool(error)


def test_a_compression_bomb_in_mini_debug_info(program):
    binary, recording = program
    output("sh", "-c", "head -c 100M /dev/zero | xz -0 -T1 >bomb")
    output("objcopy", "--add-section", ".gnu_debugdata=bomb", binary)
    name, summary = names_in_200_mb(recording)
    assert name == "innermost" and ".gnu_debugdata: it expands past the limit" in summary


def test_dwarf_that_overflows_the_readers_stack(program):
    binary, recording = program
    # A unit, a function and an inlined call: each has children, a low_pc and a high_pc.
    shapes = [
        bytes([code, tag, 1, 0x11, 1, 0x12, 1, 0, 0]) for code, tag in [(1, 17), (2, 46), (3, 29)]
    ]
    entry = struct.pack("<QQ", 2, 1 << 30)
    unit = struct.pack("<HIB", 4, 0, 8) + b"\1" + entry + b"\2" + entry + (b"\3" + entry) * 200_000
    replace_section(binary, ".debug_abbrev", b"".join(shapes) + b"\0")
    replace_section(binary, ".debug_info", struct.pack("<I", len(unit)) + unit)
    found, summary = names(recording, "-ssymbols")
    assert found == [["outer"]] and "prog: its DWARF: reading it passed the limit" in summary


def test_damage_anywhere_in_dwarf_costs_only_that_files_lines():
    binary, rng = build("prog", "-g"), random.Random(1)
    sound, [offset] = binary.read_bytes(), offsets(binary, "marker")
    rows = re.findall(r"\.debug_\w+ +PROGBITS +\w+ (\w+) (\w+)", output("readelf", "-SW", binary))
    start, end = int(rows[0][0], 16), sum(int(it, 16) for it in rows[-1])
    identity = re.search(r"Build ID: (\w+)", output("readelf", "-n", binary))[1]
    recording = TimedRecording()
    os.mkdir("symbols")
    for number in range(200):
        own = number.to_bytes(20, "big")
        data = bytearray(sound.replace(bytes.fromhex(identity), own))
        for _ in range(rng.randint(1, 30)):
            data[rng.randrange(start, end)] = rng.choice([0, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        Path(f"symbols/{number}").write_bytes(data)
        recording.sample([recording.frame(recording.binary(own.hex()), offset)])
    summary = bidprof("report", recording.save(), "-ssymbols").stderr
    assert "100.0% of samples named" in summary and "DWARF" in summary


def test_a_damaged_file_in_the_store_is_reported(program):
    binary, recording = program
    place(binary, in_tree("store", binary)).write_bytes(binary.read_bytes()[:100])
    assert "a damaged ELF file" in names(recording)[1]


def test_an_oversized_recording_is_refused():
    recording = TimedRecording().sample(["f"] * 1024)
    # Each of these shares all its frames with the stack before it.
    repeat = encode(STACK, encode(0, 0, 0, 1024)) * 100_000
    recording.data += (struct.pack("<II", len(repeat), zlib.crc32(repeat)) + repeat) * 10
    recording.data += block(STACK, encode(0, 0, 0, 0))
    limited = ["prlimit", "--as=300000000", BIDPROF, "report", recording.save()]
    result = subprocess.run(limited, capture_output=True, text=True)
    assert result.returncode == 1 and "its stacks and names need more" in result.stderr


def test_names_that_grow_past_the_limit_are_refused():
    recording = TimedRecording()
    # Each of these bytes is shown as six.
    recording.sample([recording.generated(f"{it}" + "\x10" * 100_000) for it in range(450)])
    error = bidprof("report", recording.save(), "-o/dev/null", status=1).stderr
    assert "with test.bid, the names pass the limit of 256 MiB; take a slice" in error


def test_a_report_is_private():
    bidprof("report", of_names([(["f"], 1)]).save(), "-o", "out.svg")
    assert stat.S_IMODE(os.stat("out.svg").st_mode) == 0o600


def test_a_report_is_not_written_through_another_users_link():
    Path("precious").write_text("kept")
    os.symlink("precious", "out")
    os.lchown("out", 1234, 1234)
    error = bidprof("report", of_names([(["f"], 1)]).save(), "-o", "out", status=1).stderr
    assert "belongs to user 1234" in error and Path("precious").read_text() == "kept"
