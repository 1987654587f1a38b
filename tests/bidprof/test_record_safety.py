# SPDX-License-Identifier: GPL-2.0
"""`bidprof record` as root among other users. See scenarios/safety.sh."""

import re
from pathlib import Path

import pytest
from guests import LIBRARIES, samples, spinners
from reading import records
from recordings import block
from support import folded
from timed_recordings import IDENTITY


def test_the_store_and_the_recording_are_private(guest):
    assert ";main;outer;hot_first" in guest.log("private_report")
    assert guest.text("open_to_others") == ""


def test_sudo_gives_its_caller_no_file_that_only_root_may_read(guest):
    copies, log = guest.text("sudo_copies"), guest.log("sudo_store")
    assert [guest.sha1_of(name) in copies for name in ("first", "old", "new")] == [1, 0, 0]
    for name in ("secret/old", "unreadable"):
        assert re.search(f"cannot keep .*/{name} .*may not read", log)
    assert ";hot_first" in guest.log("sudo_store_report")
    guest.log("sudo_removal")


@pytest.mark.parametrize("name", ["file", "dangling", "folder", "fifo", "sudo", "rotate"])
def test_output_that_another_user_placed_is_refused(guest, name):
    assert "belongs to user 1001" in guest.log(f"planted_{name}", 1)


def test_nothing_is_written_through_what_another_user_placed(guest):
    for name in ("store", "tree"):
        assert re.search("cannot keep binaries .* link .* user 1001", guest.log(f"planted_{name}"))
    guest.log("planted_owned")
    assert guest.text("victims") == "victim\nvictim/file\nprecious\ntheirs\n0 600\n"


def test_huge_files_cost_only_a_warning(guest):
    warnings = "\n".join(guest.read("huge").warnings)
    for name in ("many_sections", "no_id"):
        assert re.search(f"/{name}: .* limit of 256 MiB for a sparse file", warnings)
    assert warnings.splitlines()[0] in guest.log("huge")
    assert int(guest.text("huge_peak")) < 50_000


def test_more_libraries_than_descriptors(guest):
    assert "warning" not in guest.log("few_descriptors")
    frames = (frame for it in guest.read("few_descriptors").samples for frame in it.frames)
    sampled = {frame.path for frame in frames if "/many/" in frame.path}
    # Each runs for three periods of the timer, and now and then one gets no sample.
    assert len(sampled) > 0.9 * LIBRARIES
    assert len(list(guest.out.glob("store/.build-id/5e/*.*"))) >= len(sampled)


def test_a_file_that_was_unmapped_keeps_no_mount_busy(guest):
    assert "/mounted " in guest.text("mounts_before")
    assert "/mounted " not in guest.text("mounts_after")


def test_standard_output_gets_the_recording_and_nothing_else(guest):
    assert spinners(guest.stacks("piped")) == {"first"}
    assert "noise" in guest.log("piped") and guest.text("piped_files") == ""


def test_a_file_that_took_too_long_is_named_once_that_very_file_is_stored(guest):
    guest.log("too_slow")
    guest.log("stored_later")
    data = (guest.out / "too_slow.bid").read_bytes()
    kept = [
        block(tag, fields.data)
        for tag, fields in records(data)
        if tag != IDENTITY or len(fields.data) < 20
    ]
    Path("unread.bid").write_bytes(data[:12] + b"".join(kept))
    assert not spinners(folded("unread.bid")[0])
    stacks, _ = folded("unread.bid", "--store", guest.out / "later_store")
    assert samples(stacks, "^same;.*;hot_apple") > 20 and samples(stacks, ";hot_no_id") > 20
    assert samples(stacks, "^replaced;") > 20 and samples(stacks, "^replaced;.*hot_") == 0
