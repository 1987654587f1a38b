# SPDX-License-Identifier: GPL-2.0
"""Debug data in the forms that compilers, distributions and build systems give it."""

import os
import re
import shutil
from pathlib import Path

import pytest
from naming import (
    INLINED,
    build,
    function_range,
    in_tree,
    names,
    names_in,
    offsets,
    place,
    record_places,
)
from support import PROGRAMS, bidprof, file_offset, folded, output, split_debug


@pytest.mark.parametrize("flags", [[], ["-g"]])
def test_c_names_are_not_taken_for_cxx_types(flags):
    binary = build("prog", *flags)
    assert names_in(binary, offsets(binary, "f", "Pi"))[0] == [["f"], ["Pi"]]


@pytest.mark.parametrize("flags", [[], ["-flto"], ["-gsplit-dwarf"]])
def test_local_cxx_functions_keep_their_scope(flags):
    binary = build("prog", "-g", *flags, compiler="g++", source=PROGRAMS / "locals.cpp")
    places = offsets(binary, "in_lexer", "in_helper", "in_lambda")
    assert names_in(binary, places)[0] == [
        ["(anonymous namespace)::Parser::run()", "(anonymous namespace)::Lexer::run"],
        ["app::helper(int)"],
        ["main::{lambda()#1}::operator()() const"],
    ]


def test_a_c_function_has_the_name_that_its_callers_use():
    binary = build("prog", "-g", compiler="g++", source=PROGRAMS / "locals.cpp")
    assert names_in(binary, offsets(binary, "in_plain", "in_inner"))[0] == [["plain"], ["exported"]]


@pytest.mark.parametrize("version", [4, 5])
def test_both_parts_of_a_split_function(version):
    binary = build("prog", f"-gdwarf-{version}")
    places = offsets(binary, "marker", "cold_marker")
    assert places[1] in function_range(binary, "outer.cold")
    assert names_in(binary, places)[0] == [INLINED, ["outer", "give_up"]]


def test_a_function_that_the_linker_dropped_names_nothing():
    binary = build("prog", "-g", "-DDROPPED", "-ffunction-sections", "-Wl,--gc-sections")
    symbols = ["_start", "main", "f", "frame_dummy"]
    assert names_in(binary, offsets(binary, *symbols))[0] == [[it] for it in symbols]


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_dwarf(method):
    binary = build("prog", "-g")
    output("objcopy", f"--compress-debug-sections={method}", binary)
    assert names_in(binary, offsets(binary, "marker"))[0] == [INLINED]


def test_mini_debug_info_adds_to_the_exports():
    binary = build("prog", "-rdynamic")
    places = offsets(binary, "local_one", "f")
    output("objcopy", "--only-keep-debug", "-S", "--keep-symbol=local_one", binary, "mini")
    output("xz", "mini")
    output("objcopy", "-S", "--add-section", ".gnu_debugdata=mini.xz", binary)
    assert names_in(binary, places)[0] == [["local_one"], ["f"]]


def linked_without_id():
    binary = build("symbols/prog", "-g", "-Wl,--build-id=none")
    places = offsets(binary, "marker")
    split_debug(binary, "symbols/sub/prog.debug")
    output("objcopy", "--add-gnu-debuglink=symbols/sub/prog.debug", binary)
    return binary, places


def test_a_debug_link_serves_a_file_without_an_id():
    assert names_in(*linked_without_id())[0] == [INLINED]


def test_a_debug_link_is_checked_by_its_crc():
    binary, places = linked_without_id()
    split_debug(
        build("other", "-g", "-Wl,--build-id=none", "-DLOCAL=two"), "symbols/sub/prog.debug"
    )
    found, summary = names_in(binary, places)
    assert found == [None]
    assert "prog.debug: its CRC is not that in the debug link" in summary


@pytest.fixture(params=[[], ["--dwarf-5"]])
def after_dwz(request):
    binary = build("prog", "-g")
    recording = record_places(binary, offsets(binary, "marker"))
    for program in (binary, build("sibling", "-g", "-no-pie")):
        output("objcopy", "--only-keep-debug", program, f"{program}.debug")
    link = ["-m", "shared", "-M", "/gone/shared.debug"]
    output("dwz", *request.param, *link, "prog.debug", "sibling.debug")
    assert b"innermost" not in Path("prog.debug").read_bytes()
    place("prog.debug", in_tree("symbols", binary) + ".debug")
    return recording


def test_the_shared_file_of_dwz(after_dwz):
    has_id = "Build ID" in output("readelf", "-n", "shared")
    place("shared", in_tree("symbols", "shared") + ".debug" if has_id else "symbols/shared.debug")
    found, summary = names(after_dwz, "--symbols=symbols")
    assert found == [INLINED] and "cannot use" not in summary


