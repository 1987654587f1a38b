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

COVER_LETTER = REPO / "patches/cover-letter.txt"


def git(tree: Path, *arguments: str | Path, text: str = "") -> str:
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-C", tree, "-c", f"safe.directory={tree}", *arguments]
    result = subprocess.run(
        command, input=text, env=environment, text=True, capture_output=True, check=False
    )
    if result.returncode:
        raise Failure(f"git {arguments[0]} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def _copy(names: list[str], origin: Path, tree: Path) -> None:
    for name in names:
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(origin / name, tree / name)


def _commit(tree: Path, message: str) -> None:
    git(tree, "add", "--all", "--force")
    git(tree, "commit", "--quiet", "--cleanup=whitespace", "--file=-", text=message)


def start(tree: Path) -> None:
    """Makes a repository of the files in `tree`, with one commit, tagged `base`."""
    git(tree, "init", "--quiet")
    author = git(REPO, "log", "-1", "--format=%an%n%ae").splitlines()
    for key, value in zip(("user.name", "user.email"), author, strict=True):
        git(tree, "config", key, value)
    _commit(tree, "Linux")
    git(tree, "tag", "base")


def _start_small(tree: Path, pristine: Path, series: list[patches.Patch]) -> None:
    """Only the files that the series edits, which is much quicker than the whole kernel."""
    _copy([name for patch in series for name in patch.edits], pristine, tree)
    start(tree)


def commit_all(tree: Path, series: list[patches.Patch], repo: Path = REPO) -> None:
    for patch in series:
        patch.apply_edits(tree)
        _copy(list(patch.adds), repo, tree)
        _commit(tree, patch.message)


def _fill_cover_letter(path: Path) -> None:
    subject, _, body = COVER_LETTER.read_text().partition("\n\n")
    text = path.read_text().replace("*** SUBJECT HERE ***", subject)
    path.write_text(text.replace("*** BLURB HERE ***", body.rstrip()))


def check(mails: list[Path], pristine: Path) -> None:
    """Fails unless `git am` makes of `pristine` the very tree that would be tested."""
    with tempfile.TemporaryDirectory() as directory:
        tree = Path(directory)
        _start_small(tree, pristine, patches.load())
        git(tree, "am", *mails)
        got = {name: overlay.read(tree / name) for name in git(tree, "ls-files").splitlines()}
    tested = overlay.contents(pristine)
    wrong = sorted(name for name in got | tested if got.get(name) != tested.get(name))
    if wrong:
        raise Failure(f"the series differs from the tested tree (no `Adds:`?) in {wrong}")


def write(pristine: Path, output: Path) -> list[Path]:
    """Returns the patches, without the cover letter."""
    need("git")
    series = patches.load()
    shutil.rmtree(output, ignore_errors=True)
    with tempfile.TemporaryDirectory() as directory:
        tree = Path(directory)
        _start_small(tree, pristine, series)
        commit_all(tree, series)
        git(tree, "format-patch", "--cover-letter", "--no-signature", "-o", output, "base")
        cover, *mails = sorted(output.glob("*.patch"))
        _fill_cover_letter(cover)
        # `git am out/series/*.patch` would stop at a mail with no diff.
        cover.rename(cover.with_suffix(".txt"))
    check(mails, pristine)
    return mails


def _run() -> int:
    chosen = settings.load()
    source.fetch(chosen)
    mails = write(chosen.pristine, REPO / "out/series")
    say(f"Wrote a cover letter and {len(mails)} patches to out/series")
    return 0


if __name__ == "__main__":
    main(_run)
