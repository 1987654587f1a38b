# SPDX-License-Identifier: GPL-2.0
"""Stacks through runtimes and libraries without unwinding tables. Prints each one's shares."""

import itertools
import os
import re
import shutil

import guests
import pytest
from chains import judge
from support import BIDPROF, PROGRAMS, output

BUILDS = {"plain": [], "framed": ["-fno-omit-frame-pointer"]}
LINKS = {
    "musl": ["musl-gcc"],
    "musl_static": ["musl-gcc", "-static"],
    "assembly": ["gcc", "-DASSEMBLY", "-Wl,--no-as-needed", "-lzstd", "-lgmp"],
}
LIBRARIES = [
    *(f"{library}_{build}" for library in ("zstd", "gmp") for build in BUILDS),
    *map(
        "_".join,
        itertools.product(["musl", "musl_static"], BUILDS, ["strlen", "malloc", "sprintf"]),
    ),
]
JAVA = [rf".*Stacks\.{name}\(.*" for name in ("outer", "middle", "leaf")]


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    files = tmp_path_factory.mktemp("files")
    (files / "bin").mkdir()
    output("javac", "-d", files / "lib", PROGRAMS / "Stacks.java")
    for (link, command), (build, flags) in itertools.product(LINKS.items(), BUILDS.items()):
        program = files / f"bin/{link}_{build}"
        output(*command, *guests.OPTIMIZED, *flags, PROGRAMS / "libraries.c", "-o", program)
    guests.copy_tools(files, [BIDPROF, "bash", shutil.move(files / "bin/assembly_plain", files)])
    output("tar", "-cf", "files.tar", "bin", "lib", cwd=files)
    return guests.boot(files, os.environ.get("SCENARIOS", "runtime_"), icount=True)


@pytest.fixture
def shares_of(guest, capsys):
    def measure(name, chain, **options):
        stacks, summary = guest.report(name)
        shares = judge(stacks, chain, **options)
        with capsys.disabled():
            print(
                f"\n{name:28}{shares.whole:6.1f}% whole{shares.gap:6.1f}% with a gap"
                f"{shares.false:6.1f}% false, of {shares.samples}",
                end=" ",
            )
        assert shares.false <= 1, stacks
        assert "-fasynchronous-unwind-tables" not in summary
        return shares, summary

    return measure


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_library_shows_no_false_call(shares_of, name):
    shares_of(name, ["main", "middle", "work"])


def test_node(shares_of):
    chain = [r"node::Start\(.*", ..., *(rf"\w+:.?{it} .*" for it in ("outer", "middle", "leaf"))]
    shares, _ = shares_of("node", chain, among=r"^measured;.*:.?leaf ")
    assert shares.gap <= 2


def test_java_with_frame_pointers(shares_of):
    shares, _ = shares_of("java_framed", JAVA, among=r"^measured;.*Stacks\.leaf")
    assert shares.gap <= 2


def test_java_without_them_is_whole_or_told_to_keep_them(shares_of):
    shares, summary = shares_of("java_default", JAVA, among=r"^measured;.*Stacks\.leaf")
    assert shares.gap <= 2 or "-XX:+PreserveFramePointer" in summary


def test_no_compiler_flag_is_advised_for_a_storm_of_forks(guest):
    summary = guest.report("forks")[1]
    assert "of user stacks whole" in summary
    assert not re.search("no unwinding tables|frame.pointer", summary)


def test_no_step_of_a_scenario_failed(guest):
    assert guest.text("errors") == ""