def test_a_missing_or_foreign_shared_file_is_reported(after_dwz):
    found, summary = names(after_dwz, "--symbols=symbols")
    assert found == [["outer"]]
    assert re.search(r"its dwz file /gone/shared.debug \(\w+\): it was not found", summary)
    place("sibling.debug", "symbols/shared.debug")
    found, summary = names(after_dwz, "--symbols=symbols")
    assert found == [["outer"]] and "shared.debug: it has another ID" in summary


def split_dwarf(compiler, *flags):
    os.makedirs("objects", exist_ok=True)
    build("objects/layers.o", "-c", "-g", "-gsplit-dwarf", *flags, compiler=compiler)
    binary = build("symbols/prog", compiler=compiler, source="objects/layers.o")
    return binary, offsets(binary, "marker")


@pytest.mark.parametrize("where", ["in place", "moved", "package"])
@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_split_dwarf(compiler, version, where):
    binary, places = split_dwarf(compiler, version)
    if where == "moved":
        place("objects/layers.dwo", "symbols/deep/layers.dwo")
    if where == "package":
        output("llvm-dwp", "objects/layers.dwo", "-o", "symbols/prog.dwp")
    if where != "in place":
        shutil.rmtree("objects")
    found, summary = names_in(binary, places)
    assert found == [INLINED] and "cannot use" not in summary


def test_split_dwarf_from_another_build_is_reported():
    binary, places = split_dwarf("gcc")
    build("objects/layers.o", "-c", "-g", "-gsplit-dwarf", "-Dmiddle=wrong")
    found, summary = names_in(binary, places)
    assert found == [["outer"]] and "layers.dwo: it is from another build" in summary


@pytest.mark.parametrize("mode", [[], ["-buildmode=pie"]])
def test_stripped_go_agrees_with_its_dwarf(mode, monkeypatch):
    monkeypatch.setenv("CGO_ENABLED", "0")
    output("go", "build", *mode, "-o", "full", PROGRAMS / "grind.go")
    output("objcopy", "-S", "full", place("full", "symbols/prog"))
    listing = output("objdump", "-d", "--disassemble=main.grind", "full")
    addresses = re.findall(r"^ +(\w+):\t.*\t", listing, re.M)
    expected = []
    for record in output("llvm-symbolizer", "-e", "full", *(f"0x{it}" for it in addresses)).split(
        "\n\n"
    )[:-1]:
        expected.append(record.splitlines()[-2::-2])
    assert ["main.grind", "main.middle", "main.inner"] in expected

    places = [file_offset("full", int(it, 16)) for it in addresses]
    assert names_in("symbols/prog", places)[0] == expected
    lines = bidprof("report", "test.bid", "-ssymbols", "--lines=main.inner").stdout
    assert re.findall(r"grind\.go:\d+", lines) == ["grind.go:7"]


def test_unnamed_code_is_grouped_by_function():
    binary = build("prog")
    outer, local = function_range(binary, "outer"), function_range(binary, "local_one")
    recording = record_places(binary, [*outer, *local])
    output("strip", binary)
    table = bidprof("report", recording, "--symbols=.").stdout
    rows = re.findall(r"(\d+)  prog +prog\+0x(\w+)", table)
    assert {int(at, 16): int(count) for count, at in rows} == {
        outer.start: len(outer),
        local.start: len(local),
    }


def test_a_label_does_not_name_the_stripped_function_after_it():
    binary = build("prog")
    places = offsets(binary, "local_one")
    output("objcopy", "-S", "--keep-symbol=frame_dummy", "--keep-symbol=marker", binary)
    assert names_in(binary, places)[0] == [None]


@pytest.mark.parametrize("flags", [[], ["-Wl,--no-eh-frame-hdr"]])
def test_a_stripped_function_is_known_by_its_start(flags):
    binary = build("prog", *flags)
    code = function_range(binary, "outer")
    output("strip", binary)
    stacks, _ = folded(record_places(binary, [code.start, code.stop - 1]), "-s.")
    assert [stack.rpartition("+")[2] for stack in stacks] == [hex(code.start)] * 2


def test_only_a_stripped_file_is_called_stripped():
    binary = build("prog")
    padding = [function_range(binary, "f").stop]
    assert "it has symbols, but none at these addresses" in names_in(binary, padding)[1]
    output("strip", binary)
    assert "stripped; need its debug file" in names_in(binary, padding)[1]


def test_linked_folders_are_searched():
    binary = build("elsewhere/prog")
    os.mkdir("symbols")
    Path("symbols/link").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../symbols")
    assert names(record_places(binary, offsets(binary, "f")), "-ssymbols")[0] == [["f"]]
