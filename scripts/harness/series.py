# SPDX-License-Identifier: GPL-2.0
"""`make series`: the patches as mail for `git am`, checked against the tree that is tested."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import overlay, patches, settings, source
from .process import Failure, main, need, say
from .settings import REPO

# More than this cannot be reviewed in one sitting.
CHANGED_LINES_MAX = 1000


def git(tree: Path, *arguments: str | Path, text: str = "") -> str:
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-C", tree, "-c", f"safe.directory={tree}", *arguments]
    result = subprocess.run(
        command, input=text, env=environment, text=True, capture_output=True, check=False
    )
    if result.returncode:
        raise Failure(f"git {arguments[0]} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def _commit(tree: Path, message: str, paths: list[str]) -> None:
    git(tree, "add", "--force", "--", *paths)
    git(tree, "commit", "-q", "--allow-empty", "--cleanup=whitespace", "--file=-", text=message)


def start(tree: Path) -> None:
    """Makes a repository of the files in `tree`, with one commit, tagged `base`."""
    git(tree, "init", "--quiet")
    # A collection that goes on in the background would race with moving or deleting the tree.
    git(tree, "config", "gc.auto", "0")
    author = git(REPO, "log", "-1", "--format=%an%n%ae").splitlines()
    for key, value in zip(("user.name", "user.email"), author, strict=True):
        git(tree, "config", key, value)
    _commit(tree, "Linux", ["."])
    git(tree, "tag", "base")


def _start_small(tree: Path, pristine: Path, repo: Path) -> None:
    """Only the files that the series edits, which is much quicker than the whole kernel."""
    overlay.copy_edited(patches.load(repo), pristine, tree)
    start(tree)


def commit_all(tree: Path, repo: Path, introductions: bool) -> None:
    """Tags the end of each part with its name. An introduction is an empty commit."""
    with tempfile.TemporaryDirectory() as directory:
        first_forms = Path(directory)
        patches.write_new_files(first_forms, patches.load(repo), repo)
        for part in patches.parts(repo):
            if introductions:
                _commit(tree, part.introduction, [])
            for patch in part.patches:
                patch.apply_edits(tree)
                patch.amend(tree)
                patches.copy(patch.adds, first_forms, tree)
                _commit(tree, patch.message, patch.paths)
            if not introductions:
                git(tree, "tag", part.name)


def _check_sizes(tree: Path) -> None:
    for entry in git(tree, "log", "--numstat", "--format=%x00%s", "base..").split("\0")[1:]:
        subject, _, *files = entry.splitlines()
        changed = sum(int(count) for line in files for count in line.split()[:2])
        if changed > CHANGED_LINES_MAX:
            raise Failure(
                f'"{subject}" changes {changed} lines. Split it: the limit is {CHANGED_LINES_MAX}'
            )


def _format(tree: Path, commits: str, letter: str, output: Path) -> list[Path]:
    """Returns the patches, without the cover letter."""
    git(tree, "format-patch", "--cover-letter", "--no-signature", "-o", output, commits)
    cover, *mails = sorted(output.glob("*.patch"))
    subject, _, body = letter.partition("\n\n")
    text = cover.read_text().replace("*** SUBJECT HERE ***", subject)
    # `git am *.patch` would stop at a mail with no diff.
    cover.with_suffix(".txt").write_text(text.replace("*** BLURB HERE ***", body.rstrip()))
    cover.unlink()
    return mails


def check(mails: list[Path], pristine: Path, repo: Path = REPO) -> None:
    """Fails unless `git am` makes of `pristine` the very tree that would be tested."""
    with tempfile.TemporaryDirectory() as directory:
        tree = Path(directory)
        _start_small(tree, pristine, repo)
        git(tree, "am", *mails)
        got = {name: overlay.read(tree / name) for name in git(tree, "ls-files").splitlines()}
    tested = overlay.contents(pristine, repo)
    wrong = sorted(name for name in got | tested if got.get(name) != tested.get(name))
    if wrong:
        raise Failure(f"the series differs from the tested tree (no `Adds:`?) in {wrong}")


def write(pristine: Path, output: Path, repo: Path = REPO) -> list[Path]:
    """Writes the whole series, and in a folder each part as a series of its own.

    Returns the patches of the whole.
    """
    need("git")
    shutil.rmtree(output, ignore_errors=True)
    with tempfile.TemporaryDirectory() as directory:
        tree = Path(directory)
        _start_small(tree, pristine, repo)
        commit_all(tree, repo, introductions=False)
        _check_sizes(tree)
        mails = _format(tree, "base..", (repo / "patches/cover-letter.txt").read_text(), output)
        before = "base"
        for part in patches.parts(repo):
            _format(tree, f"{before}..{part.name}", part.introduction, output / part.name)
            before = part.name
    check(mails, pristine, repo)
    return mails


def _run() -> int:
    chosen = settings.load()
    source.fetch(chosen)
    mails = write(chosen.pristine, REPO / "out/series")
    say(f"Wrote {len(mails)} patches to out/series, and each part to a folder there")
    return 0


if __name__ == "__main__":
    main(_run)
