# SPDX-License-Identifier: GPL-2.0
"""Set-up steps: their messages, their reuse of earlier work, and the counting of results."""

import collections
import shutil
import subprocess

import pytest
from harness import no_panic, overlay, process, settings, tally
from harness.process import Failure
from harness.tally import Tally

PATCH = "subject\n---\nAdds: kernel/new.rs\n--- a/old.c\n+++ b/old.c\n@@ -1 +1 @@\n-one\n+two\n"


@pytest.fixture
def trees(tmp_path):
    repo, pristine, patched = (tmp_path / name for name in ("repo", "pristine", "patched"))
    process.write_if_changed(repo / "patches/1-a/introduction.txt", b"a\n")
    process.write_if_changed(repo / "patches/1-a/001-x.patch", PATCH.encode())
    process.write_if_changed(repo / "kernel/new.rs", b"new")
    process.write_if_changed(pristine / "old.c", b"one\n")
    subprocess.run(["cp", "-al", pristine, patched], check=True)
    return repo, pristine, patched


def lay(repo, pristine, patched):
    overlay.lay(overlay.contents(pristine, repo), pristine, patched)


def test_the_overlay_leaves_the_pristine_tree_alone(trees):
    _, pristine, patched = trees
    lay(*trees)
    assert (patched / "old.c").read_text() == "two\n"
    assert (patched / "kernel/new.rs").read_text() == "new"
    assert (pristine / "old.c").read_text() == "one\n"


def test_a_fresh_clone_touches_nothing(trees, tmp_path):
    repo, pristine, patched = trees

    def identities():
        files = (path.stat() for path in patched.rglob("*") if path.is_file())
        return {(file.st_ino, file.st_mtime_ns) for file in files}

    lay(*trees)
    before = identities()
    lay(shutil.copytree(repo, tmp_path / "clone", copy_function=shutil.copy), pristine, patched)
    assert identities() == before


def test_a_withdrawn_change_is_undone(trees):
    repo, _, patched = trees
    lay(*trees)
    (repo / "patches/1-a/001-x.patch").unlink()
    (repo / "kernel/new.rs").unlink()
    lay(*trees)
    assert (patched / "old.c").read_text() == "one\n"
    assert not (patched / "kernel/new.rs").exists()


def test_a_patch_that_does_not_apply_is_named(trees):
    process.write_if_changed(trees[1] / "old.c", b"other\n")
    with pytest.raises(Failure, match=r"(?s)001-x.patch does not apply.*old\.c"):
        lay(*trees)


def test_progress_gives_a_share_and_then_an_estimate():
    shares = iter([0.01, 0.10, 0.09, 0.40, 1.30])
    progress = process.Progress(lambda: next(shares))
    assert [progress.at(seconds) for seconds in (200, 300, 330, 600, 1190)] == [
        " 1%",
        "10%",
        "10%",
        "40%, about 10 min left",
        "99%, about 1 min left",
    ]


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(Failure, match="not installed: no-such-compiler"):
        process.run("Building", ["no-such-compiler"], tmp_path / "log")


def test_a_full_disk_is_named_before_a_step(tmp_path, monkeypatch):
    usage = collections.namedtuple("usage", "free")(1 << 29)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(Failure, match="too full.*0.5 GiB free"):
        process.need_space(tmp_path, 4)


def test_a_full_disk_is_named_during_a_step(tmp_path):
    with pytest.raises(Failure, match="Copying: the disk is full"):
        process.run("Copying", ["cp", __file__, "/dev/full"], tmp_path / "log")


@pytest.mark.parametrize(
    "setting", ["KERNEL=rusty", "ICOUNT=yes", "CPUS=0", "TIMEOUT=1m", "PART=6"]
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(Failure, match=f"^{setting}: expected"):
        settings.load(dict([("CACHE", "/nowhere"), setting.split("=")]))


def test_a_kselftest_that_dies_between_cases_counts_as_failed():
    output = (
        "# selftests: a\n# ok 1 x\n# ok 2 # SKIP y\n# not ok 3 z\nnot ok 1 selftests: a\n"
        "# selftests: b\n# ok 1 x\nnot ok 2 selftests: b # TIMEOUT\n"
    )
    assert tally.count_kselftests(output) == Tally(passed=2, failed=2, skipped=1)


def test_closing_lines_are_added_up():
    output = (
        "test result: ok. 3 passed; 0 failed; 1 ignored\n1 failed, 4 passed, 2 errors in 1.0s\n"
    )
    assert tally.count_summaries(output) == Tally(passed=7, failed=3, skipped=1)


def test_a_suite_that_ran_nothing_or_ended_badly_has_failed():
    assert Tally().given(0).failed == 1
    assert Tally(passed=3).given(1).failed == 1
    assert Tally(passed=3).given(0).failed == 0


@pytest.mark.parametrize(
    ("body", "panics"),
    [("a[i]", True), ("a[0] + 1", True), ("a.get(i).copied().unwrap_or(0)", False)],
)
def test_the_panic_check_sees_a_panic(tmp_path, body, panics):
    source = f"#![no_std]\n#[no_mangle] pub fn f(a: &[u8; 4], i: usize) -> u8 {{ {body} }}"
    (tmp_path / "f.rs").write_text(source)
    options = [
        "-O",
        "-Coverflow-checks",
        "-Cpanic=abort",
        "-Csymbol-mangling-version=v0",
        "-Awarnings",
    ]
    command = ["rustc", "--crate-type=lib", "--emit=obj", *options, "f.rs"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert bool(no_panic.suspects(tmp_path / "f.o")) == panics
