# SPDX-License-Identifier: GPL-2.0
"""The files in patches/.

Each holds a commit message, a `---` line, an `Adds: GLOB` line for each set of new files
(which live at their in-tree paths in this repository), and a diff of existing files.
Where point releases differ too much for one diff, patches/older/ has a second one.
"""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .process import Failure, need
from .settings import REPO

# Where this repository mirrors the kernel tree.
OVERLAY_DIRS = ("Documentation", "arch", "fs", "include", "kernel", "mm", "rust", "tools/testing")


@dataclass(frozen=True)
class Patch:
    name: str
    message: str
    adds: tuple[str, ...]
    diff: str
    older_diff: str = ""
    # The `Adds:` lines that `adds` came from.
    patterns: tuple[str, ...] = ()

    @property
    def edits(self) -> list[str]:
        return re.findall(r"^\+\+\+ b/(\S+)", self.diff, re.MULTILINE)

    def apply_edits(self, tree: Path) -> None:
        if not self.diff:
            return
        is_older = self.older_diff and _patch(self.diff, tree, "--dry-run").returncode
        result = _patch(self.older_diff if is_older else self.diff, tree)
        if result.returncode:
            raise Failure(f"patches/{self.name} does not apply to this kernel:\n{result.stdout}")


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


def _parse(path: Path, repo: Path) -> Patch:
    message, separator, rest = path.read_text().partition("\n---\n")
    if not separator:
        raise Failure(f"patches/{path.name} has no `---` line after its message")
    head, start, diff = rest.partition("--- a/")
    patterns = re.findall(r"^Adds: (\S+)$", head, re.MULTILINE)
    adds = tuple(name for pattern in patterns for name in matching(repo, pattern))
    older = path.parent / "older" / f"{path.stem.partition('-')[2]}.diff"
    older_diff = older.read_text() if older.is_file() else ""
    return Patch(path.name, message, adds, start + diff, older_diff, tuple(patterns))


def load(repo: Path = REPO) -> list[Patch]:
    return [_parse(path, repo) for path in sorted(repo.glob("patches/*.patch"))]


def new_files(repo: Path = REPO) -> list[str]:
    return [name for top in OVERLAY_DIRS for name in matching(repo, f"{top}/**/*")]
