# SPDX-License-Identifier: GPL-2.0
"""The files in patches/.

Each holds a commit message, a `---` line, an `Adds: GLOB` line for each set of new files
(which live at their in-tree paths in this repository), and a diff of existing files.
"""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .process import Failure, need
from .settings import REPO

# Where this repository mirrors the kernel tree.
OVERLAY_DIRS = ("Documentation", "include", "kernel", "mm", "rust", "tools/testing")


@dataclass(frozen=True)
class Patch:
    name: str
    message: str
    adds: tuple[str, ...]
    diff: str

    @property
    def edits(self) -> list[str]:
        return re.findall(r"^\+\+\+ b/(\S+)", self.diff, re.MULTILINE)

    def apply_edits(self, tree: Path) -> None:
        if not self.diff:
            return
        need("patch")
        options = ["--force", "--no-backup-if-mismatch", "--reject-file=-", "--fuzz=1"]
        result = subprocess.run(
            ["patch", "-p1", *options],
            input=self.diff,
            cwd=tree,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
        if result.returncode:
            raise Failure(f"patches/{self.name} does not apply to this kernel:\n{result.stdout}")


def _files(repo: Path, pattern: str) -> list[str]:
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
    adds = tuple(name for pattern in patterns for name in _files(repo, pattern))
    return Patch(path.name, message, adds, start + diff)


def load(repo: Path = REPO) -> list[Patch]:
    return [_parse(path, repo) for path in sorted(repo.glob("patches/*.patch"))]


def new_files(repo: Path = REPO) -> list[str]:
    return [name for top in OVERLAY_DIRS for name in _files(repo, f"{top}/**/*")]
