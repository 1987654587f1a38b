# SPDX-License-Identifier: GPL-2.0
"""The files in patches/: a folder for each part of the series, with its introduction.

A patch holds a commit message, a `---` line, an `Adds: PATH` line for each new file, and a diff.
New files live at their in-tree paths in this repository, as the last patch leaves them. Their
earlier forms come from undoing the diffs of the patches that change them.
"""

import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .process import Failure, need
from .settings import REPO

# Where this repository mirrors the kernel tree.
OVERLAY_DIRS = ("Documentation", "arch", "fs", "include", "kernel", "mm", "rust", "tools/testing")
INTRODUCTION = "introduction.txt"


@dataclass(frozen=True)
class Patch:
    # Within patches/.
    name: str
    message: str
    adds: tuple[str, ...]
    # By path: the diffs of the kernel's own files, and of those that an earlier patch adds.
    edits: dict[str, str]
    amendments: dict[str, str]

    @property
    def number(self) -> int:
        return int(Path(self.name).name.partition("-")[0])

    @property
    def paths(self) -> list[str]:
        return [*self.adds, *self.edits, *self.amendments]

    def apply_edits(self, tree: Path) -> None:
        result = _patch("".join(self.edits.values()), tree)
        if result.returncode:
            raise Failure(f"patches/{self.name} does not apply to this kernel:\n{result.stdout}")

    def amend(self, tree: Path, *options: str) -> None:
        for path, diff in self.amendments.items():
            if _patch(diff, tree, "--fuzz=2", *options).returncode:
                raise Failure(
                    f"{path} was edited where patches/{self.name} changes it. Put that edit "
                    "aside, run `make tree`, and make it there, in the commit that it belongs to."
                )


@dataclass(frozen=True)
class Part:
    # Its folder in patches/.
    name: str
    # A subject, an empty line and a body.
    introduction: str
    patches: list[Patch]


def _patch(diff: str, tree: Path, *options: str) -> subprocess.CompletedProcess[str]:
    need("patch")
    usual = ["-p1", "--force", "--no-backup-if-mismatch", "--reject-file=-", "--fuzz=1"]
    return subprocess.run(
        ["patch", *usual, *options],
        input=diff,
        cwd=tree,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )


def matching(repo: Path, pattern: str) -> list[str]:
    return sorted(
        str(path.relative_to(repo))
        for path in repo.glob(pattern)
        if path.is_file() and "__pycache__" not in path.parts
    )


def new_files(repo: Path = REPO) -> list[str]:
    return [name for top in OVERLAY_DIRS for name in matching(repo, f"{top}/**/*")]


def _parse(path: Path, repo: Path) -> Patch:
    name = f"{path.parent.name}/{path.name}"
    message, separator, rest = path.read_text().partition("\n---\n")
    if not separator:
        raise Failure(f"patches/{name} has no `---` line after its message")
    head, *texts = re.split(r"^(?=--- a/\S+\n\+\+\+ b/)", rest, flags=re.MULTILINE)
    adds = tuple(re.findall(r"^Adds: (\S+)$", head, re.MULTILINE))
    diffs = {text.split()[1].removeprefix("a/"): text for text in texts}
    ours = {file for file in diffs if file.startswith(OVERLAY_DIRS) and (repo / file).is_file()}
    return Patch(
        name,
        message,
        adds,
        {file: diff for file, diff in diffs.items() if file not in ours},
        {file: diff for file, diff in diffs.items() if file in ours},
    )


def parts(repo: Path = REPO) -> list[Part]:
    return [
        Part(
            path.parent.name,
            path.read_text().strip(),
            [_parse(patch, repo) for patch in sorted(path.parent.glob("*.patch"))],
        )
        for path in sorted(repo.glob(f"patches/*/{INTRODUCTION}"))
    ]


def load(repo: Path = REPO, last_part: int | None = None) -> list[Patch]:
    return [patch for part in parts(repo)[:last_part] for patch in part.patches]


def copy(names: Iterable[str], origin: Path, tree: Path) -> None:
    for name in names:
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(origin / name, tree / name)


def write_new_files(tree: Path, without: list[Patch], repo: Path = REPO) -> None:
    """Gives `tree` the new files, less the changes that the last patches, `without`, make."""
    for patch in without:
        if missing := [name for name in patch.adds if not (repo / name).is_file()]:
            raise Failure(f"patches/{patch.name} adds {missing[0]}, which is missing")
    copy(new_files(repo), repo, tree)
    for patch in reversed(without):
        patch.amend(tree, "--reverse")


def options(series: list[Patch], repo: Path = REPO) -> set[str]:
    """The config options that `series` introduces."""
    texts = [diff for patch in series for diff in patch.edits.values()]
    texts += [(repo / n).read_text() for patch in series for n in patch.adds if "Kconfig" in n]
    names = re.findall(r"^\+?config (\w+)", "".join(texts), re.MULTILINE)
    return {f"CONFIG_{name}" for name in names}
