# SPDX-License-Identifier: GPL-2.0
"""`make tree` and `make patches`: the series as commits in a kernel tree, and back.

An empty commit starts a part, and its message is that part's introduction.
"""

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
    diff: str

    @property
    def subject(self) -> str:
        return _subject(self.message)

    @property
    def is_introduction(self) -> bool:
        return not self.adds and not self.diff


def _subject(message: str) -> str:
    return message.partition("\n")[0]


def _written_files(repo: Path) -> list[str]:
    """What `make patches` replaces."""
    texts = [f"patches/*/{pattern}" for pattern in ("*.patch", patches.INTRODUCTION)]
    in_patches = [name for pattern in texts for name in patches.matching(repo, pattern)]
    return [*in_patches, *patches.new_files(repo)]


def _digest(repo: Path) -> str:
    return overlay.digest({name: overlay.read(repo / name) for name in _written_files(repo)})


def export(pristine: Path, tree: Path, repo: Path = REPO) -> None:
    if tree.exists():
        raise Failure(f"{tree} exists, and may hold your work. Delete it to start afresh.")
    added = {name for patch in patches.load(repo) for name in patch.adds}
    if stray := sorted(set(patches.new_files(repo)) - added):
        raise Failure(f"no patch adds {stray[0]}. Give one the line `Adds: {stray[0]}`.")
    partial = tree.with_name(tree.name + ".new")
    shutil.rmtree(partial, ignore_errors=True)
    # Not hard links, through which an editor would change the cached source.
    shutil.copytree(pristine, partial, symlinks=True)
    series.start(partial)
    series.commit_all(partial, repo, introductions=True)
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
    commit = Commit(message, files("A"), diff)
    if files("am") or re.search(r"^(?:old mode|Binary files) ", diff, re.MULTILINE):
        raise Failure(f'"{commit.subject}": a patch can only add files and edit text')
    if "\n---\n" in f"{message}\n":
        raise Failure(f'"{commit.subject}": a `---` line would end the message')
    for path in commit.adds:
        if not path.startswith(tuple(f"{top}/" for top in patches.OVERLAY_DIRS)):
            raise Failure(f"{path}: new files go in {', '.join(patches.OVERLAY_DIRS)}")
    return commit


def _texts(commits: list[Commit], repo: Path) -> dict[str, str]:
    """The files of patches/. One whose subject is unchanged keeps its name, after the number."""
    names = {_subject(part.introduction): part.name for part in patches.parts(repo)}
    names |= {_subject(patch.message): Path(patch.name).stem for patch in patches.load(repo)}
    texts: dict[str, str] = {}
    folder, part_count = "", 0
    for count, commit in enumerate(commits, start=1):
        slug = names.get(commit.subject, "").partition("-")[2]
        slug = slug or "-".join(re.findall(r"\w+", commit.subject.lower())[:5])
        if commit.is_introduction:
            part_count += 1
            folder = f"patches/{part_count}-{slug}"
            texts[f"{folder}/{patches.INTRODUCTION}"] = f"{commit.message}\n"
            continue
        adds = "".join(f"Adds: {name}\n" for name in commit.adds)
        name = f"{folder}/{count - part_count:03}-{slug}.patch"
        texts[name] = f"{commit.message}\n---\n{adds}{commit.diff}"
    return texts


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
    if not commits or not commits[0].is_introduction:
        raise Failure("the first commit after `base` must be empty, to introduce the first part")

    files = {name: (text.encode(), 0o644) for name, text in _texts(commits, repo).items()}
    files |= {name: overlay.read(tree / name) for commit in commits for name in commit.adds}
    for name, (content, mode) in files.items():
        write_if_changed(repo / name, content, mode)
    for name in set(_written_files(repo)) - files.keys():
        (repo / name).unlink()
    (tree / STAMP).write_text(_digest(repo))
    return sum(not commit.is_introduction for commit in commits)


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
    say("Copying the kernel to out/linux, which takes a minute or two")
    export(chosen.pristine, tree)
    return 0


if __name__ == "__main__":
    main(_run)
