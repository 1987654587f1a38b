# SPDX-License-Identifier: GPL-2.0
"""`make tree` and `make patches`: the series as commits in a kernel tree, and back."""

import argparse
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from . import overlay, patches, series, settings, source
from .process import Failure, holds, main, need_space, say, write_if_changed
from .series import git
from .settings import REPO

# In the tree's .git: the state of this repository that the commits stand for.
STAMP = ".git/series-digest"


@dataclass(frozen=True)
class Commit:
    message: str
    adds: list[str]
    edits: list[str]
    diff: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


def _digest(repo: Path) -> str:
    names = [*patches.matching(repo, "patches/*.patch"), *patches.new_files(repo)]
    return overlay.digest({name: overlay.read(repo / name) for name in names})


def export(pristine: Path, tree: Path, repo: Path = REPO) -> None:
    if tree.exists():
        raise Failure(f"{tree} exists, and may hold your work. Delete it to start afresh.")
    partial = tree.with_name(tree.name + ".new")
    shutil.rmtree(partial, ignore_errors=True)
    # Not hard links, through which an editor would change the cached source.
    shutil.copytree(pristine, partial, symlinks=True)
    series.start(partial)
    series.commit_all(partial, patches.load(repo), repo)
    (partial / STAMP).write_text(_digest(repo))
    partial.rename(tree)


def _read_commit(tree: Path, name: str) -> Commit:
    def changes(kinds: str, *options: str) -> str:
        return git(tree, "diff", "--no-renames", f"--diff-filter={kinds}", *options, f"{name}^!")

    def files(kinds: str) -> list[str]:
        return changes(kinds, "--name-only", "-z").split("\0")[:-1]

    message = git(tree, "log", "-1", "--format=%B", name).strip()
    diff = re.sub(r"^(?:diff --git|index) .*\n", "", changes("M"), flags=re.MULTILINE)
    # The function names after @@ would change with every release.
    diff = re.sub(r"^(@@ \S+ \S+ @@).*", r"\1", diff, flags=re.MULTILINE)
    commit = Commit(message, files("A"), files("M"), diff)
    if files("am") or re.search(r"^(?:old mode|Binary files) ", diff, re.MULTILINE):
        raise Failure(f'"{commit.subject}": a patch can only add files and edit text')
    if "\n---\n" in f"{message}\n":
        raise Failure(f'"{commit.subject}": a `---` line would end the message')
    return commit


def _check_new_files(commits: list[Commit]) -> None:
    added: set[str] = set()
    for commit in commits:
        if again := added.intersection(commit.edits):
            raise Failure(
                f'"{commit.subject}" changes {min(again)}, which an earlier commit adds. '
                "Move the change to that commit."
            )
        for name in commit.adds:
            if not name.startswith(tuple(f"{top}/" for top in patches.OVERLAY_DIRS)):
                raise Failure(f"{name}: new files go in {', '.join(patches.OVERLAY_DIRS)}")
        added.update(commit.adds)


def _format(commit: Commit, old: patches.Patch | None, repo: Path) -> str:
    """Keeps each of the old globs that still names only this commit's files."""
    left, lines = set(commit.adds), []
    for pattern in old.patterns if old else ():
        if (names := set(patches.matching(repo, pattern))) and names <= left:
            left -= names
            lines.append(pattern)
    adds = "".join(f"Adds: {line}\n" for line in [*lines, *sorted(left)])
    return f"{commit.message}\n---\n{adds}{commit.diff}"


def import_(tree: Path, repo: Path = REPO) -> int:
    """Returns the number of patches."""
    if not (tree / STAMP).is_file():
        raise Failure(f"{tree} is missing. Run `make tree` first.")
    if not holds(tree / STAMP, _digest(repo)):
        raise Failure(f"patches/ or a new file has changed since {tree} was made from them")
    if git(tree, "status", "--porcelain") or any(tree.glob(".git/rebase-*")):
        raise Failure(f"{tree} has changes that are not committed, or a rebase in progress")
    names = git(tree, "rev-list", "--reverse", "base..").split()
    commits = [_read_commit(tree, name) for name in names]
    _check_new_files(commits)

    old = {patch.message.partition("\n")[0]: patch for patch in patches.load(repo)}
    added = [name for commit in commits for name in commit.adds]
    for name in added:
        write_if_changed(repo / name, *overlay.read(tree / name))
    for name in {*patches.new_files(repo), *patches.matching(repo, "patches/*.patch")} - {*added}:
        (repo / name).unlink()
    for number, commit in enumerate(commits, start=1):
        patch = old.get(commit.subject)
        slug = "-".join(re.findall(r"\w+", commit.subject.lower())[:5]) + ".patch"
        name = f"{number:02}-{patch.name.partition('-')[2] if patch else slug}"
        (repo / "patches" / name).write_text(_format(commit, patch, repo))
    (tree / STAMP).write_text(_digest(repo))
    return len(commits)


def _run() -> int:
    parser = argparse.ArgumentParser(prog="harness.tree")
    parser.add_argument("action", choices=["export", "import"])
    tree = REPO / "out/linux"
    if parser.parse_args().action == "import":
        say(f"Wrote {import_(tree)} patches to patches/")
        return 0
    chosen = settings.load()
    source.fetch(chosen)
    need_space(REPO, 3)
    say("Copying the kernel to out/linux, which takes a few minutes")
    export(chosen.pristine, tree)
    return 0


if __name__ == "__main__":
    main(_run)
