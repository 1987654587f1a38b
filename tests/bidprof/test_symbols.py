# SPDX-License-Identifier: GPL-2.0
"""`bidprof report` finds symbols by ID alone."""

import hashlib
import os
import re
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
from naming import INLINED, build, in_tree, names, offsets, place, record_places
from recordings import HASHED_FILE, Recording
from support import (
    PROGRAMS,
    bidprof,
    build_id,
    compile_spin,
    file_offset,
    folded,
    output,
    segments,
    split_debug,
    symbol_offset,
)

NAMED = {"thread;outer;hot": 3}


def record(binary, with_segments=True, **options):
    recording = Recording()
    found = segments(binary) if with_segments else ()
    index = recording.binary(build_id(binary), found, str(binary.absolute()), **options)
    caller = recording.frame(index, symbol_offset(binary, "outer") + 5, returns=True)
    recording.sample([caller, recording.frame(index, symbol_offset(binary, "hot"))], 3)
    return recording.save()


def one_frame(binary, offset, returns=False):
    recording = Recording()
    recording.sample([recording.frame(recording.binary(build_id(binary)), offset, returns)])
    [stack] = folded(recording.save(), "--symbols", binary.parent)[0]
    return stack.split(";")[1:]


@pytest.fixture
def binary():
    return compile_spin("build/spin", "-fuse-ld=lld")


def test_the_recorded_path_is_never_used_and_the_missing_id_is_listed(binary):
    stacks, summary = folded(record(binary))
    identity, outer = build_id(binary), symbol_offset(binary, "outer") + 5
    leaf = symbol_offset(binary, "hot")
    assert stacks == {f"thread;{identity}+{outer:#x};{identity}+{leaf:#x}": 3}
    assert re.search(rf"{identity} .*in 3 samples; no file has this ID", summary)


def test_store(binary):
    place(binary, in_tree("store", binary))
    stacks, summary = folded(record(binary))
    assert stacks == NAMED
    assert "missing for" not in summary


@pytest.mark.parametrize("name", ["", ".debug", "/elf"])
@pytest.mark.parametrize("folder", ["symbols", "symbols/.build-id"])
def test_build_id_tree(binary, name, folder):
    place(binary, in_tree("symbols", binary) + name)
    assert folded(record(binary), "--symbols", folder)[0] == NAMED


def test_plain_folder_with_clutter(binary):
    place(binary, "symbols/sub dir/any name")
    compile_spin("symbols/spin", "-DHOT=wrong")
    Path("symbols/half").write_bytes(binary.read_bytes()[:100])
    Path("symbols/loop").symlink_to(".")
    os.mkfifo("symbols/fifo")
    os.mkdir("empty")
    assert folded(record(binary), "--symbols=empty", "--symbols=symbols")[0] == NAMED


def test_a_file_with_another_id_is_never_used(binary):
    other = compile_spin("other", "-fuse-ld=lld", "-DHOT=not")
    for path in (in_tree("store", binary), in_tree("symbols", binary) + ".debug", "symbols/spin"):
        place(other, path)
    [stack] = folded(record(binary), "--symbols=symbols")[0]
    assert stack.count(build_id(binary)) == 2


def test_a_debug_link_to_another_file_is_not_followed(binary):
    recording = record(binary)
    split_debug(binary, "build/spin.debug")
    output("objcopy", "--add-gnu-debuglink=build/spin.debug", binary)
    compile_spin("build/spin.debug", "-fuse-ld=lld", "-DHOT=not")
    stacks, summary = folded(recording, "--symbols=build")
    assert next(iter(stacks)).count(build_id(binary)) == 2
    assert "stripped; need its debug file" in summary


@pytest.mark.parametrize("offsets_from", ["recording", "binary", "mapping"])
def test_debug_file_of_an_lld_binary(binary, offsets_from):
    [(offset, address, _)] = segments(binary)
    assert offset != address
    mapped = offset & ~4095 if offsets_from == "mapping" else -1
    recording = record(binary, offsets_from == "recording", mapped_offset=mapped)
    split_debug(binary, "symbols/spin.debug")
    if offsets_from == "binary":
        place(binary, in_tree("store", binary))
    assert folded(recording, "--symbols=symbols")[0] == NAMED


def test_a_debug_file_alone_is_not_guessed_at(binary):
    recording = record(binary, with_segments=False)
    split_debug(binary, "symbols/spin.debug")
    stacks, summary = folded(recording, "--symbols=symbols")
    assert next(iter(stacks)).count(build_id(binary)) == 2
    assert "need the binary too" in summary


