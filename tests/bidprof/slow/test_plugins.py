# SPDX-License-Identifier: GPL-2.0
"""A program that loads thousands of libraries while it is sampled. See scenarios/plugins.sh."""

import guests
import pytest
from support import output

WALKS = ("unwound", "framed")


@pytest.fixture(scope="module")
def guest(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    library = (files / "lib/survivor.so").read_bytes()
    (folder / "plugins").mkdir()
    for number in range(4000):
        copy = library.replace(b"\x4d" * 20, number.to_bytes(2, "little") + b"\x6f" * 18)
        (folder / f"plugins/{number:04}.so").write_bytes(copy)
    output("tar", "-cf", files / "plugins.tar", "plugins", cwd=folder)
    return guests.boot(files, "plugins_", icount=True)


def recorder_seconds(guest, name):
    """The guest's clock counts instructions, so this does not depend on the host."""
    both, program = (guest.text(f"{name}.{part}").split() for part in ("all", "program"))
    return sum(map(float, both)) - sum(map(float, program))


@pytest.mark.parametrize("walk", WALKS)
def test_every_library_is_read(guest, walk):
    recording = guest.read(f"{walk}_4000")
    assert not [it for it in recording.warnings if "cannot" in it]
    sampled = {it.path for it in recording.frames if "/plugins/" in it.path}
    assert sampled <= {path for path, _ in recording.digests.values()}
    assert all(it.path for it in recording.frames)
    # A call lasts under two periods, so a few get no sample.
    assert len(sampled) > 3600


@pytest.mark.parametrize("walk", WALKS)
def test_the_recorder_takes_time_in_proportion_to_the_libraries(guest, walk):
    few, many = (recorder_seconds(guest, f"{walk}_{count}") for count in (400, 4000))
    print(f"{walk}: {few:.2f} s for 400 libraries, {many:.2f} s for 4,000")
    assert many < 10 * few


def test_no_step_of_a_scenario_failed(guest):
    assert guest.text("errors") == ""
