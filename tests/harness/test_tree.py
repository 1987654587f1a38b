# SPDX-License-Identifier: GPL-2.0
"""`make tree`, `make patches` and `make series`, on a kernel of one file."""

import pytest
from harness import overlay, process, series, tree
from harness.process import Failure
from harness.series import git

FIRST = """x: add a thing

Why.
---
Adds: kernel/thing/a.rs
Adds: kernel/thing/run.sh
--- a/old.c
+++ b/old.c
@@ -1,2 +1,3 @@
 one
+two
 three
"""
SECOND = """x: grow the thing
---
--- a/kernel/thing/a.rs
+++ b/kernel/thing/a.rs
@@ -1 +1,2 @@
 a
+more
"""
PATCHES = {
    "patches/cover-letter.txt": "x: all of it\n\nThe whole.\n",
    "patches/1-start/introduction.txt": "x: start\n\nThe first part.\n",
    "patches/1-start/001-thing.patch": FIRST,
    "patches/2-rest/introduction.txt": "x: go on\n\nThe second part.\n",
    "patches/2-rest/002-grow.patch": SECOND,
}


@pytest.fixture
def places(tmp_path):
    repo, pristine, linux = (tmp_path / name for name in ("repo", "pristine", "linux"))
    for name, text in (PATCHES | {"kernel/thing/a.rs": "a\nmore\n"}).items():
        process.write_if_changed(repo / name, text.encode())
    process.write_if_changed(repo / "kernel/thing/run.sh", b"b\n", 0o755)
    process.write_if_changed(pristine / "old.c", b"one\nthree\n")
    tree.export(pristine, linux, repo)
    return repo, pristine, linux


def commit(linux, *options):
    git(linux, "add", "--all")
    git(linux, "commit", "--quiet", *options)


def patch_files(repo):
    files = (path for path in repo.glob("patches/**/*") if path.is_file())
    return {str(path.relative_to(repo)): path.read_text() for path in files}


def test_an_untouched_tree_gives_the_same_patches(places):
    repo, pristine, linux = places
    before = overlay.contents(pristine, repo)
    assert tree.import_(linux, repo) == 2
    assert patch_files(repo) == PATCHES
    assert overlay.contents(pristine, repo) == before


def test_a_new_file_has_the_form_of_each_patch(places):
    repo, pristine, linux = places
    assert git(linux, "show", "HEAD~2:kernel/thing/a.rs") == "a\n"
    assert overlay.contents(pristine, repo, 1)["kernel/thing/a.rs"] == (b"a\n", 0o644)
    assert overlay.contents(pristine, repo, 2)["kernel/thing/a.rs"] == (b"a\nmore\n", 0o644)


def test_commits_come_back_as_patches_and_files(places):
    repo, pristine, linux = places
    (linux / "kernel/thing/a.rs").write_text("changed\n")
    commit(linux, "--amend", "--no-edit")
    commit(linux, "--allow-empty", "-m", "y: a third part")
    (linux / "old.c").write_text("one\ntwo\nthree\nfour\n")
    (linux / "kernel/thing/b.rs").write_text("new\n")
    commit(linux, "-m", "y: add more")
    assert tree.import_(linux, repo) == 3
    expected = {name: overlay.read(linux / name) for name in git(linux, "ls-files").split()}
    assert overlay.contents(pristine, repo) == expected
    assert overlay.contents(pristine, repo, 1)["kernel/thing/a.rs"] == (b"a\n", 0o644)
    third = patch_files(repo)["patches/3-y-a-third-part/003-y-add-more.patch"]
    assert "Adds: kernel/thing/b.rs\n" in third
    assert (pristine / "old.c").read_text() == "one\nthree\n"


def test_a_dropped_part_goes_with_its_changes(places):
    repo, _, linux = places
    git(linux, "reset", "--hard", "HEAD~2")
    assert tree.import_(linux, repo) == 1
    assert patch_files(repo).keys() == {name for name in PATCHES if "2-rest" not in name}
    assert (repo / "kernel/thing/a.rs").read_text() == "a\n"


@pytest.mark.parametrize(
    ("change", "committed", "message"),
    [
        (lambda repo, _: (repo / "kernel/thing/a.rs").write_text("x"), False, "has changed since"),
        (lambda _, linux: (linux / "old.c").write_text("x"), False, "not committed"),
        (lambda _, linux: (linux / "old.c").unlink(), True, "only add files"),
        (lambda _, linux: (linux / "Makefile").write_text("x"), True, "new files go in"),
        (lambda _, linux: git(linux, "reset", "--soft", "base"), True, "must be empty"),
    ],
)
def test_what_would_be_lost_is_refused(places, change, committed, message):
    repo, _, linux = places
    change(repo, linux)
    if committed:
        commit(linux, "-m", "y: change")
    with pytest.raises(Failure, match=message):
        tree.import_(linux, repo)
    assert patch_files(repo) == PATCHES


def test_an_existing_tree_is_kept(places):
    repo, pristine, linux = places
    with pytest.raises(Failure, match="may hold your work"):
        tree.export(pristine, linux, repo)


def test_a_file_that_no_patch_adds_is_not_left_out(places, tmp_path):
    repo, pristine, _ = places
    (repo / "kernel/thing/stray.rs").write_text("x\n")
    with pytest.raises(Failure, match="no patch adds kernel/thing/stray.rs"):
        tree.export(pristine, tmp_path / "again", repo)


def test_each_part_is_a_series_with_its_own_introduction(places, tmp_path):
    repo, pristine, _ = places
    output = tmp_path / "series"
    assert series.write(pristine, output, repo) == sorted(output.glob("*.patch"))
    assert "[PATCH 0/2] x: all of it" in (output / "0000-cover-letter.txt").read_text()
    letter = (output / "2-rest/0000-cover-letter.txt").read_text()
    assert "[PATCH 0/1] x: go on" in letter
    assert "The second part." in letter
    series.check(sorted(output.glob("*/*.patch")), pristine, repo)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("run.sh", "x\n" * 999, '"x: add a thing" changes 1001 lines'),
        ("a.rs", "a\nless\n", "a.rs was edited where patches/2-rest/002-grow.patch changes it"),
        ("run.sh", None, "001-thing.patch adds kernel/thing/run.sh, which is missing"),
    ],
)
def test_a_series_that_cannot_be_sent_is_refused(places, tmp_path, name, text, message):
    repo, pristine, _ = places
    path = repo / "kernel/thing" / name
    path.write_text(text) if text else path.unlink()
    with pytest.raises(Failure, match=message):
        series.write(pristine, tmp_path / "series", repo)