def test_a_file_without_an_id_is_found_by_its_content():
    binary = compile_spin("symbols/spin", "-Wl,--build-id=none")
    compile_spin("symbols/other", "-Wl,--build-id=none", "-DHOT=not")
    recording = Recording()
    index = recording.binary(hashlib.sha1(binary.read_bytes()).hexdigest(), kind=HASHED_FILE)
    recording.sample([recording.frame(index, symbol_offset(binary, "hot"))])
    assert folded(recording.save(), "--symbols=symbols")[0] == {"thread;hot": 1}


def test_a_return_address_names_the_call_before_it(binary):
    start = symbol_offset(binary, "outer")
    assert one_frame(binary, start) == ["outer"]
    assert one_frame(binary, start, returns=True) == ["hot"]


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_inlined_and_demangled_cxx(compiler):
    output(compiler, "-O2", "-g", PROGRAMS / "shapes.cpp", "-o", "shapes")
    assert one_frame(Path("shapes"), symbol_offset("shapes", "marker")) == [
        "void shapes::draw<int>(int)",
        "shapes::middle()",
        "shapes::innermost()",
    ]


@pytest.mark.parametrize("flag", ["-Cdebuginfo=2", "-Csymbol-mangling-version=v0"])
def test_demangled_rust(flag):
    output("rustc", flag, PROGRAMS / "shapes.rs", "-o", "shapes.so")
    offset = symbol_offset("shapes.so", r"_\w*circle4area\w*")
    assert one_frame(Path("shapes.so"), offset) == ["shapes::circle::area"]


@pytest.mark.parametrize("flags", [[], ["-fuse-ld=lld"], ["-fcf-protection", "-Wl,-z,ibtplt"]])
def test_plt_stub(flags):
    binary = compile_spin("spin", *flags)
    address = re.search(r"^(\w+) <clock@plt>:", output("objdump", "-d", binary), re.M)[1]
    assert one_frame(binary, file_offset(binary, int(address, 16))) == ["clock@plt"]


def test_a_missing_symbols_folder_is_an_error(binary):
    error = bidprof("report", record(binary), "--symbols=typo", status=1).stderr
    assert "--symbols typo: No such file" in error


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def serve(monkeypatch):
    """Starts elfutils' debuginfod on a folder, and waits until it has the given artifacts."""
    servers = []

    def start(folder, *artifacts):
        url = f"http://127.0.0.1:{(port := free_port())}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        servers.append(subprocess.Popen(["debuginfod", "-F", f"-p{port}", "-d:memory:", folder]))
        for _ in range(1200):
            try:
                for artifact in artifacts:
                    urllib.request.urlopen(f"{url}/buildid/{artifact}").close()
                return monkeypatch.setenv("DEBUGINFOD_URLS", url)
            except OSError:
                time.sleep(0.25)
        pytest.fail("debuginfod did not come up")

    yield start
    for server in servers:
        server.kill()
        server.wait()


def test_debuginfod_gives_the_debug_file(binary, serve):
    recording = record(binary)
    split_debug(binary, "served/spin.debug")
    place(binary, in_tree("store", binary))
    serve("served", f"{build_id(binary)}/debuginfo")
    assert folded(recording)[0] == NAMED


def test_debuginfod_gives_the_binary(binary, serve):
    recording = record(binary, with_segments=False)
    output("strip", "--strip-debug", binary)
    serve("build", f"{build_id(binary)}/executable")
    assert folded(recording)[0] == NAMED


def test_debuginfod_gives_the_shared_file_of_dwz(serve):
    binary = build("prog", "-g")
    recording = record_places(binary, offsets(binary, "marker"))
    for program in (binary, build("sibling", "-g", "-no-pie")):
        output("objcopy", "--only-keep-debug", program, place(program, f"served/{program}"))
    output("dwz", "-m", "served/shared", "-M", "/gone/shared", "served/prog", "served/sibling")
    serve("served", f"{build_id(binary)}/debuginfo", f"{build_id('served/shared')}/debuginfo")
    assert names(recording)[0] == [INLINED]


def test_a_wrong_file_from_debuginfod_is_not_used(binary, serve):
    other = compile_spin("served/other", "-fuse-ld=lld", "-DHOT=not")
    serve("served", f"{build_id(other)}/debuginfo")
    cached = place(other, f"debuginfod/{build_id(binary)}/debuginfo")
    [stack] = folded(record(binary))[0]
    assert stack.count(build_id(binary)) == 2
    place(binary, cached)
    assert folded(record(binary))[0] == NAMED


def test_a_server_that_is_down_costs_only_a_warning(binary, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{closed.getsockname()[1]}")
        output("strip", "--strip-debug", binary)
        stacks, summary = folded(record(binary), "--symbols=build")
    assert stacks == NAMED
    assert "debuginfod failed" in summary
