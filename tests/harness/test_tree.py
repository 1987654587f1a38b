# SPDX-License-Identifier: GPL-2.0
"""`make tree` and `make patches`, on a kernel of one file."""

import pytest
from harness import overlay, process, tree
from harness.process import Failure
from harness.series import git

PATCH = """x: add a part

Why.
---
Adds: kernel/part/*
--- a/old.c
+++ b/old.c
@@ -1,2 +1,3 @@
 one
+two
 three
"""


@pytest.fixture
def places(tmp_path):
    repo, pristine, linux = (tmp_path / name for name in ("repo", "pristine", "linux"))
    process.write_if_changed(repo / "patches/01-part.patch", PATCH.encode())
    process.write_if_changed(repo / "kernel/part/a.rs", b"a\n")
    process.write_if_changed(repo / "kernel/part/run.sh", b"b\n", 0o755)
    process.write_if_changed(pristine / "old.c", b"one\nthree\n")
    tree.export(pristine, linux, repo)
    return repo, pristine, linux


def commit(linux, *options):
    git(linux, "add", "--all")
    git(linux, "commit", "--quiet", *options)


def test_an_untouched_tree_gives_the_same_patches(places):
    repo, pristine, linux = places
    before = overlay.contents(pristine, repo)
    assert tree.import_(linux, repo) == 1
    assert (repo / "patches/01-part.patch").read_text() == PATCH
    assert overlay.contents(pristine, repo) == before


def test_commits_come_back_as_patches_and_files(places):
    repo, pristine, linux = places
    (linux / "kernel/part/run.sh").unlink()
    (linux / "kernel/part/a.rs").write_text("changed\n")
    commit(linux, "--amend", "--no-edit")
    (linux / "old.c").write_text("one\ntwo\nthree\nfour\n")
    (linux / "kernel/part/b.rs").write_text("new\n")
    commit(linux, "-m", "y: add more")
    assert tree.import_(linux, repo) == 2
    expected = {name: overlay.read(linux / name) for name in git(linux, "ls-files").split()}
    assert overlay.contents(pristine, repo) == expected
    assert "Adds: kernel/part/a.rs\n" in (repo / "patches/01-part.patch").read_text()
    assert "Adds: kernel/part/b.rs\n" in (repo / "patches/02-y-add-more.patch").read_text()
    assert (pristine / "old.c").read_text() == "one\nthree\n"


@pytest.mark.parametrize(
    ("change", "committed", "message"),
    [
        (lambda repo, _: (repo / "kernel/part/a.rs").write_text("x"), False, "has changed since"),
        (lambda _, linux: (linux / "old.c").write_text("x"), False, "not committed"),
        (lambda _, linux: (linux / "kernel/part/a.rs").write_text("x"), True, "earlier commit"),
        (lambda _, linux: (linux / "old.c").unlink(), True, "only add files"),
        (lambda _, linux: (linux / "Makefile").write_text("x"), True, "new files go in"),
    ],
)
def test_what_would_be_lost_is_refused(places, change, committed, message):
    repo, _, linux = places
    change(repo, linux)
    if committed:
        commit(linux, "-m", "y: change")
    with pytest.raises(Failure, match=message):
        tree.import_(linux, repo)
    assert (repo / "patches/01-part.patch").read_text() == PATCH


def test_an_existing_tree_is_kept(places):
    repo, pristine, linux = places
    with pytest.raises(Failure, match="may hold your work"):
        tree.export(pristine, linux, repo)
